package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func sortedKeys(rows map[int]row) string { return fmt.Sprint(slices.Sorted(maps.Keys(rows))) }

func TestGetManyLoadsOnlyWhatNobodyHasOrIsLoading(t *testing.T) {
	t.Parallel()
	var db database
	a, b := newPair(t, rowOptions{})
	version(t, a, &db, 1)
	version(t, b, &db, 2)
	g := newGate(t)
	for id, c := range map[int]*rowCache{3: a, 4: b} {
		startGet(c, id, gated(g, db.load))
		g.await(t)
	}
	asked := make(chan []int, 10)
	pending := start(func() (map[int]row, error) {
		return a.GetMany(ctx, []int{1, 2, 3, 4, 5, 5, -6, 1}, func(ctx context.Context, ids []int) (map[int]row, error) {
			asked <- ids
			return db.loadMany(ctx, ids)
		})
	})
	equal(t, "keys loaded", fmt.Sprint(receive(t, asked)), "[5 -6]")
	redistest.Eventually(t, "the batch has filled its own keys before it waits", func() bool { return cached(t, b, 5) == 1 })
	g.open()
	o := receive(t, pending)
	must(t, o.err)
	equal(t, "keys returned", sortedKeys(o.value), "[1 2 3 4 5]")

	_, err := b.Get(ctx, -6, db.load)
	equal(t, "the omitted key is not found", errors.Is(err, tiered.ErrNotFound), true)
	equal(t, "queries", db.queries.Load(), 5)
}

func TestGetManyReturnsItsHitsWithTheLoadersError(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{})
		version(t, c, &db, 1)
		broken := errors.New("broken")
		db.failWith(broken)
		rows, err := c.GetMany(ctx, []int{2, 1}, db.loadMany)
		equal(t, "error", err, broken)
		equal(t, "keys returned", sortedKeys(rows), "[1]")

		rows, err = c.GetMany(ctx, nil, db.loadMany)
		must(t, err)
		equal(t, "rows for no keys", len(rows), 0)
	})
}

func TestGetManyTakesAHundredThousandKeys(t *testing.T) {
	t.Parallel()
	var db database
	server := redistest.StartReal(t)
	ids := span(0, 100000)
	for range 2 {
		rows, err := newRows(t, server.Client(t), rowOptions{LoadTimeout: tiered.Off}).GetMany(ctx, ids, db.loadMany)
		must(t, err)
		for _, id := range ids {
			if rows[id].ID != id || rows[id].Version != 1 {
				t.Fatalf("row %d is %v", id, rows[id])
			}
		}
	}
	equal(t, "queries", db.queries.Load(), 1)
}

func TestOverlappingBatchesLoadEachKeyOnce(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		const keys, seed = 120, 1
		var loads [keys]atomic.Int64
		query := tiered.Rows(func(_ context.Context, ids []int) (rows []row, _ error) {
			for _, id := range ids {
				loads[id].Add(1)
				rows = append(rows, row{ID: id})
			}
			return rows, nil
		}, func(r row) int { return r.ID })
		one := func(ctx context.Context, id int) (row, error) {
			rows, err := query(ctx, []int{id})
			return rows[id], err
		}
		random := rand.New(rand.NewPCG(seed, seed))
		var calls []func()
		for range 3 {
			c := newRows(t, newClient(), rowOptions{MaxLoads: 2})
			for range 4 {
				ids := random.Perm(keys)[:keys/2]
				calls = append(calls, func() {
					if rows, err := c.GetMany(ctx, ids, query); err != nil || len(rows) != len(ids) {
						t.Errorf("got %d rows and %v", len(rows), err)
					}
				}, func() {
					if r, err := c.Get(ctx, ids[0], one); err != nil || r.ID != ids[0] {
						t.Errorf("got %v and %v", r, err)
					}
				})
			}
		}
		var callers sync.WaitGroup
		for _, call := range calls {
			callers.Go(call)
		}
		callers.Wait()
		for id := range loads {
			if n := loads[id].Load(); n > 1 {
				t.Errorf("key %d was loaded %d times", id, n)
			}
		}
	})
}
