package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/remote"
	"github.com/tiercache/tiercache/tiered"
)

// slowly is a loader that takes so long, by the clock of the test's bubble.
func slowly(db *database, took time.Duration) func(context.Context, int) (row, error) {
	return func(ctx context.Context, id int) (row, error) {
		time.Sleep(took)
		return db.load(ctx, id)
	}
}

func TestOnlyALoadThatCouldNotEndInTimeIsRefused(t *testing.T) {
	for _, test := range []struct {
		loadTime time.Duration
		refused  int64
	}{{20 * time.Millisecond, 0}, {time.Second, 2000}} {
		synctest.Test(t, func(t *testing.T) {
			var db database
			var refused atomic.Int64
			var callers sync.WaitGroup
			c, load := newRows(t, nil, rowOptions{}), slowly(&db, test.loadTime)
			_, err := c.Get(ctx, 1<<20, load)
			must(t, err)
			for id := range 64 + 12000 {
				callers.Go(func() {
					if _, err := c.Get(ctx, id, load); errors.Is(err, tiered.ErrOverloaded) {
						refused.Add(1)
					}
				})
			}
			callers.Wait()
			time.Sleep(test.loadTime) // for the loaders that outlasted their timeout
			equal(t, fmt.Sprint("refusals with loads of ", test.loadTime), refused.Load(), test.refused)
		})
	}
}

func TestLoadersWorkForCallersWhoStillWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		var answered, forNobody atomic.Int64
		var callers sync.WaitGroup
		c := newRows(t, nil, rowOptions{MaxLoads: 8})
		for id := range 5000 { // 1,000 a second, of which the loaders can do 400
			time.Sleep(time.Millisecond)
			callers.Go(func() {
				caller, leave := context.WithTimeout(ctx, 500*time.Millisecond+time.Microsecond)
				defer leave()
				if _, err := c.Get(caller, id, func(ctx context.Context, id int) (row, error) {
					if caller.Err() != nil {
						forNobody.Add(1)
					}
					return slowly(&db, 20*time.Millisecond)(ctx, id)
				}); err == nil {
					answered.Add(1)
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Second)
		equal(t, "loads that began for nobody", forNobody.Load(), 0)
		equal(t, "queued loads", c.Stats().QueuedLoads, 0)
		if answered.Load() < 5*400*95/100 {
			t.Fatalf("%d of %d loads reached a caller", answered.Load(), db.queries.Load())
		}
	})
}

func TestCallersWhoWaitAreNotStarvedByThoseWhoLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		var callers sync.WaitGroup
		c, load := newRows(t, nil, rowOptions{MaxLoads: 2}), slowly(&db, 10*time.Millisecond)
		for caller := range 20 {
			callers.Go(func() {
				for n := range 50 {
					patience := time.Second // ten times the queue
					if caller == 0 {
						patience = 50 * time.Millisecond
					}
					ctx, leave := context.WithTimeout(ctx, patience)
					if _, err := c.Get(ctx, 100*caller+n, load); err != nil && caller != 0 {
						t.Error(err)
					}
					leave()
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Second)
	})
}

func TestLoadDoesNotBeginIfItsCallerLeavesWhileItAsksRedisAgain(t *testing.T) {
	onFakeStore(t, rowOptions{MaxLoads: 1}, func(t *testing.T, c *rowCache, s *fakeStore) {
		var db database
		g := newGate(t)
		startGet(c, 1, gated(g, db.load))
		s.next(remote.Acquire).answer(remote.Result{Status: remote.Unavailable})
		caller, leave := context.WithCancel(ctx)
		start(func() (row, error) { return c.Get(caller, 2, db.load) })
		s.next(remote.Acquire).answer(remote.Result{Status: remote.Unavailable})
		time.Sleep(time.Millisecond)
		g.open()
		again := s.next(remote.Acquire)
		leave()
		synctest.Wait()
		again.answer(granted)
		s.next(remote.Release).answer(accepted)
		equal(t, "loads", db.queries.Load(), 1)
	})
}

func TestQueuedLoadGivesItsLeaseBackWhenItsLastCallerLeaves(t *testing.T) {
	onFakeStore(t, rowOptions{MaxLoads: 1}, func(t *testing.T, c *rowCache, s *fakeStore) {
		var db database
		g := newGate(t)
		running := startGet(c, 1, gated(g, db.load))
		s.next(remote.Acquire).answer(remote.Result{Status: remote.Unavailable})
		first, leaveFirst := context.WithCancel(ctx)
		second, leaveSecond := context.WithCancel(ctx)
		for _, caller := range []context.Context{first, second} {
			start(func() (row, error) { return c.Get(caller, 2, db.load) })
			synctest.Wait()
		}
		s.next(remote.Acquire).answer(granted)
		leaveFirst()
		s.expectSilence()
		leaveSecond()
		s.next(remote.Release).answer(accepted)
		g.open()
		equal(t, "version", versionFrom(t, running), 1)
		equal(t, "loads", db.queries.Load(), 1)
		equal(t, "load errors", c.Stats().LoadErrors, 0)
	})
}
