package fabriq

import "context"

// A Pending is a push or a write that is on its way. It goes on whether or not anything waits for it.
type Pending[T any] struct {
	done  chan struct{}
	value T
	err   *Error
}

func newPending[T any]() *Pending[T] { return &Pending[T]{done: make(chan struct{})} }

func (p *Pending[T]) resolve(value T, err *Error) {
	p.value = value
	p.err = err
	close(p.done)
}

// Wait gives the result. If ctx ends first the outcome is unknown, and Wait may be called again.
func (p *Pending[T]) Wait(ctx context.Context) (T, error) {
	select {
	case <-p.done:
	case <-ctx.Done():
	}
	if !p.isDone() {
		var none T
		return none, interrupted(ctx).labelled(true)
	}
	return p.value, p.err.orNil()
}

func (p *Pending[T]) isDone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// A Settlement is an ack that is on its way. It goes on whether or not anything waits for it.
type Settlement struct{ pending *Pending[struct{}] }

// Wait returns nil once the cluster has confirmed it. If ctx ends first the outcome is unknown.
func (s Settlement) Wait(ctx context.Context) error {
	_, err := s.pending.Wait(ctx)
	return err
}

// await starts a settlement, and gives the means to wait for it.
func await(start func(done func(*Error))) Settlement {
	pending := newPending[struct{}]()
	start(func(err *Error) { pending.resolve(struct{}{}, err) })
	return Settlement{pending}
}
