package fabriq

import (
	"cmp"
	"context"
	"io"
	"iter"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A Reader reads a retained topic. It is for one goroutine at a time, but any may close it.
//
// The nodes keep nothing of where it stands, so it repeats a read at another node with no gap and nothing doubled.
type Reader struct {
	client *Client
	topic  string
	// terms has the options, and the positions of the next request.
	terms     wireRead
	positions Offsets
	// ends is nil if it has none.
	ends    Offsets
	isAtEnd bool

	// life ends when it or its client is closed. asking is held during a request.
	life   context.Context
	asking sync.Mutex
	close  func() error
}

// Read opens a reader on a retained topic. By default it is alone, begins at the earliest record, and never ends. The
// context covers only the opening. Close it when done.
func (c *Client) Read(ctx context.Context, topic string, options ...ReadOption) (*Reader, error) {
	r := &Reader{client: c, topic: topic, terms: wireRead{From: Earliest}}
	for _, option := range options {
		option(&r.terms)
	}
	if err := cmp.Or(checkName(topic), r.terms.check()); err != nil {
		return nil, err
	}
	life, leave, err := c.enter(context.Background())
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancelCause(life)
	r.life = life
	r.close = sync.OnceValue(func() error {
		defer leave()
		end(ErrClosed)
		r.asking.Lock()
		defer r.asking.Unlock()
		if !r.isInGroup() {
			return nil
		}
		return r.tell(context.Background(), "leave", object{})
	})
	context.AfterFunc(life, func() { r.close() })
	if err := r.open(ctx); err != nil {
		end(ErrClosed)
		// A group that has been overtaken can be reset only once this reader has left.
		if err.Kind != ErrUnavailable {
			r.close()
		}
		return nil, err
	}
	return r, nil
}

// open fixes where it begins and ends, since [Latest] would be another point in each request. A read that stops
// before the earliest record gives only positions.
func (r *Reader) open(ctx context.Context) *Error {
	if r.terms.To != "" {
		answer, err := r.ask(ctx, wireRead{From: r.terms.To, To: Earliest, Partitions: r.terms.Partitions})
		if err != nil {
			return err
		}
		r.ends = answer.offsets()
	}
	opening := r.terms
	opening.To = Earliest
	answer, err := r.ask(ctx, opening)
	if err != nil {
		return err
	}
	r.advance(answer, true)
	if opening.From == Earliest {
		// Retention may move that point before the first read.
		r.terms.Positions = opening.Positions
	}
	return nil
}

// All gives the records as they come, a slice for each read. It ends quietly at the reader's end, with the context,
// or when the reader or the client is closed. After an [ErrUnavailable] it keeps trying for as long as the loop goes
// on. Any other error is its last.
//
// In a group, each turn of the loop says that the reader has finished with the one before, so commit first.
func (r *Reader) All(ctx context.Context) iter.Seq2[[]Record, error] {
	return func(yield func([]Record, error) bool) {
		for !r.isAtEnd {
			records, err := r.read(ctx, pollMax)
			if err == nil {
				if len(records) > 0 && !yield(records, nil) {
					return
				}
			} else if ctx.Err() != nil || r.life.Err() != nil || !yield(nil, err) || err.Kind != ErrUnavailable {
				return
			}
		}
	}
}

// Poll gives the next records, or none if none come within wait. Each partition's come in order, with no gap. At the
// reader's end it returns [io.EOF]. After another error it may be called again.
//
// In a group, a call says that the reader has finished with what it got before, so commit first.
func (r *Reader) Poll(ctx context.Context, wait time.Duration) ([]Record, error) {
	if err := checkSpan("the wait", wait, 0, delayMax); err != nil {
		return nil, err
	}
	for until := time.Now().Add(wait); !r.isAtEnd; {
		records, err := r.read(ctx, min(max(time.Until(until), 0), pollMax))
		if err != nil || len(records) > 0 || !r.isAtEnd && !time.Now().Before(until) {
			return records, err.orNil()
		}
	}
	return nil, io.EOF
}

// Positions gives each of its partitions, with the offset that it reads next there.
func (r *Reader) Positions() Offsets { return maps.Clone(r.positions) }

// Commit stores its positions as the group's offsets. It returns [ErrLeaseLost] if another reader has one of the
// partitions by now. The reader can be used on.
func (r *Reader) Commit(ctx context.Context) error { return r.commit(ctx, r.positions) }

// CommitThrough is [Reader.Commit] for only these records, and those before them in their partitions.
func (r *Reader) CommitThrough(ctx context.Context, records ...Record) error {
	offsets := Offsets{}
	for _, record := range records {
		offsets[record.Partition] = max(offsets[record.Partition], record.Offset+1)
	}
	return r.commit(ctx, offsets)
}

// Close ends a read that waits, and gives its partitions to the group's other readers. It commits nothing.
func (r *Reader) Close() error { return r.close() }

func (r *Reader) isInGroup() bool { return r.terms.Group != "" }

func (r *Reader) commit(ctx context.Context, offsets Offsets) error {
	if !r.isInGroup() {
		return failure(ErrInvalid, "only a reader in a group can commit")
	}
	return r.tell(ctx, "commit", object{"positions": offsets.toWire()})
}

func (r *Reader) tell(ctx context.Context, verb string, members object) error {
	members["topic"], members["reader"] = r.topic, r.terms.Reader
	return r.client.aboutGroup(ctx, repeatable, http.MethodPost, r.terms.Group, "/"+verb, members, nil)
}

// read makes one request.
func (r *Reader) read(ctx context.Context, wait time.Duration) ([]Record, *Error) {
	read := r.terms
	read.Wait = seconds(wait)
	// Only the group knows whether it owes this reader more partitions.
	isProbe := r.isInGroup() && r.isCaughtUp()
	if isProbe {
		read.To = Earliest
	}
	// A reader in a group keeps its From, since it may yet be given a partition in which the group has no offset.
	if !r.isInGroup() {
		read.From, read.To = "", ""
		if r.ends != nil {
			read.Partitions = r.unfinished()
		}
	}
	answer, err := r.ask(ctx, read)
	if err != nil {
		return nil, err
	}
	return r.advance(answer, isProbe), nil
}

func (r *Reader) ask(ctx context.Context, read wireRead) (answer wireRecords, _ *Error) {
	r.asking.Lock()
	defer r.asking.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	if r.life.Err() != nil {
		cancel()
	}
	t, wait := r.client.transport, time.Duration(read.Wait)
	outgoing := request{method: http.MethodPost, path: route{"topics", r.topic, "read"}.path(), body: encode(read)}
	err := t.persist(ctx, time.Now().Add(wait+t.timeout), usualPatience, func(send sender) *Error {
		reply, err := send(outgoing, wait)
		if err != nil {
			return err
		}
		return reply.decode(&answer)
	})
	switch {
	case err == nil:
		return answer, nil
	case r.life.Err() != nil:
		return answer, &Error{Kind: ErrInvalid, Message: "the reader is closed", cause: ErrClosed}
	}
	return answer, err.labelled(false)
}

// advance moves past an answer's records, and gives those that are before the end.
func (r *Reader) advance(answer wireRecords, isProbe bool) []Record {
	positions := Offsets{}
	if !r.isInGroup() {
		maps.Copy(positions, r.positions)
	}
	for partition, offset := range answer.offsets() {
		if !isProbe {
			offset = min(offset, max(r.endOf(partition), r.positions[partition]))
		}
		positions[partition] = offset
	}
	r.positions, r.terms.Positions = positions, positions.toWire()
	r.isAtEnd = r.isCaughtUp() && (!r.isInGroup() || isProbe && answer.IsAtEnd)
	isPastEnd := func(record wireRecord) bool { return record.Offset >= r.endOf(record.Partition) }
	return convertAll(slices.DeleteFunc(answer.Records, isPastEnd), wireRecord.toRecord)
}

func (r *Reader) endOf(partition int) uint64 {
	if r.ends == nil {
		return math.MaxUint64
	}
	return r.ends[partition]
}

func (r *Reader) unfinished() (partitions []int) {
	for partition, offset := range r.positions {
		if offset < r.endOf(partition) {
			partitions = append(partitions, partition)
		}
	}
	return partitions
}

func (r *Reader) isCaughtUp() bool { return r.ends != nil && len(r.unfinished()) == 0 }
