package local

import "sync"

const (
	// minSizing is the fewest entries that the history and the judge are sized for,
	// and resizeFactor how far their number may then move before both are replaced.
	minSizing    = 64
	resizeFactor = 3

	// minJudgedBytes is the lowest MaxBytes that can spare ristretto's fixed heap.
	minJudgedBytes = 1 << 20

	// cacheFixedBytes is the hit counter and a table of small shards.
	cacheFixedBytes = 24 << 10
)

// policy files entries in regions and accounts for them. New entries join the
// window, which is the whole cache until that is first full; evict.go says how
// they leave it. The cache's lock guards everything here.
type policy[K comparable, V any] struct {
	limits     Options
	table      *table[K, V]
	background *sync.WaitGroup
	evictions  uint64

	regions             [protected + 1]queue[K, V]
	entries, entryBytes int64 // of all regions

	// These exist from the time that the cache is full, so that one that is not
	// costs no goroutine and little memory.
	history   *history
	judge     *judge // nil below minJudgedBytes
	sizedFor  int64  // entries
	judgePeak int64  // the most entries that the judge has held: its maps never shrink
	turnedUp  int64  // returned keys that found the main region full
}

func (p *policy[K, V]) affordsJudge() bool {
	return p.limits.MaxBytes == 0 || p.limits.MaxBytes >= minJudgedBytes
}

// bytes is the heap in use.
func (p *policy[K, V]) bytes() int64 {
	switch {
	case p.history == nil:
		return p.entryBytes
	case p.judge == nil:
		return p.entryBytes + p.reserve(p.sizedFor)
	}
	// The table's real size replaces the mean that each entry was charged.
	tableExcess := p.table.bytes - p.entries*slotBytes
	return p.entryBytes + tableExcess + p.history.bytes() + p.judge.bytes + judgeItemsBytes(p.judgePeak)
}

// reserve is about the most that start adds to bytes for so many entries.
func (p *policy[K, V]) reserve(entries int64) int64 {
	entries = max(entries, minSizing)
	historyBytes := entries * ghostsPerEntry * ghostBytes
	if p.affordsJudge() {
		return historyBytes + judgeFixedBytes + entries*maxSketchBytes
	}
	// Even a tiny cache must have room for entries.
	return min(historyBytes+cacheFixedBytes, p.limits.MaxBytes/2)
}

func (p *policy[K, V]) overLimit() bool {
	if p.limits.MaxEntries > 0 && p.entries > p.limits.MaxEntries {
		return true
	}
	bytes := p.bytes()
	if p.history == nil {
		// Without this, start would evict a crowd in one Put.
		bytes += p.reserve(p.entries)
	}
	return p.limits.MaxBytes > 0 && bytes > p.limits.MaxBytes
}

// cost is the policy's measure of some entries: bytes if those are limited, else their number.
func (p *policy[K, V]) cost(entries, bytes int64) int64 {
	if p.limits.MaxBytes == 0 {
		return entries
	}
	return bytes
}

func (p *policy[K, V]) costOf(r region) int64 { return p.cost(p.regions[r].len, p.regions[r].bytes) }

// capacity is the cost of a full cache. Measuring it serves either limit, or both.
func (p *policy[K, V]) capacity() int64 { return p.cost(p.entries, p.entryBytes) }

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
		if p.history != nil {
			e.standing = p.history.recall(e.hash)
		}
		if e.standing != unproven {
			p.judge.count(e.hash)
		}
		p.link(e)
		p.table.insert(e)
	}
	if p.overLimit() {
		p.makeRoom(e)
	}
	p.sendNotes()
}

func (p *policy[K, V]) replace(old, e *Entry[K, V]) {
	e.touch()
	p.table.replace(old, e)
	// Only in the window is e safe from makeRoom.
	if old.region != window && p.cost(1, e.bytes) == p.cost(1, old.bytes) && !p.overLimit() {
		e.region, e.standing = old.region, old.standing
		p.move(old, window) // so that the judge keeps its place for e
	} else {
		// Ristretto evicts nothing when an item grows, so a new size is admitted anew.
		e.standing = reused
	}
	p.unlink(old)
	p.link(e)
}

// discard removes an entry for a reason other than room, keeping its frequency.
func (p *policy[K, V]) discard(e *Entry[K, V]) {
	p.remove(e, discarded)
	p.reportHit(e)
	if p.history != nil && !p.sizeFits() {
		p.stop() // to free its memory
	}
	p.sendNotes()
}

func (p *policy[K, V]) remove(e *Entry[K, V], by exit) {
	if p.history != nil {
		p.history.record(e.hash, by)
	}
	p.table.remove(e)
	p.unlink(e)
}

func (p *policy[K, V]) link(e *Entry[K, V]) {
	p.regions[e.region].push(e)
	p.entries++
	p.entryBytes += e.bytes
}

func (p *policy[K, V]) unlink(e *Entry[K, V]) {
	p.regions[e.region].remove(e)
	p.entries--
	p.entryBytes -= e.bytes
	if e.region == probation {
		p.judge.release(e.hash)
	}
}

// move makes an entry the newest of a region, which may be its own.
func (p *policy[K, V]) move(e *Entry[K, V], to region) {
	p.regions[e.region].remove(e)
	e.region = to
	p.regions[to].push(e)
}

// sizeFits reports whether there is a history, sized for about as many entries as there are.
func (p *policy[K, V]) sizeFits() bool {
	n := max(p.entries, minSizing)
	return p.history != nil && n <= p.sizedFor*resizeFactor && n >= p.sizedFor/resizeFactor
}

// start sets up what a full cache needs, for the entries that it now holds.
func (p *policy[K, V]) start() {
	p.stop()
	p.sizedFor = max(p.entries, minSizing)
	p.history = newHistory(p.sizedFor, p.batchLen())
	if p.affordsJudge() {
		p.judge = newJudge(p.sizedFor, p.batchLen())
	}
}

func (p *policy[K, V]) stop() {
	if p.judge != nil {
		p.background.Go(p.judge.close)
	}
	p.history, p.judge, p.judgePeak = nil, nil, 0
	for _, r := range [...]region{probation, waiting} {
		for p.regions[r].len > 0 {
			p.protect(p.regions[r].oldest)
		}
	}
}

func (p *policy[K, V]) clear() {
	p.table.clear()
	clear(p.regions[:])
	p.entries, p.entryBytes = 0, 0
	p.stop()
}
