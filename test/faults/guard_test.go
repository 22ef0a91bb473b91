package faults_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/tiered"
)

func newFilter(t *testing.T, rdb redis.UniversalClient) *bloom.Filter[int] {
	filter, err := bloom.New[int](rdb, "ids", bloom.Options{Capacity: 1000, FalsePositiveRate: 1e-6})
	must(t, err)
	return filter
}

func onlyRowZero(yield func(int, error) bool) { yield(0, nil) }

// guarded returns a node whose guard turns away a row that was never written.
func guarded(t *testing.T, rdb redis.UniversalClient, db *database, settings ...setting) *node {
	t.Helper()
	filter := newFilter(t, rdb)
	n := join(t, rdb, db, append(settings, func(_ *tiered.NodeOptions, o *options) { o.Guard = filter })...)
	redistest.Eventually(t, "the guard to turn a row away", func() bool { return n.hides(-1) })
	return n
}

func (n *node) hides(id int) bool {
	_, err := n.rows.Get(ctx, id, n.load)
	if !errors.Is(err, tiered.ErrNotFound) {
		must(n.t, err)
	}
	return err != nil
}

func TestAnOutageHidesNoInsertedRow(t *testing.T) {
	each(t, outages, func(t *testing.T, begin outage) {
		w := newNetwork(t)
		must(t, newFilter(t, w.direct).Rebuild(ctx, onlyRowZero))
		writer, peer := guarded(t, w.Client(t), w.db), guarded(t, w.Client(t), w.db)
		must(t, w.direct.Save(ctx).Err())
		end := begin(w)
		for id, how := range map[int]string{1: "Delete", 2: "Set", 3: "Update"} {
			w.db.write(id)
			_ = invalidations[how](writer, id) // deferred
			writer.expectCurrent("on the writer after "+how, id)
			peer.expectCurrent("on a peer after "+how, id)
		}
		end()
		redistest.Eventually(t, "Redis to take the insertions", func() bool {
			writer.expectCurrent("on the writer as Redis comes back", 1, 2, 3)
			return writer.Stats().PendingInvalidations == 0
		})
		guarded(t, w.server.Client(t), w.db).expectCurrent("on a new node", 1, 2, 3)
	})
}

func TestARollbackHidesNoInsertedRow(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	must(t, newFilter(t, w.direct).Rebuild(ctx, onlyRowZero))
	writer, peer := guarded(t, w.server.Client(t), w.db, noSecondDelete), guarded(t, w.server.Client(t), w.db)
	must(t, w.direct.Save(ctx).Err())
	must(t, writer.rows.Update(ctx, 1, func(context.Context) error { return nil }))
	writer.awaitDelivered()
	w.server.Restart()
	awaitRepair(t, writer, peer)
	within(t, recoveryTime, "the peer to find the row", func() bool { return !peer.hides(1) })
}

func TestAGuardedReadSitsThroughOneTimeout(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	must(t, newFilter(t, w.direct).Rebuild(ctx, onlyRowZero))
	// Redis stops answering for the row just as the guard is asked. Heartbeats pass.
	var armed atomic.Bool
	n := guarded(t, w.Client(t), w.db, func(o *tiered.NodeOptions, _ *options) {
		o.Tracer = waits{before: func(span tiered.Span) {
			if span.Operation == tiered.OperationGuard && armed.CompareAndSwap(true, false) {
				w.HoldReplies(redistest.Sending("#bloom"))
				w.HoldReplies(redistest.Sending(":rows:"))
			}
		}}
	})
	armed.Store(true)
	for id := 1; armed.Load(); id++ {
		timeouts, err := n.timeoutsOf(id)
		must(t, err)
		if timeouts > 1 {
			t.Fatalf("a read sat through %d timeouts", timeouts)
		}
	}
}

// On Cluster a row's bits and its entry can be on different masters, so a
// failover can lose an insertion and no invalidation.
func TestAFailoverOfTheGuardsMasterHidesNoInsertedRow(t *testing.T) {
	t.Parallel()
	c, db := redistest.StartCluster(t, 1), &database{}
	first := c.Masters()[0]
	ids, unguarded := span(1, 40), join(t, c.Client(t), db)
	warm(c.Client(t), ids, unguarded)
	must(t, unguarded.Close())
	onFirst := strings.Join(first.Client(t).Keys(ctx, "*:rows:*").Val(), " ") + " "
	ids = slices.DeleteFunc(ids, func(id int) bool { return strings.Contains(onFirst, fmt.Sprintf(":rows:%d ", id)) })
	redistest.Eventually(t, "the guard to be built", func() bool { return newFilter(t, c.Client(t)).Rebuild(ctx, onlyRowZero) == nil })
	writer, peer := guarded(t, c.Client(t), db, noSecondDelete), guarded(t, c.Client(t), db)

	c.DetachReplicas(first)
	for _, id := range ids {
		writer.change(id, byDelete)
	}
	c.Failover(first)
	writer.awaitConfirmed()
	peer.awaitConfirmed()
	within(t, recoveryTime, "the peer to find every row", func() bool { return !slices.ContainsFunc(ids, peer.hides) })
}
