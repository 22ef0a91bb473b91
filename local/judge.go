package local

import (
	"math"
	"math/bits"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// The sketch has the next power of two above this many counters an entry.
	countersPerEntry = 6

	// Ristretto's heap: its queue and shards, a counter with its share of the
	// doorkeeper, the mean for an item in its two maps, and the first item of a shard.
	judgeFixedBytes = 336 << 10
	counterBytes    = 3
	judgeItemBytes  = 144
	judgeShardBytes = 320
	judgeShards     = 256
	maxSketchBytes  = 2 * countersPerEntry * counterBytes // an entry

	// Ristretto counts accesses a buffer at a time. It queues so many buffers and drops the rest.
	queuedBuffers = 3

	// neverTick is the longest pause, in seconds, that is safe to ask of
	// ristretto's expiry ticker. No item has a TTL, so it has nothing to do.
	neverTick = math.MaxInt32
)

// judge is ristretto, deciding which entries the main region admits and evicts.
// It holds hashes and costs but no values, so nothing that it delays, drops or
// confuses can change what a read returns.
//
// It hears one docket in the background while the next is drawn up. The
// cache's lock guards its methods, and only close blocks.
type judge struct {
	cache     *ristretto.Cache[uint64, struct{}]
	bytes     int64 // its heap, without the items
	bufferLen int

	next docket
	done chan struct{} // closed when the docket that is out has been heard; nil if none is out

	// The background owns these until done is closed.
	out    docket
	losers []uint64
}

// docket is what the judge is told at one time.
type docket struct {
	departed []uint64
	offers   []offer
	accesses []uint64
}

type offer struct {
	hash uint64
	cost int64
}

// newJudge returns a judge for a cache of about that many entries.
func newJudge(entries, batchLen int64) *judge {
	counters := int64(1) << bits.Len64(uint64(entries*countersPerEntry))
	j := &judge{
		bytes:     judgeFixedBytes + counters*counterBytes,
		bufferLen: int(batchLen) * visitsPerEntry / 2,
	}
	lose := func(item *ristretto.Item[struct{}]) { j.losers = append(j.losers, item.Key) }
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		// Ristretto rounds this up again. Asking for more would double its doorkeeper.
		NumCounters:            counters * 5 / 6,
		MaxCost:                1,
		BufferItems:            int64(j.bufferLen),
		IgnoreInternalCost:     true,
		TtlTickerDurationInSec: neverTick,
		OnEvict:                lose,
		OnReject:               lose,
	})
	if err != nil {
		panic(err) // it refuses only numbers below 1
	}
	j.cache = cache
	return j
}

// judgeItemsBytes is the heap of ristretto's maps once they have held so many items.
func judgeItemsBytes(items int64) int64 {
	return items*judgeItemBytes + min(items, judgeShards)*judgeShardBytes
}

// count notes an access to a key. A nil judge ignores it.
func (j *judge) count(hash uint64) {
	if j != nil && len(j.next.accesses) < queuedBuffers*j.bufferLen {
		j.next.accesses = append(j.next.accesses, hash)
	}
}

// release notes that an entry left probation.
func (j *judge) release(hash uint64) { j.next.departed = append(j.next.departed, hash) }

// offer notes that an entry asks for a place on probation.
func (j *judge) offer(hash uint64, cost int64) {
	j.next.offers = append(j.next.offers, offer{hash, cost})
}

// hasNotes reports whether enough accesses or departures have piled up to be worth sending.
func (j *judge) hasNotes() bool {
	return len(j.next.accesses) >= j.bufferLen || len(j.next.departed) >= maxBatch
}

// busy reports whether a docket is still being heard.
func (j *judge) busy() bool {
	select {
	case <-j.done:
		return false
	default:
		return j.done != nil
	}
}

// verdicts returns the keys that were rejected or evicted, once. The judge must not be busy.
func (j *judge) verdicts() []uint64 {
	losers := j.losers
	j.done, j.losers = nil, losers[:0]
	return losers
}

// send starts the next docket, once the last one's verdicts were applied.
func (j *judge) send(maxCost int64) {
	j.out, j.next = j.next, docket{j.out.departed[:0], j.out.offers[:0], j.out.accesses[:0]}
	j.done = make(chan struct{})
	go j.hear(maxCost, j.done)
}

// hear begins with ristretto's queue empty, so no Del overtakes a Set.
func (j *judge) hear(maxCost int64, done chan<- struct{}) {
	defer close(done)
	j.cache.UpdateMaxCost(max(maxCost, 1))
	for _, hash := range j.out.departed {
		j.cache.Del(hash)
	}
	for _, o := range j.out.offers {
		for !j.cache.Set(o.hash, struct{}{}, o.cost) {
			j.cache.Wait() // its queue is full
		}
	}
	// The accesses go last because Go first runs the goroutine that was woken
	// last: on a busy CPU, ristretto then counts them before it judges.
	for _, hash := range j.out.accesses {
		j.cache.Get(hash)
	}
	j.cache.Wait()
}

func (j *judge) close() {
	if j.done != nil {
		<-j.done
	}
	j.cache.Close()
}
