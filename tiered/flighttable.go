package tiered

import (
	"hash/maphash"
	"sync"
)

const (
	flightShards = 16
	// A map that a large batch has grown past this is not kept.
	keptFlights = 256
)

type flightTable[K comparable, V any] struct {
	seed   maphash.Seed
	shards [flightShards]flightShard[K, V]
}

type flightShard[K comparable, V any] struct {
	mu      sync.Mutex
	current map[string]*flight[K, V]
	running int // retired flights too
	grown   bool
	closed  bool
	drained sync.Cond
}

func (t *flightTable[K, V]) init() {
	t.seed = maphash.MakeSeed()
	for i := range t.shards {
		t.shards[i].drained.L = &t.shards[i].mu
	}
}

func (t *flightTable[K, V]) shardOf(text string) *flightShard[K, V] {
	return &t.shards[maphash.String(t.seed, text)%flightShards]
}

// drain refuses new flights and waits for the rest to end.
func (t *flightTable[K, V]) drain() {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for s.closed = true; s.running > 0; {
			s.drained.Wait()
		}
		s.mu.Unlock()
	}
}
