package local

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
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
	if mainLen(c) < int64(entries)/2 {
		t.Fatalf("the main region has only %d entries", mainLen(c))
	}
	return c
}

// putOnProbation offers the judge n protected entries, and applies its verdicts.
func putOnProbation(t *testing.T, c *Cache[int, int], n int) {
	t.Helper()
	for range n {
		c.policy.nominate(c.policy.regions[protected].oldest)
	}
	c.policy.consult()
	checkInvariants(t, c)
	if held := c.policy.regions[probation].len; held < int64(n)/2 {
		t.Fatalf("only %d entries are on probation", held)
	}
}

func TestLoopLargerThanTheCacheStillHits(t *testing.T) {
	if hits := requestRange(fullCache(t, 1000), 0, 2000, 3); hits < 700 {
		t.Errorf("%d hits in a pass", hits)
	}
}

// Its few misses all look like near misses of the window, which must not take over.
func TestLoopThatAlmostFitsMostlyHits(t *testing.T) {
	for _, keys := range []int{2100, 2240} {
		c := newCache[int, int](t, Options{MaxEntries: 2000})
		requestRange(c, 0, keys, 30)
		before := c.Stats().Hits
		requestRange(c, 0, keys, 30)
		if hits := (c.Stats().Hits - before) / 30; hits < 1500 {
			t.Errorf("%d hits in a pass over %d keys", hits, keys)
		}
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
	j, old := c.policy.judge, c.policy.regions[protected].oldest
	j.next.accesses = nil
	c.Touch(old)
	c.Delete(old.key)
	c.Set(old.key, 0, 0)
	// Ristretto's sketch is by hash and outlives a Del.
	if want := []uint64{old.hash, old.hash}; !slices.Equal(j.next.accesses, want) {
		t.Errorf("the judge hears of %v, want the hit and the Set: %v", j.next.accesses, want)
	}
	if !c.policy.worthOffering(c.Peek(old.key), 0) {
		t.Error("the key has to prove itself again")
	}
}

func TestJudgeKeepsAFrequentKeyAgainstRareOnesAcrossADelete(t *testing.T) {
	const frequent, rare = 1, 2
	j := newJudge(1000, 1)
	defer j.close()
	offer := func(hash uint64) (losers []uint64) {
		j.offer(hash, 1)
		j.send(1)
		return hearOut(j)
	}
	// Ristretto counts in the background and may drop accesses, so go on until it shows.
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); runtime.Gosched() {
		j.count(frequent)
		offer(frequent)
		if rejected := offer(rare); slices.Contains(rejected, rare) {
			break
		}
		j.release(rare)
	}
	j.release(frequent)
	if rejected := offer(rare); len(rejected) != 0 {
		t.Fatal("the deleted key still takes room")
	}
	if evicted := offer(frequent); !slices.Equal(evicted, []uint64{rare}) {
		t.Fatalf("the frequent key evicted %v", evicted)
	}
	if rejected := offer(rare); !slices.Equal(rejected, []uint64{rare}) {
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

// A Delete can end the history, and the room then set aside for the next one
// makes even a Put of the same size evict.
func TestPutSparesItsOwnEntryInTheMainRegion(t *testing.T) {
	const limit, large = 900 << 10, 840 << 10
	c := newCache[int, int](t, Options{MaxBytes: limit})
	c.Put(-2, 0, large, 0)
	c.Put(-1, 0, large, 0)
	c.policy.protect(c.Peek(-1))
	for key := 0; c.Stats().Bytes+c.entryBytes <= limit; key++ {
		c.Set(key, key, 0)
		c.Get(key)
	}
	c.Delete(0)
	c.Put(-1, 1, large, 0)
	if got, ok := c.Get(-1); !ok || got != 1 {
		t.Fatalf("got %d, %t after the Put", got, ok)
	}
	checkInvariants(t, c)
}

// An entry is offered; it is deleted and stored again; the judge rejects the offer.
func TestLateVerdictSparesAKeyStoredAgain(t *testing.T) {
	c := fullCache(t, 1000)
	putOnProbation(t, c, 200)
	e := c.policy.regions[probation].oldest
	c.Delete(e.key)
	c.Set(e.key, -1, 0)
	c.policy.dismiss(e.hash)
	if got, _ := c.Get(e.key); got != -1 {
		t.Errorf("got %d", got)
	}
	checkInvariants(t, c)
}

func TestDeletesReachRistrettoWhileNothingIsEvicted(t *testing.T) {
	c := fullCache(t, 4000)
	j, held := c.policy.judge, &c.policy.regions[probation]
	putOnProbation(t, c, 4*maxBatch)
	for held.len > 0 {
		c.Delete(held.oldest.key)
		if j.busy() {
			<-j.done
		}
		if backlog := len(j.next.departed); backlog >= maxBatch {
			t.Fatalf("%d deletes are waiting", backlog)
		}
	}
	checkInvariants(t, c)
}

func TestWaitingEntriesAreNotJudgedBelowTheLimit(t *testing.T) {
	c := fullCache(t, 4000)
	p := &c.policy
	putOnProbation(t, c, 4*maxBatch)
	for range 10 {
		p.nominate(p.regions[protected].oldest)
	}
	before := c.Stats().Evictions
	for _, r := range []region{window, probation} {
		for p.regions[r].len > 0 {
			e := p.regions[r].oldest
			c.Touch(e)
			c.Delete(e.key)
			if p.judge.busy() {
				<-p.judge.done
			}
		}
	}
	checkInvariants(t, c)
	if evicted := c.Stats().Evictions - before; evicted != 0 {
		t.Errorf("%d entries were evicted", evicted)
	}
}

// Ristretto alone drops the Sets that do not fit in its queue of 32,768.
func TestJudgeLosesNoOfferOfALongDocket(t *testing.T) {
	const offers = 80_000
	j := newJudge(1000, 1)
	defer j.close()
	for hash := range uint64(offers) {
		j.offer(hash, 1)
	}
	j.send(offers)
	if losers := hearOut(j); len(losers) != 0 || j.cache.RemainingCost() != 0 {
		t.Errorf("%d lost, and room for %d is left", len(losers), j.cache.RemainingCost())
	}
}

func TestScanLeavesTheJudgeAsleep(t *testing.T) {
	c := newCache[int, int](t, Options{MaxEntries: 500})
	for key := range 20_000 {
		request(c, key)
		if c.policy.judge != nil && c.policy.judge.done != nil {
			t.Fatalf("a docket went out at key %d", key)
		}
	}
}

func TestPutWaitsForASlowJudgeWithoutTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const entries = 1000
		c := fullCache(t, entries)
		stuck := make(chan struct{})
		c.policy.judge.done = stuck
		var finished atomic.Bool
		go func() {
			requestRange(c, 0, 2*entries, 10)
			finished.Store(true)
		}()
		synctest.Wait()
		if !c.mu.TryLock() {
			t.Fatal("the waiting Put holds the lock")
		}
		c.mu.Unlock()
		if s := c.Stats(); finished.Load() || s.Entries > entries {
			t.Errorf("finished without the judge: %v, with %+v", finished.Load(), s)
		}
		close(stuck)
		synctest.Wait()
		if !finished.Load() {
			t.Error("the Put still waits")
		}
		checkInvariants(t, c)
	})
}

func TestCacheTooSmallForAJudgeStillResistsLoopsAndScans(t *testing.T) {
	c := newCache[int, int](t, Options{MaxBytes: 128 << 10})
	requestRange(c, 0, 2000, 10)
	requestRange(c, 1e6, 20_000, 1)
	if hits, held := requestRange(c, 0, 2000, 1), c.Stats().Entries; int64(hits) < held*7/10 {
		t.Errorf("%d hits in a pass, with %d entries", hits, held)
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
