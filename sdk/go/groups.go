package fabriq

import (
	"context"
	"net/http"
	"net/url"
)

// A Group is the readers that share a topic's partitions. It exists once it has stored an offset.
type Group struct {
	Name    string
	Readers int
	// Lag is how many records it is behind, in all.
	Lag     uint64
	Offsets []GroupOffset
}

// A GroupOffset is where a group stands in one partition.
type GroupOffset struct {
	Topic     string
	Partition int
	// Offset is that of the record that it reads next, if it has stored one. Below Start, retention has overtaken it.
	Offset          *uint64
	Start, End, Lag uint64
}

// ListGroups gives the groups, each with its offsets in the topics on which the access key has a right.
func (c *Client) ListGroups(ctx context.Context) ([]Group, error) {
	var list struct{ Groups []Group }
	err := c.Request(ctx, http.MethodGet, "groups", nil, &list)
	return list.Groups, err
}

// GetGroup reads a group's offsets and lag.
func (c *Client) GetGroup(ctx context.Context, name string) (Group, error) {
	var group Group
	err := c.aboutGroup(ctx, reads, http.MethodGet, name, "", nil, &group)
	return group, err
}

// ResetGroup moves a group in all of a topic's partitions. That is refused while it has readers.
func (c *Client) ResetGroup(ctx context.Context, name, topic string, to Position) error {
	return c.aboutGroup(ctx, repeatable, http.MethodPost, name, "/reset", object{"topic": topic, "to": to}, nil)
}

// DeleteGroup forgets a group's offsets. That is refused while it has readers.
func (c *Client) DeleteGroup(ctx context.Context, name string) error {
	return c.aboutGroup(ctx, unrepeatable, http.MethodDelete, name, "", nil, nil)
}

func (c *Client) aboutGroup(ctx context.Context, effect effect, method, name, rest string, in, out any) error {
	if err := checkRequiredLabel("the group's name", name); err != nil {
		return err
	}
	return c.call(ctx, effect, method, "groups/"+url.PathEscape(name)+rest, in, out)
}
