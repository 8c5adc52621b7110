package fabriq

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"
)

// A Queue is a queue's counts and settings.
type Queue struct {
	Name         string        `json:"name"`
	Ready        uint64        `json:"ready"`
	Leased       uint64        `json:"leased"`
	Delayed      uint64        `json:"delayed"`
	BehindKey    uint64        `json:"behind_key"`
	Bytes        uint64        `json:"bytes"`
	OldestAge    time.Duration `json:"-"`
	Pushed       uint64        `json:"pushed"`
	Acked        uint64        `json:"acked"`
	Expired      uint64        `json:"expired"`
	DeadLettered uint64        `json:"dead_lettered"`
	Settings     Settings      `json:"-"`
}

type wireQueue struct {
	Queue
	OldestAgeMS int64        `json:"oldest_age_ms"`
	Settings    wireSettings `json:"settings"`
}

func (w wireQueue) toQueue() Queue {
	queue := w.Queue
	queue.OldestAge = time.Duration(w.OldestAgeMS) * time.Millisecond
	queue.Settings = w.Settings.toSettings()
	return queue
}

// CreateQueue makes a queue. It succeeds on one that exists, unless a given setting differs.
func (c *Client) CreateQueue(ctx context.Context, name string, settings ...Setting) error {
	return c.about(ctx, http.MethodPut, "queues", name, "", settingsObject(settings), nil)
}

// SetQueue changes the given settings.
func (c *Client) SetQueue(ctx context.Context, name string, settings ...Setting) error {
	return c.about(ctx, http.MethodPatch, "queues", name, "", settingsObject(settings), nil)
}

// GetQueue reads a queue's counts and settings.
func (c *Client) GetQueue(ctx context.Context, name string) (Queue, error) {
	var queue wireQueue
	err := c.about(ctx, http.MethodGet, "queues", name, "", nil, &queue)
	return queue.toQueue(), err
}

// ListQueues gives the queues whose names start with prefix, in order. An error is the last that it gives.
func (c *Client) ListQueues(ctx context.Context, prefix string) iter.Seq2[Queue, error] {
	return paged(func(cursor string) ([]Queue, string, error) {
		query := url.Values{"prefix": {prefix}}
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		var page struct {
			Queues []wireQueue
			Next   string
		}
		err := c.Request(ctx, http.MethodGet, "queues?"+query.Encode(), nil, &page)
		return convertAll(page.Queues, wireQueue.toQueue), page.Next, err
	})
}

// WebhookSecret reads the secret that signs the calls of a queue's [Webhook]. It changes with the URL.
func (c *Client) WebhookSecret(ctx context.Context, name string) (string, error) {
	var answer struct{ Secret string }
	err := c.about(ctx, http.MethodGet, "queues", name, "/webhook-secret", nil, &answer)
	return answer.Secret, err
}

// PurgeQueue drops all of a queue's messages.
func (c *Client) PurgeQueue(ctx context.Context, name string) error {
	return c.about(ctx, http.MethodPost, "queues", name, "/purge", nil, nil)
}

// DeleteQueue drops a queue with its messages.
func (c *Client) DeleteQueue(ctx context.Context, name string) error {
	return c.about(ctx, http.MethodDelete, "queues", name, "", nil, nil)
}

// Redrive moves a queue's dead letters back to their origins, and counts those that it moved and those that it left.
func (c *Client) Redrive(ctx context.Context, name string) (moved, skipped int, err error) {
	var counts struct{ Moved, Skipped int }
	err = c.about(ctx, http.MethodPost, "queues", name, "/redrive", nil, &counts)
	return counts.Moved, counts.Skipped, err
}

// paged joins pages, some of which may be empty. The first cursor and the one after the last page are "".
func paged[T any](read func(cursor string) (page []T, next string, err error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for cursor := ""; ; {
			page, next, err := read(cursor)
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, value := range page {
				if !yield(value, nil) {
					return
				}
			}
			if cursor = next; cursor == "" {
				return
			}
		}
	}
}
