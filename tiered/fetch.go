package tiered

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/borrow"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
)

const (
	// A waiter is woken by a message. This timer stands behind it, for lost
	// messages and dead holders.
	leasePoll = 100 * time.Millisecond
	// A key that is invalidated faster than it loads must not starve a waiter:
	// after this many holders it loads without a lease.
	maxHolders = 3
)

// fetch takes the flights that one caller leads from Redis, past the guard and
// other nodes' leases, to the loader.
type fetch[K comparable, V any] struct {
	*Cache[K, V]
	caller   context.Context
	borrowed *borrow.Context // the same, once the fetch can outlive the call
	parent   *loadCall       // if the caller is a loader
	loader   loader[K, V]
	refresh  bool // in the background, because the value is due
	reload   bool // for a call of Refresh
}

// detached returns the fetch for another goroutine. The caller must Return its context.
func (j fetch[K, V]) detached() fetch[K, V] {
	switch {
	case j.borrowed != nil:
		return j
	case j.loader.batcher != nil:
		j.borrowed = new(borrow.Keys).Borrow(context.Background()) // a batch belongs to no one caller
	default:
		j.parent, j.borrowed = runningLoad(j.caller), j.contextKeys.Borrow(j.caller)
	}
	j.caller = j.borrowed
	return j
}

// start reads Redis on the caller's goroutine, so a hit needs no other. It
// returns the fetch, which is detached if the work goes on elsewhere.
func (j fetch[K, V]) start(flights []*flight[K, V]) fetch[K, V] {
	action := j.leasingAction()
	if !j.loader.exists() || j.guarded() {
		action = remote.Peek
	}
	if wait := j.send(j.caller, j.caller.Done(), OperationRead, j.reads(flights, action)); wait != nil {
		j = j.detached()
		go func(j fetch[K, V], flights []*flight[K, V]) {
			wait()
			j.proceed(j.takeHits(flights))
		}(j, slices.Clone(flights))
	} else if rest := j.takeHits(flights); len(rest) > 0 {
		j = j.detached()
		go j.proceed(rest)
	}
	return j
}

func (j fetch[K, V]) leasingAction() remote.Action {
	switch {
	case j.refresh:
		return remote.Refresh
	case j.reload:
		return remote.Reload
	}
	return remote.Acquire
}

func (j fetch[K, V]) guarded() bool { return j.opts.Guard != nil && !j.refresh && !j.reload }

// reads leaves out the keys whose invalidation Redis has yet to take. They stay Unavailable.
func (j fetch[K, V]) reads(flights []*flight[K, V], action remote.Action) []*remote.Op {
	ops := roomForOps(flights)
	for _, f := range flights {
		f.op.Request, f.op.Result = remote.Request{Key: f.place, Action: action, Rejected: f.rejected}, remote.Result{}
		if !j.scope.HasPending(f.place) {
			ops = append(ops, &f.op)
		}
	}
	return ops
}

// read asks Redis again, and returns the flights that were not hits.
func (j fetch[K, V]) read(flights []*flight[K, V]) []*flight[K, V] {
	j.send(j.caller, nil, OperationRead, j.reads(flights, j.leasingAction()))
	return j.takeHits(flights)
}

// takeHits ends the flights that need no loader, and returns the rest.
func (j fetch[K, V]) takeHits(flights []*flight[K, V]) (rest []*flight[K, V]) {
	timedOut := false
	for _, f := range flights {
		// A peek for the guard is followed by a read that meets the same bytes.
		if f.op.Unreadable != nil && (f.op.Action != remote.Peek || !j.loader.exists()) {
			j.noteUnreadable(f.op.Unreadable)
		}
		if j.opts.SoftTimeout > 0 && f.joinable {
			j.keepExpired(f)
		}
		switch f.lease = f.op.Granted; {
		case f.op.Status == remote.Hit && j.takeFound(f):
			f.fromRedis = true
			j.end(f, true)
		case !j.loader.exists() || j.refresh && f.op.Status == remote.HeldByOther:
			j.endWithError(f, errAbsent)
		default:
			rest, timedOut = append(rest, f), timedOut || errors.Is(f.op.Err, redisx.ErrTimeout)
		}
	}
	if timedOut {
		// Part of a large read has timed out, so the other part must not wait for Redis again.
		j.node.store.Do(nil, requests(rest, remote.Abandon)...)
		for _, f := range rest {
			f.lease, f.op.Result = nil, remote.Result{}
		}
	}
	return rest
}

