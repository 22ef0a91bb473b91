package avalanche_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
)

// Reads arrive 2.5 times as fast as the loaders can answer. Time is counted in
// ticks, which are the same sleep as a load, so a slow machine stretches both.
func TestAFrozenRedisWastesNoLoads(t *testing.T) {
	long(t)
	t.Parallel()
	const (
		slots, readsPerTick = 8, 20
		tick, deadline      = 50 * time.Millisecond, 500 * time.Millisecond
		frozenTicks         = int(5 * time.Second / tick)
		graceTicks          = int(500 * time.Millisecond / tick)
		laterTicks          = 30
		heldRows            = (frozenTicks + graceTicks + laterTicks) * readsPerTick
	)
	runTrials(t, func(tr *trial) {
		db := tr.table(options{MaxLoads: slots})
		db.warm(span(0, heldRows))
		n := db.join()

		var callers sync.WaitGroup
		var loads, forNobody, answers, lateLoads, newAnswers atomic.Int64
		var frozen, graceOver atomic.Bool
		call := func(id int) {
			caller, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			var left atomic.Bool
			_, err := n.rows.Get(caller, id, func(context.Context, int) (int, error) {
				if loads.Add(1); left.Load() {
					forNobody.Add(1)
				}
				if id < heldRows && graceOver.Load() {
					lateLoads.Add(1)
				}
				time.Sleep(tick)
				return 0, nil
			})
			left.Store(true)
			if err == nil && frozen.Load() {
				answers.Add(1)
			} else if err == nil && id >= heldRows {
				newAnswers.Add(1)
			}
		}
		next := 0
		runTick := func() {
			for _, id := range span(next, next+readsPerTick) {
				callers.Go(func() { call(id) })
			}
			next += readsPerTick
			time.Sleep(tick)
		}

		var capacity int64
		tr.whileFrozen(func() {
			frozen.Store(true)
			defer frozen.Store(false)
			for range frozenTicks {
				// The first reads wait one RedisTimeout, as they may.
				if loads.Load() > 0 {
					capacity += slots
				}
				runTick()
			}
		})
		for range graceTicks {
			runTick()
		}
		graceOver.Store(true)
		for i := range laterTicks {
			callers.Go(func() { call(heldRows + i) })
			runTick()
		}
		callers.Wait()

		atLeast(tr, "loads that there was room for", capacity, int64(frozenTicks*slots*8/10))
		atLeast(tr, "answers while Redis was frozen", answers.Load(), capacity*9/10)
		// A caller can leave between the grant of a slot and the loader's first line. The next test is exact.
		atMost(tr, "loads begun after their caller had left", forNobody.Load(), slots)
		atMost(tr, "loads of rows that Redis holds, from half a second after its return", lateLoads.Load(), 0)
		atLeast(tr, "new rows answered in that time", newAnswers.Load(), laterTicks)
	})
}

// occupySlots holds every load slot of the node with a negative row, until release.
func (n *node) occupySlots() (release func()) {
	n.t.Helper()
	gate, open := context.WithCancel(n.t.Context())
	var running atomic.Int64
	var callers sync.WaitGroup
	for _, id := range span(-maxLoads, 0) {
		callers.Go(func() {
			_, _ = n.rows.Get(ctx, id, func(context.Context, int) (int, error) {
				running.Add(1)
				<-gate.Done()
				return 0, nil
			})
		})
	}
	redistest.Eventually(n.t, "every slot to be taken", func() bool { return running.Load() == maxLoads })
	return func() {
		open()
		callers.Wait()
	}
}

// abandon reads the rows while the slots are occupied, and gives up once each read is queued or refused.
func (n *node) abandon(ids []int, loads *atomic.Int64) {
	n.t.Helper()
	caller, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var returned atomic.Int64
	for _, id := range ids {
		go func() {
			defer returned.Add(1)
			_, _ = n.rows.Get(caller, id, func(context.Context, int) (int, error) {
				loads.Add(1)
				return 0, nil
			})
		}()
	}
	redistest.Eventually(n.t, "the loads to queue", func() bool {
		return n.rows.Stats().QueuedLoads+returned.Load() >= int64(len(ids))
	})
	giveUp()
	redistest.Eventually(n.t, "the callers to leave", func() bool { return returned.Load() == int64(len(ids)) })
}

func TestNoLoadBeginsForNobody(t *testing.T) {
	t.Parallel()
	for name, frozen := range map[string]bool{"Redis is frozen": true, "Redis is healthy": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.StartReal(t)
			n := tableOn(t, server, options{}).join()
			if frozen {
				server.Freeze()
			}
			release := n.occupySlots()
			var loads atomic.Int64
			n.abandon(span(0, 200), &loads)
			release()
			redistest.Eventually(t, "the queue to empty", func() bool { return n.rows.Stats().QueuedLoads == 0 })
			pause(100 * time.Millisecond) // a load may be on its way from the queue to the loader
			atMost(t, "loads for 200 callers that had left", loads.Load(), 0)
		})
	}
}

func TestAQueuedLoadAsksRedisAgainOnceItIsBack(t *testing.T) {
	long(t)
	t.Parallel()
	runTrials(t, func(tr *trial) {
		db, ids := tr.table(options{}), span(0, 200)
		db.warm(ids)
		n := db.join()
		var release func()
		var callers sync.WaitGroup
		var loads atomic.Int64
		tr.whileFrozen(func() {
			release = n.occupySlots()
			for _, id := range ids {
				callers.Go(func() {
					if n.get(id) {
						loads.Add(1)
					}
				})
			}
			redistest.Eventually(t, "the loads to queue", func() bool { return n.rows.Stats().QueuedLoads == int64(len(ids)) })
		})
		pause(500 * time.Millisecond)
		release()
		callers.Wait()
		atMost(tr, "loads of 200 rows that Redis holds, half a second after its return", loads.Load(), 0)
	})
}
