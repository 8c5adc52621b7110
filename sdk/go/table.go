package fabriq

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"math"
	"net/http"
	"net/url"
)

var writeEnvelope = envelope{opening: `{"writes":[`, stores: true}

// A Table is a handle on a table. It is safe for concurrent use.
type Table struct {
	client *Client
	name   string
}

// A TableInfo describes a table.
type TableInfo struct {
	Name string
	Kind string
	// ID tells the table from an earlier one with its name.
	ID           uint64
	WatchVersion uint64
}

// TableStats are a table's counts.
type TableStats struct {
	Rows uint64 `json:"rows"`
	// SettledVersion is the watch version up to which every backfill and change is finished.
	SettledVersion uint64 `json:"settled_version"`
}

// A Range is the index values From to To, both included.
type Range struct{ From, To uint64 }

// MarshalJSON writes the range as the HTTP API takes it.
func (r Range) MarshalJSON() ([]byte, error) { return json.Marshal([2]uint64{r.From, r.To}) }

func orWholeIndex(ranges []Range) []Range {
	if len(ranges) == 0 {
		return []Range{{0, math.MaxUint64}}
	}
	return ranges
}

// CreateTable makes a table and its change queue, unless they exist. The kind is a label of your own.
func (c *Client) CreateTable(ctx context.Context, name, kind string) (*Table, error) {
	table := c.Table(name)
	if err := table.request(ctx, http.MethodPut, "", object{"kind": kind}, nil); err != nil {
		return nil, err
	}
	return table, nil
}

// Table gives a handle, without asking the cluster.
func (c *Client) Table(name string) *Table { return &Table{c, name} }

// ListTables describes the tables.
func (c *Client) ListTables(ctx context.Context) ([]TableInfo, error) {
	type wireTable struct {
		Name, Kind   string
		ID           number
		WatchVersion number `json:"watch_version"`
	}
	var list struct{ Tables []wireTable }
	err := c.Request(ctx, http.MethodGet, "tables", nil, &list)
	return convertAll(list.Tables, func(w wireTable) TableInfo {
		return TableInfo{w.Name, w.Kind, uint64(w.ID), uint64(w.WatchVersion)}
	}), err
}

// DeleteTable drops a table's rows, watches and change queue.
func (c *Client) DeleteTable(ctx context.Context, name string) error {
	return c.Table(name).request(ctx, http.MethodDelete, "", nil, nil)
}

func (t *Table) request(ctx context.Context, method, rest string, in, out any) error {
	return t.client.about(ctx, method, "tables", t.name, rest, in, out)
}

// post is for the requests that may be sent again.
func (t *Table) post(ctx context.Context, effect effect, action string, in, out any) error {
	if err := checkName(t.name); err != nil {
		return err
	}
	return t.client.call(ctx, effect, http.MethodPost, route{"tables", t.name, action}.path(), in, out)
}

// Name gives the table's name.
func (t *Table) Name() string { return t.name }

// ChangeQueue names the queue that reports each write while the table has a watch.
func (t *Table) ChangeQueue() string { return t.name + ".changes" }

// Write changes a row, and waits for the result. A condition that does not hold is an [Outcome], not an error.
func (t *Table) Write(ctx context.Context, write Write) (WriteResult, error) {
	pending, err := t.Send(ctx, write)
	if err != nil {
		return WriteResult{}, err
	}
	return pending.Wait(ctx)
}

// Send queues a write, and waits only while the buffer is full. One client's writes to a key apply in order.
func (t *Table) Send(ctx context.Context, write Write) (*Pending[WriteResult], error) {
	if ctx.Err() != nil {
		return nil, interrupted(ctx)
	}
	encoded, err := write.encode()
	if err = cmp.Or(checkName(t.name), err); err != nil {
		return nil, err
	}
	pending := newPending[WriteResult]()
	it := &item{envelope: writeEnvelope, json: encoded, key: write.wire.Key}
	it.done = func(answer result, err *Error) {
		pending.resolve(WriteResult{answer.Outcome, uint64(answer.Version)}, err)
	}
	if err := t.client.batcher.submit(ctx, route{"tables", t.name, "rows"}, it); err != nil {
		return nil, err
	}
	return pending, nil
}

// Get reads a row, and is never stale. If there is none, it returns [ErrNoRow].
func (t *Table) Get(ctx context.Context, key string) (Row, error) {
	if err := checkRequiredLabel("the row's key", key); err != nil {
		return Row{}, err
	}
	var answer struct{ Row *wireRow }
	if err := t.request(ctx, http.MethodGet, "/rows?key="+url.QueryEscape(key), nil, &answer); err != nil {
		return Row{}, err
	}
	if answer.Row == nil {
		return Row{}, ErrNoRow
	}
	return *answer.Row.toRow(), nil
}

// Scan gives the rows whose index is in the ranges or, with none, all that have an index. They come by index and then
// key, and are no snapshot. An error is the last that it gives.
func (t *Table) Scan(ctx context.Context, ranges ...Range) iter.Seq2[Row, error] {
	return paged(func(cursor string) ([]Row, string, error) {
		query := object{"ranges": orWholeIndex(ranges), "limit": itemsMax}
		if cursor != "" {
			query["cursor"] = cursor
		}
		var page struct {
			Rows []wireRow
			Next string
		}
		err := t.post(ctx, reads, "scan", query, &page)
		return convertAll(page.Rows, func(w wireRow) Row { return *w.toRow() }), page.Next, err
	})
}

// Stats counts the table's rows.
func (t *Table) Stats(ctx context.Context) (TableStats, error) {
	var stats TableStats
	err := t.request(ctx, http.MethodGet, "", nil, &stats)
	return stats, err
}
