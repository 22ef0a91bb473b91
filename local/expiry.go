package local

import (
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

const (
	// A sweep visits every entry, so the rest between two grows with their
	// number, which keeps sweeping to a small fixed share of one CPU.
	minRest      = time.Second
	restPerEntry = 4 * time.Microsecond
)

// sweeper schedules the sweeps that free expired entries. Nothing runs while
// nothing has expired.
type sweeper struct {
	timer     *time.Timer
	due       mono.Time // Never if no sweep is scheduled
	restUntil mono.Time
}

func (s *sweeper) stop() {
	if s.timer != nil {
		s.timer.Stop()
	}
}

// sweepBy schedules a sweep for an entry that expires then. The lock is held.
func (c *Cache[K, V]) sweepBy(expires mono.Time) {
	s := &c.sweeper
	due := max(expires, s.restUntil)
	if due >= s.due {
		return
	}
	s.stop()
	s.due = due
	s.timer = time.AfterFunc(due.Sub(mono.Now()), c.sweep)
}

func (c *Cache[K, V]) sweep() {
	now := mono.Now()
	if !c.beginSweep(now) {
		return
	}
	defer c.sweeps.Done()

	next := mono.Never
	for i := range c.table.shards {
		for e := range c.table.shards[i].Load().entries() {
			if e.expires <= now {
				c.discardIfPresent(e)
			} else {
				next = min(next, e.expires)
			}
		}
	}

	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if !c.closed {
		c.sweepBy(next)
	}
}

// beginSweep clears the schedule first, so that an entry stored behind the
// sweep schedules its own.
func (c *Cache[K, V]) beginSweep(now mono.Time) bool {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if c.closed {
		return false
	}
	c.sweeper.due = mono.Never
	c.sweeper.restUntil = now.Add(max(minRest, time.Duration(c.member.entries)*restPerEntry))
	c.sweeps.Add(1)
	return true
}

func (c *Cache[K, V]) discardIfPresent(e *Entry[K, V]) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if c.table.locate(c.table.hashOf(e.key), e).entry != nil {
		c.budget.policy.discard(&e.header)
	}
}
