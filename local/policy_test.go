package local

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"
)

// fullCache has filled its main region from a loop over twice as many keys as fit.
func fullCache(t *testing.T, entries int) *Cache[int, int] {
	t.Helper()
	c := newCache[int, int](t, Options{MaxEntries: int64(entries)})
	requestRange(c, 0, 2*entries, 10)
	checkInvariants(t, c)
	if c.policy.main.len < int64(entries)/2 {
		t.Fatalf("the main region has only %d entries", c.policy.main.len)
	}
	return c
}

func TestLoopLargerThanTheCacheStillHits(t *testing.T) {
	if hits := requestRange(fullCache(t, 1000), 0, 2000, 3); hits < 700 {
		t.Errorf("%d hits in a pass", hits)
	}
}

func TestScanLeavesTheMainRegionAlone(t *testing.T) {
	c := fullCache(t, 1000)
	requestRange(c, 1e6, 20_000, 1)
	if hits := requestRange(c, 0, 2000, 1); hits < 700 {
		t.Errorf("%d hits after the scan", hits)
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
func TestInvalidatedKeyKeepsItsFrequency(t *testing.T) {
	c := fullCache(t, 1000)
	j, old := c.policy.judge, c.policy.main.oldest
	j.accesses = nil
	c.Touch(old)
	c.Delete(old.key)
	c.Set(old.key, 0, 0)
	// Ristretto's sketch is by hash and outlives a Del.
	if want := []uint64{old.hash, old.hash}; !slices.Equal(j.accesses, want) {
		t.Errorf("the judge hears of %v, want the hit and the Set: %v", j.accesses, want)
	}
	if !c.policy.worthOffering(c.Peek(old.key)) {
		t.Error("the key has to prove itself again")
	}
}

func TestJudgeKeepsAFrequentKeyAgainstRareOnesAcrossADelete(t *testing.T) {
	const frequent, rare = hashMark | 1, hashMark | 2
	j := newJudge(1000, 1)
	defer j.close()
	offer := func(hash uint64) (rejected, evicted []uint64) {
		j.begin(1)
		j.offer(hash, 1)
		j.end()
		return j.verdicts()
	}
	// Ristretto counts in the background and may drop accesses, so go on until it shows.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); runtime.Gosched() {
		j.count(frequent)
		offer(frequent)
		if rejected, _ := offer(rare); slices.Contains(rejected, rare) {
			break
		}
		j.release(rare)
	}
	j.release(frequent)
	if rejected, _ := offer(rare); len(rejected) != 0 {
		t.Fatal("the deleted key still takes room")
	}
	if _, evicted := offer(frequent); !slices.Equal(evicted, []uint64{rare}) {
		t.Fatalf("the frequent key evicted %v", evicted)
	}
	if rejected, _ := offer(rare); !slices.Equal(rejected, []uint64{rare}) {
		t.Errorf("rejected %v", rejected)
	}
}

func TestWindowFollowsTheWorkload(t *testing.T) {
	c := newCache[int, int](t, Options{MaxEntries: 1000})
	random := rand.New(rand.NewPCG(1, 1))
	for phase := 1; phase <= 2; phase++ {
		for i := range 40_000 {
			request(c, phase*1e6+i/4-int(random.ExpFloat64()*400))
		}
		if share := c.policy.history.windowShare; share < 0.5 {
			t.Errorf("recent keys left the window at %.2f", share)
		}
		requestRange(c, 0, 2000, 30)
		if share := c.policy.history.windowShare; share > 0.2 {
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

func TestJudgeIsResizedWhenValuesShrink(t *testing.T) {
	c := newCache[int, int](t, Options{MaxBytes: 2 << 20})
	for key := range 100 {
		c.Put(-key, key, 100<<10, 0)
	}
	requestRange(c, 1, 30_000, 2)
	if entries := c.Stats().Entries; entries < 3000 || c.policy.sizedFor < entries/resizeFactor {
		t.Errorf("sized for %d, holding %d", c.policy.sizedFor, entries)
	}
}

// An entry is offered; it is deleted and stored again; the judge rejects the offer.
func TestLateVerdictSparesAKeyStoredAgain(t *testing.T) {
	c := fullCache(t, 1000)
	e := c.policy.main.oldest
	c.Delete(e.key)
	c.Set(e.key, -1, 0)
	c.policy.dismiss(e.hash, fromWindow)
	if got, _ := c.Get(e.key); got != -1 {
		t.Errorf("got %d", got)
	}
	checkInvariants(t, c)
}

// Ristretto's Del blocks once its queue is full, so deletes must not pile up.
func TestDeletesReachRistrettoInSmallBatches(t *testing.T) {
	c := fullCache(t, 2000)
	for range 1000 {
		c.Delete(c.policy.main.oldest.key)
		if backlog := len(c.policy.judge.departed); backlog >= maxBatch {
			t.Fatalf("%d deletes are waiting", backlog)
		}
	}
	checkInvariants(t, c)
}

func TestEveryEntryIsHeldOrCountedAsEvicted(t *testing.T) {
	c := fullCache(t, 1000)
	s := c.Stats()
	if stored := 20_000 - s.Hits; stored != s.Evictions+uint64(s.Entries) {
		t.Errorf("%d stored, %+v", stored, s)
	}
}
