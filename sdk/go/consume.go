package fabriq

import (
	"context"
	"iter"
)

// Consume gives a queue's messages as they come, fetching ahead. When the loop ends, what it has not seen goes back
// with no attempt spent.
//
// It ends quietly with the context, or when the client is closed. After an [ErrUnavailable] it keeps trying for as
// long as the loop goes on. Any other error is its last.
func (c *Client) Consume(ctx context.Context, queue string, options ...ReceiveOption) iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		o, err := newReceiveOptions(queue, options)
		var f *fetcher
		if err == nil {
			f, err = c.newFetcher(ctx, queue, o.lease, o.prefetch)
		}
		if err != nil {
			yield(nil, err)
			return
		}
		defer f.close()
		for {
			d, err := f.next()
			if d != nil && yield(d.handOut(), nil) {
				f.free()
			} else if err == nil || !yield(nil, err) || err.Kind != ErrUnavailable {
				return
			}
		}
	}
}
