package local

import (
	"testing"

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

// request reads a key and stores it on a miss. It reports a hit.
func request(c *Cache[int, int], key int) bool {
	_, ok := c.Get(key)
	if !ok {
		c.Set(key, key, 0)
	}
	return ok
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

func mainLen[K comparable, V any](c *Cache[K, V]) int64 {
	return c.policy.regions[probation].len + c.policy.regions[protected].len
}

// hearOut waits for the docket that is out, and returns its verdicts.
func hearOut(j *judge) []uint64 {
	if j.done != nil {
		<-j.done
	}
	return j.verdicts()
}

// checkInvariants holds the table, the regions and ristretto to one account.
func checkInvariants[K comparable, V any](t *testing.T, c *Cache[K, V]) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &c.policy
	if p.overLimit() {
		t.Fatalf("%d entries and %d bytes exceed %+v", p.entries, p.bytes(), p.limits)
	}
	var held int64
	if j := p.judge; j != nil {
		for _, hash := range hearOut(j) {
			p.dismiss(hash)
		}
		j.send(j.cache.MaxCost())
		hearOut(j)
		held = j.cache.MaxCost() - j.cache.RemainingCost()
	}
	if want := p.costOf(probation); held != want {
		t.Fatalf("ristretto holds a cost of %d, probation %d", held, want)
	}
	var filed, filedBytes, stored int64
	for r, q := range p.regions {
		var n, bytes int64
		for e := q.oldest; e != nil; e = e.next {
			if c.table.locate(e.hash, e).entry == nil || e.region != region(r) {
				t.Fatalf("key %v is misfiled", e.key)
			}
			n++
			bytes += e.bytes
		}
		if n != q.len || bytes != q.bytes {
			t.Fatalf("a region has %d entries of %d bytes, and counts %d of %d", n, bytes, q.len, q.bytes)
		}
		filed += n
		filedBytes += bytes
	}
	for i := range c.table.shards {
		for range c.table.shards[i].Load().entries() {
			stored++
		}
	}
	if stored != filed || p.entries != filed || p.entryBytes != filedBytes {
		t.Fatalf("the table has %d entries, the regions %d of %d bytes, the policy %d of %d",
			stored, filed, filedBytes, p.entries, p.entryBytes)
	}
}
