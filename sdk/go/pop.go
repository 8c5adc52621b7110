package fabriq

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"time"
)

// pollMax bounds each request's wait, and so the time that it takes to notice a frozen node.
const pollMax = 5 * time.Second

// Pop leases one message, waiting for up to wait. If none comes, it returns [ErrEmpty].
func (c *Client) Pop(
	ctx context.Context, queue string, wait time.Duration, options ...ReceiveOption,
) (*Delivery, error) {
	o, err := newReceiveOptions(queue, options)
	if err = cmp.Or(err, checkSpan("the wait", wait, 0, delayMax)); err != nil {
		return nil, err
	}
	ctx, leave, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer leave()
	p := poller{client: c, queue: queue, lease: o.lease}
	end := time.Now().Add(wait)
	for {
		deliveries, err := p.poll(ctx, 1, end)
		if err != nil {
			return nil, err
		}
		if len(deliveries) > 0 {
			return deliveries[0].handOut(), nil
		}
		// A message may still be on its way back from a lost reply.
		if len(p.cancels) == 0 && !time.Now().Before(end) {
			return nil, ErrEmpty
		}
	}
}

// A poller makes the pops of one caller, and cancels each whose reply is lost. Its owner has entered the client.
type poller struct {
	client     *Client
	queue      string
	lease      time.Duration
	isPrefetch bool
	cancels    []Settlement
}

type wirePop struct {
	Max      int     `json:"max"`
	Wait     seconds `json:"wait"`
	Lease    seconds `json:"lease,omitempty"`
	Prefetch bool    `json:"prefetch,omitempty"`
}

// poll gets one answer, waiting for messages until end or for pollMax.
func (p *poller) poll(ctx context.Context, count int, end time.Time) ([]*Delivery, *Error) {
	t := p.client.transport
	waitLeft := func() time.Duration { return min(max(time.Until(end), 0), pollMax) }
	var answer struct {
		Messages []wireDelivery `json:"messages"`
	}
	err := t.persist(ctx, time.Now().Add(waitLeft()+t.timeout), usualPatience, func(send sender) *Error {
		wait := waitLeft()
		if wait == 0 {
			p.awaitCancels(ctx)
		}
		p.cancels = slices.DeleteFunc(p.cancels, func(cancel Settlement) bool { return cancel.pending.isDone() })
		r := request{method: http.MethodPost, path: route{"queues", p.queue, "pop"}.path(), idempotencyKey: rand.Text()}
		r.body = encode(wirePop{count, seconds(wait), seconds(p.lease), p.isPrefetch})
		reply, err := send(r, wait)
		if err == nil {
			err = reply.decode(&answer)
		}
		if err != nil && err.OutcomeUnknown {
			p.cancel(r.idempotencyKey)
		}
		return err
	})
	if err != nil {
		return nil, err.labelled(false)
	}
	if len(answer.Messages) == 0 {
		return nil, nil
	}
	return newDeliveries(p.client.batcher, p.queue, answer.Messages), nil
}

// cancel gives back, in the background, all that a pop has leased or yet would.
func (p *poller) cancel(key string) {
	c := p.client
	path := route{"queues", p.queue, "cancel"}.path()
	c.receivers.Add(1)
	p.cancels = append(p.cancels, await(func(done func(*Error)) {
		go func() {
			defer c.receivers.Done()
			done(c.transport.call(context.Background(), repeatable, http.MethodPost, path, object{"pop": key}, nil))
		}()
	}))
}

// awaitCancels passes over failures, after which the messages return when their lease ends.
func (p *poller) awaitCancels(ctx context.Context) {
	for _, cancel := range p.cancels {
		cancel.Wait(ctx)
	}
}
