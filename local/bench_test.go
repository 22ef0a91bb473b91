package local

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type row struct {
	id   int64
	name string
}

type structKey struct {
	tenant string
	id     int64
}

// zipfKeys returns a power of two of requests for keys below n.
func zipfKeys[K any](n int, key func(int) K) []K {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, uint64(n-1))
	keys := make([]K, 1<<16)
	for i := range keys {
		keys[i] = key(int(zipf.Uint64()))
	}
	return keys
}

func BenchmarkHit(b *testing.B) {
	integer := func(i int) int64 { return int64(i) }
	b.Run("one key", func(b *testing.B) { benchmarkHit(b, 1, integer) })
	b.Run("integer", func(b *testing.B) { benchmarkHit(b, 10_000, integer) })
	b.Run("million", func(b *testing.B) { benchmarkHit(b, 1_000_000, integer) })
	b.Run("string", func(b *testing.B) {
		benchmarkHit(b, 10_000, func(i int) string { return fmt.Sprint("product:", i) })
	})
	b.Run("uuid", func(b *testing.B) {
		benchmarkHit(b, 10_000, func(i int) [16]byte { return [16]byte{byte(i), 15: byte(i >> 8)} })
	})
	b.Run("struct", func(b *testing.B) {
		benchmarkHit(b, 10_000, func(i int) structKey { return structKey{"shop", int64(i)} })
	})
}

func benchmarkHit[K comparable](b *testing.B, n int, key func(int) K) {
	c := newCache[K, row](b, Options{MaxEntries: int64(n)})
	for i := range n {
		c.Put(key(i), row{id: int64(i), name: "a"}, 0, time.Hour)
	}
	keys := zipfKeys(n, key)
	runtime.GC()
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for i := rand.Int(); pb.Next(); i++ {
			c.Touch(c.Peek(keys[i&(len(keys)-1)]))
		}
	})
}

// BenchmarkPut stores into a full cache. In a scan no key comes back; with
// "reused" most have been seen lately, and so are offered to ristretto.
func BenchmarkPut(b *testing.B) {
	const entries = 100_000
	for name, keys := range map[string]uint64{"scan": 1 << 62, "reused": 2 * entries} {
		for _, perCPU := range []int{1, 512} {
			b.Run(fmt.Sprintf("%s/callers per CPU=%d", name, perCPU), func(b *testing.B) {
				c := newCache[uint64, [6]int64](b, Options{MaxEntries: entries})
				putAbsent := func() {
					key := rand.Uint64N(keys)
					for c.Peek(key) != nil {
						key = rand.Uint64N(keys)
					}
					c.Put(key, [6]int64{}, 0, time.Hour)
				}
				for range 4 * entries {
					putAbsent()
				}
				b.ReportAllocs()
				b.SetParallelism(perCPU)
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						putAbsent()
					}
				})
			})
		}
	}
}

// BenchmarkMiss reads through a full cache and stores each key that misses. An
// operation is one such Put, with the hits that came before it.
func BenchmarkMiss(b *testing.B) {
	cycle := make([]int32, 50_000)
	for i := range cycle {
		cycle[i] = int32(i)
	}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 1e6)
	skewed := make([]int32, 1<<23)
	for i := range skewed {
		skewed[i] = int32(zipf.Uint64())
	}
	uniform := make([]int32, 1<<23)
	for i := range uniform {
		uniform[i] = rand.Int32N(200_000)
	}
	for _, load := range []struct {
		name     string
		limits   Options
		requests []int32
	}{
		{"cycle/256 KiB", Options{MaxBytes: 256 << 10}, cycle},
		{"cycle/500 entries", Options{MaxEntries: 500}, cycle},
		{"zipf/500 entries", Options{MaxEntries: 500}, skewed},
		{"zipf/100,000 entries", Options{MaxEntries: 100_000}, skewed},
		{"uniform/100,000 entries", Options{MaxEntries: 100_000}, uniform},
	} {
		for _, callers := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/callers=%d", load.name, callers), func(b *testing.B) {
				benchmarkMiss(b, load.limits, load.requests, callers)
			})
		}
	}
}

func benchmarkMiss(b *testing.B, limits Options, requests []int32, callers int) {
	c := newCache[int64, [12]int64](b, limits)
	var taken atomic.Int64
	run := func(puts int) {
		const turn = 100 // requests that a caller takes at a time
		for puts > 0 {
			first := int(taken.Add(turn)) % (len(requests) / turn * turn)
			for _, key := range requests[first : first+turn] {
				if e := c.Peek(int64(key)); e != nil {
					c.Touch(e)
					continue
				}
				c.Put(int64(key), [12]int64{}, 250, time.Hour)
				puts--
			}
		}
	}
	run(500_000)
	before := c.Stats().Hits
	b.ReportAllocs()
	b.ResetTimer()
	var running sync.WaitGroup
	for range callers {
		running.Go(func() { run(b.N / callers) })
	}
	running.Wait()
	hits := float64(c.Stats().Hits - before)
	b.ReportMetric(100*hits/(hits+float64(b.N)), "hit%")
}

func BenchmarkDeleteAbsent(b *testing.B) {
	c := newCache[int, int](b, Options{})
	for i := range 10_000 {
		c.Put(i, i, 0, 0)
	}
	for i := -1; b.Loop(); i-- {
		c.Delete(i)
	}
}
