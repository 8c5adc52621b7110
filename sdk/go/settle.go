package fabriq

import (
	"context"
	"strings"
)

var (
	receiptsEnvelope = envelope{opening: `{"receipts":[`}
	itemsEnvelope    = envelope{opening: `{"items":[`}
)

// settle renews the lease until the settlement has its verdict.
func (h *hold) settle(ctx context.Context, action string, it *item, done func(*Error)) {
	h.submit(ctx, action, it, func(err *Error) {
		h.end()
		done(err)
	})
}

func (h *hold) ack(ctx context.Context, outputs []Output, trace traceHeaders, done func(*Error)) {
	if len(outputs) == 0 {
		h.settle(ctx, "ack", &item{envelope: receiptsEnvelope, json: encode(h.receipt)}, done)
		return
	}
	finish := func(err *Error) {
		if err != nil && !err.OutcomeUnknown && (err.Kind == ErrInvalid || err.Kind == ErrTooLarge) {
			// The next attempt would ask for the same, so this one counts as failed.
			h.nack(err.Message, nil, func(*Error) { done(err) })
			return
		}
		h.end()
		done(err)
	}
	encoded, err := encodeOutputs(h.receipt, nil, outputs, trace)
	if err != nil {
		finish(err)
		return
	}
	h.submit(ctx, "ack-and-push", &item{envelope: itemsEnvelope, json: encoded}, finish)
}

func (h *hold) nack(reason string, delay *seconds, done func(*Error)) {
	reason = strings.ToValidUTF8(reason[:min(len(reason), reasonBytesMax)], "?")
	opening := `{"error":` + string(encode(reason))
	if delay != nil {
		opening += `,"delay":` + string(encode(delay))
	}
	it := &item{envelope: envelope{opening: opening + `,"receipts":[`}, json: encode(h.receipt), isUrgent: true}
	h.settle(context.Background(), "nack", it, done)
}

func (h *hold) release(done func(*Error)) {
	it := &item{envelope: receiptsEnvelope, json: encode(h.receipt), isUrgent: true}
	h.settle(context.Background(), "release", it, done)
}

// start tells the cluster that work on a last attempt begins.
func (h *hold) start(done func(*Error)) {
	it := &item{envelope: receiptsEnvelope, json: encode(h.receipt), isUrgent: true}
	h.submit(context.Background(), "start", it, done)
}
