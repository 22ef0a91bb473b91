package local

import (
	"math/bits"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/mono"
)

// standing is how far an entry has got towards the main region.
type standing uint8

const (
	unproven standing = iota
	reused            // its key left lately, or was rewritten
	admitted          // it has held a place in the main region
)

// Entry is one stored value. A later Put of its key makes a new Entry.
type Entry[K comparable, V any] struct {
	header // first, so that a table can get from it to the entry
	key    K

	// Value must not be changed.
	Value V

	expires mono.Time
}

// header is the part of an entry that the policy uses. The lock guards all but mark.
type header struct {
	prev, next *header
	// mark is zero after a hit. The policy then sets it to marked plus the time.
	mark  atomic.Uint32
	flags uint16 // the id of its cache in the budget, its standing, and whether it is in the main region
	size  size
}

const (
	memberBits   = 13
	memberMask   = 1<<memberBits - 1
	standingMask = 3 << memberBits
	inMainFlag   = 1 << 15
)

func (e *header) standing() standing     { return standing(e.flags & standingMask >> memberBits) }
func (e *header) setStanding(s standing) { e.flags = e.flags&^standingMask | uint16(s)<<memberBits }
func (e *header) inMain() bool           { return e.flags&inMainFlag != 0 }

func entryOf[K comparable, V any](e *header) *Entry[K, V] { return (*Entry[K, V])(unsafe.Pointer(e)) }

func headerOf[K comparable, V any](e *Entry[K, V]) *header { return (*header)(unsafe.Pointer(e)) }

const marked = 1 << 16

// touch writes only if it must, so that readers of a hot entry only read it.
func (e *Entry[K, V]) touch() {
	if e.mark.Load() != 0 {
		e.mark.Store(0)
	}
}

// wasHit reports whether the entry was hit since it was last marked.
func (e *header) wasHit() bool { return e.mark.Load() == 0 }

func (e *header) markAt(now tick) { e.mark.Store(marked | uint32(now)) }

// idle is how long the entry has gone without a hit since it was marked.
func (e *header) idle(now tick) tick {
	if mark := e.mark.Load(); mark != 0 {
		return now - tick(mark)
	}
	return 0
}

// size is a number of bytes in floating point, so that it fits beside an entry's flags.
type size uint16

const fractionBits = 9

// sizeOf is exact up to 1 KiB, and above that rounds up by less than 0.2%.
func sizeOf(bytes int64) size {
	shift := max(bits.Len64(uint64(bytes))-fractionBits-1, 0)
	return size(shift<<fractionBits) + size((bytes+1<<shift-1)>>shift)
}

func (s size) bytes() int64 {
	shift := max(int64(s>>fractionBits)-1, 0)
	return (int64(s) - shift<<fractionBits) << shift
}

// entryBytes is the heap that an entry takes before anything it references.
func entryBytes[K comparable, V any]() int64 {
	var e *Entry[K, V]
	// Growing a slice rounds up to the allocator's size class.
	return int64(cap(slices.Grow([]byte(nil), int(unsafe.Sizeof(*e))))) + slotBytes
}

// queue is a list of entries, oldest first.
type queue struct {
	oldest, newest *header
	len, bytes     int64
}

func (q *queue) push(e *header) {
	e.prev = q.newest
	if q.newest == nil {
		q.oldest = e
	} else {
		q.newest.next = e
	}
	q.newest = e
	q.len++
	q.bytes += e.size.bytes()
}

func (q *queue) remove(e *header) {
	if e.prev == nil {
		q.oldest = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		q.newest = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next = nil, nil
	q.len--
	q.bytes -= e.size.bytes()
}

// requeue makes an entry the newest.
func (q *queue) requeue(e *header) {
	q.remove(e)
	q.push(e)
}
