package local

import (
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newCache[K comparable, V any](t testing.TB, opts Options) *Cache[K, V] {
	t.Helper()
	c, err := New[K, V](opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// withEveryAccessCounted runs a test on a cache whose ristretto misses no access.
// Ristretto drops accesses when its goroutine is behind, and under the race
// detector its sync.Pool drops partly filled buffers. So this one has buffers of
// one, and request hands them over singly.
func withEveryAccessCounted(t *testing.T, entries int, test func(*testing.T, *Cache[int, int])) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := newCache[int, int](t, Options{MaxEntries: int64(entries)})
		requestRange(c, 0, entries, 1)
		c.budget.policy.start()
		c.budget.policy.mainRegion.close()
		c.budget.policy.mainRegion = newMainRegion(c.budget.policy.sizedFor, 1)
		c.budget.policy.mainRegion.bufferLen = neverFull
		test(t, c)
		checkInvariants(t, c)
	})
}

// neverFull is a buffer length with which a Put hands ristretto no access itself.
const neverFull = 1 << 20

// request reads a key and stores it on a miss. It reports a hit.
func request(c *Cache[int, int], key int) bool {
	if _, ok := c.Get(key); ok {
		return true
	}
	c.Set(key, key, 0)
	if m := c.budget.policy.mainRegion; m != nil && m.bufferLen == neverFull {
		for _, hash := range m.accesses {
			m.ristretto.Get(hash)
			synctest.Wait()
		}
		m.accesses = m.accesses[:0]
	}
	return false
}

// requestRange asks for n keys in turn, several times, and returns the last pass's hits.
func requestRange(c *Cache[int, int], first, n, passes int) (hits int) {
	for range passes {
		hits = 0
		for key := first; key < first+n; key++ {
			if request(c, key) {
				hits++
			}
		}
	}
	return hits
}

// checkInvariants holds the table, the regions and ristretto to one account.
func checkInvariants[K comparable, V any](t *testing.T, c *Cache[K, V]) {
	t.Helper()
	c.budget.putMu.Lock()
	defer c.budget.putMu.Unlock()
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	p := &c.budget.policy
	if !p.fits(p.entries(), p.entryBytes()) {
		t.Fatalf("%d entries and %d bytes exceed %+v", p.entries(), p.entryBytes(), p.limits)
	}
	var held int64
	if p.started() {
		r := p.mainRegion.ristretto
		r.Wait()
		held = r.MaxCost() - r.RemainingCost()
	}
	if held != p.mainCost() {
		t.Fatalf("ristretto holds a cost of %d, the main region %d", held, p.mainCost())
	}
	var own int64
	for _, q := range []*queue{&p.window, &p.main} {
		var n, bytes int64
		for e := q.oldest; e != nil; e = e.next {
			if e.inMain() != (q == &p.main) {
				t.Fatal("an entry is in the wrong region")
			}
			if p.memberOf(e) == &c.member {
				if own++; c.table.locate(p.hashOf(e), entryOf[K, V](e)).entry == nil {
					t.Fatalf("key %v is not in its table", entryOf[K, V](e).key)
				}
			}
			n++
			bytes += e.size.bytes()
		}
		if n != q.len || bytes != q.bytes {
			t.Fatalf("a region has %d entries of %d bytes, and counts %d of %d", n, bytes, q.len, q.bytes)
		}
	}
	var stored int64
	for i := range c.table.shards {
		for range c.table.shards[i].Load().entries() {
			stored++
		}
	}
	if stored != own || own != c.member.entries {
		t.Fatalf("the table has %d entries and the regions %d, and the cache counts %d", stored, own, c.member.entries)
	}
}
