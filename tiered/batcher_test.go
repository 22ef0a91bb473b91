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

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// together runs a read for each id at once, and checks what it gets.
func together(t *testing.T, ids []int, get func(context.Context, int) (row, error)) {
	var callers sync.WaitGroup
	begin := make(chan struct{})
	for _, id := range ids {
		callers.Go(func() {
			<-begin
			if r, err := get(context.WithValue(ctx, tenantKey{}, "acme"), id); err != nil || r.ID != id {
				t.Errorf("row %d: got %v and %v", id, r, err)
			}
		})
	}
	close(begin)
	callers.Wait()
}

func TestConcurrentMissesShareQueries(t *testing.T) {
	for _, arrivalsEvery := range []time.Duration{0, 100 * time.Microsecond} {
		synctest.Test(t, func(t *testing.T) {
			var db database
			rows := newRows(t, nil, rowOptions{}).Batched(func(ctx context.Context, ids []int) (map[int]row, error) {
				if len(ids) > 500 || ctx.Value(tenantKey{}) != nil {
					t.Errorf("a batch has %d keys, and the tenant %v", len(ids), ctx.Value(tenantKey{}))
				}
				time.Sleep(time.Millisecond)
				return db.loadMany(ctx, ids)
			})
			together(t, span(0, 1000), func(ctx context.Context, id int) (row, error) {
				time.Sleep(time.Duration(id) * arrivalsEvery)
				return rows.Get(ctx, id)
			})
			if db.queries.Load() > 25 {
				t.Errorf("1,000 reads made %d queries", db.queries.Load())
			}
		})
	}
}

func TestLoneBatchedReadWaitsForNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		rows, began := newRows(t, nil, rowOptions{}).Batched(db.loadMany), time.Now()
		for id := range 20 {
			_, err := rows.Get(ctx, id)
			must(t, err)
		}
		_, err := rows.Get(ctx, -1)
		equal(t, "a missing row", errors.Is(err, tiered.ErrNotFound), true)
		equal(t, "the time taken", time.Since(began), 0)
	})
}

func TestBatchedKeysLoadOnceAcrossNodes(t *testing.T) {
	t.Parallel()
	var db database
	var loaded [300]atomic.Int64
	load := func(ctx context.Context, ids []int) (map[int]row, error) {
		for _, id := range ids {
			loaded[id].Add(1)
		}
		return db.loadMany(ctx, ids)
	}
	a, b := newPair(t, rowOptions{})
	readers, turn := []*tiered.Batcher[int, row]{a.Batched(load), b.Batched(load)}, atomic.Int64{}
	together(t, append(span(0, 300), span(0, 300)...), func(ctx context.Context, id int) (row, error) {
		return readers[turn.Add(1)%2].Get(ctx, id)
	})
	for id := range loaded {
		equal(t, "loads of a key", loaded[id].Load(), 1)
	}
}

func TestBatchTakesOneSlotAndGrowsWhileItWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		c, g := newRows(t, nil, rowOptions{MaxLoads: 1}), newGate(t)
		rows := c.Batched(db.loadMany)
		startGet(c, 1000, gated(g, db.load))
		g.await(t)
		leaving, leave := context.WithCancel(ctx)
		var reads []<-chan outcome[row]
		for id := range 50 {
			reads = append(reads, start(func() (row, error) { return rows.Get(ctx, id) }))
			start(func() (row, error) { return rows.Get(leaving, 100+id) })
			time.Sleep(20 * time.Millisecond)
		}
		equal(t, "queued loads", c.Stats().QueuedLoads, 1)
		leave()
		synctest.Wait()
		g.open()
		for _, read := range reads {
			equal(t, "version", versionFrom(t, read), 1)
		}
		equal(t, "queries", db.queries.Load(), 2)
		equal(t, "a row whose caller left", cached(t, c, 100), 0)
	})
}

func TestDueRefreshesAreBatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		rows := newRows(t, nil, rowOptions{RefreshAfter: time.Minute}).Batched(db.loadMany)
		together(t, span(0, 100), rows.Get)
		time.Sleep(time.Minute)
		db.write(span(0, 100)...)
		for want := range 2 {
			before := db.queries.Load()
			for id := range 100 {
				r, err := rows.Get(ctx, id)
				must(t, err)
				equal(t, "version", r.Version, 1+want)
			}
			time.Sleep(time.Second)
			equal(t, "queries", db.queries.Load()-before, int64(1-want))
		}
	})
}

