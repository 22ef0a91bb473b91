package tiered

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

const (
	// maxBatch stays under the limits that databases put on a list of values.
	maxBatch = 500
	// A batch begins no sooner than a gap after the last. The gap doubles while batches have to wait for it.
	shortestGap, longestGap = time.Millisecond, 8 * time.Millisecond
)

// Batcher is a cache with a batch loader that single reads share. It is safe for concurrent use.
type Batcher[K comparable, V any] struct {
	cache   *Cache[K, V]
	load    func(context.Context, []K) (map[K]V, error)
	callers atomic.Int64 // those past the local tier

	mu                 sync.Mutex // locked before a flight's shard
	missing, refreshes *batch[K, V]
	gap                time.Duration
	next               mono.Time
}

// Batched returns a reader whose concurrent misses share calls of load, as do
// its due refreshes. Keep it, since only calls on the same Batcher go together.
//
// Load is as for [Cache.GetMany]. It gets at most 500 keys, takes one place
// among MaxLoads, and sees no caller's context values. So whatever picks the
// row, such as a tenant, must be in the key.
func (c *Cache[K, V]) Batched(load func(context.Context, []K) (map[K]V, error)) *Batcher[K, V] {
	return &Batcher[K, V]{cache: c, load: load}
}

// Get is [Cache.Get] with the batch loader. A lone miss loads at once. While
// misses are frequent, one waits up to 8 ms for others.
//
// Under the context of an Update or of [Bypass], the loader gets that context and this key alone.
func (b *Batcher[K, V]) Get(ctx context.Context, key K) (V, error) {
	return b.cache.get(ctx, key, nil, b)
}

// batch is a load that takes in flights until it has a slot.
type batch[K comparable, V any] struct {
	*load[K, V]
	owner  *Batcher[K, V]
	open   **batch[K, V] // where it stands while it takes them
	queued bool
	full   chan struct{}
}

func (b *Batcher[K, V]) add(j fetch[K, V], flights []*flight[K, V]) {
	open := &b.missing
	if j.parent = nil; j.refresh {
		open = &b.refreshes
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range flights {
		if *open == nil {
			*open = &batch[K, V]{load: j.newLoad(nil), owner: b, open: open, full: make(chan struct{})}
			go (*open).run()
		}
		t := *open
		if t.flights = append(t.flights, f); t.queued {
			f.enterQueue(t.call)
		}
		if len(t.flights) == maxBatch {
			*open = nil
			close(t.full)
		}
	}
}

func (t *batch[K, V]) run() {
	runtime.Gosched() // callers that are ready to run come first
	if wait := t.wait(); wait > 0 {
		timer := time.NewTimer(wait)
		select {
		case <-timer.C:
		case <-t.full:
			timer.Stop()
		}
	}
	t.scheduler.run(t.call, t)
}

// wait returns how long the batch waits for more flights.
func (t *batch[K, V]) wait() time.Duration {
	if t.refresh {
		return longestGap
	}
	b, now := t.owner, mono.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	wait := b.next.Sub(now)
	if wait <= 0 || b.callers.Load() <= 1 {
		wait, b.gap = 0, 0
	}
	b.gap = min(max(2*b.gap, shortestGap), longestGap)
	wait = min(wait, longestGap)
	b.next = now.Add(wait + b.gap)
	return wait
}

// close ends the taking in of flights. It needs owner.mu.
func (t *batch[K, V]) close() {
	if *t.open == t {
		*t.open = nil
	}
}

func (t *batch[K, V]) queue() {
	t.owner.mu.Lock()
	defer t.owner.mu.Unlock()
	t.queued = true
	t.load.queue()
}

func (t *batch[K, V]) wanted() bool {
	t.owner.mu.Lock()
	defer t.owner.mu.Unlock()
	wanted := t.load.wanted()
	if !wanted {
		t.close()
	}
	return wanted
}

func (t *batch[K, V]) begin(waited time.Duration) bool {
	t.owner.mu.Lock()
	t.close()
	t.owner.mu.Unlock()
	return t.load.begin(waited)
}

func (t *batch[K, V]) end(err error) {
	t.owner.mu.Lock()
	t.close()
	t.owner.mu.Unlock()
	t.load.end(err)
}
