package local

import (
	"sync"

	"github.com/tiercache/tiercache/internal/mono"
)

// T holds the policy's constants.
var T = struct {
	Counters, Buf, Ghosts, Hand, Near, MainW, WinCap, PutW, Second, WinReuse, Chance, MainCap int64
	Step, Drift, Down, Start, Max                                                             float64
}{Counters: 8, Buf: 4, Ghosts: 4, Hand: 1, Near: 6, MainW: 1, WinCap: 1, PutW: 1, Second: 1, WinReuse: 1, Chance: 1, MainCap: 3, Step: 1, Drift: 0.02, Down: 1, Start: 0.1, Max: 0.9}

const (
	// A batch takes 1/batchesPerCache of the cache from the window, and at most maxBatch entries.
	batchesPerCache = 64
	maxBatch        = 128

	// patientRounds is how many batches a Put spends on sparing good entries
	// before it takes the oldest whatever their worth.
	patientRounds = 8

	// resizeFactor is how far the number of entries may move from what the
	// judge was sized for before it is replaced.
	resizeFactor = 3
)

// policy keeps the cache within its limits. New entries join the window. When
// room is needed its oldest leave: for the main region if their key was reused
// and the judge admits them, otherwise for good. The cache's lock guards it.
type policy[K comparable, V any] struct {
	limits     Options
	table      *table[K, V]
	background *sync.WaitGroup
	evictions  uint64

	window, main queue[K, V]

	// These exist from the first time that the cache is full.
	judge       *judge
	history     history
	sizedFor    int64   // entries
	fixedBytes  int64   // charged for the judge and the history
	windowShare float64 // of the capacity, which the main region may not use
}

func (p *policy[K, V]) entries() int64 { return p.window.len + p.main.len }

func (p *policy[K, V]) bytes() int64 {
	return p.window.bytes + p.main.bytes + p.main.len*judgeItemBytes + p.fixedBytes
}

func (p *policy[K, V]) overLimit() bool {
	return p.limits.MaxEntries > 0 && p.entries() > p.limits.MaxEntries ||
		p.limits.MaxBytes > 0 && p.bytes() > p.limits.MaxBytes
}

// cost is the judge's measure of some entries: bytes if they are limited, else their number.
func (p *policy[K, V]) cost(entries, bytes int64) int64 {
	if p.limits.MaxBytes == 0 {
		return entries
	}
	return bytes + entries*judgeItemBytes
}

func (p *policy[K, V]) put(e *Entry[K, V]) {
	old := p.table.find(e.hash, e.key)
	switch {
	case p.limits.MaxBytes > 0 && e.bytes > p.limits.MaxBytes:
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
			p.recall(e)
		}
	}
	if p.overLimit() {
		p.makeRoom(e)
	}
}

func (p *policy[K, V]) replace(old, e *Entry[K, V]) {
	e.hits.Store(old.hits.Load())
	e.touch()
	e.reused = true
	p.table.replace(old, e)
	if old.inMain && p.cost(1, e.bytes) == p.cost(1, old.bytes) {
		p.main.remove(old)
		p.main.push(e)
		e.inMain = true
		return
	}
	// Ristretto evicts nothing when an item grows, so a new size is admitted anew.
	p.window.push(e)
	p.unlink(old)
}

// recall learns from a key that comes back. One that only just left a region
// would have been a hit had that region been a little larger.
func (p *policy[K, V]) recall(e *Entry[K, V]) {
	by, age, ok := p.history.recall(e.hash)
	if !ok {
		return
	}
	e.reused = true
	p.judge.count(e.hash, int(T.PutW))
	step := T.Step / float64(p.sizedFor)
	switch {
	case by == discarded:
	case int64(age) >= T.Near:
		p.windowShare -= step * T.Drift
	case by == fromWindow:
		p.windowShare += step
	default:
		p.windowShare -= step * T.Down
	}
	p.windowShare = min(max(p.windowShare, 2*float64(p.batchLen())/float64(p.sizedFor), 0.01), T.Max)
}

func (p *policy[K, V]) batchLen() int64 {
	return min(max(p.sizedFor/batchesPerCache, 1), maxBatch)
}

// makeRoom evicts until the cache is within its limits, sparing the entry just stored.
func (p *policy[K, V]) makeRoom(newest *Entry[K, V]) {
	if n := p.entries(); p.judge == nil || n > p.sizedFor*resizeFactor || n < p.sizedFor/resizeFactor {
		p.startJudge()
	}
	for round := 0; p.overLimit() && round < patientRounds; round++ {
		p.applyVerdicts(newest)
		p.sendBatch(newest)
	}
	for p.overLimit() {
		switch {
		case p.window.oldest != nil && p.window.oldest != newest:
			p.evict(p.window.oldest, fromWindow)
		case p.window.len > 1:
			p.window.requeue(newest)
		case p.main.oldest != nil && p.main.oldest != newest:
			p.evict(p.main.oldest, fromMain)
		default:
			p.stopJudge() // its memory is all that is left to give up
		}
	}
}

