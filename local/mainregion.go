package local

const (
	// probationOneIn is the part of the main region that ristretto holds. Its
	// items are larger than an entry's own header, and it needs only those that
	// it may evict.
	probationOneIn = 8

	// handSlowness is how many entries leave the window for each step of a hand.
	handSlowness = 4

	// This fraction of the cache may wait for the judge before Puts do: at least
	// a batch, and at most maxBacklog entries.
	backlogsPerCache = 256
	maxBacklog       = 1024
)

// mainLimits returns the cost that the main region may hold, and its protected part.
func (p *policy[K, V]) mainLimits() (mainLimit, protectedLimit int64) {
	mainLimit = int64(float64(p.capacity()) * (1 - p.history.windowShare))
	if p.judge == nil {
		return mainLimit, mainLimit
	}
	return mainLimit, mainLimit - mainLimit/probationOneIn
}

// turnMain moves a hand round each part of the main region, collecting hits.
// An entry on probation that has one is protected, and protected entries that
// have none make room for it.
func (p *policy[K, V]) turnMain() {
	pace := (p.batchLen() + handSlowness - 1) / handSlowness
	for range min(pace, p.regions[probation].len) {
		if e := p.regions[probation].oldest; p.reportHit(e) {
			p.judge.release(e.hash)
			p.protect(e)
		} else {
			e.standing = admitted
			p.move(e, probation)
		}
	}

	_, limit := p.mainLimits()
	for visits := range min(p.batchLen()*visitsPerEntry, p.regions[protected].len) {
		crowded := p.costOf(protected) > limit
		// A hand that hurries finds good entries without a hit, so it does only
		// if there is no judge to bound the main region.
		if visits >= pace && (!crowded || p.judge != nil) {
			return
		}
		switch e := p.regions[protected].oldest; {
		case p.reportHit(e) || !crowded:
			p.move(e, protected)
		case p.judge == nil:
			p.evict(e)
		default:
			p.nominate(e)
		}
	}
}

func (p *policy[K, V]) protect(e *Entry[K, V]) {
	e.standing = admitted
	p.move(e, protected)
}

// nominate lines an entry up for the judge.
func (p *policy[K, V]) nominate(e *Entry[K, V]) {
	p.move(e, waiting)
	p.judgePeak = max(p.judgePeak, p.regions[waiting].len+p.regions[probation].len)
}

// consult applies the judge's verdicts and sends it what has piled up, unless it is busy.
func (p *policy[K, V]) consult() {
	nominees := &p.regions[waiting]
	if !p.applyVerdicts() || nominees.len < p.batchLen() && !p.judge.hasNotes() {
		return
	}
	for e := nominees.oldest; e != nil; e = nominees.oldest {
		p.judge.offer(e.hash, p.cost(1, e.bytes))
		p.move(e, probation)
	}
	p.sendDocket()
}

// sendNotes keeps the judge informed while the cache is within its limits. It
// offers nothing, since an offer can evict.
func (p *policy[K, V]) sendNotes() {
	if p.judge != nil && p.judge.hasNotes() && p.applyVerdicts() {
		p.sendDocket()
	}
}

func (p *policy[K, V]) sendDocket() {
	mainLimit, _ := p.mainLimits()
	p.judge.send(mainLimit - p.costOf(protected))
}

// applyVerdicts reports whether there is a judge that is ready for another docket.
func (p *policy[K, V]) applyVerdicts() bool {
	if p.judge == nil || p.judge.busy() {
		return false
	}
	for _, hash := range p.judge.verdicts() {
		p.dismiss(hash)
	}
	return true
}

// dismiss takes off probation an entry that the judge has let go.
func (p *policy[K, V]) dismiss(hash uint64) {
	e := p.table.locate(hash, nil).entry
	if e == nil || e.region != probation {
		return // it left while the judge was at work
	}
	p.move(e, window)
	// A hit that the judge has not heard of earns a turn in the window.
	if e.hit.Load() {
		e.standing = reused
	} else {
		p.evict(e)
	}
}

// judgeIsBehind reports whether so many entries await a verdict that they crowd out the window.
func (p *policy[K, V]) judgeIsBehind() bool {
	backlog := max(min(p.sizedFor/backlogsPerCache, maxBacklog), p.batchLen())
	crowded := p.regions[waiting].len >= backlog || p.regions[window].len < p.batchLen()
	return crowded && p.judge != nil && p.judge.busy()
}
