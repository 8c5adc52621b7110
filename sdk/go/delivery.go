package fabriq

import (
	"context"
	"encoding/json"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"
)

// A Task is a leased message, as a worker's [Handler] gets it.
type Task struct {
	// ID is the same in every delivery of the message.
	ID      string
	Body    []byte
	Key     string
	Headers Headers
	// Attempt is 1 at first.
	Attempt  int
	Priority uint8
	Tenant   string
	// Origin is set on a dead letter.
	Origin   *Origin
	StoredAt time.Time
	// Lease rises with each delivery of the message, so an outside system can use it as a fencing token.
	Lease uint64
	// Progress is that of the last part that an earlier delivery pushed, or 0.
	Progress uint64
	// Change is set on a message from a table's change queue.
	Change *Change

	hold *hold
}

// An Origin says where and why a dead letter died.
type Origin struct {
	Queue    string
	Attempts int
	Error    string
}

// Text gives the body as a string.
func (t *Task) Text() string { return string(t.Body) }

// Context adds the message's trace context, if it has one, to a parent.
func (t *Task) Context(parent context.Context) context.Context {
	return traceOfHeaders(t.Headers).into(parent)
}

// PushPart pushes some outputs ahead of the ack. They are created only while the lease holds and the message's
// progress is below this one, which it then becomes. If they are refused, the message goes back to its queue.
func (t *Task) PushPart(ctx context.Context, progress uint64, outputs ...Output) error {
	defer runtime.KeepAlive(t)
	encoded, err := encodeOutputs(t.hold.receipt, &progress, outputs, traceOfHeaders(t.Headers).forOutputs(ctx))
	if err != nil {
		return err
	}
	lease := t.hold.lease
	if lease.batcher.hasClosed() {
		return closed()
	}
	path := route{"queues", lease.queue, "push-part"}.path()
	return lease.batcher.transport.call(ctx, repeatable, http.MethodPost, path, json.RawMessage(encoded), nil).orNil()
}

// A Delivery is a leased message that the program settles, once, with an ack, a nack or a release.
//
// The client renews its lease until then. If it is dropped unsettled, that stops when the garbage collector finds it.
// A settlement is sent even if its context has ended, unless it has to wait for room in the buffer.
type Delivery struct {
	Task

	needsStart bool
	isSettled  atomic.Bool
	cleanup    runtime.Cleanup
}

// Ack finishes the message. Once it has returned nil, the message never comes again.
func (d *Delivery) Ack(ctx context.Context) error { return d.AckAsync(ctx).Wait(ctx) }

// AckAndPush finishes the message and pushes up to 1,000 outputs in one step: all of it happens, or none does.
//
// If the cluster refuses an output, the message goes back with no attempt spent. If one is not valid, it is nacked.
func (d *Delivery) AckAndPush(ctx context.Context, outputs ...Output) error {
	return d.AckAsync(ctx, outputs...).Wait(ctx)
}

// AckAsync is [Delivery.Ack] or [Delivery.AckAndPush] that waits only while the buffer is full. Before the program
// ends, wait for the settlement or close the client.
func (d *Delivery) AckAsync(ctx context.Context, outputs ...Output) Settlement {
	return d.settle(func(done func(*Error)) { d.ack(ctx, outputs, done) })
}

func (d *Delivery) ack(ctx context.Context, outputs []Output, done func(*Error)) {
	var trace traceHeaders
	if len(outputs) > 0 {
		trace = traceOfHeaders(d.Headers).forOutputs(ctx)
	}
	d.hold.ack(ctx, outputs, trace, done)
}

// Nack says that this attempt failed. The message returns after the queue's back-off, or is dead-lettered with the
// reason if that was its last attempt.
func (d *Delivery) Nack(ctx context.Context, reason string) error {
	return d.settle(func(done func(*Error)) { d.hold.nack(reason, nil, done) }).Wait(ctx)
}

// NackWithDelay is [Delivery.Nack] with this delay in place of the queue's back-off.
func (d *Delivery) NackWithDelay(ctx context.Context, reason string, delay time.Duration) error {
	if err := checkSpan("the delay", delay, 0, delayMax); err != nil {
		return err
	}
	return d.settle(func(done func(*Error)) { d.hold.nack(reason, (*seconds)(&delay), done) }).Wait(ctx)
}

// Release gives the message back. It is ready again at once, and no attempt is spent.
func (d *Delivery) Release(ctx context.Context) error { return d.settle(d.hold.release).Wait(ctx) }

func (d *Delivery) settle(start func(done func(*Error))) Settlement {
	if d.isSettled.Swap(true) {
		return await(func(done func(*Error)) { done(failure(ErrInvalid, "the delivery is already settled")) })
	}
	d.cleanup.Stop()
	return await(start)
}

// handOut passes the delivery to the program, which may drop it.
func (d *Delivery) handOut() *Delivery {
	d.cleanup = runtime.AddCleanup(d, (*hold).end, d.hold)
	return d
}

type wireDelivery struct {
	ID         string      `json:"id"`
	Body       string      `json:"body"`
	Binary     []byte      `json:"body_base64"`
	Key        string      `json:"key"`
	Headers    Headers     `json:"headers"`
	Attempt    int         `json:"attempt"`
	Priority   uint8       `json:"priority"`
	Tenant     string      `json:"tenant"`
	Origin     *Origin     `json:"origin"`
	StoredAt   time.Time   `json:"stored_at"`
	Receipt    string      `json:"receipt"`
	Lease      uint64      `json:"lease"`
	LeaseMS    int64       `json:"lease_ms"`
	Progress   uint64      `json:"progress"`
	NeedsStart bool        `json:"needs_start"`
	Change     *wireChange `json:"change"`
}

// newDeliveries starts to renew the messages of one pop.
func newDeliveries(b *batcher, queue string, messages []wireDelivery) []*Delivery {
	duration := max(time.Duration(messages[0].LeaseMS)*time.Millisecond, leaseMin)
	lease := newLease(b, queue, duration, convertAll(messages, func(m wireDelivery) string { return m.Receipt }))
	deliveries := make([]*Delivery, len(messages))
	for i := range messages {
		m := &messages[i]
		deliveries[i] = &Delivery{needsStart: m.NeedsStart, Task: Task{
			ID: m.ID, Body: eitherBytes(m.Body, m.Binary), Key: m.Key, Headers: m.Headers, Attempt: m.Attempt,
			Priority: m.Priority, Tenant: m.Tenant, Origin: m.Origin, StoredAt: m.StoredAt, Lease: m.Lease,
			Progress: m.Progress, Change: m.Change.toChange(), hold: &lease.holds[i],
		}}
	}
	return deliveries
}
