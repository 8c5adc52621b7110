package fabriq

import (
	"context"
	"sync"
	"time"
)

// A fetcher keeps a buffer of deliveries filled, for one goroutine that takes them.
type fetcher struct {
	// ctx ends when the fetcher is stopped, its parent ends or the client closes.
	ctx     context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	filled  chan struct{}
	drained chan struct{}
	returns sync.WaitGroup

	mu     sync.Mutex
	buffer []*Delivery
	// limit bounds the deliveries that are buffered or taken.
	limit int
	taken int
	err   *Error
	// hasPolled is set once the cluster has answered a pop.
	hasPolled bool
}

func (c *Client) newFetcher(ctx context.Context, queue string, lease time.Duration, limit int) (*fetcher, *Error) {
	ctx, leave, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	f := &fetcher{limit: limit, stopped: make(chan struct{})}
	f.filled = make(chan struct{}, 1)
	f.drained = make(chan struct{}, 1)
	f.ctx, f.stop = context.WithCancel(ctx)
	go func() {
		defer leave()
		defer close(f.stopped)
		p := poller{client: c, queue: queue, lease: lease, isPrefetch: true}
		f.fill(&p)
		<-f.ctx.Done()
		f.releaseBuffer()
		p.awaitCancels(context.Background())
	}()
	return f, nil
}

// fill polls until the context ends or trying again cannot help. The first poll does not wait, so that a consumer
// soon knows that it has started.
func (f *fetcher) fill(p *poller) {
	for end := time.Now(); f.ctx.Err() == nil; end = time.Now().Add(delayMax) {
		room := f.awaitRoom()
		if room == 0 {
			return
		}
		deliveries, err := p.poll(f.ctx, min(room, itemsMax), end)
		f.mu.Lock()
		f.buffer = append(f.buffer, deliveries...)
		f.err = err
		f.hasPolled = f.hasPolled || err == nil
		f.mu.Unlock()
		notify(f.filled)
		if err != nil && err.Kind != ErrUnavailable {
			return
		}
	}
}

// awaitRoom waits until a pop could at least double the buffer. It gives 0 if the context ends first.
func (f *fetcher) awaitRoom() int {
	for {
		f.mu.Lock()
		room := f.room()
		f.mu.Unlock()
		if room > 0 {
			return room
		}
		select {
		case <-f.drained:
		case <-f.ctx.Done():
			return 0
		}
	}
}

func (f *fetcher) room() int {
	if room := f.limit - f.taken - len(f.buffer); room >= len(f.buffer) {
		return room
	}
	return 0
}

// update changes the fetcher's counts, and starts a pop if that has made room.
func (f *fetcher) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	if f.room() > 0 {
		notify(f.drained)
	}
}

// next gives a delivery, which counts as taken until free is called, or the error of a pop. It gives neither once
// the context has ended.
func (f *fetcher) next() (*Delivery, *Error) {
	for f.ctx.Err() == nil {
		d, err := f.take()
		switch {
		case err != nil && f.ctx.Err() == nil:
			return nil, err
		case d == nil:
			select {
			case <-f.filled:
			case <-f.ctx.Done():
			}
		case d.hold.isValid() && (!d.needsStart || await(d.hold.start).Wait(f.ctx) == nil):
			return d, nil
		default:
			f.giveBack(d)
			f.free()
		}
	}
	return nil, nil
}

func (f *fetcher) take() (d *Delivery, err *Error) {
	f.update(func() {
		if len(f.buffer) == 0 {
			err, f.err = f.err, nil
			return
		}
		d, f.buffer[0] = f.buffer[0], nil
		f.buffer = f.buffer[1:]
		f.taken++
	})
	return d, err
}

func (f *fetcher) free() { f.update(func() { f.taken-- }) }

func (f *fetcher) setLimit(limit int) { f.update(func() { f.limit = limit }) }

func (f *fetcher) hasStarted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hasPolled
}

func (f *fetcher) releaseBuffer() {
	var buffer []*Delivery
	f.update(func() { buffer, f.buffer = f.buffer, nil })
	for _, d := range buffer {
		f.giveBack(d)
	}
}

func (f *fetcher) giveBack(d *Delivery) {
	f.returns.Add(1)
	d.hold.release(func(*Error) { f.returns.Done() })
}

// close returns once all that was not taken is back in the queue.
func (f *fetcher) close() {
	f.stop()
	<-f.stopped
	f.returns.Wait()
}
