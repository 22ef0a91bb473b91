package tiered

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
)

// guardBatch keeps each question to the guard well within RedisTimeout.
const guardBatch = 4096

// screen ends the flights whose keys the guard has never seen, before they take
// a lease, and asks Redis for leases on the others. It returns those still open.
func (j fetch[K, V]) screen(flights []*flight[K, V]) []*flight[K, V] {
	flights, absent := split(flights, func(f *flight[K, V]) bool { return f.op.Status == remote.Absent })
	var passed []*flight[K, V]
	var err error
	trusted := !j.scope.GuardPending()
	j.outdateGuard(absent)
	for batch := range slices.Chunk(absent, guardBatch) {
		var maybe []bool
		if trusted {
			_, end := j.node.trace(j.caller, Span{OperationGuard, j.name, len(batch)})
			maybe, err = j.askGuard(keysOf(batch))
			trusted = err == nil
			end(err)
		}
		for i, f := range batch {
			if !trusted || maybe[i] {
				passed = append(passed, f)
			} else {
				j.counters.guardRejections.Add(1)
				j.endWithError(f, &notFoundError{notFoundMeaning: &j.notFound})
			}
		}
	}
	if errors.Is(err, redisx.ErrTimeout) {
		return append(flights, passed...) // to load without a lease, rather than wait for Redis twice
	}
	return append(flights, j.read(passed)...)
}

// outdateGuard tells the guard of the last Clear, which may announce rows that were inserted behind its back.
func (j fetch[K, V]) outdateGuard(absent []*flight[K, V]) {
	cleared := j.scope.ClearSettles()
	for _, f := range absent {
		cleared = max(cleared, f.op.Cleared)
	}
	if cleared != 0 {
		j.opts.Guard.Outdate(time.Now().Add(cleared.Sub(mono.Now())))
	}
}

func (c *Cache[K, V]) askGuard(keys []K) ([]bool, error) {
	ctx, cancel := context.WithTimeoutCause(c.ctx, c.node.opts.RedisTimeout, redisx.ErrTimeout)
	defer cancel()
	return c.opts.Guard.MayContain(ctx, keys...)
}
