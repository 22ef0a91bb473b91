package tiered

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/shape"
)

// mostAuditSkips bounds how many hits take the slow path for one audit.
const mostAuditSkips = 1000

var errNeedsRequest = errors.New("the loader uses data of the request; put plain values in the context, not pointers or maps")

// auditDue has one of a call's hits checked in the background, if it is time for that.
func (c *Cache[K, V]) auditDue(ctx context.Context, lookups []lookup[K, V], load loader[K, V], now mono.Time) {
	due := c.nextAudit.Load()
	if int64(now) < due || c.auditSkips.Add(-1) >= 0 {
		return
	}
	start := rand.N(len(lookups))
	isHit := func(l lookup[K, V]) bool { return l.item != nil && (l.flight == nil || l.flight.fromRedis) }
	i := slices.IndexFunc(lookups[start:], isHit)
	if i < 0 || !c.nextAudit.CompareAndSwap(due, int64(now.Add(c.opts.AuditEvery))) {
		return
	}
	// The first read after a pause is mostly the first of a request. So the next audit
	// lets a random number of calls pass, up to as many as there have been since the last.
	hits := c.local.stats().Hits + c.counters.redisHits.Load()
	calls := (hits - min(hits, c.auditedAt.Swap(hits))) / uint64(len(lookups))
	c.auditSkips.Store(int64(rand.N(min(calls, mostAuditSkips) + 1)))

	j := fetch[K, V]{Cache: c, caller: ctx, loader: load}.detached()
	defer j.borrowed.Return()
	if j.parent = nil; j.borrowed.NeedsCaller() {
		if c.counters.skippedAudits.Add() {
			c.warn("audits cannot run", errNeedsRequest)
		}
		return
	}
	go j.audit(c.own(lookups[start+i].key))
}

// audit compares what the cache has for key with what the loader gives. A
// difference counts only if both stay as they are for as long as a write can take to
// arrive and to settle, in which time the node hears of every invalidation and none is for this value.
func (j fetch[K, V]) audit(key K) {
	place, _, err := j.locate(key)
	if err != nil {
		return
	}
	// The value is read again after the watch has begun, so no invalidation falls between the two.
	watch := j.node.bus.Watch(place.Target().Name)
	defer watch.Close()
	cached := j.peek(key, place.Text())
	if cached == nil {
		return
	}
	loaded := j.aside(key, j.loadNow)
	if loaded == nil {
		return
	}
	if j.counters.audits.Add(1); j.same(cached, loaded) {
		return
	}
	settled := mono.Now().Add(j.opts.DoubleDeleteDelay)
	if woken, err := watch.Wait(j.ctx, j.opts.DoubleDeleteDelay+j.node.opts.MaxStaleness); woken != nil || err != nil {
		return
	}
	// A loader that never gives the same twice, or a replica that was behind, proves nothing.
	again := j.aside(key, j.loadNow)
	now := mono.Now()
	if again == nil || !j.same(loaded, again) || cached.expired(now) || !j.scope.ConfirmedSince(place, settled) || !j.scope.Current(&cached.stamp, now) {
		return
	}
	if woken, err := watch.Wait(j.ctx, 0); woken != nil || err != nil {
		return
	}
	j.counters.auditMismatches.Add(1)
	j.node.opts.Logger.Warn("tiercache: an audit found an old value, and has deleted it; some write does not invalidate it", "cache", j.name, "key", place.Text())
	_ = j.node.bus.Delete(j.ctx, j.Keys(key)) // a failure is in the backlog
}

// peek returns what either tier has for key, unless that only stands in. It counts as no read.
func (j fetch[K, V]) peek(key K, text string) *item[V] {
	now := mono.Now()
	if it := j.local.peek(text); it != nil && !it.expired(now) && !it.standsIn() && j.scope.Current(&it.stamp, now) {
		return it
	}
	j.loader = loader[K, V]{}
	return j.aside(key, func(flights []*flight[K, V]) { j.start(flights) })
}

// aside returns the result of a flight that nobody joins and that stores nothing, or nil if it has none.
func (j fetch[K, V]) aside(key K, run func([]*flight[K, V])) *item[V] {
	f := j.beginAlone(key, func(*flight[K, V]) (begin, register bool) { return true, false })
	if f == nil {
		return nil
	}
	run([]*flight[K, V]{f})
	if f.await(context.Background()) != nil || f.err != nil || f.leaderOnly || f.item.standsIn() {
		return nil
	}
	return &f.item
}

// same compares what two values encode to. The order of a map may differ, so if the bytes do, it compares what they decode to.
func (c *Cache[K, V]) same(a, b *item[V]) (same bool) {
	if a.missing() || b.missing() {
		return a.missing() == b.missing()
	}
	defer func() { same = recover() != nil || same }() // what the codec cannot handle is no evidence
	first, firstErr := c.payloadOf(a)
	second, secondErr := c.payloadOf(b)
	if firstErr != nil || secondErr != nil || bytes.Equal(first, second) {
		return true
	}
	x, firstErr := c.opts.Codec.Decode(first)
	y, secondErr := c.opts.Codec.Decode(second)
	return firstErr != nil || secondErr != nil || shape.Alike(x, y)
}

func (c *Cache[K, V]) payloadOf(it *item[V]) ([]byte, error) {
	if c.converts {
		return []byte(it.extras.payload), nil
	}
	return c.opts.Codec.Append(nil, it.value)
}
