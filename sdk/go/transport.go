package fabriq

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// usualPatience is how long a first try waits for its answer, with patiencePerMiB more for a large request.
	usualPatience  = 3 * time.Second
	patiencePerMiB = 2 * time.Second
	backoffMin     = 10 * time.Millisecond
	backoffMax     = 500 * time.Millisecond
	memberInterval = time.Minute
)

// An effect says what a second try of a request would do.
type effect int

const (
	reads effect = iota
	repeatable
	// unrepeatable requests are not sent again once they may have arrived.
	unrepeatable
)

// A transport takes requests from node to node until one answers.
type transport struct {
	link        *link
	nodes       *nodes
	timeout     time.Duration
	hasAnswered atomic.Bool
}

// A sender makes one try of a request, which may stay at the node for wait.
type sender func(r request, wait time.Duration) (reply, *Error)

// persist repeats try for as long as it fails as unavailable, up to the deadline. The caller labels the error.
func (t *transport) persist(
	ctx context.Context, deadline time.Time, patience time.Duration, try func(sender) *Error,
) *Error {
	last := failure(ErrUnavailable, "earlier requests got no answer")
	var foreign *Error
	var tries, silences, foreigners int
	for backoff := backoffMin; ctx.Err() == nil && time.Now().Before(deadline); backoff = min(2*backoff, backoffMax) {
		address, count := t.nodes.pick()
		last = try(func(r request, wait time.Duration) (reply, *Error) {
			limit := patience + patiencePerMiB*time.Duration(len(r.body))>>20
			limit += limit * time.Duration(silences) / 2
			answer, err := t.link.exchange(ctx, address, r, min(limit+wait, time.Until(deadline)))
			if err == nil {
				t.hasAnswered.Store(true)
			} else if ctx.Err() == nil {
				t.nodes.leave(address)
			}
			return answer, err
		})
		if last == nil || last.Kind != ErrUnavailable {
			return last
		}
		if ctx.Err() != nil {
			break
		}
		t.nodes.leave(address)
		tries++
		if errors.Is(last, errSilent) {
			silences++
		}
		if errors.Is(last, errForeign) {
			foreign = failure(ErrDenied, "%s", last.Message)
			foreigners++
		}
		// One address may have passed to another cluster, so the others get their turn.
		if foreign != nil && tries >= count && (foreigners == tries || !t.hasAnswered.Load()) {
			return foreign
		}
		sleep(ctx, min(backoff/2+rand.N(backoff/2), time.Until(deadline)))
	}
	if ctx.Err() != nil {
		return interrupted(ctx)
	}
	return failure(ErrUnavailable, "the cluster gave no answer within %v (%s)", t.timeout, last.Message)
}

// call sends in as JSON, unless it is nil, and reads the answer into out.
func (t *transport) call(ctx context.Context, effect effect, method, path string, in, out any) *Error {
	r := request{method: method, path: path}
	if in != nil {
		var err error
		if r.body, err = json.Marshal(in); err != nil {
			return caused(ErrInvalid, "the request cannot be written as JSON", err)
		}
	}
	patience := usualPatience
	if effect == unrepeatable {
		patience = t.timeout
	}
	var inDoubt bool
	var final *Error
	err := t.persist(ctx, time.Now().Add(t.timeout), patience, func(send sender) *Error {
		answer, err := send(r, 0)
		if err == nil {
			err = answer.decode(out)
		}
		inDoubt = inDoubt || err != nil && err.OutcomeUnknown
		if inDoubt && effect == unrepeatable && ctx.Err() == nil {
			final = err
			return nil
		}
		return err
	})
	if err == nil {
		return final
	}
	return err.labelled(inDoubt && effect != reads)
}

func (t *transport) learnMembers(ctx context.Context) *Error {
	var cluster struct{ Nodes []struct{ Address string } }
	if err := t.call(ctx, reads, http.MethodGet, "cluster", nil, &cluster); err != nil {
		return err
	}
	var members []string
	for _, node := range cluster.Nodes {
		members = append(members, node.Address)
	}
	t.nodes.learn(members)
	return nil
}

// followMembers asks for the members after each failover, and now and then. A failure leaves the list as it was.
func (t *transport) followMembers(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.nodes.moved:
		case <-time.After(memberInterval):
		}
		t.learnMembers(ctx)
		sleep(ctx, time.Second)
	}
}

func sleep(ctx context.Context, span time.Duration) {
	if span > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(span):
		}
	}
}
