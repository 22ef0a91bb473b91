package tiered

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/remote"
)

// SetMany works in steps small enough to fill well within their leases.
const (
	setStepKeys  = 4096
	setStepBytes = 16 << 20
)

// Update runs commit, which is the whole transaction, inside a delayed double
// delete of key: before it, after it, and again after DoubleDeleteDelay. It
// invalidates even if commit fails or panics, or ctx ends.
//
// It returns commit's error and no other, since a committed write must not look
// failed: if Redis is down, the invalidation holds on this node and is retried.
// With WaitForPeers it also returns [ErrDeferred]. If the key is invalid or the
// cache closed, commit is not run.
//
// Reads under commit's context may see uncommitted rows. Their loads are neither
// shared nor stored, and key always goes to the loader.
//
// A Delete, Clear, Set or Update under that context joins this write, also in
// another cache: it is held while commit runs, and done again after it. It returns
// no ErrDeferred and waits for no peer, so that Redis cannot abort the transaction.
func (c *Cache[K, V]) Update(ctx context.Context, key K, commit func(context.Context) error) error {
	return c.write(ctx, OperationUpdate, 1, func(ctx context.Context) error {
		return c.node.bus.Update(ctx, commit, c.Keys(key))
	})
}

// Delete invalidates keys after a write, now and again after DoubleDeleteDelay.
// It does so even if ctx has ended, which only stops a wait for peers. Loads
// that are running still answer their callers, but store nothing.
//
// If Redis does not take it, the error is [ErrDeferred].
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	return c.write(ctx, OperationDelete, len(keys), func(ctx context.Context) error {
		return c.node.bus.Delete(ctx, c.Keys(keys...))
	})
}

// Clear is Delete for every key of this cache. It costs the same however many there are.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.write(ctx, OperationDelete, 0, func(ctx context.Context) error {
		return c.node.bus.Delete(ctx, c.All())
	})
}

// Keys names keys of this cache, for [Node.Update] and [Node.Delete].
func (c *Cache[K, V]) Keys(keys ...K) Target { return c.scope.Keys(c.keys.Texts(keys)) }

// All names every key of this cache, for [Node.Update] and [Node.Delete].
func (c *Cache[K, V]) All() Target { return c.scope.All() }

// Set invalidates key as Delete does, and stores value. It is for a single
// writer: two may commit in one order and Set in the other, so they use Update.
// If another node's write is still settling, the value ends with it.
// Under the context of an Update it only invalidates, since value may be uncommitted, and so it does under [Bypass].
//
// If value cannot be stored the key is invalidated all the same, and the error
// says why, such as [ErrTooLarge].
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.set(ctx, 1, func(yield func(K, V) bool) { yield(key, value) })
}

// SetMany is Set for several keys. It goes on after a value that cannot be
// stored, and returns the first such error.
func (c *Cache[K, V]) SetMany(ctx context.Context, values map[K]V) error {
	return c.set(ctx, len(values), maps.All(values))
}

func (c *Cache[K, V]) write(ctx context.Context, operation Operation, keys int, write func(context.Context) error) error {
	if c.ctx.Err() != nil && invalidate.TransactionOf(ctx) == nil { // a shutdown waits for transactions
		return ErrClosed
	}
	return c.node.traced(ctx, Span{operation, c.name, keys}, write)
}

func (c *Cache[K, V]) set(ctx context.Context, count int, values iter.Seq2[K, V]) error {
	return c.write(ctx, OperationSet, count, func(ctx context.Context) error {
		if !ordinary(ctx) {
			return c.node.bus.Delete(ctx, c.Keys(slices.Collect(maps.Keys(maps.Collect(values)))...))
		}
		var flights []*flight[K, V]
		var results []encoded[V]
		var invalid, failed error
		bytes := 0
		for key, value := range values {
			place, shard, err := c.locate(key)
			if err != nil {
				invalid = cmp.Or(invalid, err)
				continue
			}
			r := c.encode(key, value)
			r.fromSet, invalid, bytes = true, cmp.Or(invalid, r.err, r.uncacheable), bytes+len(r.entry)
			flights = append(flights, c.newFlight(key, shard, place))
			if results = append(results, r); len(results) == setStepKeys || bytes > setStepBytes {
				failed = cmp.Or(failed, c.setStep(ctx, flights, results))
				flights, results, bytes = nil, nil, 0
			}
		}
		return errors.Join(invalid, cmp.Or(failed, c.setStep(ctx, flights, results)))
	})
}

// setStep is an invalidation that takes leases, then a fill like any other. So
// a copy of either that lands late cannot bring an old value back.
func (c *Cache[K, V]) setStep(ctx context.Context, flights []*flight[K, V], results []encoded[V]) error {
	keys := make([]remote.Key, len(flights))
	for i, f := range flights {
		keys[i] = f.place
	}
	return c.scope.Set(ctx, keys, func(leases []*remote.Lease) (failures []error) {
		now := mono.Now()
		for i, f := range flights {
			f.lease = leases[i]
			f.shard.mu.Lock()
			c.begin(f, true, now)
			f.shard.mu.Unlock()
		}
		fetch[K, V]{Cache: c, caller: ctx}.fill(flights, results, now)
		for _, f := range flights {
			failures = append(failures, f.op.Err)
		}
		return failures
	})
}
