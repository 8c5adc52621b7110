package fabriq

import (
	"cmp"
	"context"
	"net/http"
	"time"
)

// A Topic passes each message to the queues whose filters it matches. A retained one also keeps it.
type Topic struct {
	Name          string
	Subscriptions []Subscription
	// Partitions is 0 for a topic that keeps nothing.
	Partitions int
	// Retention and MaxBytes are 0 where there is no limit.
	Retention time.Duration `json:"-"`
	MaxBytes  uint64        `json:"max_bytes"`
	// Contents has each partition. Only [Client.GetTopic] gives it.
	Contents []Partition
}

// A Partition is what one of a topic's logs holds.
type Partition struct {
	Partition int
	// Start is the offset of its first record, and End the one that its next record will get.
	Start, End uint64
	Bytes      uint64
}

type wireTopic struct {
	Topic
	Retention textSpan `json:"retention"`
}

func (w wireTopic) toTopic() Topic {
	topic := w.Topic
	topic.Retention = time.Duration(w.Retention)
	return topic
}

// topicObject spells out "no limit", since a topic takes null for a setting that is not given.
func topicObject(settings []Setting) object {
	all := settingsObject(settings)
	for name, noLimit := range (object{"retention": "forever", "max_bytes": 0}) {
		if value, isGiven := all[name]; isGiven && value == nil {
			all[name] = noLimit
		}
	}
	return all
}

// A Subscription gives its queue the messages that have all of the filter's headers.
type Subscription struct {
	Queue  string
	Filter Headers
}

// CreateTopic makes a topic, which with any setting is a retained one. Its retention is 7 days by default. One that
// exists gets the settings, unless it would keep less.
func (c *Client) CreateTopic(ctx context.Context, name string, settings ...Setting) error {
	return c.about(ctx, http.MethodPut, "topics", name, "", topicObject(settings), nil)
}

// SetTopic changes the given settings. A topic that has kept nothing becomes a retained one.
func (c *Client) SetTopic(ctx context.Context, name string, settings ...Setting) error {
	return c.about(ctx, http.MethodPatch, "topics", name, "", topicObject(settings), nil)
}

// GetTopic reads a topic's settings and subscriptions, and what its partitions hold.
func (c *Client) GetTopic(ctx context.Context, name string) (Topic, error) {
	var topic wireTopic
	err := c.about(ctx, http.MethodGet, "topics", name, "", nil, &topic)
	return topic.toTopic(), err
}

// DeleteTopic drops a topic with its records. Its queues keep their messages.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	return c.about(ctx, http.MethodDelete, "topics", name, "", nil, nil)
}

// ListTopics gives the topics with their subscriptions.
func (c *Client) ListTopics(ctx context.Context) ([]Topic, error) {
	var list struct{ Topics []wireTopic }
	err := c.Request(ctx, http.MethodGet, "topics", nil, &list)
	return convertAll(list.Topics, wireTopic.toTopic), err
}

// Subscribe subscribes a queue to a topic, or replaces its filter. A nil filter matches every message.
func (c *Client) Subscribe(ctx context.Context, topic, queue string, filter Headers) error {
	return c.SubscribeFrom(ctx, topic, queue, filter, Latest)
}

// SubscribeFrom gives a queue a retained topic's records from this point on, each once and in its key's order, and
// then those to come. Repeating it replays nothing again.
func (c *Client) SubscribeFrom(ctx context.Context, topic, queue string, filter Headers, from Position) error {
	if err := cmp.Or(checkName(queue), filter.check()); err != nil {
		return err
	}
	subscription := object{"filter": filter}
	if from != Latest {
		subscription["from"] = from
	}
	return c.about(ctx, http.MethodPut, "topics", topic, "/subscriptions/"+queue, subscription, nil)
}

// Unsubscribe ends a subscription.
func (c *Client) Unsubscribe(ctx context.Context, topic, queue string) error {
	if err := checkName(queue); err != nil {
		return err
	}
	return c.about(ctx, http.MethodDelete, "topics", topic, "/subscriptions/"+queue, nil, nil)
}
