package tiered

import (
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

// After a failed load the next waits firstBackoff, doubling backoffDoublings times.
const (
	firstBackoff     = time.Second
	backoffDoublings = 4
)

// fill stores what was loaded or Set at began, and ends the flights. Their
// callers get the result even if an invalidation has destroyed the lease.
func (j fetch[K, V]) fill(flights []*flight[K, V], results []encoded[V], began mono.Time) {
	ops := requests(flights, remote.Fill)
	for i, f := range flights {
		r := &results[i]
		if r.life = r.life.SettlingAt(f.settles); r.fromSet {
			f.op.OwnWrite = j.scope.OwnWrite
		}
		// An invalidation that Redis has yet to take has left the lease standing.
		if f.lease != nil && j.scope.HasPending(f.place) {
			r.entry = nil
		}
		f.op.Entry, f.op.Tags, f.op.Lifetime, f.op.Life = r.entry, r.tags, r.life, r.life
		f.op.Failed = r.uncacheable != nil && !r.fromSet
	}
	j.send(j.caller, nil, OperationFill, ops)

	for i, f := range flights {
		r := &results[i]
		if r.err != nil {
			j.endWithError(f, r.err)
			continue
		}
		if r.uncacheable != nil && !r.fromSet && j.counters.uncacheable.Add() {
			j.warn("a value is served uncached", r.uncacheable)
		}
		refused := f.op.Status == remote.Refused && r.entry != nil
		if refused {
			j.counters.refusedFills.Add(1)
		}
		if r.life = f.op.Life; !r.fromSet && (f.op.Status != remote.Accepted || f.lease.Blind) {
			r.life = r.life.SettlingAt(j.scope.Settles(f.place, r.tags, began))
		}
		f.settles, f.leaderOnly = r.life.Settles, r.unshared
		if len(r.tags) > 0 && f.lease != nil && f.op.Status != remote.Accepted {
			// Redis may not have said when the tags settle, so joiners get the bound of an unleased load.
			f.settles = min(f.settles, began.Add(j.node.opts.MaxStaleness))
		}
		if r.entry == nil {
			r.life = remote.Lifetime{} // storing it removes what it was to replace
		}
		f.item = j.newItem(f, &r.content, f.op.Status == remote.Accepted)
		if j.reload {
			f.deferred = j.scope.Replaced(j.ctx, f.place, f.op.Status == remote.Accepted)
		}
		j.end(f, !refused)
	}
}

// fail gives the flights' leases back and ends them with err, or with an
// expired value where one may stand in.
func (j fetch[K, V]) fail(flights []*flight[K, V], err error) {
	// Neither a panic nor a close is hidden, and only a load that others could have shared speaks for them.
	counts := !flights[0].discarded && j.borrowed != nil
	standsIn := counts && j.opts.StaleIfError > 0 && !j.refresh && !j.reload && j.ctx.Err() == nil && !errors.As(err, new(*PanicError))
	backsOff := standsIn || counts && j.refresh
	failed := counts && !flights[0].leaderOnly && j.ctx.Err() == nil && err != ErrOverloaded //nolint:errorlint // a wrapped one is the loader's failure
	ops := requests(flights, remote.Release)
	for _, op := range ops {
		if op.Failed = failed; backsOff {
			op.Lifetime.Refresh = j.retryAfter(op.Lease.Failures)
		}
	}
	j.send(j.caller, nil, OperationRelease, ops)

	for _, f := range flights {
		if old := f.refreshing; old != nil && backsOff {
			failures := int(old.failures.Add(1)) - 1
			if f.lease != nil {
				failures = max(failures, f.lease.Failures)
			}
			old.refresh.Store(int64(j.retryAfter(failures)))
		}
		// That the lease was still good proves that nothing has invalidated the value
		// that stayed in Redis. For a refresh, that value may be newer than ours.
		fromRedis := f.op.Status == remote.Hit && !f.op.Value.Missing && !j.scope.HasPending(f.place)
		if backsOff && fromRedis && j.takeFound(f) || standsIn && f.op.Status == remote.Unavailable && j.standInFromLocal(f) {
			j.end(f, true)
		} else {
			j.endWithError(f, err)
		}
	}
}

func (j fetch[K, V]) retryAfter(failures int) mono.Time {
	backoff := firstBackoff
	if j.opts.RefreshAfter > 0 {
		backoff = min(backoff, j.opts.RefreshAfter)
	}
	return mono.Now().Add(backoff << min(failures, backoffDoublings))
}
