package tiered_test

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote"
	"github.com/tiercache/tiercache/tiered"
)

func TestMissingRowIsCachedAndMatchesBothErrors(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		gone := errors.New("gone")
		for name, tc := range map[string]struct{ option, returned, matches error }{
			"sql":     {nil, sql.ErrNoRows, sql.ErrNoRows},
			"ours":    {nil, tiered.ErrNotFound, sql.ErrNoRows},
			"wrapped": {gone, errors.Join(errors.New("query"), gone), gone},
		} {
			c := newCache(t, node, name, rowOptions{NotFoundErr: tc.option})
			for range 3 {
				_, err := c.Get(ctx, 1, func(context.Context, int) (row, error) { return row{}, tc.returned })
				if !errors.Is(err, tiered.ErrNotFound) || !errors.Is(err, tc.matches) {
					t.Fatalf("%s: got %v", name, err)
				}
			}
			equal(t, "loads", c.Stats().Loads, 1)
			equal(t, "not found", c.Stats().NotFound, 3)
			equal(t, "GetIfPresent", cached(t, c, 1), 0)
			must(t, c.Delete(ctx, 1))
			equal(t, "the inserted row", version(t, c, &database{}, 1), 1)
		}
	})
}

func TestLoadersErrorIsNotCached(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{})
		broken := errors.New("broken")
		db.failWith(broken)
		_, err := c.Get(ctx, 1, db.load)
		equal(t, "error", err, broken)
		db.failWith(nil)
		equal(t, "version", version(t, c, &db, 1), 1)
		equal(t, "load errors", c.Stats().LoadErrors, 1)
	})
}

func explode() { panic("boom") }

func TestLoaderThatPanicsOrExitsFailsItsCallersAndFreesTheKey(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		for word, die := range map[string]func(){"explode": explode, "Goexit": runtime.Goexit} {
			c := newCache(t, node, word, rowOptions{MaxLoads: 1})
			g := newGate(t)
			dying := func(context.Context, int) (row, error) {
				g.pass()
				die()
				return row{}, nil
			}
			reads := []<-chan outcome[row]{joinGet(t, c, 1, dying), joinGet(t, c, 1, dying)}
			g.open()
			for _, read := range reads {
				var panicked *tiered.PanicError
				err := receive(t, read).err
				equal(t, "is a PanicError", errors.As(err, &panicked), true)
				errorSays(t, err, word, "load_test.go")
			}
			equal(t, "version", version(t, c, &database{}, 1), 1)
		}
	})
}

func TestPanicInAnOptionsFunctionFailsTheRead(t *testing.T) {
	t.Parallel()
	c := newRows(t, nil, rowOptions{Tags: func(int, row) []string { panic("boom") }})
	_, err := c.Get(ctx, 1, (&database{}).load)
	errorSays(t, err, "boom")
}

func TestLoadTimeoutFreesCallersOfALoaderThatIgnoresIt(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{LoadTimeout: 300 * time.Millisecond})
		g := newGate(t)
		_, err := c.Get(ctx, 1, gated(g, db.load))
		equal(t, "is a deadline error", errors.Is(err, context.DeadlineExceeded), true)
		errorSays(t, err, "LoadTimeout")
		db.write(1)
		g.open()
		redistest.Eventually(t, "the row loads", func() bool {
			r, err := c.Get(ctx, 1, db.load)
			return err == nil && r.Version == 2
		})
	})
}

// A query that is cut short can look like one that found fewer rows.
func TestWhatALoaderReturnsAfterLoadTimeoutIsNotCached(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		c := newCache(t, node, "rows", rowOptions{LoadTimeout: time.Millisecond})
		for id := range 50 {
			_, err := c.GetMany(ctx, []int{id}, func(ctx context.Context, _ []int) (map[int]row, error) {
				<-ctx.Done()
				return map[int]row{}, nil
			})
			errorSays(t, err, "LoadTimeout")
		}
	})
}

// The loader's timer, its context's and the cache's fire in any order.
func TestLoaderThatReturnsAtItsDeadlineCancelsNoCaller(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := newRows(t, nil, rowOptions{})
		for id := range 2000 {
			_, err := c.Get(ctx, id, func(ctx context.Context, _ int) (row, error) {
				deadline, _ := ctx.Deadline()
				time.Sleep(time.Until(deadline))
				return row{}, context.DeadlineExceeded
			})
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got %v, want a deadline error", err)
			}
		}
	})
}

