package tiered

import (
	"cmp"
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/mono"
)

// A queue this short refuses nothing, and a stall this short says nothing of how long loads take.
const shortQueue, shortStall = 10000, time.Second

// loadQueue decides which of a cache's waiting loads gets the next slot.
//
// That is the oldest, until callers begin to give up. The oldest is then the one
// most likely to lose its caller before it ends, so the newest goes first.
type loadQueue struct {
	slots    *semaphore.Weighted
	maxLoads int
	timeout  time.Duration

	lastBegan atomic.Int64 // when a load last got a slot
	quickest  atomic.Int64 // about the shortest time that a recent load kept one

	mu          sync.Mutex
	waiting     list.List // of *ticket, oldest first
	dispatching bool
	// patience is the longest that a caller has waited in vain since the queue was last empty.
	patience time.Duration
}

// ticket is a queued load's wait for the first slot to come free, among its cache's and its lenders'.
type ticket struct {
	since     mono.Time
	ctx       context.Context // ends with the wait
	stop      context.CancelFunc
	slot      atomic.Pointer[semaphore.Weighted]
	nudge     chan struct{} // a caller has left
	searching sync.Once
}

// offer passes on one unit of slots, which it releases if the wait is over.
func (t *ticket) offer(slots *semaphore.Weighted) {
	if t.slot.CompareAndSwap(nil, slots) {
		t.stop()
	} else {
		slots.Release(1)
	}
}

// add returns nil if the load could not end in time. The queue is served until cache ends.
func (q *loadQueue) add(cache context.Context, t *ticket) *list.Element {
	q.mu.Lock()
	defer q.mu.Unlock()
	// Every running load is at least as old as the last to begin.
	loadTime := max(time.Duration(q.quickest.Load()), t.since.Sub(mono.Time(q.lastBegan.Load()))-shortStall)
	if n := q.waiting.Len(); n >= shortQueue && loadTime > q.timeout/time.Duration(1+n/q.maxLoads) {
		return nil
	}
	if !q.dispatching {
		q.dispatching = true
		go q.dispatch(cache)
	}
	return q.waiting.PushBack(t)
}

func (q *loadQueue) remove(place *list.Element) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting.Remove(place) // which does nothing the second time
}

func (q *loadQueue) dispatch(cache context.Context) {
	for q.slots.Acquire(cache, 1) == nil {
		t := q.next()
		if t == nil {
			q.slots.Release(1)
			return
		}
		t.offer(q.slots)
	}
}

func (q *loadQueue) next() *ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	place := q.waiting.Front()
	if place == nil {
		q.dispatching, q.patience = false, 0
		return nil
	}
	// A load that has outwaited those who left has a caller who stays, and must not starve.
	if mono.Now().Sub(place.Value.(*ticket).since)/2 < q.patience {
		place = q.waiting.Back()
	}
	return q.waiting.Remove(place).(*ticket)
}

// gaveUp notes that a load which had to wait has lost its caller.
func (q *loadQueue) gaveUp(t *ticket) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.dispatching {
		q.patience = max(q.patience, mono.Now().Sub(t.since))
	}
}

// noteLoadTime follows a quicker load at once, and slower ones by degrees.
func (q *loadQueue) noteLoadTime(took time.Duration) {
	quickest := cmp.Or(q.quickest.Load(), int64(took))
	q.quickest.Store(min(int64(took), quickest+(int64(took)-quickest)/16))
}

func (q *loadQueue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting.Len()
}
