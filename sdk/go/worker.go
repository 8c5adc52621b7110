package fabriq

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

const (
	// A worker takes ahead only what it expects to start within lookAhead.
	lookAhead       = 8 * time.Millisecond
	aheadPerSlotMax = 16
	// Nothing is taken ahead of tasks this long, and what was goes back when no task has ended for this long.
	stall = 50 * time.Millisecond
	// After outputs were refused for lack of room or of a subscriber, no task starts for this long.
	restTime = time.Second
	// handlerFailed is the error type on the span of a task that failed.
	handlerFailed Kind = "_OTHER"
)

// A Handler does one task, and returns the messages to push as the task is finished, if any.
//
// Its context carries the message's trace, and ends at the task's time-out or after the grace period. The worker
// then goes on without the task, so a handler that ignores the context runs beside later ones.
type Handler func(ctx context.Context, task *Task) ([]Output, error)

// A WorkReport says what [Client.Work] did.
type WorkReport struct {
	// Succeeded counts the tasks whose ack was confirmed.
	Succeeded int
	// Failed counts those that returned an error, panicked or ran out of time.
	Failed int
	// Released counts those that were given back at the stop.
	Released int
	// Unconfirmed counts those that succeeded but whose ack was refused or not confirmed, so that they may run again.
	Unconfirmed int
}

// Work runs the handler for each message of a queue. A task that succeeds is finished together with its outputs, so
// they appear exactly once. One that fails, panics or runs out of time is nacked with the reason.
//
// When the context ends or the client is closed, Work takes no more, waits for the grace period, releases what still
// runs, and returns no error. Once it has started it outlasts outages, and fails only where trying again cannot help.
func (c *Client) Work(
	ctx context.Context, queue string, handler Handler, options ...ReceiveOption,
) (WorkReport, error) {
	o, err := newReceiveOptions(queue, options)
	if err != nil {
		return WorkReport{}, err
	}
	_, leave, err := c.enter(ctx)
	if err != nil {
		return WorkReport{}, err
	}
	defer leave()
	f, err := c.newFetcher(ctx, queue, o.lease, o.concurrency)
	if err != nil {
		return WorkReport{}, err
	}
	w := &worker{client: c, queue: queue, handler: handler, options: o, fetcher: f}
	w.slots = make(chan struct{}, o.concurrency)
	tasks, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	w.dispatch(tasks)
	f.stop()
	defer time.AfterFunc(o.grace, abort).Stop()
	w.unsettled.Wait()
	f.close()
	return w.report, w.fatal.orNil()
}

type worker struct {
	client    *Client
	queue     string
	handler   Handler
	options   receiveOptions
	fetcher   *fetcher
	slots     chan struct{}
	unsettled sync.WaitGroup

	mu        sync.Mutex
	report    WorkReport
	fatal     *Error
	restUntil time.Time
	// typical is the moving mean of the tasks' lengths, or 0.
	typical time.Duration
}

// dispatch starts tasks until the fetcher stops.
func (w *worker) dispatch(tasks context.Context) {
	for w.awaitSlot() {
		d, err := w.fetcher.next()
		if err != nil && (err.Kind != ErrUnavailable || !w.fetcher.hasStarted()) {
			w.locked(func() { w.fail(err) })
		}
		if d == nil {
			<-w.slots
			continue
		}
		var restUntil time.Time
		w.locked(func() { restUntil = w.restUntil })
		sleep(w.fetcher.ctx, time.Until(restUntil))
		if w.fetcher.ctx.Err() != nil {
			w.fetcher.giveBack(d)
			return
		}
		w.unsettled.Add(1)
		go w.run(tasks, d)
	}
}

func (w *worker) awaitSlot() bool {
	for w.fetcher.ctx.Err() == nil {
		select {
		case w.slots <- struct{}{}:
			return true
		case <-w.fetcher.ctx.Done():
		case <-time.After(stall):
			w.locked(func() { w.setTypical(0) })
			w.fetcher.releaseBuffer()
		}
	}
	return false
}

// run settles the task when its handler returns or its context ends, whichever is first.
func (w *worker) run(tasks context.Context, d *Delivery) {
	started := time.Now()
	ctx, span := processing.start(d.Context(tasks), w.client.tracer, w.queue)
	ctx, cancel := context.WithTimeout(ctx, w.options.taskTimeout)
	defer cancel()
	finish := func(outputs []Output, err *Error) {
		took := time.Since(started)
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = failure(handlerFailed, "the task timed out after %v", w.options.taskTimeout)
		}
		endSpan(span, d.ID, err)
		w.settle(ctx, d, outputs, err)
		w.locked(func() { w.setTypical(w.meanWith(took)) })
		w.fetcher.free()
		<-w.slots
	}
	isFirst := context.AfterFunc(ctx, func() { finish(nil, failure(handlerFailed, "the worker stopped")) })

	var outputs []Output
	err := failure(handlerFailed, "the task's goroutine exited")
	defer func() {
		if reason := recover(); reason != nil {
			err = failure(handlerFailed, "the task panicked: %v", reason)
		}
		if isFirst() {
			finish(outputs, err)
		}
	}()
	outputs, failed := w.handler(ctx, &d.Task)
	if failed != nil {
		err = failure(handlerFailed, "%s", failed.Error())
	} else {
		err = nil
	}
}

func (w *worker) settle(ctx context.Context, d *Delivery, outputs []Output, err *Error) {
	count := func(counter *int) func(*Error) {
		return func(*Error) {
			w.locked(func() { *counter++ })
			w.unsettled.Done()
		}
	}
	switch {
	case err == nil:
		d.ack(context.WithoutCancel(ctx), outputs, w.acked)
	case errors.Is(ctx.Err(), context.Canceled):
		d.hold.release(count(&w.report.Released))
	default:
		d.hold.nack(err.Message, nil, count(&w.report.Failed))
	}
}

func (w *worker) acked(err *Error) {
	defer w.unsettled.Done()
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.report.Succeeded++
		return
	}
	w.report.Unconfirmed++
	switch err.Kind {
	case ErrNotFound, ErrDenied, ErrForbidden:
		w.fail(err)
	case ErrFull, ErrConflict:
		w.restUntil = time.Now().Add(restTime)
	}
}

func (w *worker) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *worker) fail(err *Error) {
	if w.fatal == nil {
		w.fatal = err
	}
	w.fetcher.stop()
}

func (w *worker) meanWith(took time.Duration) time.Duration {
	if w.typical == 0 {
		return max(took, 1)
	}
	return max((w.typical*7+took)/8, 1)
}

func (w *worker) setTypical(typical time.Duration) {
	w.typical = typical
	slots := w.options.concurrency
	ahead := 0.0
	if 0 < typical && typical < stall {
		ahead = math.Ceil(float64(slots) * min(float64(lookAhead)/float64(typical), aheadPerSlotMax))
	}
	w.fetcher.setLimit(slots + int(ahead))
}
