package fabriq

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

// A Watch makes a table report its writes on its change queue.
type Watch struct {
	Name string
	// Definition is stored for the changes' consumers. The cluster does not read it.
	Definition []byte
	// Ranges are backfilled when the watch begins and ends. With none, that is the whole index.
	Ranges []Range
	// Target, if any, names the queue or topic that is to get the watch's notifications.
	Target string
}

// A WatchInfo is a watch as the table has it. It covers a row whose stamp is at least Added, and below Ended.
type WatchInfo struct {
	ID         uint64
	Name       string
	Target     string
	Definition []byte
	Added      uint64
	// Ended is 0 while the watch is live.
	Ended   uint64
	Changed uint64
	Note    string
}

// A WatchList is a table's watches at one version.
type WatchList struct {
	TableID uint64
	Version uint64
	// IsComplete says that the list has all watches, and not only those that changed.
	IsComplete bool
	Watches    []WatchInfo
}

// AddWatches adds watches, and leaves alone a live one with the same name and definition. Repeat a call that failed.
func (t *Table) AddWatches(ctx context.Context, watches ...Watch) error {
	type wireWatch struct {
		Name       string  `json:"name"`
		Definition *string `json:"definition,omitempty"`
		Binary     []byte  `json:"definition_base64,omitempty"`
		Ranges     []Range `json:"ranges"`
		Target     string  `json:"target,omitempty"`
	}
	wire := convertAll(watches, func(watch Watch) wireWatch {
		text, binary := textOrBinary(watch.Definition)
		return wireWatch{watch.Name, text, binary, orWholeIndex(watch.Ranges), watch.Target}
	})
	return t.post(ctx, repeatable, "watches", object{"watches": wire}, nil)
}

// Watches gives those that changed after a version, ended ones included. With 0 it gives all.
func (t *Table) Watches(ctx context.Context, since uint64) (WatchList, error) {
	type wireWatch struct {
		ID, Added, Ended, Changed      number
		Name, Target, Definition, Note string
		Binary                         []byte `json:"definition_base64"`
	}
	var list struct {
		TableID    number `json:"table_id"`
		Version    number
		IsComplete bool `json:"is_complete"`
		Watches    []wireWatch
	}
	err := t.request(ctx, http.MethodGet, "/watches?since="+strconv.FormatUint(since, 10), nil, &list)
	watches := convertAll(list.Watches, func(w wireWatch) WatchInfo {
		return WatchInfo{
			ID: uint64(w.ID), Name: w.Name, Target: w.Target, Definition: eitherBytes(w.Definition, w.Binary),
			Added: uint64(w.Added), Ended: uint64(w.Ended), Changed: uint64(w.Changed), Note: w.Note,
		}
	})
	return WatchList{uint64(list.TableID), uint64(list.Version), list.IsComplete, watches}, err
}

// RemoveWatch ends a live watch.
func (t *Table) RemoveWatch(ctx context.Context, name string) error {
	if name == "" || name == "." || name == ".." {
		return failure(ErrInvalid, "%q is not a watch's name", name)
	}
	return t.request(ctx, http.MethodDelete, "/watches/"+url.PathEscape(name), nil, nil)
}

// EndWatches ends watches, with a note of up to 128 bytes for other consumers to read.
func (t *Table) EndWatches(ctx context.Context, note string, ids ...uint64) error {
	return t.post(ctx, repeatable, "end-watches", object{"ids": append([]uint64{}, ids...), "note": note}, nil)
}

// ForgetWatches drops ended watches. Wait until the table's SettledVersion has reached their Changed.
func (t *Table) ForgetWatches(ctx context.Context, ids ...uint64) error {
	return t.post(ctx, repeatable, "forget-watches", object{"ids": append([]uint64{}, ids...)}, nil)
}
