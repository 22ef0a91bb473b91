package bench

import (
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/heaptest"
	"github.com/tiercache/tiercache/tiered"
)

const memoryBudget = 16 << 20

func liveHeap() float64 { return float64(heaptest.Live()) }

// BenchmarkMemory reports live heap. Each case runs once, whatever -benchtime is.
// The peers' figures show that the other benchmarks give them equal memory.
func BenchmarkMemory(b *testing.B) {
	fullHeap(b, "small", blobs(16), ours)
	fullHeap(b, "product", products, ours, redisCache, rueidisBatched)
	fullHeap(b, "large", blobs(100<<10), ours)
	fullHeap(b, "maps", attributeMaps, ours)
	compare(b, "entry", []library{ours}, once(entryOverhead))
	compare(b, "entry-full", []library{ours}, once(entryOverheadWhenFull))
	compare(b, "empty", []library{ours}, once(emptyCache))
	compare(b, "expired", []library{ours}, once(expiredEntries))
}

// figures are a case's results by unit.
type figures map[string]float64

// once is for a case whose result is not a time for each call.
func once(measure func(*testing.B, library) figures) func(*testing.B, library) {
	return func(b *testing.B, lib library) {
		results := measure(b, lib)
		for b.Loop() { // without it, the testing package would call this again
			time.Sleep(tick)
		}
		b.ReportMetric(0, "ns/op") // leaves the column out
		for unit, figure := range results {
			b.ReportMetric(figure, unit)
		}
	}
}

// fullHeap reads far more rows than fit, and compares the heap with the bound.
func fullHeap[V any](b *testing.B, value string, data dataset[int64, V], libraries ...library) {
	compare(b, "value="+value, libraries, once(func(b *testing.B, lib library) figures {
		s := setup{addrs: startRedis(b), localBytes: memoryBudget, rows: 2 * memoryBudget / (encodedSize(b, data) + 150)}
		preload(b, lib, s, data)
		n, callers := connect(b, lib, s, newDatabase(data)), min(16, warmers(b, data))
		// Connections and their buffers are not part of the local tier.
		other := n("other")
		spread(b, callers, 10*callers, func(row int) error { return other.del(int64(row)) })

		before := liveHeap()
		c := n("c0")
		read := func(row int) error {
			_, err := c.get(int64(row))
			return err
		}
		spread(b, callers, s.rows, read)
		heap := liveHeap() - before

		misses := c.localMisses()
		spread(b, callers, s.rows/10, func(row int) error { return read(10 * row) })
		expectShare(b, "evicted rows", c.localMisses()-misses, int64(s.rows/10), 0.1, 1)
		runtime.KeepAlive(other)
		return figures{"heap/bound": heap / memoryBudget}
	}))
}

func idleNode(b *testing.B) *tiered.Node {
	return newNode(b, setup{addrs: startRedis(b)}.client(b), tiered.NodeOptions{})
}

// filledHeap loads rows into a new cache, and returns the heap before and after.
func filledHeap[V any](b *testing.B, rows int, data dataset[int64, V], opts tiered.Options[int64, V]) (c *tiered.Cache[int64, V], before, after float64) {
	n, db := idleNode(b), newDatabase(data)
	before = liveHeap()
	c = newTiered(b, n, "products", opts)
	for page := range slices.Chunk(data.keys(0, rows), 500) {
		_, err := c.GetMany(ctx, page, db.loadMany)
		must(b, err)
	}
	after = liveHeap()
	expectShare(b, "local entries", c.Stats().LocalEntries, int64(rows), 1, 1)
	return c, before, after
}

// entryOverhead is the heap of an entry beyond its 8-byte key and 8-byte value.
func entryOverhead(b *testing.B, _ library) figures {
	const rows, payload = 100_000, 16
	_, before, after := filledHeap(b, rows, byID(func(id int64) int64 { return id }), tiered.Options[int64, int64]{})
	return figures{"B/entry": (after-before)/rows - payload}
}

func entryOverheadWhenFull(b *testing.B, _ library) figures {
	return figures{"B/entry": fullOverhead(b, 3_000_000)}
}

// fullOverhead adds to entryOverhead what eviction needs, which is most when keys come back.
func fullOverhead(tb testing.TB, reads int) float64 {
	const rows, payload = 1_000_000, 16
	n, db := newNode(tb, nil, tiered.NodeOptions{}), newDatabase(byID(func(id int64) int64 { return id }))
	before := liveHeap()
	c, next := newTiered(tb, n, "products", tiered.Options[int64, int64]{LocalMaxBytes: memoryBudget}), newZipf(0, rows)
	spread(tb, 1, reads, func(int) error {
		_, err := c.Get(ctx, int64(next()), db.load)
		return err
	})
	heap, held := liveHeap()-before, c.Stats().LocalEntries
	expectShare(tb, "rows held", held, db.loads.Load(), 0.01, 0.5)
	return heap/float64(held) - payload
}

func emptyCache(b *testing.B, _ library) figures {
	const caches = 50
	n := idleNode(b)
	before := liveHeap()
	for i := range caches {
		newTiered(b, n, "c"+strconv.Itoa(i), tiered.Options[int64, product]{})
	}
	heap := liveHeap() - before
	expectShare(b, "open caches", int64(len(n.Stats().Caches)), caches, 1, 1)
	return figures{"B/cache": heap / caches}
}

// expiredEntries leaves a cache unread until it is empty, or for 10 s past its TTL.
func expiredEntries(b *testing.B, _ library) figures {
	const rows, life, limit = 20_000, 2 * time.Second, 10 * time.Second
	c, before, full := filledHeap(b, rows, products, tiered.Options[int64, product]{TTL: life})
	for end := time.Now().Add(life + limit); c.Stats().LocalEntries > 0 && time.Now().Before(end); {
		time.Sleep(tick)
	}
	return figures{"entries-left": float64(c.Stats().LocalEntries), "heap-left%": 100 * (liveHeap() - before) / (full - before)}
}
