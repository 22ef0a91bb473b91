package tiered

import (
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
)

// guardBatch keeps each question to the guard well within RedisTimeout.
const guardBatch = 4096

// screen ends the flights whose keys the guard has never seen, before they take
// a lease, and asks Redis for leases on the others. It returns those still open.
func (j fetch[K, V]) screen(flights []*flight[K, V]) []*flight[K, V] {
	flights, absent := split(flights, func(f *flight[K, V]) bool { return f.op.Status == remote.Absent || j.node.localOnly })
	var passed []*flight[K, V]
	var err error
	trusted := !j.scope.OwesGuard()
	for batch := range slices.Chunk(absent, guardBatch) {
		var maybe []bool
		if trusted {
			maybe, err = j.askGuard(batch)
			trusted = err == nil
		}
		for i, f := range batch {
			if !trusted || maybe[i] {
				passed = append(passed, f)
			} else {
				j.counters.guardRejections.Add(1)
				j.endWithError(f, j.errMissing)
			}
		}
	}
	if errors.Is(err, redisx.ErrTimeout) {
		return append(flights, passed...) // to load without a lease, rather than wait for Redis twice
	}
	return append(flights, j.read(passed, remote.Acquire)...)
}

func (j fetch[K, V]) askGuard(flights []*flight[K, V]) ([]bool, error) {
	keys := keysOf(flights)
	_, end := j.node.trace(j.caller, Span{OperationGuard, j.name, len(keys)})
	maybe, err := redisx.Within(j.ctx, j.node.bus.RedisTimeout(), func(ctx context.Context) ([]bool, error) {
		return j.opts.Guard.MayContain(ctx, keys...)
	})
	end(err)
	return maybe, err
}

func keysOf[K comparable, V any](flights []*flight[K, V]) []K {
	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.key
	}
	return keys
}
