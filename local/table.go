package local

import (
	"iter"
	"math/bits"
	"sync/atomic"
)

const (
	shardBits   = 6  // a resize copies one shard, so that it is brief
	bucketSlots = 7  // with their tags, one cache line
	maxLoad     = 6  // entries per bucket, above which a shard doubles
	slotBytes   = 16 // the table's mean size per entry

	// shrinkSlack keeps a small shard, whose count swings widely by chance, from
	// being halved and doubled over and over.
	shrinkSlack = 4

	eachTag      = 0x0001010101010101
	tagHighBits  = eachTag << 7
	overflowUnit = 1 << 56
	overflowFull = 0xff << 56
)

// table is a hash table for many lock-free readers and one writer at a time.
// An entry never moves within a shard's buckets and a resize publishes a full
// copy, so a reader cannot miss a key that is present throughout its search.
type table[K comparable, V any] struct {
	hasher hasher[K]
	member uint64 // its id in the budget
	shards [1 << shardBits]atomic.Pointer[shard[K, V]]
	counts [1 << shardBits]int
}

// shard has a power of two of buckets, or none.
type shard[K comparable, V any] struct {
	buckets []bucket[K, V]
}

type bucket[K comparable, V any] struct {
	// meta holds one tag byte per slot, zero if the slot is free. Its top byte
	// counts the entries that found this bucket full and went on: a search ends
	// where that is zero, so removal needs no tombstones.
	meta  atomic.Uint64
	slots [bucketSlots]atomic.Pointer[Entry[K, V]]
}

// word makes the helpers of a hit generic. A program that reaches this package
// only through another gets no plain function of it inlined.
type word interface{ uint64 }

func shardOf[W word](hash W) W { return hash >> (64 - shardBits) }

func tagOf[W word](hash W) W { return hash>>48&0x7f | 0x80 }

// matching flags each slot that has hash's tag, and rarely a neighbour too.
func matching[W word](meta, hash W) W {
	diff := meta ^ tagOf(hash)*eachTag
	return (diff - eachTag) &^ diff & tagHighBits
}

func firstSlot[W word](flags W) int { return bits.TrailingZeros64(uint64(flags)) >> 3 }

// hashOf is the hash by which writers know a key. Entries do not store it, to stay small.
// Some bits that no search uses say which cache of the budget has the key.
func (t *table[K, V]) hashOf(key K) uint64 {
	return skew(t.hasher.hash(key))&^(memberMask<<memberShift) | t.member<<memberShift
}

const memberShift = 27

func (t *table[K, V]) hashOfHeader(e *header) uint64 { return t.hashOf(entryOf[K, V](e).key) }

func (t *table[K, V]) find(hash uint64, key K) *Entry[K, V] {
	buckets := t.shards[shardOf(hash)].Load().buckets
	for step := range buckets {
		b := &buckets[(int(hash)+step)&(len(buckets)-1)]
		meta := b.meta.Load()
		for m := matching(meta, hash); m != 0; m &= m - 1 {
			if e := b.slots[firstSlot(m)].Load(); e != nil && e.key == key {
				return e
			}
		}
		if meta < overflowUnit {
			break
		}
	}
	return nil
}

// position is where an entry lies: steps buckets past its first choice.
type position[K comparable, V any] struct {
	entry       *Entry[K, V]
	bucket      *bucket[K, V]
	slot, steps int
}

// locate is the writer's search, by hash: for want or, if that is nil, for the
// main region's entry with the hash. The position has no entry if there is none.
func (t *table[K, V]) locate(hash uint64, want *Entry[K, V]) position[K, V] {
	s := t.shards[shardOf(hash)].Load()
	for step := range s.buckets {
		b := s.bucket(hash, step)
		meta := b.meta.Load()
		for m := matching(meta, hash); m != 0; m &= m - 1 {
			e := b.slots[firstSlot(m)].Load()
			if e != nil && (e == want || want == nil && e.inMain() && t.hashOf(e.key) == hash) {
				return position[K, V]{e, b, firstSlot(m), step}
			}
		}
		if meta < overflowUnit {
			break
		}
	}
	return position[K, V]{}
}

func (t *table[K, V]) findInMain(hash uint64) *header { return headerOf(t.locate(hash, nil).entry) }

// insert adds an entry whose key is absent.
func (t *table[K, V]) insert(hash uint64, e *Entry[K, V]) {
	i := shardOf(hash)
	t.counts[i]++
	if n := len(t.shards[i].Load().buckets); t.counts[i] > n*maxLoad {
		t.resize(i, max(2*n, 1))
	}
	t.shards[i].Load().insert(hash, e)
}

// replace swaps two entries of one key, with no moment at which it is absent.
func (t *table[K, V]) replace(hash uint64, old, e *Entry[K, V]) {
	at := t.locate(hash, old)
	at.bucket.slots[at.slot].Store(e)
}

func (t *table[K, V]) remove(hash uint64, e *header) {
	i := shardOf(hash)
	s := t.shards[i].Load()
	at := t.locate(hash, entryOf[K, V](e))
	at.bucket.slots[at.slot].Store(nil)
	at.bucket.meta.Store(at.bucket.meta.Load() &^ (0xff << (8 * at.slot)))
	for step := range at.steps {
		// A count that reached its limit is no longer exact, so it stays there.
		b := s.bucket(hash, step)
		if meta := b.meta.Load(); meta < overflowFull {
			b.meta.Store(meta - overflowUnit)
		}
	}
	t.counts[i]--
	if n := len(s.buckets); t.counts[i] < n*maxLoad/4-shrinkSlack {
		t.resize(i, n/2)
	}
}

func (t *table[K, V]) resize(i uint64, buckets int) {
	resized := &shard[K, V]{buckets: make([]bucket[K, V], buckets)}
	for e := range t.shards[i].Load().entries() {
		resized.insert(t.hashOf(e.key), e)
	}
	t.shards[i].Store(resized)
}

func (t *table[K, V]) clear() {
	empty := new(shard[K, V])
	for i := range t.shards {
		t.shards[i].Store(empty)
	}
	clear(t.counts[:])
}

func (s *shard[K, V]) bucket(hash uint64, step int) *bucket[K, V] {
	return &s.buckets[(int(hash)+step)&(len(s.buckets)-1)]
}

func (s *shard[K, V]) insert(hash uint64, e *Entry[K, V]) {
	for step := 0; ; step++ {
		b := s.bucket(hash, step)
		meta := b.meta.Load()
		if free := ^meta & tagHighBits; free != 0 {
			slot := firstSlot(free)
			b.slots[slot].Store(e)
			b.meta.Store(meta | tagOf(hash)<<(8*slot))
			return
		}
		if meta < overflowFull {
			b.meta.Store(meta + overflowUnit)
		}
	}
}

// entries needs no lock. It may leave out entries stored while it runs.
func (s *shard[K, V]) entries() iter.Seq[*Entry[K, V]] {
	return func(yield func(*Entry[K, V]) bool) {
		for i := range s.buckets {
			for j := range bucketSlots {
				if e := s.buckets[i].slots[j].Load(); e != nil && !yield(e) {
					return
				}
			}
		}
	}
}
