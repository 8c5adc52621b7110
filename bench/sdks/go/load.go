package main

import (
	"encoding/binary"
	"encoding/hex"
	"log"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"
)

const (
	bodyBytes   = 200
	serialBytes = 16
	underWayMax = 12_000
)

// A load makes the bodies, bounds those under way, and checks that each comes once.
type load struct {
	length time.Duration

	mu       sync.Mutex
	changed  sync.Cond
	isActive bool
	isOver   bool
	hasCome  []bool
	acked    int
	lastAck  time.Time
}

func newLoad(length time.Duration) *load {
	l := &load{length: length}
	l.changed.L = &l.mu
	return l
}

// run lets pushes begin, and returns after the last ack.
func (l *load) run() (messages int, took time.Duration) {
	started := time.Now()
	l.update(func() { l.isActive = true })
	time.Sleep(l.length)
	l.update(func() { l.isOver = true })
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.acked < len(l.hasCome) {
		l.changed.Wait()
	}
	return l.acked, l.lastAck.Sub(started)
}

func (l *load) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

// next waits for room and gives bodies to push, or none once time is up. Each is random but for its serial number.
func (l *load) next(count int) [][]byte {
	l.mu.Lock()
	for !l.isOver && (!l.isActive || len(l.hasCome)-l.acked+count > underWayMax) {
		l.changed.Wait()
	}
	if l.isOver {
		count = 0
	}
	first := len(l.hasCome)
	l.hasCome = append(l.hasCome, make([]bool, count)...)
	l.mu.Unlock()

	bodies := make([][]byte, count)
	for i := range bodies {
		raw := binary.BigEndian.AppendUint64(make([]byte, 0, bodyBytes), uint64(first+i))
		for len(raw) < bodyBytes/2 {
			raw = binary.BigEndian.AppendUint64(raw, rand.Uint64())
		}
		bodies[i] = hex.AppendEncode(nil, raw[:bodyBytes/2])
	}
	return bodies
}

func (l *load) received(body string) {
	serial, err := strconv.ParseUint(body[:min(len(body), serialBytes)], 16, 64)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || len(body) != bodyBytes || serial >= uint64(len(l.hasCome)) || l.hasCome[serial] {
		log.Fatalf("a message came twice, or was never pushed: %.40q", body)
	}
	l.hasCome[serial] = true
}

func (l *load) confirmAcks(count int) {
	l.update(func() {
		l.acked += count
		l.lastAck = time.Now()
	})
}
