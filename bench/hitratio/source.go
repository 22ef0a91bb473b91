package hitratio

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A source gives the next key of an endless synthetic workload.
type source func() uint64

// take returns the source's next n requests.
func (s source) take(n int) Trace {
	trace := make(Trace, n)
	for i := range trace {
		trace[i] = s()
	}
	return trace
}

// generator makes sources from one seed. No two of them share a key.
type generator struct {
	random  *rand.Rand
	sources uint64
}

func newGenerator(seed uint64) *generator {
	return &generator{random: rand.New(rand.NewPCG(seed, seed))}
}

// firstKey reserves a range of keys for one source.
func (g *generator) firstKey() uint64 {
	g.sources++
	return g.sources << 40
}

// zipf asks for the key of rank r in proportion to 1/r^skew. A skew of 0 is uniform.
func (g *generator) zipf(keys int, skew float64) source {
	first, cumulative := g.firstKey(), make([]float64, keys)
	var total float64
	for rank := range cumulative {
		total += math.Pow(float64(rank+1), -skew)
		cumulative[rank] = total
	}
	return func() uint64 {
		rank, _ := slices.BinarySearch(cumulative, g.random.Float64()*total)
		return first + uint64(rank)
	}
}

// loop asks for so many keys in order, over and over.
func (g *generator) loop(keys uint64) source {
	first, step := g.firstKey(), uint64(0)
	return func() uint64 {
		step++
		return first + step%keys
	}
}

// scan never asks for a key twice.
func (g *generator) scan() source { return g.loop(math.MaxUint64) }

// recent makes a new key every few requests, and asks for keys of that mean age.
func (g *generator) recent(requestsPerKey uint64, meanAge float64) source {
	first, step := g.firstKey()+1<<30, uint64(0)
	return func() uint64 {
		step++
		return first + step/requestsPerKey - uint64(g.random.ExpFloat64()*meanAge)
	}
}

// files reads whole files of up to maxBlocks blocks, each chosen by pick.
func (g *generator) files(pick source, maxBlocks uint64) source {
	var next, end uint64
	return func() uint64 {
		if next == end {
			file := pick()
			next = file * maxBlocks
			end = next + 1 + rand.New(rand.NewPCG(file, 0)).Uint64N(maxBlocks)
		}
		next++
		return next | 1<<63
	}
}

// mix takes that share of the requests from a, at random, and the rest from b.
func (g *generator) mix(share float64, a, b source) source {
	return func() uint64 {
		if g.random.Float64() < share {
			return a()
		}
		return b()
	}
}

// turns takes so many requests from each source in turn.
func turns(requests int, sources ...source) source {
	step := -1
	return func() uint64 {
		step++
		return sources[step/requests%len(sources)]()
	}
}

// shifting renames the keys of s after every so many requests: all of them, or
// with parts above 1, one part at a time.
func shifting(requests, parts uint64, s source) source {
	var step uint64
	return func() uint64 {
		step++
		key := s()
		return key + (step/requests+key%parts)/parts<<24
	}
}

// zigzag asks for so many keys in order, then in reverse, over and over.
func (g *generator) zigzag(keys uint64) source {
	first, step := g.firstKey(), uint64(0)
	return func() uint64 {
		step++
		at := step % (2 * keys)
		return first + min(at, 2*keys-1-at)
	}
}

// echoing repeats one of the last so many requests that share of the time, and otherwise asks s.
func (g *generator) echoing(share float64, last int, s source) source {
	past, step := s.take(last), 0
	return func() uint64 {
		key := past[g.random.IntN(last)]
		if g.random.Float64() >= share {
			key = s()
		}
		step++
		past[step%last] = key
		return key
	}
}
