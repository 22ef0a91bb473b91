package local

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
)

func sharedBudget(t *testing.T, maxBytes int64) Options {
	b, err := NewBudget(maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	return Options{Budget: b}
}

func TestRoomOfABudgetGoesToTheCacheInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 20
		shared := sharedBudget(t, limit)
		caches := []*Cache[int, int]{newCache[int, int](t, shared), newCache[int, int](t, shared)}
		for turn := range 4 {
			busy, idle := caches[turn%2], caches[1-turn%2]
			keys := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(turn))), 1.01, 100, 20_000)
			for range 60_000 {
				request(busy, turn<<20+int(keys.Uint64()))
			}
			if used, left := busy.Stats().Bytes, idle.Stats().Bytes; used < limit*6/10 || used+left > limit {
				t.Fatalf("in turn %d the busy cache has %d bytes, and the idle one %d", turn, used, left)
			}
		}
	})
}

func TestCachesOfOneBudgetKeepTheirEntriesApart(t *testing.T) {
	shared := sharedBudget(t, 100<<10)
	numbers, texts := newCache[int, int](t, shared), newCache[string, []byte](t, shared)
	var workers sync.WaitGroup
	for seed := range uint64(4) {
		workers.Go(func() {
			rng, passing := rand.New(rand.NewPCG(seed, 0)), newCache[int, int](t, shared)
			for range 20_000 {
				switch key, u := rng.IntN(600), rng.IntN(1000); {
				case u == 0:
					numbers.Clear()
				case u == 1:
					passing.Close()
					passing = newCache[int, int](t, shared)
				case u < 50:
					texts.Delete(strconv.Itoa(key))
				case u < 200:
					passing.Set(key, -1, 0)
				case u < 600:
					if got, ok := numbers.Get(key); !ok {
						numbers.Set(key, key, 0)
					} else if got != key {
						t.Errorf("key %d has %d", key, got)
					}
				default:
					if _, ok := texts.Get(strconv.Itoa(key)); !ok {
						texts.Set(strconv.Itoa(key), make([]byte, key), 0)
					}
				}
			}
		})
	}
	workers.Wait()
	checkInvariants(t, numbers)
	checkInvariants(t, texts)

	texts.Set("kept", nil, 0)
	numbers.Clear()
	if _, kept := texts.Get("kept"); !kept || numbers.Stats().Entries != 0 {
		t.Errorf("after a Clear the cache has %d entries, and the other's is kept: %t", numbers.Stats().Entries, kept)
	}
}

func TestBadBudgetsAreRefused(t *testing.T) {
	if _, err := NewBudget(0); err == nil {
		t.Error("an empty budget is accepted")
	}
	both := sharedBudget(t, 1<<20)
	both.MaxEntries = 1
	if _, err := New[int, int](both); err == nil {
		t.Error("a budget with a limit beside it is accepted")
	}
}