func TestLoaderThatReadsItsOwnCacheThroughABatcherDoesNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		c := newRows(t, nil, rowOptions{MaxLoads: 1, LoadTimeout: tiered.Off})
		rows := c.Batched(db.loadMany)
		together(t, span(0, 5), func(ctx context.Context, id int) (row, error) {
			return c.Get(ctx, id, func(ctx context.Context, id int) (row, error) {
				_, err := rows.Get(ctx, 100+id)
				return row{ID: id}, err
			})
		})
	})
}

func TestBatchedReadInATransactionHasItsContext(t *testing.T) {
	t.Parallel()
	var db database
	c := newRows(t, redistest.Start(t).Client(t), rowOptions{})
	var tenant any
	rows := c.Batched(func(ctx context.Context, ids []int) (map[int]row, error) {
		tenant = ctx.Value(tenantKey{})
		return db.loadMany(ctx, ids)
	})
	must(t, c.Update(context.WithValue(ctx, tenantKey{}, "acme"), 1, func(ctx context.Context) error {
		_, err := rows.Get(ctx, 2)
		return err
	}))
	equal(t, "the tenant", tenant, "acme")
	equal(t, "the row in the cache", cached(t, c, 2), 0)
}

// inOneBatch starts reads while the cache's only slot is taken, and returns their outcomes.
func inOneBatch(t *testing.T, c *rowCache, steps ...func() (row, error)) (outcomes []outcome[row]) {
	g := newGate(t)
	startGet(c, 1000, gated(g, (&database{}).load))
	g.await(t)
	var reads []<-chan outcome[row]
	for _, step := range steps {
		reads = append(reads, start(step))
		time.Sleep(20 * time.Millisecond)
	}
	g.open()
	for _, read := range reads {
		outcomes = append(outcomes, receive(t, read))
	}
	return outcomes
}

func reading(rows *tiered.Batcher[int, row], id int) func() (row, error) {
	return func() (row, error) { return rows.Get(ctx, id) }
}

func TestOneCallersMissingRowIsNotAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newRows(t, nil, rowOptions{MaxLoads: 1})
		rows := c.Batched(func(context.Context, []int) (map[int]row, error) { return nil, tiered.ErrNotFound })
		got := inOneBatch(t, c, reading(rows, 1), reading(rows, -1))[0]
		errorSays(t, got.err, "leave a missing row out")
		equal(t, "it passes for not found", errors.Is(got.err, tiered.ErrNotFound), false)
	})
}

func TestBatchLoaderMayReadAKeyOfItsOwnBatchButNotInACircle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		var rows *tiered.Batcher[int, row]
		c := newRows(t, nil, rowOptions{MaxLoads: 1})
		parents := map[int]int{100: 10, 10: 1, 7: 7}
		rows = c.Batched(func(ctx context.Context, ids []int) (map[int]row, error) {
			for _, id := range ids {
				if parent, ok := parents[id]; ok {
					if _, err := rows.Get(ctx, parent); err != nil {
						return nil, err
					}
				}
			}
			return db.loadMany(ctx, ids)
		})
		for _, got := range inOneBatch(t, c, reading(rows, 100), reading(rows, 10), reading(rows, 1)) {
			must(t, got.err)
		}
		_, err := rows.Get(ctx, 7)
		errorSays(t, err, "itself loading")
	})
}

func TestBatchHasNoKeyTwiceAndTakesNoneLateInItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var batches []string
		c := newRows(t, nil, rowOptions{MaxLoads: 1, LoadTimeout: 400 * time.Millisecond})
		rows := c.Batched(func(ctx context.Context, ids []int) (map[int]row, error) {
			batches = append(batches, fmt.Sprint(ids))
			return (&database{}).loadMany(ctx, ids)
		})
		inOneBatch(t, c, reading(rows, 1), func() (row, error) { return row{}, c.Delete(ctx, 1) },
			reading(rows, 1), reading(rows, 2), reading(rows, 3), reading(rows, 4))
		equal(t, "the batches", fmt.Sprint(batches), "[[1] [1 2 3] [4]]")
	})
}
