package tiered

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/lease"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

const renewalPeriod = remote.LeaseTime / 3

// loader is the function given to Get or to GetMany, or neither.
type loader[K comparable, V any] struct {
	one  func(context.Context, K) (V, error)
	many func(context.Context, []K) (map[K]V, error)
}

func (l loader[K, V]) exists() bool { return l.one != nil || l.many != nil }

// load is one call of a loader. It is also the base of that call's context,
// which ends with the cache and has the values of the first caller.
type load struct {
	context.Context //nolint:containedctx // it is a context
	values          context.Context

	parent          *load               // the loader that asked for this one
	loan            *semaphore.Weighted // its slot, as lent to loads that it waits for
	recentlyWritten bool
	returned        atomic.Bool
}

type loadKey struct{}

func (l *load) Value(key any) any {
	if key == (loadKey{}) {
		return l
	}
	if value := l.values.Value(key); value != nil {
		return value
	}
	return l.Context.Value(key)
}

// runningLoad returns the load whose loader ctx belongs to, unless it has returned.
func runningLoad(ctx context.Context) *load {
	if l, _ := ctx.Value(loadKey{}).(*load); l != nil && !l.returned.Load() {
		return l
	}
	return nil
}

// release gives the load's slot back, once a load that has borrowed it has ended.
func (l *load) release(slot *semaphore.Weighted) {
	if l.loan.TryAcquire(1) {
		slot.Release(1)
		return
	}
	go func() {
		_ = l.loan.Acquire(context.Background(), 1) // fails only with its context
		slot.Release(1)
	}()
}

func (l *load) descendsFrom(ancestor *load) bool {
	for ; l != nil; l = l.parent {
		if l == ancestor {
			return true
		}
	}
	return false
}

// RecentlyWritten reports whether ctx belongs to a loader that runs within
// DoubleDeleteDelay of a write to one of its keys. A database replica may not
// have that write yet, so the loader can ask the primary. While Redis cannot
// say which keys were written, a write to any key of the cache counts.
func RecentlyWritten(ctx context.Context) bool {
	l, _ := ctx.Value(loadKey{}).(*load)
	return l != nil && l.recentlyWritten
}

// load runs the loader once for the flights, and ends them.
func (j fetch[K, V]) load(flights []*flight[K, V]) {
	if len(flights) == 0 {
		return
	}
	l := &load{Context: j.ctx, values: context.WithoutCancel(j.caller), loan: semaphore.NewWeighted(1)}
	if !j.refresh {
		l.parent = runningLoad(j.caller)
	}
	ctx, cancel := j.limit(l)
	defer cancel()

	queued := mono.Now()
	slot, err := j.takeSlot(ctx, flights)
	if err != nil {
		j.counters.loadErrors.Add(1)
		j.fail(flights, err)
		return
	}
	// Leases are not renewed in the queue, or two nodes with full slots could
	// each hold one that the other's loaders wait for.
	if mono.Now().Sub(queued) > renewalPeriod {
		flights = j.recoverLeases(flights)
	}
	if len(flights) == 0 {
		slot.Release(1)
		return
	}
	j.run(ctx, l, flights, slot)
}

func (j fetch[K, V]) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if j.opts.LoadTimeout == forever {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, j.opts.LoadTimeout, j.errTimeout)
}

