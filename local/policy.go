package local

import "sync"

const (
	// minSizing is the fewest entries that a judge is sized for, and
	// resizeFactor how far their number may then move before it is replaced.
	minSizing    = 64
	resizeFactor = 3
)

// policy files entries in two regions and accounts for them. New entries join
// the window, which is the whole cache until that is first full; evict.go says
// how they leave it. The cache's lock guards everything here.
type policy[K comparable, V any] struct {
	limits     Options
	table      *table[K, V]
	background *sync.WaitGroup
	evictions  uint64

	window, main queue[K, V]

	// admitted is the standing of entries in the main region. Raising it
	// returns them all to the window without visiting them.
	admitted standing

	// These exist from the time that the cache is full, so that one that is not
	// costs no goroutine and little memory.
	judge    *judge
	history  *history
	sizedFor int64 // entries
	mainPeak int64 // the most entries that the judge has held: its maps never shrink
	turnedUp int64 // returned keys that found the main region full
}

func (p *policy[K, V]) entries() int64 { return p.window.len + p.main.len }

func (p *policy[K, V]) inMain(e *Entry[K, V]) bool { return e.standing == p.admitted }

// bytes is the heap in use.
func (p *policy[K, V]) bytes() int64 {
	total := p.window.bytes + p.main.bytes
	if p.judge != nil {
		total += p.mainPeak*judgeItemBytes + p.capped(p.judge.bytes+p.history.bytes())
	}
	return total
}

// reserve is the most that a judge and a history for so many entries can take.
func (p *policy[K, V]) reserve(entries int64) int64 {
	const perEntry = maxSketchBytes + ghostsPerEntry*ghostBytes
	return p.capped(judgeFixedBytes + max(entries, minSizing)*perEntry)
}

// capped limits the charge for bookkeeping, so that a tiny cache has room for entries.
func (p *policy[K, V]) capped(bytes int64) int64 {
	if p.limits.MaxBytes == 0 {
		return bytes
	}
	return min(bytes, p.limits.MaxBytes/2)
}

func (p *policy[K, V]) overLimit() bool {
	if p.limits.MaxEntries > 0 && p.entries() > p.limits.MaxEntries {
		return true
	}
	bytes := p.bytes()
	if p.judge == nil {
		// Without this, starting the judge would evict a crowd in one Put.
		bytes += p.reserve(p.entries())
	}
	return p.limits.MaxBytes > 0 && bytes > p.limits.MaxBytes
}

// cost is the judge's measure of some entries: bytes if those are limited, else their number.
func (p *policy[K, V]) cost(entries, bytes int64) int64 {
	if p.limits.MaxBytes == 0 {
		return entries
	}
	return bytes + entries*judgeItemBytes
}

func (p *policy[K, V]) put(e *Entry[K, V]) {
	old := p.table.find(e.hash, e.key)
	switch {
	case p.limits.MaxBytes > 0 && e.bytes > p.limits.MaxBytes-p.reserve(1):
		if old != nil {
			p.discard(old)
		}
		return
	case old != nil:
		p.replace(old, e)
	default:
		p.table.insert(e)
		p.window.push(e)
		if p.judge != nil {
			e.standing = p.history.recall(e.hash)
		}
		if e.standing != unproven {
			p.judge.count(e.hash)
		}
	}
	if p.overLimit() {
		p.makeRoom(e)
	}
	p.sendNotes()
}

func (p *policy[K, V]) replace(old, e *Entry[K, V]) {
	e.touch()
	p.table.replace(old, e)
	if p.inMain(old) && p.cost(1, e.bytes) == p.cost(1, old.bytes) {
		e.standing = p.admitted
		p.main.remove(old)
		p.main.push(e)
		return
	}
	// Ristretto evicts nothing when an item grows, so a new size is admitted anew.
	e.standing = reused
	p.window.push(e)
	p.unlink(old)
}

// discard removes an entry for a reason other than room, keeping its frequency.
func (p *policy[K, V]) discard(e *Entry[K, V]) {
	p.remove(e, discarded)
	if p.judge == nil {
		return
	}
	p.reportHit(e)
	if !p.judgeFits() {
		p.stopJudge() // to free its memory
	}
	p.sendNotes()
}

func (p *policy[K, V]) remove(e *Entry[K, V], by exit) {
	if p.judge != nil {
		p.history.record(e.hash, by)
	}
	p.table.remove(e)
	p.unlink(e)
}

func (p *policy[K, V]) unlink(e *Entry[K, V]) {
	if !p.inMain(e) {
		p.window.remove(e)
		return
	}
	p.main.remove(e)
	p.judge.release(e.hash)
}

// judgeFits reports whether there is a judge, sized for about as many entries as there are.
func (p *policy[K, V]) judgeFits() bool {
	n := max(p.entries(), minSizing)
	return p.judge != nil && n <= p.sizedFor*resizeFactor && n >= p.sizedFor/resizeFactor
}

func (p *policy[K, V]) startJudge() {
	p.stopJudge()
	p.sizedFor = max(p.entries(), minSizing)
	p.judge = newJudge(p.sizedFor, p.batchLen())
	p.history = newHistory(p.sizedFor, p.batchLen())
}

func (p *policy[K, V]) stopJudge() {
	if p.judge == nil {
		return
	}
	p.background.Go(p.judge.close)
	p.judge, p.history, p.mainPeak = nil, nil, 0
	p.window.takeAll(&p.main)
	p.admitted = max(p.admitted+1, firstAdmitted)
}

func (p *policy[K, V]) clear() {
	p.stopJudge()
	p.table.clear()
	p.window = queue[K, V]{}
}
