package fabriq

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const renewalPatienceMin = 500 * time.Millisecond

// A lease renews the messages of one pop, for as long as any of them is held.
type lease struct {
	batcher  *batcher
	queue    string
	duration time.Duration
	holds    []hold
	open     atomic.Int32
	timer    *time.Timer
}

// A hold is one message's part in a lease. It does not refer to the delivery, so that a dropped one can be collected.
type hold struct {
	lease   *lease
	receipt string
	isOver  atomic.Bool
	// until is how long the message is known to be held.
	until atomic.Pointer[time.Time]
}

func newLease(b *batcher, queue string, duration time.Duration, receipts []string) *lease {
	l := &lease{batcher: b, queue: queue, duration: duration, holds: make([]hold, len(receipts))}
	until := time.Now().Add(duration)
	for i, receipt := range receipts {
		l.holds[i].lease = l
		l.holds[i].receipt = receipt
		l.holds[i].until.Store(&until)
	}
	l.open.Store(int32(len(receipts)))
	// It is armed in a second step, so that renew cannot run before the field is set.
	l.timer = time.AfterFunc(leaseMax, l.renew)
	l.timer.Reset(duration / 3)
	return l
}

func (l *lease) renew() {
	started := time.Now()
	until := started.Add(l.duration)
	renewal := envelope{
		opening: `{"lease":` + string(encode(seconds(l.duration))) + `,"receipts":[`,
		// What is left of the lease must cover a try at a frozen node, and further ones.
		patience: min(max(l.duration/6, renewalPatienceMin), usualPatience),
	}
	var answers sync.WaitGroup
	for i := range l.holds {
		h := &l.holds[i]
		if h.isOver.Load() {
			continue
		}
		answers.Add(1)
		it := &item{envelope: renewal, json: encode(h.receipt), isUrgent: true}
		h.submit(context.Background(), "renew", it, func(err *Error) {
			if err == nil {
				h.until.Store(&until)
			} else if !errors.Is(err, ErrUnavailable) {
				h.end()
			}
			answers.Done()
		})
	}
	answers.Wait()
	if l.open.Load() > 0 {
		l.timer.Reset(l.duration/3 - time.Since(started))
	}
}

// end stops the renewals.
func (h *hold) end() {
	if !h.isOver.Swap(true) && h.lease.open.Add(-1) == 0 {
		h.lease.timer.Stop()
	}
}

func (h *hold) isValid() bool { return !h.isOver.Load() && time.Now().Before(*h.until.Load()) }

// submit calls done once, with the verdict or with the reason why the item was not taken.
func (h *hold) submit(ctx context.Context, action string, it *item, done func(*Error)) {
	it.done = func(_ result, err *Error) { done(err) }
	if err := h.lease.batcher.submit(ctx, route{"queues", h.lease.queue, action}, it); err != nil {
		done(err)
	}
}
