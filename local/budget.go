package local

import (
	"fmt"
	"slices"
	"sync"
)

// maxMembers is how many caches an entry's header can tell apart.
const maxMembers = 1 << memberBits

// Budget is one limit on the heap of several caches, whatever their types. They
// share one window and one main region, so the room goes to the entries that are
// in use. It holds nothing once its caches are closed.
type Budget struct {
	// putMu lets one Put run at a time, so that no other takes the room that it
	// has made. It is locked before mu.
	putMu sync.Mutex

	// mu is the lock of the budget and its caches. A Put releases it while ristretto decides.
	mu     sync.Mutex
	policy policy
}

// NewBudget returns a budget for Options.Budget.
func NewBudget(maxBytes int64) (*Budget, error) {
	if maxBytes <= 0 {
		return nil, fmt.Errorf("local: a budget of %d bytes, must be positive", maxBytes)
	}
	return newBudget(Options{MaxBytes: maxBytes}), nil
}

func newBudget(limits Options) *Budget {
	b := &Budget{}
	b.policy = policy{limits: limits, lock: &b.mu}
	return b
}

// member is a cache as its budget's policy sees it.
type member struct {
	index          index
	id             uint16
	entries, bytes int64
	evictions      uint64
}

// index is a table of any type.
type index interface {
	hashOfHeader(*header) uint64
	findInMain(hash uint64) *header
	remove(hash uint64, e *header)
}

func (b *Budget) join(m *member) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := &b.policy
	id := slices.Index(p.members, nil)
	if id < 0 && len(p.members) == maxMembers {
		return fmt.Errorf("local: a budget has room for %d caches", maxMembers)
	} else if id < 0 {
		id, p.members = len(p.members), append(p.members, nil)
	}
	if p.open++; p.open == 1 {
		p.background = new(sync.WaitGroup) // the last cache to leave may still be waiting on the old one
	}
	m.id, p.members[id] = uint16(id), m
	return nil
}

// leave takes a member that has no entries. The last one waits for the budget's goroutines.
func (b *Budget) leave(m *member) {
	b.mu.Lock()
	p := &b.policy
	p.members[m.id] = nil
	p.open--
	last, background := p.open == 0, p.background
	b.mu.Unlock()
	if last {
		background.Wait()
	}
}
