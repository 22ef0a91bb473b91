package remote

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// share is one partition's part of a round trip, which sends in this order:
//
//	invalidate.lua   the invalidations
//	HMGET            the partition's state
//	swap.lua         fills, renewals, and leases in place of an entry
//	SET NX           leases on absent keys
//	MGET             the entries, which also shows who has each lease
//	HMGET            the fences of tags that the node has to ask about
//	TIME             once, if some share needs it
type share struct {
	store *redisStore
	trip  *redisx.Trip
	*Partition
	tasks []*redisx.Task
	again *[]*redisx.Task // those of all shares that need another round trip

	// What the node knew when it sent the share.
	known
	now            int64
	sent, received mono.Time

	invalidations
	swaps
	reads
}

var background = context.Background()

// exchange makes one round trip for a batch.
func (s *redisStore) exchange(trip *redisx.Trip, tasks []*redisx.Task) (again []*redisx.Task) {
	if len(s.namespace.partitions) > 1 {
		slices.SortStableFunc(tasks, func(a, b *redisx.Task) int { return cmp.Compare(partitionOf(a).Index, partitionOf(b).Index) })
	}
	var shares []*share
	cmds, needsTime := make([]redis.Cmder, 0, 4), false
	for rest := tasks; len(rest) > 0; {
		n, p := 1, partitionOf(rest[0])
		for n < len(rest) && partitionOf(rest[n]) == p && !isAlone(rest[0]) && !isAlone(rest[n]) {
			n++
		}
		sh := &share{store: s, trip: trip, Partition: p, tasks: rest[:n], again: &again}
		rest = rest[n:]
		if err := p.unavailable(); err != nil {
			for _, t := range sh.tasks {
				t.Err = err
			}
			continue
		}
		shares, cmds = append(shares, sh), sh.plan(cmds, len(tasks))
		needsTime = needsTime || sh.needsTime()
	}
	if len(cmds) == 0 {
		return nil
	}
	var clock *redis.TimeCmd
	if needsTime {
		clock = redis.NewTimeCmd(background, timeCommand...)
		cmds = append(cmds, clock)
	}
	trip.Send(cmds...)
	sent, received := trip.Sent, trip.Received
	for _, sh := range shares {
		sh.sent, sh.received = sent, received
		sh.concludeInvalidations()
		sh.concludeSwaps()
		if len(sh.readers) > 0 && clock != nil {
			sh.concludeReads(clock.Err(), serverClock{clock.Val().UnixMilli(), sent, received})
		} else if len(sh.readers) > 0 {
			sh.concludeReads(nil, sh.clock)
		}
	}
	return again
}

var timeCommand = []any{"time"}

func (sh *share) plan(cmds []redis.Cmder, batch int) []redis.Cmder {
	sh.known = sh.witness.known()
	sh.now = sh.clock.toServer(mono.Now())
	for _, t := range sh.tasks {
		switch work := t.Work.(type) {
		case *Invalidation:
			sh.invs = append(sh.invs, work)
		case *Op:
			if work.step > readFences {
				sh.planFinish(work)
			} else {
				sh.planRead(work, batch)
			}
		}
	}
	return sh.readCommands(sh.swapCommand(sh.stateCommand(sh.invalidateCommand(cmds))))
}

func partitionOf(t *redisx.Task) *Partition {
	if op, ok := t.Work.(*Op); ok {
		return op.Key.partition
	}
	return t.Work.(*Invalidation).Partition
}

func aloneFlag(t *redisx.Task) *bool {
	if op, ok := t.Work.(*Op); ok {
		return &op.alone
	}
	return &t.Work.(*Invalidation).alone
}

func isAlone(t *redisx.Task) bool { return *aloneFlag(t) }

func (sh *share) repeat(t *redisx.Task) { *sh.again = append(*sh.again, t) }

// fail deals with a task whose command got an error. So that a key which Redis
// refuses fails no other, the tasks that shared its command are repeated one by one.
func (sh *share) fail(t *redisx.Task, err error) {
	switch {
	case errors.Is(err, errUnvouched) || sh.trip.Retry(sh.route, err):
		sh.repeat(t)
	case !blamesKeys(err):
		t.Err = err
	case len(sh.tasks) > 1:
		*aloneFlag(t) = true
		sh.repeat(t)
	default:
		t.Err = sh.store.faults.refusedKey(err)
	}
}