func TestMaxLoadsBoundsRunningLoaders(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{MaxLoads: 3})
		g := newGate(t)
		var reads []<-chan outcome[row]
		for id := range 20 {
			reads = append(reads, startGet(c, id, gated(g, db.load)))
		}
		redistest.Eventually(t, "17 loads wait", func() bool { return c.Stats().QueuedLoads == 17 && db.queries.Load() >= 3 })
		equal(t, "queries", db.queries.Load(), 3)
		g.open()
		for _, read := range reads {
			equal(t, "version", versionFrom(t, read), 1)
		}
		equal(t, "queued loads", c.Stats().QueuedLoads, 0)
	})
}

func TestNestedLoadersDoNotDeadlockOnOneSlot(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		caches := []*rowCache{newCache(t, node, "even", rowOptions{MaxLoads: 1}), newCache(t, node, "odd", rowOptions{MaxLoads: 1})}
		var loads atomic.Int64
		// Each row needs the two before it, which it asks for side by side.
		var fibonacci func(context.Context, int) (row, error)
		fibonacci = func(ctx context.Context, id int) (row, error) {
			if loads.Add(1); id < 2 {
				return row{Version: id}, nil
			}
			other := start(func() (row, error) { return caches[id%2].Get(ctx, id-2, fibonacci) })
			r, err := caches[(id-1)%2].Get(ctx, id-1, fibonacci)
			o := <-other
			return row{Version: r.Version + o.value.Version}, errors.Join(err, o.err)
		}
		var reads []<-chan outcome[row]
		for id := 20; id >= 0; id-- {
			reads = append(reads, startGet(caches[id%2], id, fibonacci))
		}
		equal(t, "the 20th number", versionFrom(t, reads[0]), 6765)
		equal(t, "loads", loads.Load(), 21)
	})
}

// The schedule:
//
//	outer load: takes the only slot
//	inner load: queues for it
//	outer load: joins the inner flight
func TestLoaderLendsItsSlotToAQueuedLoadThatItJoins(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{MaxLoads: 1})
		g := newGate(t)
		outer := startGet(c, 1, func(ctx context.Context, _ int) (row, error) {
			g.pass()
			return c.Get(ctx, 2, db.load)
		})
		g.await(t)
		inner := startGet(c, 2, db.load)
		redistest.Eventually(t, "the inner load waits", func() bool { return c.Stats().QueuedLoads == 1 })
		g.open()
		equal(t, "the outer read", versionFrom(t, outer), 1)
		equal(t, "the inner read", versionFrom(t, inner), 1)
		equal(t, "queries", db.queries.Load(), 1)
	})
}

// Each node's only slot goes to a loader that needs a key which the other node
// has leased and queued.
func TestNestedLoadersDoNotDeadlockAcrossNodes(t *testing.T) {
	t.Parallel()
	var db database
	a, b := newPair(t, rowOptions{MaxLoads: 1, LoadTimeout: 10 * remote.LeaseTime})
	g := newGate(t)
	var reads []<-chan outcome[row]
	for i, c := range []*rowCache{a, b} {
		reads = append(reads, startGet(c, i, func(ctx context.Context, _ int) (row, error) {
			g.pass()
			return c.Get(ctx, 11-i, db.load)
		}))
		g.await(t)
		reads = append(reads, startGet(c, 10+i, db.load))
		redistest.Eventually(t, "a load waits", func() bool { return c.Stats().QueuedLoads == 1 })
	}
	g.open()
	for _, read := range reads {
		equal(t, "version", versionFrom(t, read), 1)
	}
	equal(t, "queries", db.queries.Load(), 2)
}

func TestLoaderAskingForItsOwnKeyGetsAnError(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		c := newCache(t, node, "rows", rowOptions{})
		var circular func(context.Context, int) (row, error)
		circular = func(ctx context.Context, id int) (row, error) { return c.Get(ctx, 1-id, circular) }
		errorSays(t, receive(t, startGet(c, 0, circular)).err, "itself loading")
	})
}

func TestLentSlotStaysTakenAfterItsLenderHasGivenUp(t *testing.T) {
	t.Parallel()
	var db database
	c := newRows(t, nil, rowOptions{MaxLoads: 1})
	g := newGate(t)
	impatient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	outer := startGet(c, 1, func(ctx context.Context, _ int) (row, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer context.AfterFunc(impatient, cancel)()
		return c.Get(ctx, 2, gated(g, db.load))
	})
	g.await(t)
	giveUp()
	equal(t, "the outer read's error", receive(t, outer).err, context.Canceled)

	next := startGet(c, 3, db.load)
	redistest.Eventually(t, "the next load waits", func() bool { return c.Stats().QueuedLoads == 1 })
	g.open()
	equal(t, "the next read", versionFrom(t, next), 1)
}