// run calls the loader. The flights end when it returns, panics or exits, or
// when ctx ends if that comes first, since a loader may ignore its context.
func (j fetch[K, V]) run(ctx context.Context, l *load, flights []*flight[K, V], slot *semaphore.Weighted) {
	began := j.markLoading(l, flights)
	stopRenewal := func() {}
	if anyLeased(flights) {
		stopRenewal = lease.Renew(renewalPeriod, func() bool { return len(j.renew(flights)) < len(flights) }).Stop
	}
	fail := func(err error) {
		j.counters.loadErrors.Add(1)
		j.fail(flights, err)
	}
	inTime := context.AfterFunc(ctx, func() {
		stopRenewal()
		fail(context.Cause(ctx))
	})
	traced, endSpan := j.node.trace(ctx, Span{OperationLoad, j.name, len(flights)})
	j.counters.loads.Add(1)
	if j.refresh {
		j.counters.refreshes.Add(1)
	}

	var results []encoded[V]
	var err error
	defer func() {
		if results == nil && err == nil {
			value := recover()
			if value == nil {
				value = errGoexit
			}
			err = &PanicError{value, debug.Stack()}
		}
		l.returned.Store(true)
		l.release(slot)
		j.counters.loadTime.Add(int64(mono.Now().Sub(began)))
		endSpan(err)
		if !inTime() {
			return
		}
		stopRenewal()
		switch {
		case err == nil:
			j.fill(flights, results, began)
		case ctx.Err() != nil:
			fail(context.Cause(ctx))
		default:
			fail(err)
		}
	}()
	results, err = j.callLoader(traced, flights)
}

// markLoading ties the flights to their load, and returns when it began.
func (j fetch[K, V]) markLoading(l *load, flights []*flight[K, V]) (began mono.Time) {
	began = mono.Now()
	for _, f := range flights {
		leased := f.op.Lease.Held()
		f.shard.mu.Lock()
		f.load, f.queue = l, nil
		if !leased {
			f.stamp = j.scope.Stamp(f.op.Key, began) // the value will be as young as its load
		}
		f.shard.mu.Unlock()
		f.settles = f.op.Lease.Settles()
		recent := f.settles != mono.Never
		if !leased {
			f.settles, recent = j.scope.Settles(f.op.Key, began)
		}
		l.recentlyWritten = l.recentlyWritten || recent
	}
	return began
}

// callLoader returns a result for each flight, or the error of all.
func (j fetch[K, V]) callLoader(ctx context.Context, flights []*flight[K, V]) ([]encoded[V], error) {
	var value V
	var values map[K]V
	var err error
	if j.loader.one != nil {
		value, err = j.loader.one(ctx, flights[0].key)
	} else {
		values, err = j.loader.many(ctx, keysOf(flights))
	}
	if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, j.opts.NotFoundErr) {
		return nil, err
	}
	results := make([]encoded[V], len(flights))
	for i, f := range flights {
		found := err == nil
		if j.loader.many != nil {
			value, found = values[f.key]
		}
		if found {
			results[i] = j.encode(f.key, value)
		} else {
			results[i] = j.encodeMissing()
		}
	}
	return results, nil
}

func anyLeased[K comparable, V any](flights []*flight[K, V]) bool {
	return slices.ContainsFunc(flights, func(f *flight[K, V]) bool { return f.op.Lease.Held() })
}

// renew extends the flights' leases, and returns the flights that have lost theirs.
// It works on copies, since it may overlap the fill.
func (j fetch[K, V]) renew(flights []*flight[K, V]) (lost map[*flight[K, V]]bool) {
	var ops []*remote.Op
	var leased []*flight[K, V]
	for _, f := range flights {
		if f.op.Lease.Held() {
			op := &remote.Op{Key: f.op.Key, Lease: f.op.Lease}
			op.Renew()
			ops, leased = append(ops, op), append(leased, f)
		}
	}
	j.node.bus.Store().Do(ops).Wait(nil)
	lost = map[*flight[K, V]]bool{}
	for i, op := range ops {
		if op.Status == remote.Refused {
			lost[leased[i]] = true
		}
	}
	return lost
}

// recoverLeases returns the flights that are still ours to load after a long wait.
func (j fetch[K, V]) recoverLeases(flights []*flight[K, V]) []*flight[K, V] {
	lost := j.renew(flights)
	kept, lapsed := split(flights, func(f *flight[K, V]) bool { return lost[f] })
	action := remote.Acquire
	if j.refresh {
		action = remote.Refresh
	}
	return append(kept, j.claim(j.read(lapsed, action))...)
}
