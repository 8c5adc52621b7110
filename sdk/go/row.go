package fabriq

import (
	"cmp"
	"time"
)

// A Row is a table's entry for one key.
type Row struct {
	Key   string
	Value []byte
	// Version rises with each write of the key, but not by one.
	Version uint64
	// Stamp is the table's watch version when the row was last written.
	Stamp uint64
	// Index is the row's place in the table's index, if HasIndex.
	Index    uint64
	HasIndex bool
	// Time is the one that the write gave, or 0.
	Time uint64
	// ExpiresAt is zero for a permanent row.
	ExpiresAt time.Time
}

type wireRow struct {
	Key       string    `json:"key"`
	Value     string    `json:"value"`
	Binary    []byte    `json:"value_base64"`
	Version   number    `json:"version"`
	Stamp     number    `json:"stamp"`
	Index     *number   `json:"index"`
	Time      number    `json:"time"`
	ExpiresAt time.Time `json:"expires_at"`
}

func (w *wireRow) toRow() *Row {
	if w == nil {
		return nil
	}
	row := &Row{
		Key: w.Key, Value: eitherBytes(w.Value, w.Binary), Version: uint64(w.Version), Stamp: uint64(w.Stamp),
		HasIndex: w.Index != nil, Time: uint64(w.Time), ExpiresAt: w.ExpiresAt,
	}
	if row.HasIndex {
		row.Index = uint64(*w.Index)
	}
	return row
}

// A Write is a change to one row. [Put] and [Delete] make one, and its methods give a changed copy.
type Write struct {
	wire  wireWrite
	value []byte
}

type wireWrite struct {
	Key        string     `json:"key"`
	Value      *string    `json:"value,omitempty"`
	Binary     []byte     `json:"value_base64,omitempty"`
	Delete     bool       `json:"delete,omitempty"`
	Index      *uint64    `json:"index,omitempty,string"`
	IfVersion  *uint64    `json:"if_version,omitempty"`
	Time       uint64     `json:"time,omitempty,string"`
	At         *time.Time `json:"at,omitempty"`
	TTL        *seconds   `json:"ttl,omitempty"`
	KeepExpiry bool       `json:"keep_expiry,omitempty"`
}

// Put sets a row's value, of up to 64 KiB.
func Put(key string, value []byte) Write { return Write{wireWrite{Key: key}, value} }

// Delete removes a row.
func Delete(key string) Write { return Write{wire: wireWrite{Key: key, Delete: true}} }

// Index puts the row at this place in the table's index. A put without it takes the row out of the index.
func (w Write) Index(index uint64) Write {
	w.wire.Index = &index
	return w
}

// IfVersion applies the write only if the row has this version or, with 0, does not exist.
func (w Write) IfVersion(version uint64) Write {
	w.wire.IfVersion = &version
	return w
}

// Time applies the write only if the row's time is not later. The unit is yours, and 0 means none.
func (w Write) Time(value uint64) Write {
	w.wire.Time = value
	w.wire.At = nil
	return w
}

// At is [Write.Time] for a clock that may be wrong: a time over 15 minutes ahead of the cluster's is refused.
func (w Write) At(at time.Time) Write {
	w.wire.Time = 0
	at = at.UTC()
	w.wire.At = &at
	return w
}

// TTL makes the row expire after this long.
func (w Write) TTL(ttl time.Duration) Write {
	w.wire.TTL = (*seconds)(&ttl)
	w.wire.KeepExpiry = false
	return w
}

// KeepExpiry lets the row expire when it would have. A put with neither this nor a TTL makes it permanent.
func (w Write) KeepExpiry() Write {
	w.wire.TTL = nil
	w.wire.KeepExpiry = true
	return w
}

func (w Write) encode() ([]byte, *Error) {
	err := cmp.Or(
		checkRequiredLabel("the row's key", w.wire.Key),
		checkSize("the row's value", len(w.value), valueBytesMax, "bytes"),
	)
	if w.wire.TTL != nil {
		err = cmp.Or(err, checkSpan("the time to live", time.Duration(*w.wire.TTL), time.Microsecond, ttlMax))
	}
	if at := w.wire.At; at != nil && (at.Year() < 1970 || at.Year() > 9998) {
		err = cmp.Or(err, failure(ErrInvalid, "the write's time must be in a year from 1970 to 9998"))
	}
	if err != nil {
		return nil, err
	}
	if !w.wire.Delete {
		w.wire.Value, w.wire.Binary = textOrBinary(w.value)
	}
	return encode(w.wire), nil
}

// An Outcome says whether a write applied.
type Outcome string

const (
	Done     Outcome = "done"     // It applied.
	Conflict Outcome = "conflict" // The row has another version or, for a plain delete, does not exist.
	Outdated Outcome = "outdated" // The row has a later time.
	Ahead    Outcome = "ahead"    // The time given to At is too far ahead.
)

// A WriteResult is what became of a write.
type WriteResult struct {
	Outcome Outcome
	// Version is the new one after Done. After a Conflict it is the row's own, or 0 if there is no row.
	Version uint64
}

// A Cause says why a row changed.
type Cause string

const (
	Written   Cause = "written"
	Deleted   Cause = "deleted"
	Expired   Cause = "expired"
	Restamped Cause = "restamped" // A watch began or ended, and the row is as it was.
)

// A Change is what a message on a table's change queue reports.
type Change struct {
	Cause   Cause
	Version uint64
	Stamp   uint64
	// Old and New are nil where there was, or is, no row.
	Old, New *Row
}

type wireChange struct {
	Cause          Cause
	Version, Stamp number
	Old, New       *wireRow
}

func (w *wireChange) toChange() *Change {
	if w == nil {
		return nil
	}
	return &Change{w.Cause, uint64(w.Version), uint64(w.Stamp), w.Old.toRow(), w.New.toRow()}
}
