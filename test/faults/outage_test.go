package faults_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote"
	"github.com/tiercache/tiercache/tiered"
)

// outage makes Redis unusable for the nodes behind the proxy, and returns what ends that.
type outage func(*network) (end func())

var outages = map[string]outage{
	"refused":    func(w *network) func() { w.Refuse(redistest.All); return w.Heal },
	"black hole": func(w *network) func() { w.Blackhole(redistest.All); return w.Heal },
	"slow":       func(w *network) func() { w.Delay(redistest.All, 4*redisTimeout); return w.Heal },
	"frozen":     func(w *network) func() { w.server.Freeze(); return w.server.Thaw },
	"killed":     func(w *network) func() { w.server.Stop(); return w.server.Restart },
}

// waits is a Tracer that counts, for each read, the calls to Redis that kept it waiting in vain.
type waits struct{ before func(tiered.Span) }

type waitsKey struct{}

func countWaits(n *tiered.NodeOptions, _ *options) { n.Tracer = waits{} }

func (w waits) Start(ctx context.Context, span tiered.Span) (context.Context, func(error)) {
	if w.before != nil {
		w.before(span)
	}
	began := time.Now()
	return ctx, func(err error) {
		count, counted := ctx.Value(waitsKey{}).(*atomic.Int64)
		if counted && span.Operation != tiered.OperationLoad && err != nil && time.Since(began) >= redisTimeout && !errors.Is(err, remote.ErrUnavailable) {
			count.Add(1)
		}
	}
}

// timeoutsOf reads a row, and returns how many timeouts the read sat through.
func (n *node) timeoutsOf(id int) (int64, error) {
	var count atomic.Int64
	version, err := n.rows.Get(context.WithValue(ctx, waitsKey{}, &count), id, n.load)
	if want := n.db.version(id); err == nil && version != want {
		err = fmt.Errorf("row %d has version %d, want %d", id, version, want)
	}
	return count.Load(), err
}

func TestNoReadFailsOrSitsThroughTwoTimeouts(t *testing.T) {
	each(t, outages, func(t *testing.T, begin outage) {
		w := newNetwork(t)
		n := w.behindProxy(t, countWaits)
		finishLoad := n.slowLoad(-1)
		begin(w)
		must(t, finishLoad())

		// go-redis alone would hold each of these for five seconds.
		readAll := func(ids []int, allowed int64) func() error {
			return func() error {
				errs := make([]error, len(ids))
				var readers sync.WaitGroup
				for i, id := range ids {
					readers.Go(func() {
						timeouts, err := n.timeoutsOf(id)
						if errs[i] = err; timeouts > allowed {
							errs[i] = fmt.Errorf("a read sat through %d timeouts, want at most %d", timeouts, allowed)
						}
					})
				}
				readers.Wait()
				return errors.Join(errs...)
			}
		}
		finishesWithin(t, 2*redisTimeout, "reads as the outage begins", readAll(span(0, 50), 1))
		n.awaitBreaker()
		must(t, readAll(span(50, 100), 0)())
		rows, err := n.rows.GetMany(ctx, span(100, 200), n.loadMany)
		must(t, err)
		equal(t, "rows of a batch", len(rows), 100)
		equal(t, "a row that no tier has", n.cached(200), 0)
	})
}

func TestAReadThatComesFirstSitsThroughOneTimeout(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	n := w.behindProxy(t, countWaits)
	// Heartbeats pass, so the breaker stays closed and spares the read nothing.
	w.HoldReplies(redistest.Sending(entryKey(1)))
	n.awaitConfirmed()
	redistest.Eventually(t, "a read to meet the fault", func() bool {
		timeouts, err := n.timeoutsOf(1)
		must(t, err)
		if timeouts > 1 {
			t.Fatalf("a read sat through %d timeouts", timeouts)
		}
		return timeouts == 1
	})
}

func TestAHotKeyCostsOneLoadASecondInAnOutage(t *testing.T) {
	each(t, outages, func(t *testing.T, begin outage) {
		w := newNetwork(t)
		n := w.behindProxy(t)
		began := time.Now()
		begin(w)
		for time.Since(began) < 3*time.Second {
			n.expectCurrent("in the outage", 1)
			time.Sleep(time.Millisecond)
		}
		loads, limit := n.rows.Stats().Loads, uint64(time.Since(began)/maxStaleness)+1
		if loads < 2 || loads > limit {
			t.Fatalf("%d loads in %v, want 2 to %d", loads, time.Since(began), limit)
		}
		n.awaitLog(saysDown)
		equal(t, "lines since the outage began", n.log.count(saysDown), n.log.count(saysBack)+1)
	})
}

