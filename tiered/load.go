package tiered

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

const learningLoads = 8

// load is the flights that one call of a loader answers. It is the scheduler's job.
type load[K comparable, V any] struct {
	fetch[K, V]
	flights []*flight[K, V]
	call    *loadCall
	began   mono.Time
	results []encoded[V]
	room    [1]encoded[V]
}

// load has the flights loaded and ended, by themselves or with other callers'.
func (j fetch[K, V]) load(flights []*flight[K, V]) {
	if j.loader.batcher != nil {
		j.loader.batcher.add(j, flights)
	} else {
		j.loadNow(flights)
	}
}

// loadNow runs the loader once for the flights, and ends them.
func (j fetch[K, V]) loadNow(flights []*flight[K, V]) {
	if len(flights) > 0 {
		l := j.newLoad(flights)
		j.scheduler.run(l.call, l)
	}
}

func (j fetch[K, V]) newLoad(flights []*flight[K, V]) *load[K, V] {
	return &load[K, V]{fetch: j, flights: flights, call: j.scheduler.newCall(j.caller, j.borrowed, j.parent)}
}

func (l *load[K, V]) queue() {
	for _, f := range l.flights {
		f.enterQueue(l.call)
	}
}

func (l *load[K, V]) wanted() bool { return slices.ContainsFunc(l.flights, (*flight[K, V]).wanted) }

func (l *load[K, V]) begin(waited time.Duration) bool {
	if l.flights = l.dropUnwanted(l.flights); waited > 0 {
		l.catchUp(waited)
	}
	l.began, l.call.recentlyWritten = mono.Now(), l.borrowed == nil || l.reload
	for _, f := range l.flights {
		recent := f.lease != nil && f.lease.Settles != mono.Never
		if f.lease == nil || f.lease.Blind {
			f.settles, recent = l.scope.Settles(f.place, nil, l.began), l.scope.RecentlyWritten(f.place, l.began)
		} else {
			f.settles = f.lease.Settles
		}
		l.call.recentlyWritten = l.call.recentlyWritten || recent
		if f.lease == nil {
			// The value will be as young as its load, and no confirmation keeps the flight joinable.
			f.shard.mu.Lock()
			f.stamp = l.scope.Describe(l.scope.Stamp(f.place, l.began), nil, false)
			f.shard.mu.Unlock()
		}
		f.enter(loading, l.call)
	}
	return len(l.flights) > 0
}

// catchUp reads Redis again for the flights whose lease has lapsed in the queue,
// and for those that were queued in an outage which is now over.
func (l *load[K, V]) catchUp(waited time.Duration) {
	// Leases are not renewed in the queue, or two nodes with full slots could
	// each hold one that the other's loaders wait for.
	var lost map[*flight[K, V]]bool
	if waited > renewalPeriod {
		lost = l.renewLeases()
	}
	queued := mono.Now().Add(-waited)
	kept, again := split(l.flights, func(f *flight[K, V]) bool {
		unanswered := f.op.Key == f.place && f.op.Status == remote.Unavailable
		return lost[f] || unanswered && l.scope.ConfirmedSince(f.place, queued)
	})
	for _, f := range again {
		f.enter(reading, l.call)
	}
	l.flights = l.dropUnwanted(append(kept, l.claim(l.read(again))...))
}

// dropUnwanted ends the flights that have no caller left, and returns the others.
func (j fetch[K, V]) dropUnwanted(flights []*flight[K, V]) []*flight[K, V] {
	wanted, unwanted := split(flights, func(f *flight[K, V]) bool { return !f.wanted() })
	if len(unwanted) > 0 {
		go j.discard(unwanted, errAbandoned) // the slot need not wait for Redis
	}
	return wanted
}

// discard ends flights with no result. Anyone who has joined meanwhile tries again.
func (j fetch[K, V]) discard(flights []*flight[K, V], reason error) {
	for _, f := range flights {
		f.discarded = true
	}
	j.fail(flights, reason)
}

func (l *load[K, V]) callLoader() (err error) {
	ctx, endSpan := l.node.trace(l.call, Span{OperationLoad, l.name, len(l.flights)})
	if l.counters.loads.Add(1); l.refresh {
		l.counters.refreshes.Add(1)
	}
	err = &PanicError{Value: "unknown"} // for the span, if the loader does not return
	defer func() {
		l.counters.loadTime.Add(int64(mono.Now().Sub(l.began)))
		endSpan(err)
	}()
	if l.results, err = l.ask(ctx, l.flights, l.room[:0]); l.keyChanged() {
		return errDiscarded
	}
	return err
}

// keyChanged reports whether a caller that has left has written through a pointer in its key.
func (l *load[K, V]) keyChanged() bool {
	return l.borrowed != nil && !l.keys.Parses() && slices.ContainsFunc(l.flights, func(f *flight[K, V]) bool {
		text, _ := l.keys.Text(f.key)
		return text != f.place.Text()
	})
}

func (l *load[K, V]) renew() bool {
	lost := l.renewLeases()
	return slices.ContainsFunc(l.flights, func(f *flight[K, V]) bool { return f.lease != nil && !lost[f] })
}

// renewLeases returns the flights that have lost theirs. It may overlap the fill, so it has operations of its own.
func (l *load[K, V]) renewLeases() (lost map[*flight[K, V]]bool) {
	var ops []*remote.Op
	var leased []*flight[K, V]
	for _, f := range l.flights {
		if f.lease != nil {
			ops, leased = append(ops, &remote.Op{Request: remote.Request{Key: f.place, Action: remote.Renew, Lease: f.lease}}), append(leased, f)
		}
	}
	l.node.store.Do(nil, ops...)
	lost = map[*flight[K, V]]bool{}
	for i, op := range ops {
		lost[leased[i]] = op.Status == remote.Refused
	}
	return lost
}

func (l *load[K, V]) end(err error) {
	switch err {
	case nil:
		if mono.Now().Sub(l.began) < renewalPeriod { // so its renewal was stopped before it ever ran
			for _, f := range l.flights {
				f.released = true
			}
		}
		l.fill(l.flights, l.results, l.began)
		return
	case errDiscarded: //nolint:errorlint // a wrapped error is another load's
		// The first few teach the cache what to copy.
		if l.counters.discardedLoads.Add(1) > learningLoads && l.counters.keepsDiscarding.Add() {
			l.warn("loads keep being discarded, since their callers leave while they use data of the request; "+
				"put plain values in the context, not pointers or maps", err)
		}
		fallthrough
	case errAbandoned:
		l.discard(l.flights, err)
		return
	default:
		if l.counters.loadErrors.Add(1); l.refresh && l.ctx.Err() == nil && l.counters.failedRefreshes.Add() {
			l.warn("a refresh failed, so the old value is served on", err)
		}
	}
	if err == l.scheduler.errTimeout && l.counters.loadTimeouts.Add() { //nolint:errorlint // likewise
		l.warn("a load outlasted LoadTimeout; a loader that ignores its context keeps one of MaxLoads places until it returns", err)
	}
	if l.loader.many != nil && (l.meansNotFound(err) || errors.As(err, new(*batchError))) {
		// One row of the batch is missing, and those who joined may want another.
		if l.call.shared && len(l.flights) > 1 {
			err = fmt.Errorf("%v; it must leave a missing row out of its map", err) // which must not pass for any caller's "not found"
		}
		err = &batchError{l.name, err}
		for _, f := range l.flights {
			f.leaderOnly = true
		}
	}
	l.fail(l.flights, err)
}
