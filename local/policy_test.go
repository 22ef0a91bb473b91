package local

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// fullCache has filled its main region from a loop over twice as many keys as fit.
func fullCache(t *testing.T, entries int) *Cache[int, int] {
	t.Helper()
	c := newCache[int, int](t, Options{MaxEntries: int64(entries)})
	requestRange(c, 0, 2*entries, 10)
	checkInvariants(t, c)
	if c.budget.policy.main.len < int64(entries)/2 {
		t.Fatalf("the main region has only %d entries", c.budget.policy.main.len)
	}
	return c
}

func TestLoopLargerThanTheCacheStillHits(t *testing.T) {
	withEveryAccessCounted(t, 1000, func(t *testing.T, c *Cache[int, int]) {
		if hits := requestRange(c, 0, 2000, 13); hits < 900 {
			t.Errorf("%d hits in a pass", hits)
		}
	})
}

// Its few misses all look like near misses of the window, which must not take over.
func TestLoopThatAlmostFitsMostlyHits(t *testing.T) {
	for _, keys := range []int{1050, 1120} {
		withEveryAccessCounted(t, 1000, func(t *testing.T, c *Cache[int, int]) {
			requestRange(c, 0, keys, 15)
			before := c.Stats().Hits
			requestRange(c, 0, keys, 15)
			if hits := (c.Stats().Hits - before) / 15; hits < 960 {
				t.Errorf("%d hits in a pass over %d keys", hits, keys)
			}
		})
	}
}

// With few idle entries, most of ristretto's samples of five hold none.
func TestEntriesInUseOutlastIdleOnes(t *testing.T) {
	const entries, inUse = 2000, 1600
	withEveryAccessCounted(t, entries, func(t *testing.T, c *Cache[int, int]) {
		random := rand.New(rand.NewPCG(1, 1))
		misses := 0
		for step := range 60_000 {
			if !request(c, random.IntN(inUse)) {
				misses++
			}
			request(c, 1e6+step/10-random.IntN(100))
		}
		if misses > 130 { // about 60, and 180 if the first sample were final
			t.Errorf("%d misses", misses)
		}
	})
}

func TestLongLoopHitsFromItsSecondPass(t *testing.T) {
	c := newCache[int, int](t, Options{MaxEntries: 1000})
	if hits := requestRange(c, 0, 20_000, 2); hits < 800 {
		t.Errorf("%d hits in the second pass", hits)
	}
}

func TestScanLeavesTheMainRegionAlone(t *testing.T) {
	c := fullCache(t, 1000)
	var before []int
	for e := c.budget.policy.main.oldest; e != nil; e = e.next {
		before = append(before, entryOf[int, int](e).key)
	}
	requestRange(c, 1e6, 20_000, 1)
	if kept := slices.DeleteFunc(slices.Clone(before), func(key int) bool { return c.Peek(key) == nil }); len(kept) < len(before)*8/10 {
		t.Errorf("%d of %d entries outlasted the scan", len(kept), len(before))
	}
}

// Ristretto alone has no window, so a new key misses until it has the frequency to get in.
func TestNewHotKeyMissesOnce(t *testing.T) {
	c := fullCache(t, 1000)
	misses := 0
	for i := range 5000 {
		if !request(c, -1) {
			misses++
		}
		request(c, i%2000)
	}
	if misses != 1 {
		t.Errorf("%d misses", misses)
	}
}

// Ristretto alone counts only Gets, so a key that is stored again gains nothing.
func TestInvalidatedKeyNeedNotProveItselfAgain(t *testing.T) {
	c := fullCache(t, 1000)
	old, m := entryOf[int, int](c.budget.policy.main.oldest), c.budget.policy.mainRegion
	c.Delete(old.key)
	m.accesses = nil
	c.Set(old.key, 0, 0)
	if !slices.Contains(m.accesses, c.table.hashOf(old.key)) || c.Peek(old.key).standing() != reused {
		t.Errorf("ristretto hears of %v, and the key's standing is %d", m.accesses, c.Peek(old.key).standing())
	}
}

func TestWindowFollowsTheWorkload(t *testing.T) {
	c := newCache[int, int](t, Options{MaxEntries: 1000})
	random := rand.New(rand.NewPCG(1, 1))
	for phase := 1; phase <= 2; phase++ {
		for i := range 40_000 {
			request(c, phase*1e6+i/4-int(random.ExpFloat64()*400))
		}
		if share := c.budget.policy.history.windowShare; share < 0.5 {
			t.Errorf("recent keys left the window at %.2f", share)
		}
		requestRange(c, 0, 2000, 30)
		if share := c.budget.policy.history.windowShare; share > 0.2 {
			t.Errorf("a loop left the window at %.2f", share)
		}
	}
}

