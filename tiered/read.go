package tiered

import (
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/invalidate"
)

// Get returns the value for key: from the local tier, else from Redis, else
// from load. Concurrent misses on all nodes share one load. If Redis fails,
// load answers.
//
// If the row does not exist, load returns [ErrNotFound] or Options.NotFoundErr,
// which is cached. Its other errors are returned and not cached, and a panic
// becomes a [*PanicError].
//
// The context of load has the values of ctx but not its end: when ctx ends,
// Get returns, and a load that has begun goes on. So load must use its own
// arguments, not variables of the request. If it uses a value of ctx that cannot
// be copied, it is discarded then, and the other callers load again. No load
// begins once all of its callers have left. A Get that overlaps an invalidation
// may return the old value, which is then not stored.
//
// Under the context of an Update, load runs for this caller alone and nothing
// is stored. What the Update names always comes from load.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load func(context.Context, K) (V, error)) (V, error) {
	return c.get(ctx, key, load, nil)
}

// get takes a loader or a batcher.
func (c *Cache[K, V]) get(ctx context.Context, key K, one func(context.Context, K) (V, error), batcher *Batcher[K, V]) (V, error) {
	now := mono.Now()
	var it *item[V]
	if !bypassed(ctx) && invalidate.TransactionOf(ctx) == nil {
		it = c.local.hit(c.scope, key, now)
	}
	if it == nil || now >= it.fastUntil || int64(now) >= c.nextAudit.Load() {
		return c.getOrLoad(ctx, key, it, loader[K, V]{one: one, batcher: batcher}, now)
	}
	if c.rebuilds {
		return c.rebuild(it)
	}
	if c.copyValue == nil {
		return it.value, nil
	}
	return c.copyValue(&it.value), nil
}

func (c *Cache[K, V]) getOrLoad(ctx context.Context, key K, hit *item[V], load loader[K, V], now mono.Time) (zero V, _ error) {
	if b := load.batcher; b != nil {
		load.many = b.load
		b.callers.Add(1)
		defer b.callers.Add(-1)
	}
	if !load.exists() {
		return zero, errNoLoader
	}
	return c.getOne(ctx, key, hit, load, now)
}

// GetIfPresent returns the value for key if either tier has it. It neither
// loads nor waits for a load. A cached "not found", like a failure of Redis,
// gives false and no error.
func (c *Cache[K, V]) GetIfPresent(ctx context.Context, key K) (V, bool, error) {
	now := mono.Now()
	var it *item[V]
	if ordinary(ctx) {
		it = c.local.hit(c.scope, key, now)
	}
	value, err := c.getOne(ctx, key, it, loader[K, V]{}, now)
	if errors.Is(err, errAbsent) || isNotFound(err) {
		return value, false, nil
	}
	return value, err == nil, err
}

// GetMany is Get for several keys. It reads the local tier, then Redis, then
// calls load once with the keys that nobody else is loading. Keys that load
// leaves out of its map are cached as not found, and left out of the result.
// Keys are matched by their text. If the map has one that was not asked for,
// such as another spelling, no key is cached as not found.
//
// Any error of load is a failure, also one that means "not found". The result then
// has the values that the tiers or other loads gave, and none of load's.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K, load func(context.Context, []K) (map[K]V, error)) (map[K]V, error) {
	values := make(map[K]V, len(keys))
	if load == nil {
		return values, errNoLoader
	}
	now := mono.Now()
	lookups := make([]lookup[K, V], len(keys))
	useTiers := ordinary(ctx)
	for i, key := range keys {
		if lookups[i].key = key; useTiers {
			lookups[i].item = c.local.hit(c.scope, key, now)
		}
	}
	c.resolve(ctx, lookups, loader[K, V]{many: load}, now)
	var first error
	for i := range lookups {
		value, err := c.valueFor(&lookups[i])
		if err == nil {
			values[lookups[i].key] = value
		} else if first == nil && !isNotFound(err) {
			first = err
		}
	}
	return values, first
}

// Rows adapts a query that returns a slice of rows to [Cache.GetMany].
func Rows[K comparable, V any](query func(context.Context, []K) ([]V, error), keyOf func(V) K) func(context.Context, []K) (map[K]V, error) {
	return func(ctx context.Context, keys []K) (map[K]V, error) {
		rows, err := query(ctx, keys)
		if err != nil {
			return nil, err
		}
		byKey := make(map[K]V, len(rows))
		for _, row := range rows {
			byKey[keyOf(row)] = row
		}
		return byKey, nil
	}
}

// lookup is one key of one call. It is open until it has an item or an error.
type lookup[K comparable, V any] struct {
	key  K
	item *item[V]
	err  error

	flight *flight[K, V]
	joined mono.Time // if another caller leads the flight
	// tagsMoved is set if a tag was invalidated between the start of that flight and the joining.
	tagsMoved bool
	sharing   sharing
}

// sharing is who may get the result of a lookup's load.
type sharing byte

const (
	everyone    sharing = iota // it joins and starts shared flights, whose results are stored
	callerAlone                // it loads for itself, and nothing is stored
	// callerItself is callerAlone on the caller's goroutine and with its context,
	// which the load therefore cannot outlive.
	callerItself
)

func (l *lookup[K, V]) open() bool { return l.item == nil && l.err == nil }

