package tiered

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

// refreshRecheck is how soon a value is looked at again while its refresh runs,
// here or on another node.
const refreshRecheck = 50 * time.Millisecond

// refreshDue has the values that are due reloaded in the background.
func (c *Cache[K, V]) refreshDue(ctx context.Context, lookups []lookup[K, V], load loader[K, V]) {
	var flights []*flight[K, V]
	now := mono.Now()
	for _, w := range lookups {
		if w.item == nil || w.item.extras == nil {
			continue
		}
		refresh := &w.item.extras.refresh
		if due := refresh.Load(); due <= int64(now) && !w.item.expired(now) && refresh.CompareAndSwap(due, int64(now.Add(refreshRecheck))) {
			f := c.beginAlone(w.key, func(f *flight[K, V]) (begin, register bool) {
				f.refreshing = w.item.extras
				return f.shard.current[f.place.Text()] == nil, true
			})
			if f != nil {
				flights = append(flights, f)
			}
		}
	}
	if len(flights) == 0 {
		return
	}
	refresh := fetch[K, V]{Cache: c, caller: ctx, loader: load, refresh: true}.detached()
	borrowed := refresh.borrowed
	refresh.parent = nil
	if !borrowed.NeedsCaller() {
		borrowed.Return()
		go refresh.start(flights)
		return
	}
	// The loader uses data of the request that cannot be copied, so the request must stay.
	defer borrowed.Return()
	go refresh.start(slices.Clone(flights))
	for _, f := range flights {
		_ = f.await(ctx) // a caller that leaves has the refresh discarded
	}
}

// beginAlone returns a flight that nobody joins, or nil if the cache is closed, the key
// is invalid, or decide says no. That runs under the shard's lock.
func (c *Cache[K, V]) beginAlone(key K, decide func(*flight[K, V]) (begin, register bool)) *flight[K, V] {
	place, s, err := c.locate(key)
	if err != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f := c.newFlight(key, s, place)
	begin, register := decide(f)
	if s.closed || !begin {
		return nil
	}
	c.begin(f, register, mono.Now())
	return f
}

// Refresh calls load now, whatever the tiers hold, and returns its result. That
// replaces the old value on every node, as after a write. If load fails, nothing
// changes. Meanwhile the old value is served, and a write that overtakes the load wins.
//
// If Redis does not take it, the value comes with [ErrDeferred]. Under the context
// of an Update or of [Bypass], key is only invalidated. All else is as for [Cache.Get].
func (c *Cache[K, V]) Refresh(ctx context.Context, key K, load func(context.Context, K) (V, error)) (value V, err error) {
	if !ordinary(ctx) {
		if value, err = c.Get(Bypass(ctx), key, load); err == nil || isNotFound(err) {
			err = withDeferred(err, c.Delete(ctx, key))
		}
		return value, err
	}
	if load == nil {
		return value, errNoLoader
	}
	if _, _, err := c.locate(key); err != nil || ctx.Err() != nil {
		return value, cmp.Or(ctx.Err(), err)
	}
	f := c.beginAlone(key, func(f *flight[K, V]) (begin, register bool) {
		f.replaces = true
		return true, true
	})
	if f == nil {
		return value, ErrClosed
	}
	if j := (fetch[K, V]{Cache: c, caller: ctx, loader: loader[K, V]{one: load}, reload: true}).start([]*flight[K, V]{f}); j.borrowed != nil {
		defer j.borrowed.Return()
	}
	if err := f.await(ctx); err != nil {
		f.leave()
		return value, err
	}
	deferred := f.deferred
	value, err = c.valueFor(&lookup[K, V]{item: &f.item, err: f.err, flight: f})
	return value, withDeferred(err, deferred)
}

func withDeferred(err, deferred error) error {
	if err != nil && deferred != nil {
		return errors.Join(err, deferred)
	}
	return cmp.Or(err, deferred)
}
