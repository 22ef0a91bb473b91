package local

import (
	"math"
	"math/bits"
	"runtime"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// endOfBatch is a key that no entry hashes to. It is offered last, at a cost
	// that cannot fit, so its rejection says that the batch has been judged.
	endOfBatch = 0

	// The sketch has the next power of two above this many counters an entry.
	countersPerEntry = 6

	// Ristretto's heap: its queue and shards, a counter with its share of the
	// doorkeeper, and the mean for an item in its two maps.
	judgeFixedBytes = 336 << 10
	counterBytes    = 3
	judgeItemBytes  = 144
	maxSketchBytes  = 2 * countersPerEntry * counterBytes // an entry

	// neverTick is the longest pause, in seconds, that is safe to ask of
	// ristretto's expiry ticker. No item has a TTL, so it has nothing to do.
	neverTick = math.MaxInt32
)

// judge is ristretto, deciding which entries the main region admits and evicts.
// It holds hashes and costs but no values, so nothing that it delays, drops or
// confuses can change what a read returns.
//
// It works on one batch while callers go on. Only the holder of the cache's
// lock calls it, and never from a callback.
type judge struct {
	cache     *ristretto.Cache[uint64, struct{}]
	bytes     int64 // its heap, without the items
	bufferLen int   // accesses that it counts at a time

	accesses []uint64
	departed []uint64

	busy bool          // a batch is out
	done chan struct{} // signalled once for each batch

	// Ristretto's goroutine owns these while a batch is out.
	rejected, evicted []uint64
}

// newJudge returns a judge for a cache of about that many entries.
func newJudge(entries, batchLen int64) *judge {
	counters := int64(1) << bits.Len64(uint64(entries*countersPerEntry))
	j := &judge{
		bytes:     judgeFixedBytes + counters*counterBytes,
		bufferLen: int(batchLen) * visitsPerEntry / 2,
		done:      make(chan struct{}, 1),
	}
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		// Ristretto rounds this up again. Asking for more would double its doorkeeper.
		NumCounters:            counters * 5 / 6,
		MaxCost:                1,
		BufferItems:            int64(j.bufferLen),
		IgnoreInternalCost:     true,
		TtlTickerDurationInSec: neverTick,
		OnEvict:                func(item *ristretto.Item[struct{}]) { j.evicted = append(j.evicted, item.Key) },
		OnReject:               j.onReject,
	})
	if err != nil {
		panic(err) // it refuses only numbers below 1
	}
	j.cache = cache
	// Let its goroutines start and park. One that is still queued is not woken
	// by end, and would lose the first accesses.
	runtime.Gosched()
	return j
}

func (j *judge) onReject(item *ristretto.Item[struct{}]) {
	if item.Key == endOfBatch {
		j.done <- struct{}{}
		return
	}
	j.rejected = append(j.rejected, item.Key)
}

// count notes an access to a key, for the next batch.
func (j *judge) count(hash uint64) { j.accesses = append(j.accesses, hash) }

// release notes that an entry left the main region, for the next batch.
func (j *judge) release(hash uint64) { j.departed = append(j.departed, hash) }

// needsBatch reports whether notes have piled up. Ristretto queues only three
// buffers of accesses and drops the rest, and its Del blocks on a full queue.
func (j *judge) needsBatch() bool {
	return len(j.accesses) >= j.bufferLen || len(j.departed) >= maxBatch
}

// begin starts a batch, once the last one's verdicts were taken. Ristretto's
// queue is then empty, so no Set is dropped and no Del blocks or overtakes a Set.
func (j *judge) begin(maxCost int64) {
	j.rejected, j.evicted = j.rejected[:0], j.evicted[:0]
	j.cache.UpdateMaxCost(max(maxCost, 1))
	for _, hash := range j.departed {
		j.cache.Del(hash)
	}
	j.departed = j.departed[:0]
}

func (j *judge) offer(hash uint64, cost int64) {
	j.cache.Set(hash, struct{}{}, cost)
}

// end closes the batch. The accesses go last because Go first runs the
// goroutine that was woken last: on a busy CPU, ristretto then counts them
// before it judges, instead of dropping them.
func (j *judge) end() {
	j.busy = j.cache.Set(endOfBatch, struct{}{}, math.MaxInt64)
	for _, hash := range j.accesses {
		j.cache.Get(hash)
	}
	j.accesses = j.accesses[:0]
}

// verdicts returns the keys that lost in the last batch, once. It waits if
// ristretto is behind, which is what keeps the cache within its limits.
func (j *judge) verdicts() (rejected, evicted []uint64) {
	if !j.busy {
		return nil, nil
	}
	<-j.done
	j.busy = false
	return j.rejected, j.evicted
}

func (j *judge) close() {
	j.verdicts()
	j.cache.Close()
}
