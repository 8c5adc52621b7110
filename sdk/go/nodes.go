package fabriq

import (
	"math/rand/v2"
	"slices"
	"sync"
)

// nodes holds the addresses to try, and the one in use.
type nodes struct {
	given []string
	// moved gets a value after a failover.
	moved chan struct{}

	mu      sync.Mutex
	all     []string
	current string
}

func newNodes(given []string) *nodes {
	return &nodes{given: given, moved: make(chan struct{}, 1), all: given, current: given[rand.IntN(len(given))]}
}

func (n *nodes) pick() (address string, count int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.current, len(n.all)
}

// leave moves on from a node that failed, unless another request has done so.
func (n *nodes) leave(address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.current == address {
		n.current = n.all[(slices.Index(n.all, address)+1)%len(n.all)]
		notify(n.moved)
	}
}

// learn puts the cluster's members behind the URL's own addresses.
func (n *nodes) learn(members []string) {
	var all []string
	for _, address := range slices.Concat(n.given, members) {
		if isAddress(address) && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all = all
}

// notify wakes the one goroutine that waits on a channel of capacity 1.
func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
