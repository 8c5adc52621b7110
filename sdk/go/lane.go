package fabriq

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	flightsMax      = 4
	batchBytesMax   = 1 << 20
	waitingItemsMax = 8 * itemsMax
	waitingBytesMax = 16 << 20
	// batchSpreadMax is how much the deadlines of a batch's items may differ.
	batchSpreadMax = time.Second
	// Just after a request has left, fewer items than batchItemsMin wait for company, for at most linger.
	batchItemsMin = 128
	linger        = 2 * time.Millisecond
)

// A route is a request that takes a list: collection/name/action.
type route struct{ collection, name, action string }

func (r route) path() string { return r.collection + "/" + r.name + "/" + r.action }

// An envelope is what the items of one request must have in common.
type envelope struct {
	// opening is the request's JSON up to its first item.
	opening string
	// stores is set where a repeat needs an idempotency key.
	stores   bool
	patience time.Duration
}

// An item is one message, write or receipt.
type item struct {
	envelope
	json []byte
	// key, if any, keeps the item in order with the others that have it.
	key string
	// fence, if any, gets the first failure among the items that share it, and then refuses further ones.
	fence *atomic.Pointer[Error]
	// isUrgent items never wait for room, and are taken while the client closes.
	isUrgent bool
	done     func(result, *Error)

	queuedAt time.Time
}

// A lane holds the items that wait for one route, and decides which go next.
type lane struct {
	waiting      []*item
	waitingBytes int
	flights      int
	isKeyFlying  bool
	answeredAt   time.Time
	leftAt       time.Time
	hasTimer     bool
	// room, if any, is closed when items leave.
	room chan struct{}
}

func (l *lane) isFull() bool {
	return len(l.waiting) >= waitingItemsMax || l.waitingBytes >= waitingBytesMax
}

func (l *lane) isIdle() bool { return l.flights == 0 && len(l.waiting) == 0 }

func (l *lane) add(it *item) {
	it.queuedAt = time.Now()
	l.waiting = append(l.waiting, it)
	l.waitingBytes += len(it.json)
}

// clockStart is when an item's time-out starts. Waiting behind requests that get answers does not count.
func (l *lane) clockStart(it *item) time.Time {
	if l.answeredAt.After(it.queuedAt) {
		return l.answeredAt
	}
	return it.queuedAt
}

func (l *lane) isLingering() bool {
	return l.flights > 0 && 0 < len(l.waiting) && len(l.waiting) < batchItemsMin && time.Since(l.leftAt) < linger
}

// takeOff gives the next batch, or nil if none may leave now.
func (l *lane) takeOff() *batch {
	if len(l.waiting) == 0 || l.flights == flightsMax {
		return nil
	}
	first := l.waiting[0]
	latest := l.clockStart(first).Add(batchSpreadMax)
	var count, size int
	var hasKey bool
	for _, it := range l.waiting[:min(len(l.waiting), itemsMax)] {
		fits := count == 0 || size+len(it.json) <= batchBytesMax
		if !fits || it.envelope != first.envelope || it.queuedAt.After(latest) || it.key != "" && l.isKeyFlying {
			break
		}
		count++
		size += len(it.json)
		hasKey = hasKey || it.key != ""
	}
	if count == 0 {
		return nil
	}
	items := slices.Clone(l.waiting[:count])
	clear(l.waiting[:count])
	l.waiting = l.waiting[count:]
	l.freed(size)
	l.flights++
	l.leftAt = time.Now()
	l.isKeyFlying = l.isKeyFlying || hasKey
	return &batch{items: items, size: size, hasKey: hasKey, start: l.clockStart(items[count-1])}
}

func (l *lane) land(b *batch) {
	l.flights--
	l.isKeyFlying = l.isKeyFlying && !b.hasKey
	if b.wasAnswered {
		l.answeredAt = time.Now()
	}
}

// removeKey takes out the items that wait with this key.
func (l *lane) removeKey(key string) (removed []*item) {
	l.waiting = slices.DeleteFunc(l.waiting, func(it *item) bool {
		if it.key == key {
			removed = append(removed, it)
			l.freed(len(it.json))
		}
		return it.key == key
	})
	return removed
}

func (l *lane) freed(size int) {
	l.waitingBytes -= size
	if l.room != nil {
		close(l.room)
		l.room = nil
	}
}
