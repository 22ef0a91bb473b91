package local

import "sync"

const (
	// minSizing is the fewest entries that the history and ristretto are sized for,
	// and resizeFactor how far their number may then move before both are replaced.
	minSizing    = 64
	resizeFactor = 3

	// minBufferLen is the fewest accesses that are worth waking ristretto for.
	minBufferLen = 128

	// evictionBytes is what eviction needs for each entry: a place in ristretto's
	// two maps, its sketch and the history. All but the history grow in steps.
	evictionBytes = 200

	// fixedBytes is ristretto's queue and shards, the hit counter and a small table.
	// It is charged only to the part of MaxBytes above smallLimit, so that a small
	// cache still has room for entries.
	fixedBytes = 400 << 10
	smallLimit = 512 << 10
)

// policy files entries in two regions and accounts for them. New entries join
// the window, which is the whole cache until that is first full; evict.go says
// how they leave it. The cache's lock guards everything here.
type policy[K comparable, V any] struct {
	limits     Options
	table      *table[K, V]
	lock       sync.Locker
	background *sync.WaitGroup
	evictions  uint64

	window, main queue[K, V]

	// These exist from the time that the cache is full, so that one that is not
	// costs no goroutine and little memory.
	mainRegion  *mainRegion
	history     *history
	sizedFor    int64 // entries
	peakEntries int64 // ristretto's maps never shrink
}

func (p *policy[K, V]) started() bool { return p.mainRegion != nil }

func (p *policy[K, V]) entries() int64 { return p.window.len + p.main.len }

func (p *policy[K, V]) entryBytes() int64 { return p.window.bytes + p.main.bytes }

// bytes is the heap in use.
func (p *policy[K, V]) bytes() int64 {
	if !p.started() {
		return p.entryBytes()
	}
	return p.entryBytes() + p.overhead(p.peakEntries)
}

// overhead is the heap that a full cache of so many entries needs beside them.
func (p *policy[K, V]) overhead(entries int64) int64 {
	return entries*evictionBytes + min(max(p.limits.MaxBytes-smallLimit, 0), fixedBytes)
}

// fits reports whether so many entries of that total size are within the limits.
func (p *policy[K, V]) fits(entries, bytes int64) bool {
	return (p.limits.MaxEntries == 0 || entries <= p.limits.MaxEntries) &&
		(p.limits.MaxBytes == 0 || bytes+p.overhead(entries) <= p.limits.MaxBytes)
}

func (p *policy[K, V]) hasRoomFor(hash uint64, e *Entry[K, V]) bool {
	entries, bytes := p.entries()+1, p.entryBytes()+e.size.bytes()
	if old := p.table.find(hash, e.key); old != nil {
		entries, bytes = entries-1, bytes-old.size.bytes()
	}
	vacant := max(p.peakEntries-entries, 0)
	return p.fits(entries, bytes+vacant*evictionBytes)
}

// cost is ristretto's measure of some entries: bytes if those are limited, else their number.
func (p *policy[K, V]) cost(entries, bytes int64) int64 {
	if p.limits.MaxBytes == 0 {
		return entries
	}
	return bytes + entries*evictionBytes
}

// put stores an entry for which there is room.
func (p *policy[K, V]) put(hash uint64, e *Entry[K, V]) {
	if old := p.table.find(hash, e.key); old != nil {
		// Ristretto evicts nothing when an item grows, so a new value is admitted anew.
		e.standing = reused
		e.touch()
		p.table.replace(hash, old, e)
		p.unlink(hash, old)
		p.window.push(e)
		return
	}
	p.table.insert(hash, e)
	p.window.push(e)
	if !p.started() {
		return
	}
	p.peakEntries = max(p.peakEntries, p.entries())
	// Most new keys never come back, and would only blur the counts of those that do.
	if away, ok := p.history.recall(hash); ok {
		e.standing = reused
		p.mainRegion.count(hash, p.history.worth(away))
	}
}

// discard removes an entry for a reason other than room.
func (p *policy[K, V]) discard(e *Entry[K, V]) {
	e.standing = reused // no size of either region would have kept it
	p.remove(e)
	if p.started() && !p.sizeFits() {
		p.stop() // to free its memory
	}
}

func (p *policy[K, V]) remove(e *Entry[K, V]) {
	hash := p.table.hashOf(e.key)
	if p.started() {
		p.history.record(hash, e.standing)
	}
	p.table.remove(hash, e)
	p.unlink(hash, e)
}

func (p *policy[K, V]) unlink(hash uint64, e *Entry[K, V]) {
	if e.inMain {
		p.main.remove(e)
		p.mainRegion.remove(hash)
	} else {
		p.window.remove(e)
	}
}

func (p *policy[K, V]) moveToWindow(e *Entry[K, V]) {
	p.main.remove(e)
	p.window.push(e)
	e.inMain = false
}

// sizeFits reports whether ristretto runs, sized for about as many entries as there are.
func (p *policy[K, V]) sizeFits() bool {
	n := max(p.entries(), minSizing)
	return p.started() && n <= p.sizedFor*resizeFactor && n >= p.sizedFor/resizeFactor
}

// start sets up what a full cache needs, for the entries that it now holds.
func (p *policy[K, V]) start() {
	p.stop()
	p.sizedFor, p.peakEntries = max(p.entries(), minSizing), p.entries()
	p.history = newHistory(p.sizedFor, p.batchLen())
	p.mainRegion = newMainRegion(p.sizedFor, max(p.batchLen()*visitsPerEntry, minBufferLen))
}

func (p *policy[K, V]) stop() {
	if p.started() {
		p.background.Go(p.mainRegion.close)
	}
	p.mainRegion, p.history, p.peakEntries = nil, nil, 0
	for p.main.len > 0 {
		p.moveToWindow(p.main.oldest)
	}
}

func (p *policy[K, V]) clear() {
	p.table.clear()
	p.window, p.main = queue[K, V]{}, queue[K, V]{}
	p.stop()
}
