package tiered_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func soft(ttl time.Duration) rowOptions {
	return rowOptions{TTL: ttl, StaleIfError: time.Hour, SoftTimeout: 50 * time.Millisecond, Tags: func(int, row) []string { return []string{"all"} }}
}

func TestExpiredValueStandsInAtSoftTimeoutAndTheLoadGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		c, load := newRows(t, nil, soft(time.Minute)), slowly(&db, time.Second)
		waitFor := func(want int, took time.Duration) {
			began := time.Now()
			equal(t, "version", versionFrom(t, startGet(c, 1, load)), want)
			equal(t, "the wait", time.Since(began), took)
		}
		waitFor(1, time.Second)
		time.Sleep(time.Minute)
		db.write(1)
		waitFor(1, 50*time.Millisecond)
		waitFor(1, 50*time.Millisecond)
		time.Sleep(time.Second)
		waitFor(2, 0)
		equal(t, "queries and stand-ins", [2]int64{db.queries.Load(), int64(c.Stats().StaleServed)}, [2]int64{2, 2})
		time.Sleep(2 * time.Hour)
		waitFor(2, time.Second)
	})
}

func TestInvalidatedValueNeverStandsInAtSoftTimeout(t *testing.T) {
	for _, target := range []func(*rowCache) tiered.Target{
		(*rowCache).All, func(c *rowCache) tiered.Target { return c.Keys(1) }, func(*rowCache) tiered.Target { return tiered.Tags("all") },
	} {
		synctest.Test(t, func(t *testing.T) {
			var db database
			node := newNode(t, nil, calm())
			c := newCache(t, node, "rows", soft(time.Minute))
			version(t, c, &db, 1)
			time.Sleep(time.Minute)
			waiting := startGet(c, 1, slowly(&db, time.Second))
			time.Sleep(10 * time.Millisecond)
			must(t, node.Update(ctx, db.commit(1), target(c)))
			equal(t, "a later read", versionFrom(t, startGet(c, 1, slowly(&db, time.Second))), 2)
			equal(t, "the read that was waiting", versionFrom(t, waiting), 2)
		})
	}
}

func TestValueFromRedisStandsInForTheLoadingNodeAndForOneThatWaits(t *testing.T) {
	t.Parallel()
	var db database
	server, g := redistest.Start(t), newGate(t)
	nodes := make([]*rowCache, 3)
	for i := range nodes {
		nodes[i] = newRows(t, server.Client(t), soft(200*time.Millisecond))
	}
	version(t, nodes[0], &db, 1)
	redistest.Eventually(t, "the value to expire", func() bool { return cached(t, nodes[0], 1) == 0 })
	db.write(1)
	for _, c := range nodes[1:] {
		equal(t, "version", versionFrom(t, startGet(c, 1, gated(g, db.load))), 1)
	}
	g.await(t)
	equal(t, "queries", db.queries.Load(), 2)
}

func TestCallerWhoseLoadNeedsItsRequestOutwaitsSoftTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		c := newRows(t, nil, soft(time.Minute))
		for want := range 2 {
			r, err := c.Get(context.WithValue(ctx, tenantKey{}, new(int)), 1, func(ctx context.Context, id int) (row, error) {
				_ = ctx.Value(tenantKey{})
				return slowly(&db, time.Second)(ctx, id)
			})
			must(t, err)
			equal(t, "version", r.Version, 1+want)
			db.write(1)
			time.Sleep(time.Minute)
		}
	})
}

func TestSoftTimeoutNeedsStaleIfError(t *testing.T) {
	_, err := tiered.New(newNode(t, nil, calm()), "rows", rowOptions{SoftTimeout: time.Second})
	errorSays(t, err, "SoftTimeout", "StaleIfError")
}
