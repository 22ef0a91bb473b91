package tiered_test

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/tiered"
)

func newGuard(t *testing.T, rdb redis.UniversalClient) *bloom.Filter[int] {
	t.Helper()
	guard, err := bloom.New[int](rdb, "ids", bloom.Options{Capacity: 1000, FalsePositiveRate: 0.01})
	must(t, err)
	return guard
}

// builtGuard knows the ids below count.
func builtGuard(t *testing.T, rdb redis.UniversalClient, count int) *bloom.Filter[int] {
	t.Helper()
	guard := newGuard(t, rdb)
	must(t, guard.Rebuild(ctx, func(yield func(int, error) bool) {
		for id := 0; id < count && yield(id, nil); id++ {
		}
	}))
	return guard
}

type spanCounter struct{ logBuffer }

func (s *spanCounter) Start(ctx context.Context, span tiered.Span) (context.Context, func(error)) {
	return ctx, func(error) { _, _ = s.Write([]byte(span.Operation + " ")) }
}

func TestRejectedKeyCostsNoLoadAndNoRoomAndHitsSkipTheGuard(t *testing.T) {
	t.Parallel()
	var db database
	var spans spanCounter
	rdb := redistest.Start(t).Client(t)
	opts := calm()
	opts.Tracer = &spans
	guarded := rowOptions{Guard: builtGuard(t, rdb, 3)}
	c := newCache(t, newNode(t, rdb, opts), "rows", guarded)

	keys := rdb.DBSize(ctx).Val()
	_, err := c.Get(ctx, 500, db.load)
	equal(t, "is not found", errors.Is(err, tiered.ErrNotFound), true)
	equal(t, "rejections", c.Stats().GuardRejections, 1)
	equal(t, "queries", db.queries.Load(), 0)
	equal(t, "local entries", c.Stats().LocalEntries, 0)
	equal(t, "Redis keys", rdb.DBSize(ctx).Val(), keys)

	version(t, newRows(t, rdb, guarded), &db, 1)
	version(t, c, &db, 1)
	version(t, c, &db, 1)
	equal(t, "spans of a rejection, a Redis hit and a local hit", spans.text.String(), "read guard read ")
}

func TestEveryWriteAddsItsKeyToTheGuard(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		var db database
		rdb := newClient()
		guard := builtGuard(t, rdb, 3)
		node := newNode(t, rdb, calm())
		writer := newCache(t, node, "rows", rowOptions{Guard: guard})
		reader := newRows(t, newClient(), rowOptions{Guard: newGuard(t, newClient())})
		must(t, writer.Delete(ctx, 10))
		must(t, writer.Update(ctx, 11, db.commit()))
		must(t, writer.Set(ctx, 12, row{}))
		must(t, node.Update(ctx, db.commit(), writer.Keys(13)))
		must(t, writer.Clear(ctx))

		rows, err := reader.GetMany(ctx, span(10, 15), db.loadMany)
		must(t, err)
		equal(t, "rows found", sortedKeys(rows), "[10 11 12 13]")
	})
}

func TestGuardWorksOnANodeWithoutRedis(t *testing.T) {
	t.Parallel()
	var db database
	c := newRows(t, nil, rowOptions{Guard: builtGuard(t, redistest.Start(t).Client(t), 3)})
	must(t, c.Delete(ctx, 4))
	rows, err := c.GetMany(ctx, span(2, 6), db.loadMany)
	must(t, err)
	equal(t, "rows found", sortedKeys(rows), "[2 4]")
}

// The writer goes idle after its insert, and the reader never saw it.
func TestRowIsNotHiddenAfterARestartThatLostItsAddition(t *testing.T) {
	t.Parallel()
	var db database
	server := redistest.StartReal(t)
	rdb := server.Client(t)
	writer := newRows(t, rdb, rowOptions{Guard: builtGuard(t, rdb, 3), DoubleDeleteDelay: tiered.Off})
	must(t, rdb.Save(ctx).Err())
	must(t, writer.Delete(ctx, 10))
	server.Restart()

	reader := newRows(t, server.Client(t), rowOptions{Guard: newGuard(t, server.Client(t))})
	redistest.Eventually(t, "the row is found", func() bool {
		_, err := reader.Get(ctx, 10, db.load)
		return err == nil
	})
}
