package fabriq

import (
	"cmp"
	"context"
	"net/http"
)

// A Topic passes each message to the queues whose filters it matches.
type Topic struct {
	Name          string
	Subscriptions []Subscription
}

// A Subscription gives its queue the messages that have all of the filter's headers.
type Subscription struct {
	Queue  string
	Filter Headers
}

// CreateTopic makes a topic, unless it exists.
func (c *Client) CreateTopic(ctx context.Context, name string) error {
	return c.about(ctx, http.MethodPut, "topics", name, "", nil, nil)
}

// DeleteTopic drops a topic. Its queues keep their messages.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	return c.about(ctx, http.MethodDelete, "topics", name, "", nil, nil)
}

// ListTopics gives the topics with their subscriptions.
func (c *Client) ListTopics(ctx context.Context) ([]Topic, error) {
	var list struct{ Topics []Topic }
	err := c.Request(ctx, http.MethodGet, "topics", nil, &list)
	return list.Topics, err
}

// Subscribe subscribes a queue to a topic, or replaces its filter. A nil filter matches every message.
func (c *Client) Subscribe(ctx context.Context, topic, queue string, filter Headers) error {
	if err := cmp.Or(checkName(queue), filter.check()); err != nil {
		return err
	}
	return c.about(ctx, http.MethodPut, "topics", topic, "/subscriptions/"+queue, object{"filter": filter}, nil)
}

// Unsubscribe ends a subscription.
func (c *Client) Unsubscribe(ctx context.Context, topic, queue string) error {
	if err := checkName(queue); err != nil {
		return err
	}
	return c.about(ctx, http.MethodDelete, "topics", topic, "/subscriptions/"+queue, nil, nil)
}
