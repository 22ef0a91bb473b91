package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// aroundRows is a hook that runs around each round trip that names a row.
type aroundRows func(send func() error) error

func (h aroundRows) around(cmds []redis.Cmder, send func() error) error {
	for _, cmd := range cmds {
		for _, arg := range cmd.Args() {
			if text, _ := arg.(string); strings.Contains(text, "}:rows:") {
				return h(send)
			}
		}
	}
	return send()
}

func (aroundRows) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h aroundRows) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.around([]redis.Cmder{cmd}, func() error { return next(ctx, cmd) })
	}
}

func (h aroundRows) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.around(cmds, func() error { return next(ctx, cmds) })
	}
}

// hooked returns a node whose round trips for rows go through the hook, and time out after two seconds.
func hooked(t *testing.T, server *redistest.Server, hook aroundRows) *tiered.Node {
	rdb := server.Client(t)
	rdb.AddHook(hook)
	opts := calm()
	opts.RedisTimeout = 2 * time.Second
	return newNode(t, rdb, opts)
}

func TestShutdownDeliversAWriteThatWasInFlight(t *testing.T) {
	t.Parallel()
	var db database
	var lost atomic.Bool
	server, g := redistest.Start(t), newGate(t)
	node := hooked(t, server, func(send func() error) error {
		if lost.Swap(true) {
			return send()
		}
		g.pass()
		return errors.New("lost")
	})
	writer, reader := newCache(t, node, "rows", rowOptions{}), newRows(t, server.Client(t), rowOptions{})
	version(t, reader, &db, 1)
	db.write(1)
	deleted := start(func() (bool, error) { return true, writer.Delete(ctx, 1) })
	g.await(t)
	must(t, node.Shutdown(ctx))
	equal(t, "is deferred", errors.Is(receive(t, deleted).err, tiered.ErrDeferred), true)
	eventuallyVersion(t, reader, &db, 1, 2)
}

func TestOneLargeValueDoesNotEndBatching(t *testing.T) {
	t.Parallel()
	var trips atomic.Int64
	c := newCache(t, hooked(t, redistest.StartReal(t), func(send func() error) error {
		trips.Add(1)
		return send()
	}), "rows", rowOptions{LocalMaxBytes: tiered.Off})
	must(t, c.Set(ctx, 0, row{Version: 1, Labels: []string{strings.Repeat("x", 1<<20)}}))
	for range 20 {
		equal(t, "the large row", cached(t, c, 0), 1)
	}
	trips.Store(0)
	_, err := c.GetMany(ctx, span(1, 2001), (&database{}).loadMany)
	must(t, err)
	if trips.Load() > 40 {
		t.Fatalf("2,000 misses took %d round trips", trips.Load())
	}
}

func TestLostReplyLeavesTheValueThatMayStandIn(t *testing.T) {
	t.Parallel()
	var db database
	var lose atomic.Bool
	server := redistest.Start(t)
	opts := rowOptions{TTL: soon, StaleIfError: time.Hour}
	unlucky := newCache(t, hooked(t, server, func(send func() error) error {
		if err := send(); !lose.Swap(false) {
			return err
		}
		newGate(t).pass()
		return nil
	}), "rows", opts)
	other := newRows(t, server.Client(t), opts)
	expire(t, other, &db)
	cached(t, unlucky, 2) // loads the script
	db.failWith(errors.New("broken"))
	lose.Store(true)
	_, err := unlucky.Get(ctx, 1, db.load)
	errorSays(t, err, "broken")
	equal(t, "the stand-in, once the lease is given back", version(t, other, &db, 1), 1)
}

type timeoutCounter struct{ timeouts atomic.Int64 }

func (c *timeoutCounter) Start(ctx context.Context, _ tiered.Span) (context.Context, func(error)) {
	return ctx, func(err error) {
		if strings.Contains(fmt.Sprint(err), "no reply") {
			c.timeouts.Add(1)
		}
	}
}

func TestLargeBatchSitsThroughOneTimeout(t *testing.T) {
	t.Parallel()
	var db database
	var spans timeoutCounter
	var answers atomic.Int64
	answers.Store(1 << 30)
	frozen, rdb, opts := newGate(t), redistest.StartReal(t).Client(t), calm()
	rdb.AddHook(aroundRows(func(send func() error) error {
		if answers.Add(-1) < 0 {
			frozen.pass()
		}
		return send()
	}))
	opts.RedisTimeout, opts.Tracer = 2*time.Second, &spans
	c := newCache(t, newNode(t, rdb, opts), "rows", rowOptions{})
	version(t, c, &db, 99999) // loads the scripts
	answers.Store(1)
	rows, err := c.GetMany(ctx, span(0, 1500), db.loadMany)
	must(t, err)
	equal(t, "rows", len(rows), 1500)
	equal(t, "timeouts", spans.timeouts.Load(), 1)
}

func TestRecentlyWrittenHoldsOnAFullServer(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	c := newRows(t, rdb, rowOptions{DoubleDeleteDelay: time.Hour})
	must(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
	must(t, c.Delete(ctx, 1))
	_, err := c.Get(ctx, 1, func(ctx context.Context, _ int) (row, error) {
		if !tiered.RecentlyWritten(ctx) {
			return row{}, errors.New("the loader would have asked the replica")
		}
		return row{}, nil
	})
	must(t, err)
}
