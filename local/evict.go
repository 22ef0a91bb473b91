package local

import "github.com/tiercache/tiercache/internal/mono"

const (
	// A batch takes this fraction of the cache from the window, up to maxBatch entries.
	batchesPerCache = 64
	maxBatch        = 128

	// patientBatches is how many batches a Put spends on sparing good entries
	// before it takes the oldest, whatever their worth. A batch visits at most
	// visitsPerEntry times its length in a region. Together they bound the work of one Put.
	patientBatches = 8
	visitsPerEntry = 8

	// offerOneIn is how few of the keys that merely returned are offered to a full main region.
	offerOneIn = 6
)

// makeRoom evicts until the cache is within its limits, sparing the entry just stored.
func (p *policy[K, V]) makeRoom(stored *Entry[K, V]) {
	if !p.sizeFits() {
		p.start()
	}
	p.consult()
	for batches := 0; batches < patientBatches && p.overLimit() && !p.judgeIsBehind(); batches++ {
		p.turnMain()
		p.turnWindow(stored)
		p.consult()
	}
	for p.overLimit() {
		if e := p.oldestBut(stored); e != nil {
			p.evict(e)
		} else {
			p.stop() // its memory is all that is left to give up
		}
	}
}

// oldestBut returns the oldest entry of the first region that has one other than spared.
func (p *policy[K, V]) oldestBut(spared *Entry[K, V]) *Entry[K, V] {
	for _, r := range [...]region{waiting, window, probation, protected} {
		e := p.regions[r].oldest
		if e == spared {
			e = e.next
		}
		if e != nil {
			return e
		}
	}
	return nil
}

func (p *policy[K, V]) batchLen() int64 { return min(p.sizedFor/batchesPerCache, maxBatch) }

// turnWindow takes a batch of the window's oldest entries. One that was hit goes
// round again, one whose key was reused heads for the main region, and the rest go.
func (p *policy[K, V]) turnWindow(stored *Entry[K, V]) {
	q, now := &p.regions[window], mono.Now()
	mainLimit, protectedLimit := p.mainLimits()
	quota := p.capacity() / p.entries * p.batchLen()
	for visits := min(p.batchLen()*visitsPerEntry, q.len); visits > 0 && quota > 0 && q.len > 1; visits-- {
		e := q.oldest
		cost := p.cost(1, e.bytes)
		switch {
		case e == stored:
			p.move(e, window)
			continue
		case p.reportHit(e):
			if e.standing == returned {
				e.standing = reused
			}
			p.move(e, window)
			continue
		case e.expires <= now:
			p.remove(e, discarded)
		case !p.worthOffering(e, mainLimit):
			p.evict(e)
		case p.judge == nil || p.costOf(protected)+cost <= protectedLimit:
			p.protect(e) // there is nobody to ask, or nobody to displace
		default:
			p.nominate(e)
		}
		quota -= cost
	}
}

// worthOffering spares the judge the entries with the weakest claim, since a
// verdict costs several times as much as the rest of a Put. A key that keeps
// returning gains frequency each time, and soon gets its turn.
func (p *policy[K, V]) worthOffering(e *Entry[K, V], mainLimit int64) bool {
	if e.standing != returned {
		return e.standing != unproven
	}
	if p.capacity()-p.costOf(window)+p.cost(1, e.bytes) <= mainLimit {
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

func (p *policy[K, V]) evict(e *Entry[K, V]) {
	p.evictions++
	if e.standing == admitted {
		p.remove(e, fromMain)
	} else {
		p.remove(e, fromWindow)
	}
}
