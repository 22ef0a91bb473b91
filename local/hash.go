package local

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"unsafe"
)

// hasher hashes keys under a random seed, so that nobody can choose keys that collide.
type hasher[K comparable] struct {
	seed     maphash.Seed
	wordSeed uint64
	isWord   bool // K is a 64-bit integer
}

func newHasher[K comparable]() hasher[K] {
	t := reflect.TypeFor[K]()
	zero := reflect.Zero(t)
	return hasher[K]{
		seed:     maphash.MakeSeed(),
		wordSeed: rand.Uint64(),
		isWord:   t.Size() == 8 && (zero.CanInt() || zero.CanUint()),
	}
}

func (h *hasher[K]) hash(key K) uint64 {
	if unsafe.Sizeof(key) == 8 && h.isWord {
		return mix(mix(*(*uint64)(unsafe.Pointer(&key)) ^ h.wordSeed))
	}
	return maphash.Comparable(h.seed, key)
}

// goldenRatio is 2^64 divided by the golden ratio: a multiplier that spreads bits well.
const goldenRatio = 0x9e3779b97f4a7c15

func mix[W word](x W) W {
	hi, lo := bits.Mul64(uint64(x), goldenRatio)
	return W(hi ^ lo)
}