func (p *policy[K, V]) applyVerdicts(newest *Entry[K, V]) {
	rejected, evicted := p.judge.verdicts()
	for _, hash := range rejected {
		p.dismiss(hash, fromWindow, newest)
	}
	for _, hash := range evicted {
		p.dismiss(hash, fromMain, newest)
	}
}

// dismiss takes out of the main region an entry that the judge has let go.
func (p *policy[K, V]) dismiss(hash uint64, by exit, newest *Entry[K, V]) {
	e := p.table.locate(hash, nil).entry
	if e == nil || !e.inMain {
		return // it left while the batch was out
	}
	p.moveToWindow(e)
	// Hits that the judge has not heard of earn another turn in the window.
	if (e.hits.Load() == 0 || T.Chance == 0) && e != newest {
		p.evict(e, by)
	}
}

func (p *policy[K, V]) moveToWindow(e *Entry[K, V]) {
	p.main.remove(e)
	p.window.push(e)
	e.inMain = false
}

// sendBatch takes the window's oldest entries and offers the reused ones to the judge.
func (p *policy[K, V]) sendBatch(newest *Entry[K, V]) {
	now := mono.Now()
	p.reportMainHits(now)
	capacity := p.cost(p.entries(), p.window.bytes+p.main.bytes)
	p.judge.begin(int64(float64(capacity) * (1 - p.windowShare)))
	defer p.judge.end()

	quota := max(capacity/p.entries()*p.batchLen(), 1)
	for visits := 0; quota > 0 && visits < 4*maxBatch; visits++ {
		e := p.window.oldest
		if e == nil || e == newest && p.window.len == 1 {
			return
		}
		hits := e.takeHits()
		p.judge.count(e.hash, min(hits, int(T.WinCap)))
		if hits > 0 && T.WinReuse == 1 {
			e.reused = true
		}
		switch {
		case e == newest || hits > 0 && T.Second == 1 && e.expires > now:
			p.window.requeue(e)
			continue
		case e.expires <= now:
			p.history.record(e.hash, discarded)
			p.remove(e)
		case e.reused:
			p.window.remove(e)
			p.main.push(e)
			e.inMain = true
			p.judge.offer(e.hash, p.cost(1, e.bytes))
		default:
			p.evict(e, fromWindow)
		}
		quota -= p.cost(1, e.bytes)
	}
}

// reportMainHits moves a hand round the main region, telling the judge of the
// hits that entries have gathered.
func (p *policy[K, V]) reportMainHits(_ mono.Time) {
	for range min(p.batchLen()*T.Hand, p.main.len) {
		e := p.main.oldest
		p.judge.count(e.hash, min(e.takeHits(), int(T.MainCap))*int(T.MainW))
		p.main.requeue(e)
	}
}

func (p *policy[K, V]) evict(e *Entry[K, V], by exit) {
	p.evictions++
	p.history.record(e.hash, by)
	p.remove(e)
}

// discard removes an entry for a reason other than room, keeping its frequency.
func (p *policy[K, V]) discard(e *Entry[K, V]) {
	if p.judge != nil {
		p.judge.count(e.hash, e.takeHits())
		p.history.record(e.hash, discarded)
	}
	p.remove(e)
}

func (p *policy[K, V]) remove(e *Entry[K, V]) {
	p.table.remove(e)
	p.unlink(e)
}

func (p *policy[K, V]) unlink(e *Entry[K, V]) {
	if !e.inMain {
		p.window.remove(e)
		return
	}
	p.main.remove(e)
	p.judge.release(e.hash)
	if len(p.judge.departed) >= maxBatch {
		p.applyVerdicts(p.window.newest)
		p.judge.begin(p.judge.cache.MaxCost())
		p.judge.end()
	}
}

func (p *policy[K, V]) startJudge() {
	p.stopJudge()
	p.sizedFor = p.entries()
	p.judge = newJudge(p.sizedFor, p.batchLen())
	p.history = newHistory(p.sizedFor)
	p.windowShare = T.Start
	p.fixedBytes = p.judge.bytes + int64(len(p.history.ghosts))*ghostBytes
	if p.limits.MaxBytes > 0 {
		// A tiny cache must still have room for entries.
		p.fixedBytes = min(p.fixedBytes, p.limits.MaxBytes/3)
	}
}

func (p *policy[K, V]) stopJudge() {
	for p.main.oldest != nil {
		p.moveToWindow(p.main.oldest)
	}
	if p.judge != nil {
		p.background.Go(p.judge.close)
	}
	p.judge, p.history, p.fixedBytes = nil, history{}, 0
}

func (p *policy[K, V]) clear() {
	p.table.clear()
	p.window, p.main = queue[K, V]{}, queue[K, V]{}
	p.stopJudge()
}
