package tiered

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

// standIn returns an item for an expired value, which is served until fresh.
func standIn[V any](old *item[V], fresh mono.Time) item[V] {
	it := item[V]{stamp: old.stamp, extras: &extras{fresh: fresh, keep: old.keep(), standsIn: true}, value: old.value}
	if old.extras != nil {
		it.extras.payload = old.extras.payload
	}
	it.extras.refresh.Store(int64(mono.Never))
	return it
}

// mayStandIn reports whether a value, which may be nil, is neither too old for that nor outdated.
func (c *Cache[K, V]) mayStandIn(old *item[V], now mono.Time) bool {
	return old != nil && old.extras != nil && !old.extras.missing && now < old.extras.keep && c.scope.Current(&old.stamp, now)
}

// standInFromLocal uses the local tier's value after a failed load, when Redis has no say.
func (j fetch[K, V]) standInFromLocal(f *flight[K, V]) bool {
	old := j.local.peek(f.place.Text())
	if !j.mayStandIn(old, mono.Now()) {
		return false
	}
	failures := old.extras.failures.Load()
	f.item = standIn(old, min(old.extras.keep, j.retryAfter(int(failures))))
	f.item.extras.failures.Store(failures + 1)
	return true
}

// keepExpired holds on to the expired value that a read has found, for callers that reach SoftTimeout.
func (c *Cache[K, V]) keepExpired(f *flight[K, V]) {
	var expired *item[V]
	ct := content[V]{tags: f.op.Value.Tags, life: f.op.Life, standsIn: true}
	if f.op.Status != remote.Hit && f.op.Value.StandsIn && !f.op.Value.Missing && c.decode(f.key, &f.op.Value, &ct) {
		expired = new(c.newItem(f, &ct, true))
	}
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	f.expired = expired
}

// awaitOrStandIn is flight.await under SoftTimeout. From impatient on, it returns an expired value if there is one.
func (c *Cache[K, V]) awaitOrStandIn(ctx context.Context, f *flight[K, V], impatient mono.Time) (*item[V], error) {
	done, err := f.addWaiter(ctx)
	if done == nil {
		return nil, err
	}
	timer := time.NewTimer(impatient.Sub(mono.Now()))
	defer timer.Stop()
	for {
		select {
		case <-done:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timer.C:
		}
		if old := c.expiredValue(f); old != nil {
			return new(standIn(old, 0)), nil
		}
		timer.Reset(c.opts.SoftTimeout) // Redis may not have answered yet
	}
}

func (c *Cache[K, V]) expiredValue(f *flight[K, V]) *item[V] {
	now, text := mono.Now(), f.place.Text()
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.shard.current[text] != f {
		return nil // it has ended, or an invalidation has retired it
	}
	for _, old := range [...]*item[V]{f.expired, c.local.peek(text)} {
		if c.mayStandIn(old, now) {
			return old
		}
	}
	return nil
}