// proceed deals with the flights that the first read did not end.
func (j fetch[K, V]) proceed(flights []*flight[K, V]) {
	growStack()
	if j.guarded() {
		flights = j.screen(flights)
	}
	j.load(j.claim(flights))
}

// claim returns the flights that are ours to load. Those that another node is
// loading are waited for in the background.
func (j fetch[K, V]) claim(flights []*flight[K, V]) []*flight[K, V] {
	ours, held := j.separateHeld(flights)
	if len(held) > 0 {
		go j.waitFor(held)
	}
	return ours
}

// separateHeld first asks for a lease in place of each value that this cache has rejected.
func (j fetch[K, V]) separateHeld(flights []*flight[K, V]) (ours, held []*flight[K, V]) {
	flights, rejected := split(flights, func(f *flight[K, V]) bool { return f.op.Status == remote.Hit })
	if len(rejected) > 0 {
		flights = append(flights, j.read(rejected)...)
	}
	return split(flights, func(f *flight[K, V]) bool { return f.op.Status == remote.HeldByOther })
}

// waitFor waits for other nodes' loads, and takes over those that fail.
func (j fetch[K, V]) waitFor(held []*flight[K, V]) {
	type holders struct {
		last  string
		count int
	}
	seen := make(map[*flight[K, V]]holders, len(held))
	names := make([]string, len(held))
	for i, f := range held {
		names[i], seen[f] = f.place.Target().Name, holders{f.op.Holder, 1}
	}
	watch := j.node.bus.Watch(names...)
	defer watch.Close()

	// The first round asks again at once: a load may have ended before the watch began.
	giveUp, nextPoll := mono.Now().Add(j.opts.LoadTimeout), mono.Time(0)
	for woken := map[string]bool(nil); ; {
		var due []*flight[K, V]
		if held = j.dropUnwanted(held); len(held) == 0 {
			return
		}
		if polls := mono.Now() >= nextPoll; polls {
			held, due = nil, held
		} else {
			held, due = split(held, func(f *flight[K, V]) bool { return woken[f.place.Target().Name] })
		}
		polled := len(held) == 0
		ours, stillHeld := j.separateHeld(j.read(due))
		for _, f := range stillHeld {
			if h := seen[f]; h.last != f.op.Holder {
				seen[f] = holders{f.op.Holder, h.count + 1}
			}
			// If the loader is failing, each node would otherwise wait for the others' turns.
			if n := seen[f].count; n > maxHolders || n > 1 && f.op.Retrying || mono.Now() > giveUp {
				ours = append(ours, f)
			} else {
				held = append(held, f)
			}
		}
		if len(ours) > 0 {
			go j.load(ours)
		}
		if len(held) == 0 {
			return
		}
		if polled {
			nextPoll = mono.Now().Add(leasePoll)
		}
		var err error
		if woken, err = watch.Wait(j.ctx, nextPoll.Sub(mono.Now())); err != nil {
			for _, f := range held {
				j.endWithError(f, err)
			}
			return
		}
	}
}

func roomForOps[K comparable, V any](flights []*flight[K, V]) []*remote.Op {
	if len(flights) == 1 {
		return flights[0].alone[:0]
	}
	return make([]*remote.Op, 0, len(flights))
}

// requests prepares an action on the lease of each flight that has one. The others become Unavailable.
func requests[K comparable, V any](flights []*flight[K, V], action remote.Action) []*remote.Op {
	ops := roomForOps(flights)
	for _, f := range flights {
		if f.op.Request, f.op.Result = (remote.Request{Key: f.place, Action: action, Lease: f.lease}), (remote.Result{}); f.lease != nil {
			ops = append(ops, &f.op)
		}
	}
	return ops
}

// growStack grows a new goroutine's stack while it is nearly empty. Growing it
// in steps, from deep inside a loader and a codec, costs as much as the decoding.
//
//go:noinline
func growStack() {
	var room [6 << 10]byte
	runtime.KeepAlive(&room)
}

// split returns the elements that fail the test, in the memory of all, and those that pass.
func split[T any](all []T, test func(T) bool) (failed, passed []T) {
	failed = all[:0]
	for _, element := range all {
		if test(element) {
			passed = append(passed, element)
		} else {
			failed = append(failed, element)
		}
	}
	return failed, passed
}
