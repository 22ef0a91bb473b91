package local

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/mono"
)

// maxHits is where an entry's count stops, so that readers of a hot entry
// only read it.
const maxHits = 3

// Entry is one stored value. A later Put of its key makes a new Entry.
type Entry[K comparable, V any] struct {
	// What a hit reads comes first, to share a cache line.
	key  K
	hits atomic.Uint32 // since the policy last took them

	// Guarded by the cache's lock.
	inMain bool
	reused bool // the key was wanted more than once

	// Value must not be changed.
	Value V

	expires mono.Time
	hash    uint64
	bytes   int64

	prev, next *Entry[K, V] // guarded by the cache's lock
}

func (e *Entry[K, V]) touch() {
	if e.hits.Load() < maxHits {
		e.hits.Add(1)
	}
}

// takeHits returns the hits since the last call.
func (e *Entry[K, V]) takeHits() int {
	if e.hits.Load() == 0 {
		return 0
	}
	return int(min(e.hits.Swap(0), maxHits))
}

// entryBytes is the heap that an entry takes before anything it references.
func entryBytes[K comparable, V any]() int64 {
	var e *Entry[K, V]
	// Growing a slice rounds up to the allocator's size class.
	return int64(cap(slices.Grow([]byte(nil), int(unsafe.Sizeof(*e))))) + slotBytes
}

// queue is a list of entries, oldest first.
type queue[K comparable, V any] struct {
	oldest, newest *Entry[K, V]
	len, bytes     int64
}

func (q *queue[K, V]) push(e *Entry[K, V]) {
	e.prev = q.newest
	if q.newest == nil {
		q.oldest = e
	} else {
		q.newest.next = e
	}
	q.newest = e
	q.len++
	q.bytes += e.bytes
}

func (q *queue[K, V]) remove(e *Entry[K, V]) {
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
	q.bytes -= e.bytes
}

func (q *queue[K, V]) requeue(e *Entry[K, V]) {
	q.remove(e)
	q.push(e)
}
