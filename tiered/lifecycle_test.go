package tiered_test

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestConstructorsNameEveryBadOption(t *testing.T) {
	t.Parallel()
	_, err := tiered.NewNode(nil, "", tiered.NodeOptions{MaxStaleness: 5, OutageStaleness: 2, RedisTimeout: tiered.Off})
	errorSays(t, err, "namespace", "MaxStaleness is 5ns", "OutageStaleness is 2ns", "RedisTimeout cannot be Off")
	_, err = tiered.NewNode((*redis.Client)(nil), "test", tiered.NodeOptions{})
	errorSays(t, err, "nil *redis.Client")

	node := newNode(t, nil, calm())
	_, err = tiered.New(node, "", rowOptions{
		TTL: time.Second, RefreshAfter: time.Minute, Jitter: 1, NotFoundTTL: -time.Second, LocalMaxBytes: -5,
		LocalMaxEntries: -6, MaxValueBytes: 1 << 30, DoubleDeleteDelay: 500, LoadTimeout: -2, MaxLoads: -7, StaleIfError: -8,
	})
	errorSays(t, err, "name must have", "RefreshAfter is 1m", "Jitter is 1", "NotFoundTTL is -1s", "LocalMaxBytes is -5",
		"LocalMaxEntries is -6", "MaxValueBytes is", "DoubleDeleteDelay is 500ns", "LoadTimeout is -2ns", "MaxLoads is -7", "StaleIfError is -8ns")
	_, err = tiered.New(node, "rows", rowOptions{Jitter: math.NaN()})
	errorSays(t, err, "Jitter is NaN")

	type account struct {
		Password string `json:"-"`
	}
	_, err = tiered.New(node, "accounts", tiered.Options[float64, account]{})
	errorSays(t, err, "float64", "Password")
	_, err = tiered.New(nil, "rows", rowOptions{})
	errorSays(t, err, "node is nil")
}

func TestCacheNameIsTakenUntilTheCacheCloses(t *testing.T) {
	t.Parallel()
	node := newNode(t, nil, calm())
	c := newCache(t, node, "rows", rowOptions{})
	_, err := tiered.New(node, "rows", rowOptions{})
	errorSays(t, err, "already has a cache")
	must(t, c.Close())
	equal(t, "Delete on the closed cache", c.Delete(ctx, 1), tiered.ErrClosed)
	equal(t, "version", version(t, newCache(t, node, "rows", rowOptions{}), &database{}, 1), 1)
	equal(t, "caches in the node's stats", len(node.Stats().Caches), 1)
}

// It is not parallel, so that the goroutines it finds are its own.
func TestCloseUnderLoadEndsEveryCallAndGoroutine(t *testing.T) {
	rdb := redistest.StartReal(t).Client(t)
	must(t, rdb.Ping(ctx).Err())
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())

	var db database
	node := newNode(t, rdb, calm())
	c := newCache(t, node, "rows", rowOptions{Tags: byParity, RefreshAfter: time.Millisecond, MaxLoads: 8, LocalMaxEntries: 20})
	endless := func(ctx context.Context, _ int) (row, error) {
		<-ctx.Done()
		return row{}, ctx.Err()
	}
	var calls atomic.Int64
	var callers sync.WaitGroup
	for _, call := range []func(id int) error{
		func(id int) error { _, err := c.Get(ctx, id, db.load); return err },
		func(int) error { _, err := c.Get(ctx, 1000, endless); return err },
		func(id int) error { _, err := c.GetMany(ctx, span(id, id+5), db.loadMany); return err },
		func(id int) error { _, _, err := c.GetIfPresent(ctx, id); return err },
		func(id int) error { return c.Set(ctx, id, row{}) },
		func(id int) error { return c.Update(ctx, id, db.commit(id)) },
		func(int) error { return node.Delete(ctx, tiered.Tags("parity:1")) },
	} {
		for range 4 {
			callers.Go(func() {
				var err error
				for err == nil {
					err = call(int(calls.Add(1) % 50))
				}
				if !errors.Is(err, tiered.ErrClosed) {
					t.Error(err)
				}
			})
		}
	}
	redistest.Eventually(t, "the load is under way", func() bool { return calls.Load() > 2000 })
	must(t, node.Close())
	callers.Wait()

	must(t, node.Close())
	must(t, rdb.Ping(ctx).Err())
	_, err := tiered.New(node, "late", rowOptions{})
	equal(t, "New is refused", errors.Is(err, tiered.ErrClosed), true)
}

func TestCloseFreesTheLeaseOfALoaderThatIgnoresIt(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	node := newNode(t, rdb, calm())
	g := newGate(t)
	stuck := startGet(newCache(t, node, "rows", rowOptions{}), 1, gated(g, (&database{}).load))
	g.await(t)
	must(t, node.Close())
	equal(t, "error", receive(t, stuck).err, tiered.ErrClosed)
	equal(t, "keys left", rdb.Exists(ctx, redisKey(1)).Val(), 0)
}

// slowRelease is a tracer that stops each release of leases at a gate.
type slowRelease struct{ *gate }

func (s slowRelease) Start(ctx context.Context, span tiered.Span) (context.Context, func(error)) {
	if span.Operation == tiered.OperationRelease {
		s.pass()
	}
	return ctx, func(error) {}
}

// Otherwise a frozen Redis would cost Close one RedisTimeout for each cache.
func TestCloseGivesUpOnTheLoadsOfAllCachesAtOnce(t *testing.T) {
	t.Parallel()
	opts := calm()
	releases := newGate(t)
	opts.Tracer = slowRelease{releases}
	node := newNode(t, redistest.Start(t).Client(t), opts)
	defer releases.open()
	loaders := newGate(t)
	var reads []<-chan outcome[row]
	for _, name := range []string{"a", "b"} {
		reads = append(reads, startGet(newCache(t, node, name, rowOptions{LoadTimeout: tiered.Off}), 1, gated(loaders, (&database{}).load)))
		loaders.await(t)
	}
	closed := start(func() (any, error) { return nil, node.Close() })
	releases.await(t)
	releases.await(t)
	releases.open()
	must(t, receive(t, closed).err)
	for _, read := range reads {
		equal(t, "error", receive(t, read).err, tiered.ErrClosed)
	}
}

func TestUpdateThatOutlivesItsNodeStillInvalidates(t *testing.T) {
	t.Parallel()
	var db database
	server := redistest.Start(t)
	node := newNode(t, server.Client(t), calm())
	reader := newRows(t, server.Client(t), noSettling)
	must(t, newCache(t, node, "rows", noSettling).Update(ctx, 1, func(context.Context) error {
		version(t, reader, &db, 1)
		db.write(1)
		return node.Close()
	}))
	eventuallyVersion(t, reader, &db, 1, 2)
}
