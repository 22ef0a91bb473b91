package hitratio

import (
	"github.com/dgraph-io/ristretto/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/maypok86/otter/v2"

	"github.com/tiercache/tiercache/local"
)

// Policy replays a trace through a new cache of that many entries, storing each
// key that misses, at full speed. It returns the percentage of hits.
type Policy func(trace Trace, entries int) (float64, error)

// Local is the local tier, driven as the two-tier cache drives it.
func Local(trace Trace, entries int) (float64, error) {
	cache, err := local.New[uint64, struct{}](local.Options{MaxEntries: int64(entries)})
	if err != nil {
		return 0, err
	}
	defer cache.Close()
	return replay(trace, func(key uint64) bool {
		e := cache.Peek(key)
		if e != nil {
			cache.Touch(e)
		}
		return e != nil
	}, func(key uint64) { cache.Put(key, struct{}{}, 0, 0) }), nil
}

// LRU is exact least-recently-used eviction.
func LRU(trace Trace, entries int) (float64, error) {
	cache, err := simplelru.NewLRU[uint64, struct{}](entries, nil)
	if err != nil {
		return 0, err
	}
	return replay(trace, found(cache.Get), func(key uint64) { cache.Add(key, struct{}{}) }), nil
}

// Otter is otter v2. Its upkeep runs in the caller, since otherwise it holds
// more than its limit whenever its goroutine falls behind.
func Otter(trace Trace, entries int) (float64, error) {
	cache, err := otter.New(&otter.Options[uint64, struct{}]{
		MaximumSize: entries,
		Executor:    func(upkeep func()) { upkeep() },
	})
	if err != nil {
		return 0, err
	}
	defer cache.StopAllGoroutines()
	return replay(trace, found(cache.GetIfPresent), func(key uint64) { cache.Set(key, struct{}{}) }), nil
}

// Ristretto is bare ristretto with its recommended settings. It waits after
// each Set, which would otherwise be invisible to the requests that follow.
func Ristretto(trace Trace, entries int) (float64, error) {
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		NumCounters:        10 * int64(entries),
		MaxCost:            int64(entries),
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	if err != nil {
		return 0, err
	}
	defer cache.Close()
	return replay(trace, found(cache.Get), func(key uint64) {
		cache.Set(key, struct{}{}, 1)
		cache.Wait()
	}), nil
}

func found(get func(uint64) (struct{}, bool)) func(uint64) bool {
	return func(key uint64) bool {
		_, ok := get(key)
		return ok
	}
}

func replay(trace Trace, hit func(uint64) bool, store func(uint64)) float64 {
	hits := 0
	for _, key := range trace {
		if hit(key) {
			hits++
		} else {
			store(key)
		}
	}
	return 100 * float64(hits) / float64(len(trace))
}
