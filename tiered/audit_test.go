package tiered_test

import (
	"context"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestAuditFindsAForgottenWriteAndRepairsItOnAllNodes(t *testing.T) {
	t.Parallel()
	for name, localBytes := range map[string]int64{"local hit": 0, "Redis hit": tiered.Off} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var db database
			var log logBuffer
			server, opts := redistest.Start(t), log.options()
			opts.MaxStaleness = time.Second
			auditor := newCache(t, newNode(t, server.Client(t), opts), "rows", rowOptions{AuditEvery: 500 * time.Millisecond, LocalMaxBytes: localBytes})
			peer := newRows(t, server.Client(t), rowOptions{})
			version(t, peer, &db, 7)
			db.write(7)
			eventuallyVersion(t, auditor, &db, 7, 2)
			eventuallyVersion(t, peer, &db, 7, 2)
			equal(t, "a mismatch is counted", auditor.Stats().AuditMismatches > 0, true)
			equal(t, "and logged with its key", log.count("key=7") > 0, true)
		})
	}
}

// audited reads a key every 100 ms for a minute of a bubble, and returns the cache's counts.
func audited[V any](t *testing.T, load func(context.Context, int) (V, error), each func(step int, c *tiered.Cache[int, V])) tiered.Stats {
	opts := calm()
	opts.MaxStaleness = time.Second
	c := newCache(t, newNode(t, nil, opts), "rows", tiered.Options[int, V]{AuditEvery: time.Second})
	for step := range 600 {
		_, _ = c.Get(ctx, 1, load)
		time.Sleep(100 * time.Millisecond)
		each(step, c)
	}
	stats := c.Stats()
	if stats.Audits < 10 || stats.Audits > 60 {
		t.Fatalf("%d audits in a minute", stats.Audits)
	}
	return stats
}

func TestAuditAcceptsAWriteWhoseDeleteComesInTime(t *testing.T) {
	for lateBy, mistaken := range map[int]bool{15: false, 45: true} {
		synctest.Test(t, func(t *testing.T) {
			var db database
			stats := audited(t, db.load, func(step int, c *rowCache) {
				switch step % 70 {
				case 0:
					db.write(1)
				case lateBy:
					must(t, c.Delete(ctx, 1))
				}
			})
			equal(t, "it found mismatches", stats.AuditMismatches > 0, mistaken)
		})
	}
}

func TestAuditTakesNeitherOrderNorNaNNorAChangingLoaderForADifference(t *testing.T) {
	var calls atomic.Int64
	for _, load := range []func() map[int]float64{
		func() map[int]float64 { return map[int]float64{1: 1, 2: 2, 3: 3, 4: 4, 5: 5} },
		func() map[int]float64 { return map[int]float64{1: math.NaN()} },
		func() map[int]float64 { return map[int]float64{1: float64(calls.Add(1))} },
	} {
		synctest.Test(t, func(t *testing.T) {
			stats := audited(t, func(context.Context, int) (map[int]float64, error) { return load(), nil }, func(int, *tiered.Cache[int, map[int]float64]) {})
			equal(t, "mismatches", stats.AuditMismatches, 0)
		})
	}
}

func TestAuditFindsARowThatWasRemovedUnannounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		stats := audited(t, db.load, func(int, *rowCache) { db.failWith(tiered.ErrNotFound) })
		equal(t, "mismatches", stats.AuditMismatches, 1)
	})
}

func TestAuditAcceptsARefreshByItsOwnNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		stats := audited(t, db.load, func(step int, c *rowCache) {
			switch step % 70 {
			case 0:
				db.write(1)
			case 15:
				_, err := c.Refresh(ctx, 1, db.load)
				must(t, err)
			}
		})
		equal(t, "mismatches", stats.AuditMismatches, 0)
	})
}

func TestAuditReachesAKeyThatEachRequestReadsLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db database
		opts := calm()
		opts.MaxStaleness = time.Second
		c := newCache(t, newNode(t, nil, opts), "rows", rowOptions{AuditEvery: 100 * time.Millisecond})
		version(t, c, &db, 4)
		db.write(4)
		for range 1000 {
			for id := range 5 {
				version(t, c, &db, id)
			}
			time.Sleep(50 * time.Millisecond)
		}
		equal(t, "the last key", version(t, c, &db, 4), 2)
	})
}
