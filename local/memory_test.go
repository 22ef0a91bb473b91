package local

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/heaptest"
)

func TestLiveHeapIsNearMaxBytes(t *testing.T) {
	t.Run("small", func(t *testing.T) {
		checkHeap(t, 4<<20, 14_000, func() [16]byte { return [16]byte{} })
	})
	t.Run("large", func(t *testing.T) {
		checkHeap(t, 16<<20, 160, func() []byte { return make([]byte, 100<<10) })
	})
	for _, limit := range []int64{1 << 20, 2 << 20} {
		t.Run(fmt.Sprint("limit of ", limit), func(t *testing.T) {
			checkHeap(t, limit, int(limit/300), func() [16]byte { return [16]byte{} })
			checkHeap(t, limit, int(limit/700), func() []byte { return make([]byte, 350) })
		})
	}
	t.Run("maps", func(t *testing.T) {
		checkHeap(t, 4<<20, 3000, func() map[int]int {
			m := map[int]int{}
			for i := range 30 {
				m[i] = i
			}
			return m
		})
	})
}

// checkHeap overfills a cache with room for about that many values, first with
// keys that never return and then with keys that do, which fill the main region.
func checkHeap[V any](t *testing.T, limit int64, room int, value func() V) {
	before := heaptest.Live()
	c := newCache[int, V](t, Options{MaxBytes: limit})
	random := rand.New(rand.NewPCG(1, 1))
	for _, keys := range []int{1 << 30, 3 * room / 2} {
		for range 4 * room {
			key := random.IntN(keys)
			if _, ok := c.Get(key); !ok {
				c.Set(key, value(), 0)
			}
		}
		if share := float64(heaptest.Live()-before) / float64(limit); share < 0.7 || share > 1.1 {
			t.Errorf("over %d keys the heap is %.2f of MaxBytes", keys, share)
		}
	}
}

func TestSmallCacheExceedsItsLimitByNoMoreThanTheFixedHeap(t *testing.T) {
	for _, limit := range []int64{16 << 10, 128 << 10, smallLimit, 768 << 10} {
		before := heaptest.Live()
		c := newCache[int, int](t, Options{MaxBytes: limit})
		requestRange(c, 0, int(limit/200), 10)
		if heap := heaptest.Live() - before; heap > limit+450<<10 || c.Stats().Entries < min(limit, smallLimit)/400 {
			t.Errorf("a limit of %d takes a heap of %d for %d entries", limit, heap, c.Stats().Entries)
		}
	}
}

// One more word would put the two-tier cache's entries in the allocator's next size class.
func TestEntryHeaderIsFourWords(t *testing.T) {
	if header := unsafe.Sizeof(Entry[int64, int64]{}) - 16; header > 32 {
		t.Errorf("the header takes %d bytes", header)
	}
}

func TestSizeNeverRoundsDownAndBarelyUp(t *testing.T) {
	for power := range 49 {
		for _, bytes := range []int64{1<<power - 1, 1 << power, 1<<power + 1, 3 << power / 2} {
			if got := sizeOf(bytes).bytes(); got < bytes || got > bytes+bytes/512 || bytes <= 1<<10 && got != bytes {
				t.Errorf("%d bytes count as %d", bytes, got)
			}
		}
	}
}

func TestEmptyCacheIsSmallAndRunsNothing(t *testing.T) {
	const caches = 200
	goroutines, before := runtime.NumGoroutine(), heaptest.Live()
	for range caches {
		newCache[int, int](t, Options{MaxBytes: 1 << 40}).Set(1, 1, time.Hour)
	}
	if each := (heaptest.Live() - before) / caches; each > 32<<10 {
		t.Errorf("a cache takes %d bytes", each)
	}
	if n := runtime.NumGoroutine(); n > goroutines {
		t.Errorf("%d goroutines started", n-goroutines)
	}
}

func TestEmptiedCacheGivesItsMemoryBack(t *testing.T) {
	const entries = 10_000
	before := heaptest.Live()
	c := newCache[int, int](t, Options{MaxEntries: entries})
	requestRange(c, 0, 2*entries, 3)
	for key := range 2 * entries {
		c.Delete(key)
	}
	c.budget.policy.background.Wait()
	if left := heaptest.Live() - before; left > 128<<10 {
		t.Errorf("%d bytes are left", left)
	}
}

// BenchmarkOverhead reports the heap an entry takes beyond its key and value.
// The sizes span a doubling, since ristretto's maps grow in steps.
func BenchmarkOverhead(b *testing.B) {
	type value [6]int64
	loads := []struct {
		name string
		keys func(entries int) func() int
	}{
		{"not full", func(n int) func() int { return func() int { return rand.IntN(n) } }},
		{"scan", func(int) func() int { return rand.Int }},
		{"zipf", func(n int) func() int {
			zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, uint64(10*n))
			return func() int { return int(zipf.Uint64()) }
		}},
		{"uniform", func(n int) func() int { return func() int { return rand.IntN(3 * n) } }},
	}
	for _, load := range loads {
		for _, entries := range []int{100_000, 125_000, 150_000, 175_000} {
			b.Run(fmt.Sprintf("%s/%d", load.name, entries), func(b *testing.B) {
				for b.Loop() {
					before, next := heaptest.Live(), load.keys(entries)
					c := newCache[int, value](b, Options{MaxEntries: int64(entries)})
					for range 30 * entries {
						key := next()
						if _, ok := c.Get(key); !ok {
							c.Set(key, value{}, 0)
						}
					}
					each := float64(heaptest.Live()-before) / float64(c.Stats().Entries)
					b.ReportMetric(each-float64(unsafe.Sizeof(value{})+unsafe.Sizeof(0)), "B/entry")
					b.ReportMetric(float64(c.Stats().Bytes)/float64(c.Stats().Entries)/each, "charged/heap")
					b.ReportMetric(float64(c.budget.policy.main.len)/float64(entries), "main-share")
					c.Close()
				}
			})
		}
	}
}
