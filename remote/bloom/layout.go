package bloom

import (
	"fmt"
	"math"
	"sort"
	"strconv"
	"strings"
)

// maxBlocks is the most blocks that a shard can have.
const maxBlocks = MaxBits / shardCount / blockBits

// rateMargin aims a little below the configured rate, which covers chance for
// about 2% more memory.
const rateMargin = 0.9

// layout is the shape of one shard's bitmap.
type layout struct {
	blocks uint32
	hashes int // bits set for each key
}

func (l layout) bytes() int64 { return int64(l.blocks) * blockBytes }

// plan returns the smallest layout that holds capacity keys at the given rate.
func plan(capacity int64, rate float64) (best layout, ok bool) {
	best.blocks = maxBlocks + 1
	// No Bloom filter is smaller than this, and sums over fuller blocks are slow.
	least := float64(capacity) * -math.Log2(rate) / shardCount / blockBits
	if least > maxBlocks {
		return layout{}, false
	}
	first := max(1, int(least))
	for hashes := 1; hashes <= min(maxHashes, int(math.Ceil(-math.Log2(rate)))); hashes++ {
		blocks := first + sort.Search(int(best.blocks)-first, func(i int) bool {
			return expectedRate(float64(capacity)/shardCount/float64(first+i), hashes) <= rate*rateMargin
		})
		if blocks < int(best.blocks) {
			best = layout{uint32(blocks), hashes}
		}
	}
	return best, best.blocks <= maxBlocks
}

// expectedRate is the false-positive rate when blocks hold load keys on
// average. The number in any one block follows a Poisson distribution.
func expectedRate(load float64, hashes int) float64 {
	if load == 0 {
		return 0
	}
	rate, spread := 0.0, 8*math.Sqrt(load)+30
	for keys := math.Floor(max(1, load-spread)); keys < load+spread; keys++ {
		logFactorial, _ := math.Lgamma(keys + 1)
		chance := math.Exp(keys*math.Log(load) - load - logFactorial)
		rate += chance * blockRate(keys, hashes)
	}
	return min(rate, 1)
}

// blockRate is the false-positive rate of a block with that many keys: the mean
// of fill^hashes, to second order in the variance of the fill.
func blockRate(keys float64, hashes int) float64 {
	fill, k := fillOf(keys, hashes), float64(hashes)
	empty, draws := 1-fill, keys*k/blockBits
	variance := empty * (1 - (1+draws)*empty) / blockBits
	return math.Pow(fill, k) * (1 + k*(k-1)/2*variance/(fill*fill))
}

// fillOf is the expected share of set bits in a block with that many keys.
func fillOf(keys float64, hashes int) float64 {
	return 1 - math.Pow(1-1.0/blockBits, keys*float64(hashes))
}

// loadAt is the average number of keys in a block that explains a bitmap's fill.
func (l layout) loadAt(fill float64) float64 { return -math.Log1p(-fill) / fillOf(1, l.hashes) }

func (l layout) String() string { return fmt.Sprintf("%d %d", l.blocks, l.hashes) }

// parseLayout reads what String wrote. Anything else is a shard that cannot deny a key.
func parseLayout(text string) (l layout, ok bool) {
	blocksText, hashesText, _ := strings.Cut(text, " ")
	blocks, blocksErr := strconv.ParseUint(blocksText, 10, 32)
	hashes, hashesErr := strconv.Atoi(hashesText)
	ok = blocksErr == nil && hashesErr == nil && blocks > 0 && hashes > 0 && hashes <= maxHashes
	return layout{uint32(blocks), hashes}, ok
}
