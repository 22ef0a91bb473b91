package tiered

import (
	"context"
	"errors"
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
	c.batches.Store(true)
	return &Batcher[K, V]{cache: c, load: load}
}

// Get is [Cache.Get] with the batch loader. A lone miss loads at once. While
// misses are frequent, one waits up to 8 ms for others.
//
// Under the context of an Update or of [Bypass], the loader gets that context and this key alone.
func (b *Batcher[K, V]) Get(ctx context.Context, key K) (V, error) {
	return b.cache.get(ctx, key, nil, b)
}

// maxNesting ends a circle of keys that need each other, where no flight is joined to show it.
const maxNesting = 100

// readInsideBatch begins a read by one of this cache's batch loaders, and reports false for any
// other. The key may be in that very batch, or in one that waits for it. So what
// the tiers lack is left open, for a load that is neither shared nor stored.
func (c *Cache[K, V]) readInsideBatch(ctx context.Context, lookups []lookup[K, V], load loader[K, V]) bool {
	call, depth := runningLoad(ctx), 0
	for ; call != nil && !call.shared; call = call.parent {
		depth++
	}
	if call == nil || call.scheduler != &c.scheduler {
		return false
	}
	c.resolveMisses(ctx, lookups, loader[K, V]{}, mono.Now(), false)
	for i := range lookups {
		if l := &lookups[i]; load.exists() && errors.Is(l.err, errAbsent) {
			if l.err, l.sharing = nil, callerAlone; depth > maxNesting {
				l.err = errReentered
			}
		}
	}
	return true
}

// batch is a load that takes in flights until it has a slot.
type batch[K comparable, V any] struct {
	*load[K, V]
	owner  *Batcher[K, V]
	open   **batch[K, V] // where it stands while it takes them
	opened mono.Time
	texts  map[string]bool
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
		if *open == nil || !(*open).takes(f) {
			*open = &batch[K, V]{load: j.newLoad(nil), owner: b, open: open, opened: mono.Now(), texts: map[string]bool{}, full: make(chan struct{})}
			(*open).call.shared = true
			go (*open).run()
		}
		t := *open
		t.texts[f.place.Text()] = true
		if t.flights = append(t.flights, f); t.queued {
			f.enterQueue(t.call)
		}
		if len(t.flights) == maxBatch {
			*open = nil
			close(t.full)
		}
	}
}

// takes refuses a key that the batch has already, as after an invalidation. It refuses
// all once it has used an eighth of LoadTimeout, which would leave them too little.
func (t *batch[K, V]) takes(f *flight[K, V]) bool {
	return !t.texts[f.place.Text()] && mono.Now().Sub(t.opened) <= t.opts.LoadTimeout/8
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