// expectCachingToResume reads a row until a node with no local tier finds it in Redis.
func expectCachingToResume(t *testing.T, n, witness *node, id int) {
	t.Helper()
	finishesWithin(t, recoveryTime, "caching to resume", func() error {
		for t.Context().Err() == nil {
			if _, err := n.rows.Get(ctx, id, n.load); err != nil {
				return err
			}
			if _, found, err := witness.rows.GetIfPresent(ctx, id); found || err != nil {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
		return nil
	})
}

func TestCachingResumesWithinTwoSeconds(t *testing.T) {
	each(t, outages, func(t *testing.T, begin outage) {
		w := newNetwork(t)
		n, witness := w.primed(w.behindProxy(t)), w.beside(t, noLocalTier)
		end := begin(w)
		n.get(1) // this read may still land, and take a lease
		n.awaitBreaker()
		time.Sleep(maxStaleness)
		end()
		expectCachingToResume(t, n, witness, 1)
		n.awaitLog(saysBack)
	})
}

func TestCachingResumesThoughEveryPooledConnectionIsHalfOpen(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	client := w.Client(t)
	n, witness := join(t, client, w.db), w.beside(t, noLocalTier)
	// The application's own commands have filled the pool.
	var commands sync.WaitGroup
	for range 20 {
		commands.Go(func() { client.BLPop(ctx, time.Second, "empty") })
	}
	commands.Wait()
	w.HalfOpen(redistest.All)
	n.awaitLog(saysDown)
	expectCachingToResume(t, n, witness, 1)
}

func TestANodeStartsWhileRedisIsDown(t *testing.T) {
	each(t, outages, func(t *testing.T, begin outage) {
		w := newNetwork(t)
		witness := w.beside(t, noLocalTier)
		end := begin(w)
		client := w.Client(t)
		finishesWithin(t, 2*redisTimeout, "NewNode", func() error {
			other, err := tiered.NewNode(client, namespace, tiered.NodeOptions{Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = other.Close() })
			return nil
		})
		n := startNode(t, client, w.db, countWaits)
		timeouts, err := n.timeoutsOf(1)
		must(t, err)
		equal(t, "timeouts of the first read", timeouts, 0)
		equal(t, "lines about the outage", n.log.count(saysDown), 1)
		end()
		expectCachingToResume(t, n, witness, 2)
		n.awaitHealthy()
	})
}

func outageStaleness(d time.Duration) setting {
	return func(n *tiered.NodeOptions, _ *options) { n.OutageStaleness = d }
}

func TestOutageStalenessServesLocallyUntilRedisIsBack(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	writer, n := w.beside(t), w.behindProxy(t, outageStaleness(time.Hour))
	warm(w.direct, span(1, 4), n)
	w.Refuse(redistest.All)
	n.awaitBreaker()
	writer.change(1, byDelete)
	time.Sleep(2 * maxStaleness)
	equal(t, "a row that a peer changed", n.get(1), 1)
	equal(t, "an untouched row", n.get(2), 1)
	equal(t, "loads", n.rows.Stats().Loads, 0)

	w.db.write(3)
	expectError(t, n.rows.Delete(ctx, 3), tiered.ErrDeferred)
	n.expectCurrent("after the node's own write", 3)

	w.Heal()
	n.awaitConfirmed()
	n.expectCurrent("after the outage", 1, 2, 3)
}

func TestOutageStalenessEnds(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	n := w.behindProxy(t, outageStaleness(2*time.Second))
	warm(w.direct, []int{1}, n)
	w.Refuse(redistest.All)
	n.get(2)
	w.db.write(1)
	w.db.write(2)
	time.Sleep(2 * time.Second)
	n.expectCurrent("after OutageStaleness", 1, 2)
}

func TestOutageStalenessDoesNotCoverALostSubscription(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	writer, n := w.beside(t), w.behindProxy(t, outageStaleness(time.Hour), patient)
	warm(w.direct, []int{1}, n)
	w.Blackhole(redistest.Subscribers)
	writer.change(1, byDelete)
	time.Sleep(maxStaleness)
	n.expectCurrent("after MaxStaleness", 1)
}