func (c *Cache[K, V]) getOne(ctx context.Context, key K, hit *item[V], load loader[K, V], now mono.Time) (V, error) {
	lookups := [1]lookup[K, V]{{key: key, item: hit}}
	c.resolve(ctx, lookups[:], load, now)
	return c.valueFor(&lookups[0])
}

// resolve gives each lookup an item or an error. Every read but a plain local hit comes here.
func (c *Cache[K, V]) resolve(ctx context.Context, lookups []lookup[K, V], load loader[K, V], now mono.Time) {
	tx, bypass := invalidate.TransactionOf(ctx), bypassed(ctx)
	if bypass {
		c.bypass(lookups, load)
	} else if tx != nil {
		c.readAroundTransaction(ctx, tx, lookups, load)
	} else if c.batches.Load() && c.readInsideBatch(ctx, lookups, load) {
		load.batcher = nil
	}
	// Later passes find only flights begun after this call, so it is late for none of them.
	for first := true; c.resolveMisses(ctx, lookups, load, now, first); first = false {
		now = mono.Now()
	}
	if !load.exists() || tx != nil || bypass || len(lookups) == 0 {
		return
	}
	if c.opts.RefreshAfter > 0 {
		c.refreshDue(ctx, lookups, load)
	}
	c.auditDue(ctx, lookups, load, now)
}

// resolveMisses joins or starts a flight for each open lookup, and waits for them.
// It starts all of its own before it waits for any, so batches cannot deadlock.
// It reports whether some lookup has to try again.
func (c *Cache[K, V]) resolveMisses(ctx context.Context, lookups []lookup[K, V], load loader[K, V], now mono.Time, first bool) (again bool) {
	var room [1]*flight[K, V]
	var alone, itself []*flight[K, V]
	shared := room[:0]
	for i := range lookups {
		switch l := &lookups[i]; {
		case !l.open() || !c.joinOrStart(ctx, l, load.exists(), now):
		case l.sharing == callerAlone:
			alone = append(alone, l.flight)
		case l.sharing == callerItself:
			itself = append(itself, l.flight)
		default:
			shared = append(slices.Grow(shared, len(lookups)-i), l.flight)
		}
	}

	f := fetch[K, V]{Cache: c, caller: ctx, loader: load}
	if len(alone) > 0 {
		f = f.detached()
		go f.loadNow(alone)
	}
	if len(shared) > 0 {
		f = f.start(shared)
	}
	if f.borrowed != nil {
		defer f.borrowed.Return()
	}
	if len(itself) > 0 {
		fetch[K, V]{Cache: c, caller: ctx, loader: load}.loadNow(itself)
	}

	// A load that uses data of the request would be discarded if its caller stopped waiting,
	// and a loader would store the expired value as a fresh one.
	impatient := mono.Never
	if c.opts.SoftTimeout > 0 && runningLoad(ctx) == nil && (f.borrowed == nil || !f.borrowed.NeedsCaller()) {
		impatient = now.Add(c.opts.SoftTimeout)
	}
	for i := range lookups {
		if l := &lookups[i]; l.open() && !c.takeResult(ctx, l, first, impatient) {
			again = true
		}
	}
	return again
}

// takeResult waits for a lookup's flight, and reports whether its result is good for that lookup.
func (c *Cache[K, V]) takeResult(ctx context.Context, l *lookup[K, V], first bool, impatient mono.Time) bool {
	f := l.flight
	if impatient == mono.Never {
		l.err = f.await(ctx)
	} else if l.item, l.err = c.awaitOrStandIn(ctx, f, impatient); l.item != nil {
		l.flight = nil // it does not leave, since the load is to go on
		c.counters.misses.Add(1)
		return true
	}
	if l.err != nil {
		f.leave()
	} else {
		switch {
		case f.discarded && l.joined == 0:
			l.sharing = callerItself // its own context is the one that did not last
		case l.joined != 0 && f.leaderOnly:
			l.sharing = callerAlone
		case f.discarded:
		case l.joined != 0 && f.err == nil && first && (l.tagsMoved && c.scope.Fenced(&f.item.stamp) || f.settles <= l.joined):
			// The result was outdated before the lookup joined. That depends on its tags, which are known only now.
		default:
			if l.err = f.err; l.err == nil {
				l.item = &f.item
			}
		}
	}
	if l.open() {
		l.flight = nil
		return false
	}
	if l.sharing != callerItself {
		c.counters.countRemote(l.err == nil && f.fromRedis)
	}
	return true
}

// valueFor returns the caller's own copy of what a lookup got, once.
func (c *Cache[K, V]) valueFor(l *lookup[K, V]) (value V, err error) {
	if l.err != nil {
		return value, l.err
	}
	if x := l.item.extras; x != nil && x.missing {
		c.counters.notFound.Add(1)
		return value, &notFoundError{&c.notFound, x.payload}
	} else if x != nil && x.standsIn {
		c.counters.staleServed.Add(1)
	}
	switch unshared := l.flight != nil && l.flight.leaderOnly; {
	case c.rebuilds && !unshared:
		value, err = c.rebuild(l.item)
	case c.copyValue == nil || unshared:
		value = l.item.value
	default:
		value = c.copyValue(&l.item.value)
	}
	if l.flight != nil {
		c.recycle(l.flight)
	}
	return value, err
}
