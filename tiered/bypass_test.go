package tiered_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestBypassReadsSharesAndStoresNothing(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c, off, g := newCache(t, node, "rows", rowOptions{MaxLoads: 1}), tiered.Bypass(ctx), newGate(t)
		version(t, c, &db, 1)
		startGet(c, 2, gated(g, db.load))
		g.await(t)
		db.write(1, 2)
		rows, err := c.GetMany(off, []int{1, 2, 3}, db.loadMany)
		must(t, err)
		equal(t, "versions", [3]int{rows[1].Version, rows[2].Version, rows[3].Version}, [3]int{2, 2, 1})
		r, err := c.Get(off, 4, through(c, -3, db.load))
		must(t, err)
		equal(t, "a read inside a loader", r.Version, 2)
		_, present, err := c.GetIfPresent(off, 1)
		must(t, err)
		equal(t, "present", present, false)
		equal(t, "what the tiers hold", [3]int{cached(t, c, 1), cached(t, c, 3), cached(t, c, 4)}, [3]int{1, 0, 0})

		must(t, c.Set(off, 1, row{Version: 9}))
		equal(t, "the row after a Set", cached(t, c, 1), 0)
	})
}

func TestRefreshReachesEveryNodeWithOneLoad(t *testing.T) {
	t.Parallel()
	var db database
	a, b := newPair(t, rowOptions{})
	version(t, a, &db, 1)
	version(t, b, &db, 1)
	db.write(1)
	g := newGate(t)
	refreshed := start(func() (row, error) { return a.Refresh(ctx, 1, gated(g, db.load)) })
	g.await(t)
	equal(t, "meanwhile", version(t, a, &db, 1)+version(t, b, &db, 1), 2)
	g.open()
	equal(t, "the result", versionFrom(t, refreshed), 2)
	equal(t, "afterwards", version(t, a, &db, 1), 2)
	eventuallyVersion(t, b, &db, 1, 2)
	equal(t, "queries", db.queries.Load(), 2)
}

func TestFailedRefreshChangesNothing(t *testing.T) {
	t.Parallel()
	var db database
	a, b := newPair(t, rowOptions{StaleIfError: patience})
	version(t, a, &db, 1)
	broken := errors.New("broken")
	db.failWith(broken)
	_, err := a.Refresh(ctx, 1, db.load)
	equal(t, "error", err, broken)
	equal(t, "the row in each tier", cached(t, a, 1)+cached(t, b, 1), 2)
}

func TestRefreshReplacesAnOlderLoadAndYieldsToAWrite(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c, older, overtaken := newCache(t, node, "rows", rowOptions{DoubleDeleteDelay: tiered.Off}), newGate(t), newGate(t)
		slow := startGet(c, 1, gated(older, db.load))
		older.await(t)
		db.write(1)
		_, err := c.Refresh(ctx, 1, db.load)
		must(t, err)
		older.open()
		versionFrom(t, slow)
		equal(t, "after the older load", cached(t, c, 1), 2)

		refreshed := start(func() (row, error) { return c.Refresh(ctx, 1, gated(overtaken, db.load)) })
		overtaken.await(t)
		must(t, c.Update(ctx, 1, db.commit(1)))
		overtaken.open()
		equal(t, "the overtaken refresh", versionFrom(t, refreshed), 2)
		equal(t, "after it", version(t, c, &db, 1), 3)
	})
}

func TestRefreshDuringAnOutageIsDeferred(t *testing.T) {
	t.Parallel()
	var db database
	server := redistest.Start(t)
	node, proxy := impatient(t, server, nil)
	c, peer := newCache(t, node, "rows", rowOptions{}), newRows(t, server.Client(t), rowOptions{})
	version(t, peer, &db, 1)
	db.write(1)
	proxy.Refuse(redistest.All)
	r, err := c.Refresh(ctx, 1, db.load)
	equal(t, "the result", r.Version == 2 && errors.Is(err, tiered.ErrDeferred), true)
	_, err = c.Refresh(tiered.Bypass(ctx), -1, db.load)
	equal(t, "a missing row", errors.Is(err, tiered.ErrNotFound) && errors.Is(err, tiered.ErrDeferred), true)
	proxy.Heal()
	eventuallyVersion(t, peer, &db, 1, 2)
}

func TestRefreshInATransactionStoresNothing(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{})
		version(t, c, &db, 1)
		must(t, node.Update(ctx, func(ctx context.Context) error {
			db.write(1)
			r, err := c.Refresh(ctx, 1, db.load)
			equal(t, "the result", r.Version, 2)
			return err
		}))
		equal(t, "the row in the cache", cached(t, c, 1), 0)
	})
}

func TestFailedRefreshLeavesRedisAsItWas(t *testing.T) {
	t.Parallel()
	for _, build := range []string{"", "another"} {
		var db database
		rdb := redistest.Start(t).Client(t)
		version(t, newRows(t, rdb, rowOptions{RefreshAfter: time.Minute}), &db, 1)
		stored := func() string { return rdb.Get(ctx, "tc:test:{0}:rows:1").Val()[41:] } // from the lease's end on
		before := stored()
		db.failWith(errors.New("broken"))
		_, err := newRows(t, rdb, rowOptions{Version: build}).Refresh(ctx, 1, db.load)
		errorSays(t, err, "broken")
		equal(t, "the entry", stored(), before)
	}
}

func TestRefreshReachesAnotherBuild(t *testing.T) {
	t.Parallel()
	var db database
	server := redistest.Start(t)
	old, next := newRows(t, server.Client(t), rowOptions{}), newRows(t, server.Client(t), rowOptions{Version: "next"})
	version(t, old, &db, 1)
	version(t, next, &db, 1)
	db.write(1)
	_, err := next.Refresh(ctx, 1, db.load)
	must(t, err)
	equal(t, "on its own node", version(t, next, &db, 1), 2)
	eventuallyVersion(t, old, &db, 1, 2)
}
