package local

import (
	"math"
	"testing"
	"time"
)

// waitForEntries waits for a sweep, which runs on the real clock.
func waitForEntries(t *testing.T, c *Cache[int, int], want int64) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); c.Stats().Entries != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d entries, want %d", c.Stats().Entries, want)
		}
	}
}

// Ristretto alone keeps the old value when the TTL is negative.
func TestTTLOfZeroOrLessReplacesAndNeverExpires(t *testing.T) {
	c := newCache[int, int](t, Options{})
	for i, ttl := range []time.Duration{0, -time.Second, math.MaxInt64} {
		c.Set(1, i, ttl)
		if got, ok := c.Get(1); !ok || got != i {
			t.Errorf("ttl %v: got %d, %v", ttl, got, ok)
		}
	}
	if c.sweeper.timer != nil {
		t.Error("a sweep is scheduled")
	}
}

func TestGetHidesAnExpiredEntryThatPeekStillShows(t *testing.T) {
	c := newCache[int, int](t, Options{})
	c.Set(1, 1, time.Hour)
	c.Peek(1).expires = 0
	if _, ok := c.Get(1); ok || c.Peek(1) == nil || c.Stats().Hits != 0 {
		t.Errorf("Get hit: %v, Peek: %v", ok, c.Peek(1))
	}
}

func TestExpiredEntriesAreFreedWithoutBeingRead(t *testing.T) {
	t.Parallel()
	c := newCache[int, int](t, Options{})
	c.Set(-1, 1, time.Hour)
	c.Set(-2, 1, 0)
	for key := range 1000 {
		// These fall due at different times, so one sweep has to schedule the next.
		c.Set(key, key, time.Duration(1+key/10)*time.Millisecond)
	}
	waitForEntries(t, c, 2)
	if c.Peek(-1) == nil || c.Peek(-2) == nil || c.Stats().Evictions != 0 {
		t.Errorf("a live entry went, or expiry counted as eviction: %+v", c.Stats())
	}
	checkInvariants(t, c)
}

// Ristretto alone charges for expired items until its own sweep.
func TestExpiredEntriesGiveTheirCostBackToRistretto(t *testing.T) {
	c := fullCache(t, 150)
	// A third of the entries must stay, or ristretto is closed.
	for e, n := c.budget.policy.main.oldest, 0; n < 50; e, n = e.next, n+1 {
		entryOf[int, int](e).expires = 0
	}
	before := c.budget.policy.main.len
	c.sweep()
	if freed := before - c.budget.policy.main.len; freed != 50 || !c.budget.policy.started() {
		t.Fatalf("%d entries left the main region", freed)
	}
	checkInvariants(t, c)
}

// The sweep finds an expired entry; its key is stored again; the sweep takes the lock.
func TestSweepSparesAKeyStoredAgain(t *testing.T) {
	c := newCache[int, int](t, Options{})
	c.Set(1, 1, time.Hour)
	found := c.Peek(1)
	c.Set(1, 2, time.Hour)
	c.discardIfPresent(found)
	if got, _ := c.Get(1); got != 2 {
		t.Errorf("got %d", got)
	}
	checkInvariants(t, c)
}
