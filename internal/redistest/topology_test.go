package redistest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// awaitValue waits until key holds want, where "" is a missing key.
func awaitValue(t *testing.T, rdb redis.UniversalClient, key, want string) {
	t.Helper()
	Eventually(t, key+" to be "+want, func() bool {
		got, err := rdb.Get(t.Context(), key).Result()
		return got == want && (err == nil || errors.Is(err, redis.Nil))
	})
}

func set(t *testing.T, rdb redis.UniversalClient, key, value string) {
	t.Helper()
	Eventually(t, "a write of "+key, func() bool { return rdb.Set(t.Context(), key, value, 0).Err() == nil })
}

func TestEveryTopologyServesAtOnceAndExpiresKeys(t *testing.T) {
	t.Parallel()
	Each(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		must(t, newClient().Set(t.Context(), "lasting", "v", 0).Err())
		must(t, newClient().Set(t.Context(), "brief", "v", 20*time.Millisecond).Err())
		awaitValue(t, newClient(), "brief", "")
		awaitValue(t, newClient(), "lasting", "v")
	})
}

func TestRestartLoadsTheOldSnapshot(t *testing.T) {
	t.Parallel()
	s := StartReal(t)
	rdb := s.Client(t)
	set(t, rdb, "k", "old")
	must(t, rdb.Save(t.Context()).Err())
	set(t, rdb, "k", "new")
	s.Restart()
	awaitValue(t, rdb, "k", "old")
}

func TestRestartedMiniredisIsEmpty(t *testing.T) {
	t.Parallel()
	s := StartMini(t)
	rdb := s.Client(t)
	set(t, rdb, "k", "v")
	s.Restart()
	awaitValue(t, rdb, "k", "")
}

func TestFrozenServerAnswersOnlyOnceThawed(t *testing.T) {
	t.Parallel()
	s := StartReal(t)
	s.Freeze()
	if err := impatientClient(t, s.Addr).Ping(t.Context()).Err(); err == nil {
		t.Fatal("a frozen server answered")
	}
	s.Thaw()
	must(t, s.Client(t).Ping(t.Context()).Err())
}

func impatientClient(t *testing.T, addr string) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: 200 * time.Millisecond, MaxRetries: -1}))
}

func TestSentinelFailoverLosesOnlyWhatTheReplicaMissed(t *testing.T) {
	t.Parallel()
	s := StartSentinel(t)
	rdb, first := s.Client(t), s.Master()
	set(t, rdb, "k", "kept")
	s.DetachReplica()
	set(t, rdb, "k", "lost")
	s.Failover()
	if s.Replica() != first {
		t.Fatal("the master did not change")
	}
	awaitValue(t, rdb, "k", "kept")

	set(t, rdb, "k", "replicated")
	s.Failover()
	awaitValue(t, rdb, "k", "replicated")

	s.Switchover()
	if s.Replica() != first || !first.isMaster() {
		t.Fatal("a switchover must replace the master and leave it running")
	}
}

func TestClusterFailoverLosesOnlyWhatTheReplicaMissed(t *testing.T) {
	t.Parallel()
	c := StartCluster(t, 1)
	first := c.Owner(c.Slot("k"))
	set(t, c.Client(t), "k", "kept")
	c.DetachReplicas(first)
	set(t, c.Client(t), "k", "lost")
	second := c.Failover(first)
	awaitValue(t, c.Client(t), "k", "kept")

	set(t, c.Client(t), "k", "replicated")
	if c.Failover(second) != first {
		t.Fatal("the old master was not the replica")
	}
	awaitValue(t, c.Client(t), "k", "replicated")
}

// The last master starts with the highest epoch, which its replica must still outbid.
func TestClusterFailoverReplacesTheMasterWithTheHighestEpoch(t *testing.T) {
	t.Parallel()
	c := StartCluster(t, 1)
	if next := c.Failover(c.Owner(clusterSlots - 1)); c.Owner(clusterSlots-1) != next {
		t.Fatal("the replica did not take over the slots")
	}
}

func TestEveryClusterNodeTellsClientsOfEveryMaster(t *testing.T) {
	t.Parallel()
	c := StartCluster(t, 0)
	for _, seed := range c.Addrs {
		rdb := closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{seed}}))
		var masters atomic.Int32
		must(t, rdb.ForEachMaster(t.Context(), func(context.Context, *redis.Client) error {
			masters.Add(1)
			return nil
		}))
		if masters.Load() != clusterMasters {
			t.Errorf("%s tells of %d masters", seed, masters.Load())
		}
	}
}

func TestMovedSlotKeepsItsKeys(t *testing.T) {
	t.Parallel()
	c := StartCluster(t, 0)
	set(t, c.Client(t), "k", "v")
	for range 4 {
		from := c.Owner(c.Slot("k"))
		to := c.MoveSlot(c.Slot("k"))
		if to == from {
			t.Fatal("the slot did not move")
		}
		awaitValue(t, to.Client(t), "k", "v")
	}
}
