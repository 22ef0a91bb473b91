package local

import "github.com/tiercache/tiercache/internal/mono"

const (
	// A batch takes this fraction of the cache from the window, up to maxBatch entries.
	batchesPerCache = 64
	maxBatch        = 128

	// patientBatches is how many batches a Put spends on sparing good entries
	// before it takes the oldest, whatever their worth. With maxVisits it bounds
	// the work of one Put.
	patientBatches = 8
	maxVisits      = 4 * maxBatch
)

// makeRoom evicts until the cache is within its limits, sparing the entry just stored.
func (p *policy[K, V]) makeRoom(stored *Entry[K, V]) {
	if !p.judgeFits() {
		p.startJudge()
	}
	for batches := 0; batches < patientBatches && p.overLimit(); batches++ {
		p.applyVerdicts()
		p.sendBatch(stored)
	}
	for p.overLimit() {
		switch {
		case p.window.oldest != stored:
			p.evict(p.window.oldest, fromWindow)
		case p.window.len > 1:
			p.window.requeue(stored)
		case p.main.len > 0:
			p.evict(p.main.oldest, fromMain)
		default:
			p.stopJudge() // its memory is all that is left to give up
		}
	}
}

func (p *policy[K, V]) batchLen() int64 { return min(p.sizedFor/batchesPerCache, maxBatch) }

// capacity is the cost of a full cache. Measuring it serves either limit, or both.
func (p *policy[K, V]) capacity() int64 { return p.cost(p.entries(), p.window.bytes+p.main.bytes) }

func (p *policy[K, V]) mainCapacity() int64 {
	return int64(float64(p.capacity()) * (1 - p.history.windowShare))
}

// sendBatch takes the window's oldest entries. One that was hit goes round
// again, one whose key was reused is offered to the judge, and the rest go.
func (p *policy[K, V]) sendBatch(stored *Entry[K, V]) {
	// A hand goes round the main region at the same pace, collecting its hits.
	for range min(p.batchLen(), p.main.len) {
		p.reportHit(p.main.oldest)
		p.main.requeue(p.main.oldest)
	}

	p.judge.begin(p.mainCapacity())
	defer p.judge.end()
	now := mono.Now()
	quota := p.capacity() / p.entries() * p.batchLen()
	for visits := 0; visits < maxVisits && quota > 0 && p.window.len > 1; visits++ {
		e := p.window.oldest
		switch {
		case e == stored || p.reportHit(e):
			p.window.requeue(e)
			continue
		case e.expires <= now:
			p.remove(e, discarded)
		case e.standing == unproven:
			p.evict(e, fromWindow)
		default:
			p.window.remove(e)
			p.main.push(e)
			e.standing = p.admitted
			p.judge.offer(e.hash, p.cost(1, e.bytes))
		}
		quota -= p.cost(1, e.bytes)
	}
}

// reportHit tells the judge if the entry was hit since the last report, and returns whether it was.
func (p *policy[K, V]) reportHit(e *Entry[K, V]) bool {
	if !e.hit.Load() {
		return false
	}
	e.hit.Store(false)
	p.judge.count(e.hash)
	return true
}

func (p *policy[K, V]) applyVerdicts() {
	rejected, evicted := p.judge.verdicts()
	for _, hash := range rejected {
		p.dismiss(hash, fromWindow)
	}
	for _, hash := range evicted {
		p.dismiss(hash, fromMain)
	}
}

// dismiss takes out of the main region an entry that the judge has let go.
func (p *policy[K, V]) dismiss(hash uint64, by exit) {
	e := p.table.locate(hash, nil).entry
	if e == nil || !p.inMain(e) {
		return // it left while the batch was out
	}
	p.main.remove(e)
	p.window.push(e)
	e.standing = reused
	// A hit that the judge has not heard of earns a turn in the window.
	if !e.hit.Load() {
		p.evict(e, by)
	}
}

func (p *policy[K, V]) evict(e *Entry[K, V], by exit) {
	p.evictions++
	p.remove(e, by)
}
