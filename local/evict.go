package local

const (
	// A batch takes this fraction of the cache from the window, up to maxBatch entries.
	batchesPerCache = 128
	maxBatch        = 128

	// patientBatches is how many batches a Put spends on sparing good entries
	// before it takes the window's oldest, whatever their worth. A batch visits at
	// most visitsPerEntry times its length. Together they bound the work of one Put.
	patientBatches = 8
	visitsPerEntry = 8

	// handSteps is how many entries of the main region are checked for a hit for
	// each one that leaves the window.
	handSteps = 2

	// mainHitWeight is how many accesses a hit in the main region counts for. With
	// one, an entry of a long loop would lose to any key that was read twice in a burst.
	mainHitWeight = 2

	// maxAppeals is how often a batch offers ristretto the entries that it dropped too soon.
	maxAppeals = 4

	// While more than this fraction of the cache is free in the main region, it is
	// offered every entry. Less is left for the keys that come back.
	vacantOneIn = 16
)

// makeRoom evicts until e fits in place of the entry with its key, if there is one.
// It may release the cache's lock, and other
// goroutines may then remove entries, but none may add one.
func (p *policy) makeRoom(e *header, replaced func() *header) {
	for batches := 0; !p.hasRoomFor(e, replaced()); batches++ {
		switch {
		case p.entries() == 0:
			p.stop() // its memory is all that is left to give up
		case !p.sizeFits():
			p.start()
		case p.window.len == 0:
			p.mainRegion.shrink(p.mainCost() - p.batchCost())
			p.applyDecisions(0)
		case batches < patientBatches:
			p.collectMainHits()
			if p.drainWindow() {
				p.applyDecisions(maxAppeals)
			}
		default:
			p.evict(p.window.oldest)
		}
	}
}

// capacity is the cost of a full cache. Measuring it serves either limit, or both.
func (p *policy) capacity() int64 { return p.cost(p.entries(), p.entryBytes()) }

func (p *policy) mainCost() int64 { return p.cost(p.main.len, p.main.bytes) }

func (p *policy) batchLen() int64 { return min(max(p.sizedFor/batchesPerCache, 1), maxBatch) }

func (p *policy) batchCost() int64 { return p.capacity() / p.entries() * p.batchLen() }

// collectMainHits moves a hand on round the main region, and tells ristretto of the hits that it finds.
func (p *policy) collectMainHits() {
	now := p.history.now()
	for range min(p.batchLen()*handSteps, p.main.len) {
		e := p.main.oldest
		if e.wasHit() {
			e.markAt(now)
			p.mainRegion.count(p.hashOf(e), mainHitWeight)
		}
		p.history.noteIdle(e.idle(now))
		e.setStanding(admitted)
		p.main.requeue(e)
	}
}

// drainWindow takes a batch of the window's oldest entries. One that was hit goes
// round again, one whose key was reused is offered to ristretto, and the rest go.
// Room in the main region waives these conditions. It reports whether it offered any.
func (p *policy) drainWindow() (offered bool) {
	quota, capacity, now := p.batchCost(), p.capacity(), p.history.now()
	mainLimit := int64(float64(capacity) * (1 - p.history.windowShare))
	p.mainRegion.setLimit(mainLimit)
	for visits := min(p.batchLen()*visitsPerEntry, p.window.len); visits > 0 && quota > 0; visits-- {
		e := p.window.oldest
		hit := e.wasHit()
		e.markAt(now)
		if hit {
			p.mainRegion.count(p.hashOf(e), 1)
		}
		switch {
		case mainLimit-p.mainCost() > capacity/vacantOneIn || e.standing() != unproven && !hit:
			p.offer(e)
			offered = true
		case hit:
			p.window.requeue(e)
			continue
		default:
			p.evict(e)
		}
		quota -= p.cost(1, e.size.bytes())
	}
	return offered
}

// offer files an entry in the main region until ristretto drops it.
func (p *policy) offer(e *header) {
	hash := p.hashOf(e)
	// Ristretto would take two keys with one hash for the same.
	taken := hash == fillerHash || p.findInMain(hash) != nil
	if taken || !p.mainRegion.offer(hash, p.cost(1, e.size.bytes())) {
		p.evict(e)
		return
	}
	p.window.remove(e)
	p.main.push(e)
	e.flags |= inMainFlag
}

// applyDecisions waits for ristretto, and takes what it has dropped out of the main region.
//
// Ristretto evicts the worst of five entries, which is a good one when few are bad.
// So an entry that was in use is offered again, up to so many times, and
// ristretto compares it with five others.
func (p *policy) applyDecisions(appeals int) {
	var again []*header
	for _, hash := range p.mainRegion.wait(p.lock) {
		e := p.findInMain(hash)
		if e == nil {
			continue // it was named twice, or removed during the wait
		}
		p.moveToWindow(e)
		switch {
		case e.wasHit():
			e.setStanding(admitted) // ristretto has not heard of this hit, so it gets a turn in the window
		case appeals > 0 && e.standing() == admitted && float64(e.idle(p.history.now())) <= p.history.longIdle:
			again = append(again, e)
		default:
			p.evict(e)
		}
	}
	for _, e := range again {
		p.offer(e)
	}
	if len(again) > 0 {
		p.applyDecisions(appeals - 1)
	}
}

func (p *policy) evict(e *header) {
	p.memberOf(e).evictions++
	p.remove(e)
}
