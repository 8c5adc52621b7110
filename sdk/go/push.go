package fabriq

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
)

var pushEnvelope = envelope{opening: `{"messages":[`, stores: true}

// Push stores a message in a queue or topic, and gives its id once that is confirmed. Concurrent pushes travel
// together. To push many from one goroutine, use a [Producer].
func (c *Client) Push(ctx context.Context, target string, message Message) (id string, err error) {
	pending := newPending[string]()
	if err := c.send(ctx, target, message, nil, pending.resolve); err != nil {
		return "", err
	}
	return pending.Wait(ctx)
}

// send queues a message. Unless it returns an error, done is called later.
func (c *Client) send(
	ctx context.Context, target string, message Message, fence *atomic.Pointer[Error], done func(string, *Error),
) *Error {
	if ctx.Err() != nil {
		return interrupted(ctx)
	}
	traced, span := sending.start(ctx, c.tracer, target)
	wire, err := message.toWire(traceOfContext(traced))
	if err = cmp.Or(checkName(target), err); err == nil {
		it := &item{envelope: pushEnvelope, json: encode(wire), key: message.Key, fence: fence}
		it.done = func(answer result, err *Error) {
			endSpan(span, answer.ID, err)
			done(answer.ID, err)
		}
		err = c.batcher.submit(ctx, route{"queues", target, "messages"}, it)
	}
	if err != nil {
		endSpan(span, "", err)
	}
	return err
}

// A Producer pushes to one queue or topic without waiting for each message. It is safe for concurrent use.
//
// Once a message has failed, the producer takes no more until it is flushed, so that a key's order gets no gap.
type Producer struct {
	client *Client
	target string
	fence  atomic.Pointer[Error]

	mu      sync.Mutex
	unknown *Error
	pending int
	// flushes wait for pending to reach zero.
	flushes []chan struct{}
}

// Producer makes a producer, without asking the cluster.
func (c *Client) Producer(target string) *Producer { return &Producer{client: c, target: target} }

// Send queues a message, and waits only while the buffer is full. If it returns an error, the message was not sent.
// Otherwise the result is in the [Pending], which gives the message's id, and counts in [Producer.Flush].
func (p *Producer) Send(ctx context.Context, message Message) (*Pending[string], error) {
	p.mu.Lock()
	p.pending++
	p.mu.Unlock()
	pending := newPending[string]()
	err := p.client.send(ctx, p.target, message, &p.fence, func(id string, err *Error) {
		pending.resolve(id, err)
		p.finish(err)
	})
	if err != nil {
		p.finish(nil)
		return nil, err
	}
	return pending, nil
}

func (p *Producer) finish(err *Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && err.OutcomeUnknown {
		p.unknown = err
	}
	if p.pending--; p.pending == 0 {
		for _, flush := range p.flushes {
			close(flush)
		}
		p.flushes = nil
	}
}

// Flush waits until no message is pending, and returns nil if all since the last Flush were confirmed. Otherwise it
// gives one of their errors, by preference one whose outcome is unknown. The other messages may have been stored.
func (p *Producer) Flush(ctx context.Context) error {
	p.mu.Lock()
	if p.pending > 0 {
		flushed := make(chan struct{})
		p.flushes = append(p.flushes, flushed)
		p.mu.Unlock()
		select {
		case <-flushed:
		case <-ctx.Done():
			return interrupted(ctx).labelled(true)
		}
		p.mu.Lock()
	}
	defer p.mu.Unlock()
	err := cmp.Or(p.unknown, p.fence.Swap(nil))
	p.unknown = nil
	return err.orNil()
}
