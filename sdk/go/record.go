package fabriq

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Position is a point in each partition of a topic: [Earliest], [Latest], or one that [At] gives.
type Position string

const (
	Earliest Position = "earliest" // The oldest record that is kept.
	Latest   Position = "latest"   // The next record to be stored.
)

// At is the first record of this time or later.
func At(moment time.Time) Position { return Position(moment.UTC().Format(time.RFC3339Nano)) }

// Offsets give, for each partition, the offset of the next record to read.
type Offsets map[int]uint64

// A Record is what a retained topic keeps of a message.
type Record struct {
	Partition int
	// Offset is its place there, which never changes.
	Offset uint64
	// Time is when it was stored, or the time that a Kafka producer gave it.
	Time time.Time
	// Key need not be UTF-8 if it is from a Kafka producer.
	Key     string
	Body    []byte
	Headers Headers
}

// ID gives what the record's push returned. It is unique within the topic.
func (r Record) ID() string { return fmt.Sprintf("%d-%d-0", r.Partition, r.Offset) }

// Text gives the body as a string.
func (r Record) Text() string { return string(r.Body) }

// A ReadOption is a setting of [Client.Read].
type ReadOption func(*wireRead)

// From sets where a reader begins: at [Earliest] by default. A group goes by it only until it has stored offsets.
func From(position Position) ReadOption { return func(w *wireRead) { w.From = position } }

// To makes a reader end before this point, as that is when it opens.
func To(position Position) ReadOption { return func(w *wireRead) { w.To = position } }

// WithOffsets makes a reader begin at these offsets, such as another's [Reader.Positions], and elsewhere at [From].
func WithOffsets(offsets Offsets) ReadOption {
	return func(w *wireRead) { w.Positions = offsets.toWire() }
}

// WithPartitions makes a reader read only these.
func WithPartitions(partitions ...int) ReadOption {
	return func(w *wireRead) { w.Partitions = slices.Clone(partitions) }
}

// WithKey makes a reader give only the records with this key. The node still reads the others.
func WithKey(key string) ReadOption { return func(w *wireRead) { w.Key = key } }

// WithGroup makes a reader share the partitions with the others of this group, and go on from its stored offsets.
func WithGroup(name string) ReadOption {
	return func(w *wireRead) { w.Group, w.Reader = name, rand.Text() }
}

// WithAbsence sets how long a reader may take between two reads and keep its partitions: 30 s by default.
func WithAbsence(absence time.Duration) ReadOption {
	return func(w *wireRead) { w.Absence = seconds(absence) }
}

// WithMax sets the most records of one read: 1,000 by default.
func WithMax(count int) ReadOption { return func(w *wireRead) { w.Max = count } }

type wireRead struct {
	Positions  []wirePlace `json:"positions,omitempty"`
	From       Position    `json:"from,omitempty"`
	To         Position    `json:"to,omitempty"`
	Partitions []int       `json:"partitions,omitempty"`
	Key        string      `json:"key,omitempty"`
	Group      string      `json:"group,omitempty"`
	Reader     string      `json:"reader,omitempty"`
	Absence    seconds     `json:"absence,omitempty"`
	Max        int         `json:"max,omitempty"`
	Wait       seconds     `json:"wait"`
}

func (w wireRead) check() *Error {
	if w.Max < 0 || w.Max > recordsMax {
		return failure(ErrInvalid, "the most records of a read must be from 1 to %d", recordsMax)
	}
	if w.Reader == "" {
		return checkLabel("the key", w.Key)
	}
	if len(w.Positions) > 0 {
		return failure(ErrInvalid, "a group begins at its own offsets; reset it to move them")
	}
	return cmp.Or(
		checkRequiredLabel("the group's name", w.Group),
		checkSpan("the absence", time.Duration(w.Absence), 0, absenceMax),
	)
}

type wirePlace struct {
	Partition int    `json:"partition"`
	Offset    uint64 `json:"offset"`
}

func (o Offsets) toWire() []wirePlace {
	return convertAll(slices.Sorted(maps.Keys(o)), func(partition int) wirePlace {
		return wirePlace{partition, o[partition]}
	})
}

type wireRecords struct {
	Records   []wireRecord `json:"records"`
	Positions []wirePlace  `json:"positions"`
	IsAtEnd   bool         `json:"is_at_end"`
}

func (w wireRecords) offsets() Offsets {
	offsets := make(Offsets, len(w.Positions))
	for _, place := range w.Positions {
		offsets[place.Partition] = place.Offset
	}
	return offsets
}

type wireRecord struct {
	Partition int       `json:"partition"`
	Offset    uint64    `json:"offset"`
	Time      time.Time `json:"time"`
	Key       string    `json:"key"`
	BinaryKey []byte    `json:"key_base64"`
	Body      string    `json:"body"`
	Binary    []byte    `json:"body_base64"`
	Headers   Headers   `json:"headers"`
}

func (w wireRecord) toRecord() Record {
	key := cmp.Or(string(w.BinaryKey), w.Key)
	return Record{w.Partition, w.Offset, w.Time, key, eitherBytes(w.Body, w.Binary), w.Headers}
}
