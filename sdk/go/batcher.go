package fabriq

import (
	"context"
	"sync"
	"time"
)

// A batcher sends a lone item at once, and joins those that pile up behind the requests in flight. Each route has
// its own lane, so one queue's backlog holds up no other.
type batcher struct {
	transport *transport
	flights   sync.WaitGroup

	mu       sync.Mutex
	lanes    map[route]*lane
	isClosed bool
	// closeErr is the first failure after close began.
	closeErr *Error
}

// submit waits for room in the lane. Unless it returns an error, the item's done is called later.
func (b *batcher) submit(ctx context.Context, to route, it *item) *Error {
	for {
		room, err := b.offer(to, it)
		if room == nil {
			return err
		}
		select {
		case <-room:
		case <-ctx.Done():
			return interrupted(ctx)
		}
	}
}

// offer takes the item, refuses it, or gives a channel on which to wait for room.
func (b *batcher) offer(to route, it *item) (<-chan struct{}, *Error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isClosed && (!it.isUrgent || len(b.lanes) == 0) {
		return nil, closed()
	}
	if it.fence != nil {
		if first := it.fence.Load(); first != nil {
			return nil, behind(first)
		}
	}
	l := b.lanes[to]
	if l == nil {
		l = &lane{}
		b.lanes[to] = l
	}
	if l.isFull() && !it.isUrgent {
		if l.room == nil {
			l.room = make(chan struct{})
		}
		return l.room, nil
	}
	l.add(it)
	b.launch(to, l)
	return nil, nil
}

func (b *batcher) launch(to route, l *lane) {
	for !l.isLingering() {
		next := l.takeOff()
		if next == nil {
			return
		}
		b.flights.Add(1)
		go b.fly(to, l, next)
	}
	if !l.hasTimer {
		l.hasTimer = true
		time.AfterFunc(linger, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			l.hasTimer = false
			b.launch(to, l)
		})
	}
}

func (b *batcher) fly(to route, l *lane, flight *batch) {
	defer b.flights.Done()
	flight.deliver(b.transport, to, func(it *item, answer result, err *Error) {
		var stranded []*item
		if err != nil {
			stranded = b.fail(l, it, err)
		}
		it.done(answer, err)
		for _, follower := range stranded {
			follower.done(result{}, behind(err))
		}
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	l.land(flight)
	b.launch(to, l)
	if l.isIdle() {
		delete(b.lanes, to)
	}
}

// fail takes out the items that would leave a gap in a key's order if they were sent.
func (b *batcher) fail(l *lane, failed *item, err *Error) (stranded []*item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isClosed && b.closeErr == nil && !failed.isUrgent {
		b.closeErr = err
	}
	if failed.key != "" {
		stranded = l.removeKey(failed.key)
	}
	for _, it := range append(stranded, failed) {
		if it.fence != nil {
			it.fence.CompareAndSwap(nil, err)
		}
	}
	return stranded
}

// close sends what is pending, and gives the first failure among that.
func (b *batcher) close() *Error {
	b.mu.Lock()
	b.isClosed = true
	b.mu.Unlock()
	b.flights.Wait()
	return b.closeErr
}

func (b *batcher) hasClosed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.isClosed
}
