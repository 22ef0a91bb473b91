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
		checkHeap(t, 4<<20, 40_000, func() [16]byte { return [16]byte{} })
	})
	t.Run("large", func(t *testing.T) {
		checkHeap(t, 16<<20, 160, func() []byte { return make([]byte, 100<<10) })
	})
	for _, limit := range []int64{64 << 10, 256 << 10, minJudgedBytes - 1, minJudgedBytes} {
		t.Run(fmt.Sprint("limit of ", limit), func(t *testing.T) {
			checkHeap(t, limit, int(limit/100), func() [16]byte { return [16]byte{} })
			checkHeap(t, limit, int(limit/500), func() []byte { return make([]byte, 350) })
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
		if share := float64(heaptest.Live()-before) / float64(limit); share < 0.75 || share > 1.25 {
			t.Errorf("over %d keys the heap is %.2f of MaxBytes", keys, share)
		}
	}
}

// The sizes lie just past a doubling of the table and the sketch, and before the next.
func TestFullCacheOfReusedKeysTakesAtMost168BytesAnEntry(t *testing.T) {
	for _, entries := range []int{26_000, 40_000} {
		before := heaptest.Live()
		c := newCache[int, int](t, Options{MaxEntries: int64(entries)})
		random := rand.New(rand.NewPCG(1, 1))
		for step := 0; step < 15*entries || mainLen(c) < int64(entries)*9/10; step++ {
			if step == 100*entries {
				t.Fatalf("the main region has only %d of %d entries", mainLen(c), entries)
			}
			request(c, random.IntN(3*entries))
		}
		checkInvariants(t, c)
		heap, s := heaptest.Live()-before, c.Stats()
		if each := heap/s.Entries - 2*int64(unsafe.Sizeof(0)); each > 168 {
			t.Errorf("%d entries take %d bytes each", entries, each)
		}
		if share := float64(s.Bytes) / float64(heap); share < 0.94 || share > 1.06 {
			t.Errorf("%d entries are charged %.2f of their heap", entries, share)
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
	c.background.Wait()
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
					b.ReportMetric(float64(mainLen(c))/float64(entries), "main-share")
					c.Close()
				}
			})
		}
	}
}
