package tiered_test

import (
	"context"
	"errors"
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
