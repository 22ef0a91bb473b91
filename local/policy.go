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
	// memberBytes is the counter and the table of each further cache.
	memberBytes = 20 << 10
)

// policy files entries in two regions and accounts for them. New entries join
// the window, which is the whole cache until that is first full; evict.go says
// how they leave it. The budget's lock guards everything here.
type policy struct {
	limits     Options
	lock       sync.Locker
	background *sync.WaitGroup
	members    []*member // by id; nil where one has left
	open       int64

	window, main queue

	// These exist from the time that the cache is full, so that one that is not
	// costs no goroutine and little memory.
	mainRegion  *mainRegion
	history     *history
	sizedFor    int64 // entries
	peakEntries int64 // ristretto's maps never shrink
}

func (p *policy) memberOf(e *header) *member { return p.members[e.flags&memberMask] }

func (p *policy) hashOf(e *header) uint64 { return p.memberOf(e).index.hashOfHeader(e) }

func (p *policy) findInMain(hash uint64) *header {
	if m := p.members[hash>>memberShift&memberMask]; m != nil {
		return m.index.findInMain(hash)
	}
	return nil
}

func (p *policy) started() bool { return p.mainRegion != nil }

func (p *policy) entries() int64 { return p.window.len + p.main.len }

func (p *policy) entryBytes() int64 { return p.window.bytes + p.main.bytes }

// bytes is the heap that a member uses, with its share of the overhead.
func (p *policy) bytes(m *member) int64 {
	if !p.started() || m.entries == 0 {
		return m.bytes
	}
	return m.bytes + int64(float64(p.overhead(p.peakEntries))*float64(m.entries)/float64(p.entries()))
}

// overhead is the heap that a full cache of so many entries needs beside them.
func (p *policy) overhead(entries int64) int64 {
	return entries*evictionBytes + min(max(p.limits.MaxBytes-smallLimit, 0), fixedBytes+(p.open-1)*memberBytes)
}

// fits reports whether so many entries of that total size are within the limits.
func (p *policy) fits(entries, bytes int64) bool {
	return (p.limits.MaxEntries == 0 || entries <= p.limits.MaxEntries) &&
		(p.limits.MaxBytes == 0 || bytes+p.overhead(entries) <= p.limits.MaxBytes)
}

func (p *policy) hasRoomFor(e, old *header) bool {
	entries, bytes := p.entries()+1, p.entryBytes()+e.size.bytes()
	if old != nil {
		entries, bytes = entries-1, bytes-old.size.bytes()
	}
	vacant := max(p.peakEntries-entries, 0)
	return p.fits(entries, bytes+vacant*evictionBytes)
}

// cost is ristretto's measure of some entries: bytes if those are limited, else their number.
func (p *policy) cost(entries, bytes int64) int64 {
	if p.limits.MaxBytes == 0 {
		return entries
	}
	return bytes + entries*evictionBytes
}

// put files an entry for which there is room, and which its table has in place of old, or of none.
func (p *policy) put(hash uint64, e, old *header) {
	m := p.memberOf(e)
	m.entries, m.bytes = m.entries+1, m.bytes+e.size.bytes()
	if old != nil {
		// Ristretto evicts nothing when an item grows, so a new value is admitted anew.
		e.setStanding(reused)
		e.mark.Store(0)
		p.unlink(hash, old)
		p.window.push(e)
		return
	}
	p.window.push(e)
	if !p.started() {
		return
	}
	p.peakEntries = max(p.peakEntries, p.entries())
	// Most new keys never come back, and would only blur the counts of those that do.
	if away, ok := p.history.recall(hash); ok {
		e.setStanding(reused)
		p.mainRegion.count(hash, p.history.worth(away))
	}
}

// discard removes an entry for a reason other than room.
func (p *policy) discard(e *header) {
	e.setStanding(reused) // no size of either region would have kept it
	p.remove(e)
	if p.started() && !p.sizeFits() {
		p.stop() // to free its memory
	}
}

func (p *policy) remove(e *header) {
	hash := p.hashOf(e)
	if p.started() {
		p.history.record(hash, e.standing())
	}
	p.memberOf(e).index.remove(hash, e)
	p.unlink(hash, e)
}

func (p *policy) unlink(hash uint64, e *header) {
	m := p.memberOf(e)
	m.entries, m.bytes = m.entries-1, m.bytes-e.size.bytes()
	if e.inMain() {
		p.main.remove(e)
		p.mainRegion.remove(hash)
	} else {
		p.window.remove(e)
	}
}

func (p *policy) moveToWindow(e *header) {
	p.main.remove(e)
	p.window.push(e)
	e.flags &^= inMainFlag
}

// sizeFits reports whether ristretto runs, sized for about as many entries as there are.
func (p *policy) sizeFits() bool {
	n := max(p.entries(), minSizing)
	return p.started() && n <= p.sizedFor*resizeFactor && n >= p.sizedFor/resizeFactor
}

// start sets up what a full cache needs, for the entries that it now holds.
func (p *policy) start() {
	p.stop()
	p.sizedFor, p.peakEntries = max(p.entries(), minSizing), p.entries()
	p.history = newHistory(p.sizedFor, p.batchLen())
	p.mainRegion = newMainRegion(p.sizedFor, max(p.batchLen()*visitsPerEntry, minBufferLen))
}

func (p *policy) stop() {
	if p.started() {
		p.background.Go(p.mainRegion.close)
	}
	p.mainRegion, p.history, p.peakEntries = nil, nil, 0
	for p.main.len > 0 {
		p.moveToWindow(p.main.oldest)
	}
}

// clear forgets every entry. They must all be this member's.
func (p *policy) clear(m *member) {
	m.entries, m.bytes = 0, 0
	p.window, p.main = queue{}, queue{}
	p.stop()
}
