package faults_test

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/tiered"
)

func TestThePromisesHoldThroughAFailoverUnderLoad(t *testing.T) {
	each(t, map[string]func(*testing.T) deployment{
		"Sentinel": deployments["Sentinel"], "Cluster": deployments["Cluster"],
	}, func(t *testing.T, deploy func(*testing.T) deployment) {
		d, db := deploy(t), &database{}
		writer, peer := join(t, d.client(), db, noSecondDelete), join(t, d.client(), db)
		observer := join(t, d.client(), db, noLocalTier)
		underTraffic(t, writer, []*node{peer, observer}, func() {
			d.mark()
			time.Sleep(maxStaleness) // these writes are lost
			d.crash()
		})
		awaitRepair(t, writer, peer, observer)
	})
}

func TestThePromisesHoldThroughReshardingUnderLoad(t *testing.T) {
	t.Parallel()
	c, db := redistest.StartCluster(t, 0), &database{}
	writer, peer := join(t, c.Client(t), db, noSecondDelete), join(t, c.Client(t), db)
	var slots []int
	for _, master := range mastersOf(t, c) {
		states, err := master.Keys(ctx, "*:state").Result()
		must(t, err)
		for _, state := range states {
			slots = append(slots, c.Slot(state))
		}
	}
	equal(t, "slots in use", len(slots), writer.Stats().Partitions)
	underTraffic(t, writer, []*node{peer, join(t, c.Client(t), db, noLocalTier)}, func() {
		for i := 0; i < len(slots); i += 3 {
			c.MoveSlot(slots[i])
		}
	})
	equal(t, "lines about dropped entries", peer.log.count(saysDropped), 0)
}

func TestAHalfMovedSlotServesNothingOld(t *testing.T) {
	each(t, map[string]bool{"the state goes first": true, "the entry goes first": false}, func(t *testing.T, stateFirst bool) {
		c, db := redistest.StartCluster(t, 0), &database{}
		writer, peer := join(t, c.Client(t), db, noSecondDelete), join(t, c.Client(t), db)
		warm(c.Client(t), []int{1}, writer, peer)
		var entry string
		for _, master := range mastersOf(t, c) {
			entry += strings.Join(master.Keys(ctx, "*:rows:1").Val(), "")
		}
		moved, slot, masters := entry, c.Slot(entry), c.Masters()
		if stateFirst {
			moved = strings.Replace(entry, "rows:1", "state", 1)
		}
		owner := c.Owner(slot)
		next := masters[(slices.Index(masters, owner)+1)%len(masters)] // as MoveSlot chooses
		from, to := owner.Client(t), next.Client(t)
		must(t, to.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", from.ClusterMyID(ctx).Val()).Err())
		must(t, from.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", to.ClusterMyID(ctx).Val()).Err())
		host, port, err := net.SplitHostPort(next.Addr)
		must(t, err)
		must(t, from.Migrate(ctx, host, port, moved, 0, 4*time.Second).Err())

		db.write(1)
		expectError(t, writer.rows.Delete(ctx, 1), tiered.ErrDeferred)
		writer.expectCurrent("on the writer", span(0, 50)...)
		c.MoveSlot(slot)
		within(t, recoveryTime, "the peer to see the write", func() bool { return peer.get(1) == 2 })
		equal(t, "lines about dropped entries", peer.log.count(saysDropped), 0)
	})
}

func TestKeysSpreadEvenlyOverTheMasters(t *testing.T) {
	t.Parallel()
	const rows = 6000
	c := redistest.StartCluster(t, 0)
	n := join(t, c.Client(t), &database{}, patient)
	for batch := range slices.Chunk(span(0, rows), 500) {
		_, err := n.rows.GetMany(ctx, batch, n.loadMany)
		must(t, err)
	}
	masters := mastersOf(t, c)
	for _, master := range masters {
		keys, fair := int(master.DBSize(ctx).Val()), rows/len(masters)
		t.Logf("%s has %d keys", master.Options().Addr, keys)
		if keys < fair*9/10 || keys > fair*11/10 {
			t.Errorf("a master has %d keys, want %d within a tenth", keys, fair)
		}
	}
}

func TestAFrozenMasterCostsOnlyItsOwnPartitions(t *testing.T) {
	t.Parallel()
	c, db := redistest.StartCluster(t, 0, "--cluster-node-timeout", "60000"), &database{}
	n := join(t, c.Client(t), db, countWaits)
	ids := span(0, 90)
	warm(c.Client(t), ids, n)
	frozen := c.Masters()[0]
	frozen.Freeze()
	partitions := n.Stats().Partitions
	time.Sleep(maxStaleness)
	redistest.Eventually(t, "two thirds of the rows to be served", func() bool {
		served := 0
		for _, id := range ids {
			served += n.cached(id)
		}
		return n.Stats().OpenBreakers == partitions/3 && served > len(ids)/2 && served < len(ids)
	})
	for _, id := range span(100, 130) {
		timeouts, err := n.timeoutsOf(id)
		must(t, err)
		if timeouts > 1 {
			t.Fatalf("a read sat through %d timeouts", timeouts)
		}
	}
	frozen.Thaw()
	n.expectRecovery()
}

func TestCachingResumesOnClusterAfterABlackHole(t *testing.T) {
	t.Parallel()
	c, db := redistest.StartCluster(t, 0), &database{}
	proxies := map[string]*redistest.Proxy{}
	for _, addr := range c.Addrs {
		proxies[addr] = redistest.NewProxy(t, addr)
	}
	client := closing(t, redis.NewClusterClient(&redis.ClusterOptions{
		Addrs:    slices.Clone(c.Addrs),
		PoolSize: 5, // the default with one CPU
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, proxies[addr].Addr)
		},
	}))
	writer, n := join(t, c.Client(t), db, noSecondDelete), join(t, client, db)
	warm(c.Client(t), []int{1}, n)
	for _, proxy := range proxies {
		proxy.Blackhole(redistest.All)
	}
	writer.change(1, byDelete)
	time.Sleep(maxStaleness)
	n.expectCurrent("on the cut-off node", 1)
	time.Sleep(2 * maxStaleness) // heartbeats that were given up on pile up in the client's pools
	for _, proxy := range proxies {
		proxy.Heal()
	}
	n.expectRecovery()
}

