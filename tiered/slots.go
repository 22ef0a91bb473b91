package tiered

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// maxQueuedLoads is how many loads of one cache may wait for a slot.
const maxQueuedLoads = 10000

// queueing is a load's wait for a slot. It takes the first to come free among
// the cache's own and those of the loaders that wait for its result. A loader
// that calls a cache so passes its slot on, and full slots cannot deadlock.
type queueing struct {
	ctx      context.Context
	stop     context.CancelFunc
	won      atomic.Pointer[semaphore.Weighted]
	unleased bool
}

func (q *queueing) contend(slots *semaphore.Weighted) {
	if slots.Acquire(q.ctx, 1) != nil {
		return
	}
	if q.won.CompareAndSwap(nil, slots) {
		q.stop()
	} else {
		slots.Release(1)
	}
}

// awaitSlot returns the semaphore that the load holds one unit of.
func (c *Cache[K, V]) awaitSlot(ctx context.Context, flights []*flight[K, V]) (*semaphore.Weighted, error) {
	defer c.counters.queuedLoads.Add(-1)
	if c.counters.queuedLoads.Add(1) > maxQueuedLoads {
		return nil, ErrOverloaded
	}
	q := &queueing{unleased: !anyLeased(flights)}
	q.ctx, q.stop = context.WithCancel(ctx)
	defer q.stop()
	defer context.AfterFunc(c.ctx, q.stop)()
	lenders := map[*load]bool{}
	for _, f := range flights {
		f.shard.mu.Lock()
		f.queue = q
		for _, lender := range f.lenders {
			lenders[lender] = true
		}
		f.shard.mu.Unlock()
	}
	for lender := range lenders {
		go q.contend(lender.lend())
	}
	q.contend(c.slots)
	// Taking the prize ourselves makes a late winner give its slot back.
	if q.won.CompareAndSwap(nil, c.slots) {
		return nil, q.ctx.Err()
	}
	return q.won.Load(), nil
}
