package local

import (
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// The sketch has the next power of two above countersPerEntry for each entry
	// plus spareCounters, which keep a small cache's keys from sharing counters.
	countersPerEntry = 8
	spareCounters    = 1024

	// Ristretto counts accesses a buffer at a time. It queues so many buffers and drops the rest.
	queuedBuffers = 3

	// maxFrequency is where ristretto's counters stop.
	maxFrequency = 16

	// fillerHash is a key of ristretto's that stands for no entry. See shrink.
	fillerHash = 0

	// Ristretto picks one of 256 maps by the low byte of a key. It gets hashes
	// rotated, so that this is a byte which the table does not use.
	mapByteShift = 40

	// neverTick is the longest pause, in seconds, that is safe to ask of
	// ristretto's expiry ticker. No item has a TTL, so it has nothing to do.
	neverTick = math.MaxInt32
)

// mainRegion is the ristretto instance that decides which entries the main
// region admits and evicts. It knows only hashes and costs, so nothing that it
// delays, drops or confuses can change what a read returns.
//
// Every method but close needs the cache's lock, so ristretto sees offers and
// removals in the order in which they happened.
type mainRegion struct {
	ristretto *ristretto.Cache[uint64, struct{}]

	// accesses is handed over in whole buffers, since ristretto keeps a partly
	// filled one in a sync.Pool, where the garbage collector may take it.
	accesses  []uint64
	bufferLen int

	// waiting keeps close from running during wait, which would panic.
	waiting sync.Mutex
	// dropped belongs to ristretto's goroutine from an offer until the next wait.
	dropped []uint64
}

// newMainRegion starts ristretto for a cache of about that many entries.
func newMainRegion(entries, bufferLen int64) *mainRegion {
	m := &mainRegion{bufferLen: int(bufferLen)}
	drop := func(item *ristretto.Item[struct{}]) {
		m.dropped = append(m.dropped, bits.RotateLeft64(item.Key, mapByteShift))
	}
	counters := int64(1) << bits.Len64(uint64(entries*countersPerEntry+spareCounters))
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		// Ristretto rounds this up again. Asking for more would double its doorkeeper.
		NumCounters:            counters * 5 / 6,
		MaxCost:                1,
		BufferItems:            int64(m.bufferLen),
		IgnoreInternalCost:     true,
		TtlTickerDurationInSec: neverTick,
		KeyToHash:              func(hash uint64) (uint64, uint64) { return bits.RotateLeft64(hash, -mapByteShift), 0 },
		OnEvict:                drop,
		OnReject:               drop,
	})
	if err != nil {
		panic(err) // it refuses only numbers below 1
	}
	m.ristretto = cache
	return m
}

// skew makes a hash twice as likely to pick ristretto's first map as its last.
// Maps of equal size would all double at once, and leave the cache with its
// largest part half empty.
func skew(hash uint64) uint64 {
	const one = 1 << 16
	x := hash >> (mapByteShift - 16) % one
	curved := x * (2*one + x) / (3 * one)
	return hash&^(0xff<<mapByteShift) | curved>>8<<mapByteShift
}

// count adds to a key's frequency, from the next flush on.
func (m *mainRegion) count(hash uint64, times int) {
	for range min(times, queuedBuffers*m.bufferLen-len(m.accesses)) {
		m.accesses = append(m.accesses, hash)
	}
}

// flush hands ristretto the full buffers of accesses, and reports whether there were any.
func (m *mainRegion) flush() bool {
	full := len(m.accesses) / m.bufferLen * m.bufferLen
	for _, hash := range m.accesses[:full] {
		m.ristretto.Get(hash)
	}
	m.accesses = slices.Delete(m.accesses, 0, full)
	return full > 0
}

// setLimit sets the cost that the region may hold. Only a later offer evicts.
func (m *mainRegion) setLimit(cost int64) { m.ristretto.UpdateMaxCost(cost) }

// offer asks for a place, and wait gives the answer. It returns false if
// ristretto's queue is too full to take the question.
func (m *mainRegion) offer(hash uint64, cost int64) bool {
	return m.ristretto.Set(hash, struct{}{}, cost)
}

// remove frees a key's place. The key keeps its frequency. It blocks only while
// ristretto's queue is full, and ristretto needs no lock of ours to empty that.
func (m *mainRegion) remove(hash uint64) { m.ristretto.Del(hash) }

// shrink asks ristretto to evict down to that cost. It evicts only to admit a
// key that is as frequent as the victims, so it is offered the filler. If the
// filler is not yet frequent enough, repeated calls make it so.
func (m *mainRegion) shrink(cost int64) {
	m.count(fillerHash, maxFrequency)
	m.flush()
	m.setLimit(max(cost, 0) + 1)
	m.offer(fillerHash, 1)
	m.remove(fillerHash)
}

// wait returns the keys that ristretto has rejected or evicted since the last
// wait. It releases the cache's lock until ristretto has answered every offer.
func (m *mainRegion) wait(cacheLock sync.Locker) []uint64 {
	m.waiting.Lock()
	cacheLock.Unlock()
	m.ristretto.Wait()
	dropped := m.dropped
	m.dropped = nil
	m.waiting.Unlock()
	cacheLock.Lock()
	return dropped
}

func (m *mainRegion) close() {
	m.waiting.Lock()
	defer m.waiting.Unlock()
	m.ristretto.Close()
}