func TestWritesToAFormerMasterAreEnforcedOnTheNewOne(t *testing.T) {
	each(t, map[string]bool{"the epoch has not turned": false, "the epoch turned before the write": true}, func(t *testing.T, turned bool) {
		s, db := redistest.StartSentinel(t), &database{}
		proxy := redistest.NewProxy(t, s.Master().Addr)
		straggler, peer := join(t, proxy.Client(t), db, noSecondDelete), join(t, s.Client(t), db, noSecondDelete)
		s.Switchover()
		peer.awaitConfirmed()
		if turned {
			must(t, s.Client(t).FlushAll(ctx).Err())
			peer.awaitLog(saysDropped)
		}
		warm(s.Client(t), []int{1}, peer)

		straggler.change(1, byDelete)
		straggler.expectCurrent("on the former master", 1)
		proxy.SetTarget(s.Master().Addr)
		proxy.Reset(redistest.All)
		if turned {
			straggler.awaitLog(saysDropped)
		} else {
			awaitRepair(t, straggler, peer) // whose subscription may still be on the former master
		}
		peer.awaitConfirmed()
		peer.expectCurrent("once the writer has reached the new master", 1)
		straggler.expectCurrent("on the writer", 1)
	})
}

func TestASubscriberLeftOnAFormerMasterServesNothingOld(t *testing.T) {
	t.Parallel()
	s, db := redistest.StartSentinel(t), &database{}
	writer, peer := join(t, s.Client(t), db, noSecondDelete), join(t, s.Client(t), db)
	warm(s.Client(t), []int{1}, peer)
	s.Switchover()
	writer.expectRecovery()
	writer.change(1, byDelete)
	time.Sleep(maxStaleness)
	peer.expectCurrent("after MaxStaleness", 1)
}

// expectFreshReads checks a node without a local tier, whose every read goes to Redis.
func expectFreshReads(t *testing.T, writer *node, rdb redis.UniversalClient) {
	t.Helper()
	reader := join(t, rdb, writer.db, noLocalTier, patient)
	for how, invalidate := range invalidations {
		for _, id := range span(0, 12) {
			reader.get(id)
			equal(t, "the row in Redis", reader.cached(id), writer.db.version(id))
			writer.change(id, invalidate)
			reader.expectCurrent("after "+how, id)
		}
	}
}

