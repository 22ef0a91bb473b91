package faults_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/heaptest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/tiered"
)

func TestAnInvalidationInAnOutageHoldsAtOnceAndReachesPeers(t *testing.T) {
	type scenario struct{ outage, how string }
	cases := map[string]scenario{}
	for how := range invalidations {
		cases["refused/"+how] = scenario{"refused", how}
	}
	for _, name := range []string{"black hole", "slow", "frozen"} {
		cases[name+"/Delete"], cases[name+"/Set"] = scenario{name, "Delete"}, scenario{name, "Set"}
	}
	each(t, cases, func(t *testing.T, c scenario) {
		w := newNetwork(t)
		writer, peer := w.behindProxy(t), w.beside(t)
		warm(w.direct, []int{1}, writer, peer)
		end := outages[c.outage](w)

		w.db.write(1)
		if err := invalidations[c.how](writer, 1); c.how == "Update" {
			must(t, err)
		} else {
			expectError(t, err, tiered.ErrDeferred)
		}
		writer.expectCurrent("right after the write", 1)
		time.Sleep(settlingTime + redisTimeout) // so that no second delete stands in for the retry
		equal(t, "pending invalidations", writer.Stats().PendingInvalidations, 1)

		end()
		finishesWithin(t, recoveryTime, "the peer to see the write", func() error {
			for {
				if version, err := peer.rows.Get(ctx, 1, peer.load); version == 2 || err != nil {
					return err
				}
				if version, err := writer.rows.Get(ctx, 1, writer.load); version != 2 {
					return errors.Join(err, errors.New("the writer lost its own write as Redis came back"))
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
		writer.awaitDelivered()
		writer.expectCurrent("after the outage", 1)
	})
}

func TestAWriterDistrustsRedisUntilItsInvalidationIsTaken(t *testing.T) {
	each(t, invalidations, func(t *testing.T, invalidate invalidation) {
		w := newNetwork(t)
		writer := w.behindProxy(t, noSecondDelete)
		warm(w.direct, []int{1}, writer)
		// Reads and heartbeats pass. Only an invalidation holds its item, such as "k6:rows:1".
		for _, item := range []string{"k6:rows:1", "t5:row:1", "c4:rows"} {
			w.HoldRequests(redistest.Sending(item))
		}
		w.db.write(1)
		_ = invalidate(writer, 1) // deferred
		for range 3 {
			writer.expectCurrent("while Redis has the old value", 1)
			time.Sleep(maxStaleness / 2)
		}
		equal(t, "pending invalidations", writer.Stats().PendingInvalidations, 1)
	})
}

// It runs alone, since it measures the heap.
func TestAMillionFailedDeletesStayInBoundedMemoryAndNoneIsLost(t *testing.T) {
	const deletes, step, bound = 1_000_000, 10_000, 48 << 20
	w := newNetwork(t)
	writer, peer := w.behindProxy(t), w.beside(t)
	watched := []int{0, 1, 100_000, deletes / 2, deletes - 1}
	warm(w.direct, watched, writer, peer)
	w.Refuse(redistest.All)
	writer.awaitBreaker()

	for _, id := range watched {
		w.db.write(id)
	}
	before, peak := heaptest.Live(), int64(0)
	for from := 0; from < deletes; from += step {
		expectError(t, writer.rows.Delete(ctx, span(from, from+step)...), tiered.ErrDeferred)
		if from%(10*step) == 0 {
			peak = max(peak, heaptest.Live()-before)
		}
	}
	peak = max(peak, heaptest.Live()-before)
	t.Logf("the heap grew by at most %d KiB, and %d invalidations are pending", peak>>10, writer.Stats().PendingInvalidations)
	if peak > bound {
		t.Fatalf("the heap grew by %d bytes, and the bound is %d", peak, bound)
	}
	writer.expectCurrent("in the outage", watched...)
	w.Heal()
	within(t, recoveryTime, "Redis to take them", func() bool { return writer.Stats().PendingInvalidations == 0 })
	peer.awaitConfirmed()
	peer.expectCurrent("after the outage", watched...)
	writer.expectCurrent("after the outage", watched...)
}

func TestTooManyFailedTagDeletesLoseNone(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	writer, peer := w.behindProxy(t), w.beside(t)
	warm(w.direct, []int{1, 2}, writer, peer)
	w.Refuse(redistest.All)
	writer.awaitBreaker()
	w.db.write(1)
	w.db.write(2)
	expectError(t, writer.Delete(ctx, tiered.Tags(tagOf(1)), manyTags(20_000), tiered.Tags(tagOf(2))), tiered.ErrDeferred)
	equal(t, "pending invalidations", writer.Stats().PendingInvalidations, 1)
	writer.expectCurrent("in the outage", 1, 2)
	w.Heal()
	writer.awaitDelivered()
	peer.awaitConfirmed()
	peer.expectCurrent("after the outage", 1, 2)
}

// pendingWrite returns a cut-off node that owes Redis a delete of row 1, and a peer that has the old row.
func pendingWrite(t *testing.T) (w *network, writer, peer *node) {
	w = newNetwork(t)
	writer, peer = w.behindProxy(t), w.beside(t)
	warm(w.direct, []int{1}, peer)
	w.Blackhole(redistest.All)
	w.db.write(1)
	expectError(t, writer.rows.Delete(ctx, 1), tiered.ErrDeferred)
	return w, writer, peer
}

func TestShutdownDeliversPendingInvalidations(t *testing.T) {
	t.Parallel()
	w, writer, peer := pendingWrite(t)
	done := background(func() error { return writer.Shutdown(t.Context()) })
	redistest.Eventually(t, "the cache to close", func() bool {
		_, _, err := writer.rows.GetIfPresent(ctx, 2)
		return errors.Is(err, tiered.ErrClosed)
	})
	writer.awaitBreaker()
	equal(t, "calls of Shutdown that returned in the outage", len(done), 0)
	w.Heal()
	must(t, await(t, done))
	peer.awaitConfirmed()
	peer.expectCurrent("after the shutdown", 1)
}

func TestClosingInAnOutageEndsPromptlyAndReportsTheLoss(t *testing.T) {
	each(t, map[string]func(*node) error{
		"Close": func(n *node) error { return n.Close() },
		"Shutdown": func(n *node) error {
			limited, cancel := context.WithTimeout(ctx, redisTimeout)
			defer cancel()
			return n.Shutdown(limited)
		},
	}, func(t *testing.T, stop func(*node) error) {
		_, writer, _ := pendingWrite(t)
		var err error
		finishesWithin(t, 4*redisTimeout, "closing", func() error { err = stop(writer); return nil })
		expectError(t, err, tiered.ErrDeferred)
	})
}

func TestAPublisherRetriesThroughAnOutage(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	peer := w.beside(t)
	warm(w.direct, []int{1}, peer)
	w.Refuse(redistest.All)
	publisher, err := invalidate.NewPublisher(w.Client(t), namespace, invalidate.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	w.db.write(1)
	expectError(t, publisher.Delete(ctx, invalidate.Keys("rows", 1)), tiered.ErrDeferred)
	w.Heal()
	must(t, await(t, background(func() error { return publisher.Shutdown(t.Context()) })))
	peer.awaitConfirmed()
	peer.expectCurrent("after the outage", 1)
}
