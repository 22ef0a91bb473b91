package faults_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

// deployment is a Redis that can be made to go back in time.
type deployment struct {
	client func() redis.UniversalClient
	// mark makes every later write one that crash loses.
	mark func()
	// crash replaces each master. Without mark it loses nothing.
	crash func()
}

var deployments = map[string]func(*testing.T) deployment{
	"RDB": func(t *testing.T) deployment {
		server, saved := redistest.StartReal(t), false
		save := func() {
			if !saved {
				must(t, server.Client(t).Save(ctx).Err())
			}
			saved = true
		}
		return deployment{func() redis.UniversalClient { return server.Client(t) }, save, func() { save(); server.Restart() }}
	},
	"AOF": func(t *testing.T) deployment {
		server := redistest.StartReal(t, "--appendonly", "yes", "--appendfsync", "always")
		backup := filepath.Join(t.TempDir(), "backup")
		return deployment{
			client: func() redis.UniversalClient { return server.Client(t) },
			mark:   func() { must(t, os.CopyFS(backup, os.DirFS(server.Dir))) },
			crash: func() {
				server.Stop()
				if _, err := os.Stat(backup); err == nil {
					must(t, os.RemoveAll(server.Dir))
					must(t, os.Rename(backup, server.Dir))
				}
				server.Restart()
			},
		}
	},
	"Sentinel": func(t *testing.T) deployment {
		s := redistest.StartSentinel(t)
		return deployment{func() redis.UniversalClient { return s.Client(t) }, s.DetachReplica, s.Failover}
	},
	"Cluster": func(t *testing.T) deployment {
		c := redistest.StartCluster(t, 1)
		first := c.Masters()[0]
		return deployment{
			func() redis.UniversalClient { return c.Client(t) },
			func() { c.DetachReplicas(first) },
			func() { c.Failover(first) },
		}
	},
}

func TestDeletedValuesDoNotComeBackWithAnOldDataSet(t *testing.T) {
	each(t, deployments, func(t *testing.T, deploy func(*testing.T) deployment) {
		d, db := deploy(t), &database{}
		writer, peer := join(t, d.client(), db, noSecondDelete), join(t, d.client(), db)
		ids := span(0, 60)
		warm(d.client(), ids, writer, peer)
		d.mark()
		for _, id := range ids {
			writer.change(id, invalidations[[]string{"Delete", "Set", "Update", "tag"}[id%4]])
		}
		peer.awaitConfirmed()
		d.crash()

		// Neither waits for a heartbeat: a read itself has to notice.
		writer.expectCurrent("on the writer", ids...)
		peer.expectCurrent("on a peer", ids...)
		awaitRepair(t, writer, peer)
		join(t, d.client(), db).expectCurrent("on a new node", ids...)
	})
}

func TestAnyNodeThatKnewOfALostInvalidationEnforcesIt(t *testing.T) {
	each(t, invalidations, func(t *testing.T, invalidate invalidation) {
		d, db := deployments["RDB"](t), &database{}
		writer, idle := join(t, d.client(), db, noSecondDelete), join(t, d.client(), db)
		warm(d.client(), []int{1}, writer)
		d.mark()
		writer.change(1, invalidate)
		idle.awaitConfirmed()
		must(t, writer.Close())
		d.crash()
		idle.awaitConfirmed()
		join(t, d.client(), db).expectCurrent("on a new node", 1)
	})
}

func TestALostDeleteIsEnforcedAfterOthersHaveWrittenOverIt(t *testing.T) {
	each(t, map[string]int{"a few writes": 1, "more than the log holds": 3000}, func(t *testing.T, tags int) {
		w := newNetwork(t)
		writer := w.behindProxy(t, noSecondDelete)
		warm(w.direct, []int{1}, writer)
		must(t, w.direct.Save(ctx).Err())
		writer.change(1, byDelete)
		w.Refuse(redistest.All)
		w.server.Restart()

		stranger := w.beside(t, patient, noSecondDelete)
		equal(t, "the row before any node knows better", stranger.get(1), 1)
		for range 3 {
			must(t, stranger.Delete(ctx, manyTags(tags)))
		}
		w.Heal()
		writer.awaitConfirmed()
		stranger.awaitConfirmed()
		stranger.expectCurrent("once the writer is back", 1)
		writer.expectCurrent("on the writer", 1)
	})
}

func TestALoadFromBeforeALostDeleteIsNotStored(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	slow, writer := w.beside(t, patient), w.beside(t, noSecondDelete)
	finish := slow.slowLoad(1)
	must(t, w.direct.Save(ctx).Err()) // with the lease in it
	writer.change(1, byDelete)
	slow.awaitConfirmed()
	w.server.Restart()
	must(t, finish())
	w.beside(t).expectCurrent("on a new node", 1)
}

func TestACrashThatLosesNothingKeepsTheCacheWarm(t *testing.T) {
	each(t, deployments, func(t *testing.T, deploy func(*testing.T) deployment) {
		d, db := deploy(t), &database{}
		n := join(t, d.client(), db, noSecondDelete)
		ids := span(0, 30)
		for _, id := range ids {
			n.change(id, byDelete)
		}
		warm(d.client(), ids, n)
		d.crash()
		n.expectRecovery()

		fresh := join(t, d.client(), db, patient)
		for _, id := range ids {
			equal(t, "the row in Redis", fresh.cached(id), 2)
		}
		equal(t, "lines about dropped entries", n.log.count(saysDropped), 0)
		equal(t, "local entries", n.rows.Stats().LocalEntries, int64(len(ids)))
	})
}
