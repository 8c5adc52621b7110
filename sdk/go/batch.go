package fabriq

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"github.com/segmentio/encoding/json"
)

// A result is the cluster's answer for one item.
type result struct {
	ID      string     `json:"id"`
	Outcome Outcome    `json:"outcome"`
	Version number     `json:"version"`
	Error   *wireError `json:"error"`
}

// A batch is the items of one request.
type batch struct {
	items       []*item
	size        int
	hasKey      bool
	start       time.Time
	wasAnswered bool
}

func (b *batch) request(to route) request {
	envelope := b.items[0].envelope
	body := append(make([]byte, 0, len(envelope.opening)+b.size+len(b.items)+1), envelope.opening...)
	for _, it := range b.items {
		body = append(append(body, it.json...), ',')
	}
	r := request{method: http.MethodPost, path: to.path(), body: append(body[:len(body)-1], "]}"...)}
	if envelope.stores {
		r.idempotencyKey = rand.Text()
	}
	return r
}

// deliver repeats the whole request until each item has a verdict or time is up, and calls finish once for each.
func (b *batch) deliver(t *transport, to route, finish func(*item, result, *Error)) {
	r := b.request(to)
	isFinished := make([]bool, len(b.items))
	inDoubt := make([]bool, len(b.items))
	var allInDoubt bool
	patience := cmp.Or(b.items[0].patience, usualPatience)
	err := t.persist(context.Background(), b.start.Add(t.timeout), patience, func(send sender) *Error {
		results, again := b.try(send, r)
		allInDoubt = allInDoubt || again != nil && again.OutcomeUnknown
		for i, result := range results {
			if isFinished[i] {
				continue
			}
			var err *Error
			if result.Error != nil {
				err = result.Error.toError()
			}
			if err != nil && (err.Kind == ErrUnavailable || err.OutcomeUnknown) {
				inDoubt[i] = inDoubt[i] || err.OutcomeUnknown
				again = failure(ErrUnavailable, "%s", err.Message)
				continue
			}
			isFinished[i] = true
			finish(b.items[i], result, err)
		}
		return again
	})
	b.wasAnswered = err == nil || err.Kind != ErrUnavailable
	for i, it := range b.items {
		if !isFinished[i] {
			finish(it, result{}, err.labelled(allInDoubt || inDoubt[i]))
		}
	}
}

// try gives a result for each item, or an error about the whole request.
func (b *batch) try(send sender, r request) ([]result, *Error) {
	answer, err := send(r, 0)
	if err != nil {
		return nil, err
	}
	var list struct {
		Results []result `json:"results"`
	}
	list.Results = make([]result, 0, len(b.items))
	if json.Unmarshal(answer.body, &list) == nil && len(list.Results) == len(b.items) {
		return list.Results, nil
	}
	return nil, cmp.Or(answer.decode(nil), failure(ErrUnavailable, "the node's answer lacks results").labelled(true))
}