func TestClusterClientsThatReadFromReplicasGetNothingOld(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 1)
	writer := join(t, c.Client(t), &database{}, noSecondDelete, patient)
	warm(c.Client(t), span(0, 12), writer)
	for _, master := range c.Masters() {
		c.DetachReplicas(master) // they keep the old values
	}
	for _, opts := range []*redis.ClusterOptions{{ReadOnly: true}, {RouteRandomly: true}, {RouteByLatency: true}} {
		opts.Addrs = slices.Clone(c.Addrs)
		expectFreshReads(t, writer, closing(t, redis.NewClusterClient(opts)))
	}
}

// A failover client that reads from replicas is a ClusterClient, though there is one master.
func TestClientsOfDifferentKindsShareInvalidations(t *testing.T) {
	t.Parallel()
	s := redistest.StartSentinel(t)
	writer := join(t, s.Client(t), &database{}, noSecondDelete, patient)
	warm(s.Client(t), span(0, 12), writer)
	s.DetachReplica()
	expectFreshReads(t, writer, closing(t, redis.NewUniversalClient(&redis.UniversalOptions{
		MasterName: redistest.MasterName, Addrs: slices.Clone(s.Addrs), RouteRandomly: true,
	})))
}

func TestAClientThatReachesOnlyAReplicaGetsNothingOld(t *testing.T) {
	t.Parallel()
	s, db := redistest.StartSentinel(t), &database{}
	writer := join(t, s.Client(t), db, noSecondDelete)
	warm(s.Client(t), []int{1}, writer)
	s.DetachReplica()
	writer.change(1, byDelete)
	reader := startNode(t, s.Replica().Client(t), db)
	reader.expectCurrent("from a replica with the old value", 1)
	equal(t, "open breakers", reader.Stats().OpenBreakers, 1)
}

func TestAClientSideCacheServesNothingOld(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	client := closing(t, redis.NewClient(&redis.Options{
		Addr: w.server.Addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: 1000},
	}))
	must(t, w.direct.Set(ctx, "probe", 1, 0).Err())
	for range 5 {
		must(t, client.Get(ctx, "probe").Err())
	}
	if gets := commandCalls(t, w.direct)["get"]; gets >= 5 {
		t.Fatalf("the client does not cache: %d of 5 reads reached the server", gets)
	}
	expectFreshReads(t, w.beside(t, noSecondDelete, patient), client)
}

func TestRingIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	ring := closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": redistest.Start(t).Addr}}))
	_, nodeErr := tiered.NewNode(ring, namespace, tiered.NodeOptions{})
	_, publisherErr := invalidate.NewPublisher(ring, namespace, invalidate.Options{})
	for _, err := range []error{nodeErr, publisherErr} {
		if err == nil || !strings.Contains(err.Error(), "Ring") || !strings.Contains(err.Error(), "moves keys") {
			t.Errorf("got error %v, want one that says why Ring is refused", err)
		}
	}
}

// Here the servers themselves decide to fail over, and the old master's port still accepts connections.
func TestNodesFollowAFailoverFromAFrozenMaster(t *testing.T) {
	type topology struct {
		client   func() redis.UniversalClient
		master   *redistest.Server
		replaced func() bool
	}
	each(t, map[string]func(*testing.T) topology{
		"Sentinel": func(t *testing.T) topology {
			s := redistest.StartSentinel(t)
			master := s.Master()
			return topology{func() redis.UniversalClient { return s.Client(t) }, master, func() bool { return s.Master() != master }}
		},
		"Cluster": func(t *testing.T) topology {
			c := redistest.StartCluster(t, 1)
			master := c.Owner(0)
			return topology{func() redis.UniversalClient { return c.Client(t) }, master, func() bool { return c.Owner(0) != master }}
		},
	}, func(t *testing.T, start func(*testing.T) topology) {
		top, db := start(t), &database{}
		writer := join(t, top.client(), db, noSecondDelete)
		nodes := []*node{writer, join(t, top.client(), db), join(t, top.client(), db), join(t, top.client(), db)}
		ids := span(0, 12)
		warm(top.client(), ids, nodes...)
		top.master.Freeze()
		for _, id := range ids {
			db.write(id)
		}
		expectError(t, writer.rows.Delete(ctx, ids...), tiered.ErrDeferred)
		redistest.Eventually(t, "the failover", top.replaced)
		since := time.Now()
		within(t, recoveryTime, "every node to reach the new master", func() bool {
			return !slices.ContainsFunc(nodes, func(n *node) bool { return !n.confirmedSince(since) })
		})
		writer.awaitDelivered()
		top.master.Thaw()
		for _, n := range nodes {
			n.awaitConfirmed()
			n.expectCurrent("after the failover", ids...)
		}
	})
}