// Ristretto alone evicts nothing when a value is replaced by a larger one.
func TestGrowingValuesStayWithinTheLimit(t *testing.T) {
	const limit = 2 << 20
	c := newCache[int, int](t, Options{MaxBytes: limit})
	for bytes := int64(1 << 10); bytes <= 1<<18; bytes *= 2 {
		for step := range 6000 {
			c.Put(step%2000, step, bytes, 0)
		}
		checkInvariants(t, c)
		if s := c.Stats(); s.Entries*bytes > limit || s.Bytes < limit*3/4 {
			t.Fatalf("values of %d bytes: %+v", bytes, s)
		}
	}
}

func TestRistrettoIsResizedWhenValuesShrink(t *testing.T) {
	c := newCache[int, int](t, Options{MaxBytes: 2 << 20})
	for key := range 100 {
		c.Put(-key, key, 100<<10, 0)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 60_000 {
		request(c, 1+random.IntN(1+random.IntN(20_000)))
	}
	if entries := c.Stats().Entries; entries < 3000 || c.budget.policy.sizedFor < entries/resizeFactor {
		t.Errorf("sized for %d, holding %d", c.budget.policy.sizedFor, entries)
	}
}

func TestLargePutEvictsOthersAndNeverItself(t *testing.T) {
	const limit, large = 2 << 20, 1500 << 10
	c := newCache[int, int](t, Options{MaxBytes: limit})
	for _, key := range []int{-1, 0, 0} {
		requestRange(c, 0, 8000, 3)
		c.Put(key, -7, large, 0)
		if got, _ := c.Get(key); got != -7 {
			t.Fatalf("got %d after the Put", got)
		}
		checkInvariants(t, c)
	}
}

func TestValueThatOnlyFitsAloneIsKept(t *testing.T) {
	const limit = 256 << 10
	c := newCache[int, int](t, Options{MaxBytes: limit})
	requestRange(c, 0, 100, 1)
	c.Put(-1, 0, limit-20<<10, 0)
	c.Put(-2, 0, limit-256-c.entryBytes, 0) // sizes this large go in steps of 256
	if s := c.Stats(); c.Peek(-2) == nil || s.Entries != 1 || s.Bytes > limit {
		t.Errorf("%+v", s)
	}
	checkInvariants(t, c)
}

// checkInvariants holds ristretto's cost to that of the main region.
func TestRistrettoHoldsTheWholeMainRegionAtEverySize(t *testing.T) {
	for _, opts := range []Options{{MaxEntries: 10}, {MaxEntries: 5000}, {MaxBytes: 16 << 10}, {MaxBytes: 2 << 20}} {
		c := newCache[int, int](t, opts)
		for key := 0; c.Stats().Evictions < 1000; key++ {
			c.Set(key, key, 0)
		}
		checkInvariants(t, c)
		if held := c.budget.policy.main.len; held < c.Stats().Entries*7/10 {
			t.Errorf("%+v: ristretto holds %d of %d entries", opts, held, c.Stats().Entries)
		}
	}
}

// duringWait is the cache's lock, with something to do the first time that a Put lets go of it.
type duringWait struct {
	*sync.Mutex
	do func()
}

func (l *duringWait) Unlock() {
	l.Mutex.Unlock()
	if do := l.do; do != nil {
		l.do = nil
		do()
	}
}

// A Put offers entries and releases the lock; another goroutine removes entries;
// ristretto names some of them as dropped; the Put takes the lock again.
func TestRemovalsRunWhileAPutWaitsForRistretto(t *testing.T) {
	const entries = 1000
	removals := map[string]func(*Cache[int, int]){
		"Clear": (*Cache[int, int]).Clear,
		"Delete": func(c *Cache[int, int]) {
			for range entries / 2 {
				c.Delete(entryOf[int, int](c.budget.policy.main.newest).key)
			}
		},
	}
	for name, remove := range removals {
		t.Run(name, func(t *testing.T) {
			c := fullCache(t, entries)
			lock := &duringWait{&c.budget.mu, func() { remove(c) }}
			c.budget.policy.lock = lock
			for key := 0; lock.do != nil; key = (key + 1) % (2 * entries) {
				c.Set(key, key, 0)
			}
			if held := c.Stats().Entries; held == 0 || held > entries/2+1 {
				t.Errorf("%d entries are left", held)
			}
			checkInvariants(t, c)
		})
	}
}

// A goroutine that outlived Close would fail its bubble.
func TestCachesRunInOneSynctestBubbleAfterAnother(t *testing.T) {
	for range 3 {
		synctest.Test(t, func(t *testing.T) {
			c := fullCache(t, 500)
			c.Clear()
			requestRange(c, 0, 1000, 3)
			c.Set(-1, 0, time.Hour)
			time.Sleep(2 * time.Hour)
			if c.Peek(-1) != nil {
				t.Error("the expired entry was not freed")
			}
			c.Set(-1, 0, time.Hour)
			checkInvariants(t, c)
		})
	}
}

func TestEveryEntryIsHeldOrCountedAsEvicted(t *testing.T) {
	c := fullCache(t, 1000)
	s := c.Stats()
	if stored := 20_000 - s.Hits; stored != s.Evictions+uint64(s.Entries) {
		t.Errorf("%d stored, %+v", stored, s)
	}
}
