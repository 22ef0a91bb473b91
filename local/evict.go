package local

import "github.com/tiercache/tiercache/internal/mono"

const (
	// A batch takes this fraction of the cache from the window, up to maxBatch entries.
	batchesPerCache = 64
	maxBatch        = 128

	// patientBatches is how many batches a Put spends on sparing good entries
	// before it takes the oldest, whatever their worth. A batch visits at most
	// visitsPerEntry times its length. Together they bound the work of one Put.
	patientBatches = 8
	visitsPerEntry = 8

	// offerOneIn is how few of the keys that merely returned are offered to a full main region.
	offerOneIn = 6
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
			p.sendNotes()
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
	// A hand goes round the main region at half the pace, collecting its hits.
	for range min((p.batchLen()+1)/2, p.main.len) {
		p.reportHit(p.main.oldest)
		p.main.requeue(p.main.oldest)
	}

	p.judge.begin(p.mainCapacity())
	defer p.judge.end()
	now := mono.Now()
	quota := p.capacity() / p.entries() * p.batchLen()
	for visits := p.batchLen() * visitsPerEntry; visits > 0 && quota > 0 && p.window.len > 1; visits-- {
		e := p.window.oldest
		switch {
		case e == stored:
			p.window.requeue(e)
			continue
		case p.reportHit(e):
			if e.standing == returned {
				e.standing = reused
			}
			p.window.requeue(e)
			continue
		case e.expires <= now:
			p.remove(e, discarded)
		case !p.worthOffering(e):
			p.evict(e, fromWindow)
		default:
			p.window.remove(e)
			p.main.push(e)
			p.mainPeak = max(p.mainPeak, p.main.len)
			e.standing = p.admitted
			p.judge.offer(e.hash, p.cost(1, e.bytes))
		}
		quota -= p.cost(1, e.bytes)
	}
}

// sendNotes keeps the judge informed while nothing is being evicted.
func (p *policy[K, V]) sendNotes() {
	if p.judge == nil || !p.judge.needsBatch() {
		return
	}
	p.applyVerdicts()
	p.judge.begin(p.mainCapacity())
	p.judge.end()
}

// worthOffering spares the judge the entries with the weakest claim, since a
// verdict costs several times as much as the rest of a Put. A key that keeps
// returning gains frequency each time, and soon gets its turn.
func (p *policy[K, V]) worthOffering(e *Entry[K, V]) bool {
	if e.standing != returned {
		return e.standing != unproven
	}
	if p.cost(p.main.len+1, p.main.bytes+e.bytes) <= p.mainCapacity() {
		return true
	}
	p.turnedUp++
	return p.turnedUp%offerOneIn == 0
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
