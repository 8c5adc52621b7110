package fabriq

import (
	"cmp"
	"time"
)

const prefetchMax = 100_000

type receiveOptions struct {
	lease       time.Duration
	prefetch    int
	concurrency int
	taskTimeout time.Duration
	grace       time.Duration
}

// A ReceiveOption is a setting of [Client.Pop], [Client.Consume] or [Client.Work].
type ReceiveOption func(*receiveOptions)

// WithLease replaces the queue's lease, which decides how long a dead consumer keeps a message.
func WithLease(lease time.Duration) ReceiveOption { return func(o *receiveOptions) { o.lease = lease } }

// WithPrefetch sets how many messages [Client.Consume] holds, counting the one in the loop's body: 1,000 by default.
func WithPrefetch(count int) ReceiveOption { return func(o *receiveOptions) { o.prefetch = count } }

// WithConcurrency sets how many tasks [Client.Work] runs at once: 1 by default.
func WithConcurrency(count int) ReceiveOption {
	return func(o *receiveOptions) { o.concurrency = count }
}

// WithTaskTimeout sets when [Client.Work] gives up on a task and nacks it: after 1 hour by default.
func WithTaskTimeout(timeout time.Duration) ReceiveOption {
	return func(o *receiveOptions) { o.taskTimeout = timeout }
}

// WithGrace sets how long [Client.Work] waits for running tasks when it stops: 20 s by default.
func WithGrace(grace time.Duration) ReceiveOption { return func(o *receiveOptions) { o.grace = grace } }

func newReceiveOptions(queue string, options []ReceiveOption) (receiveOptions, *Error) {
	o := receiveOptions{prefetch: itemsMax, concurrency: 1, taskTimeout: time.Hour, grace: 20 * time.Second}
	for _, option := range options {
		option(&o)
	}
	if min(o.prefetch, o.concurrency) < 1 || max(o.prefetch, o.concurrency) > prefetchMax {
		return o, failure(ErrInvalid, "the prefetch and the concurrency must be from 1 to %d", prefetchMax)
	}
	if o.taskTimeout <= 0 || o.grace < 0 {
		return o, failure(ErrInvalid, "the task time-out must be positive, and the grace period not negative")
	}
	return o, cmp.Or(checkName(queue), checkSpan("the lease", cmp.Or(o.lease, leaseMin), leaseMin, leaseMax))
}
