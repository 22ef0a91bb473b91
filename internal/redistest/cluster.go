package redistest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	clusterMasters = 3
	clusterSlots   = 16384
)

// Cluster is a Redis Cluster of three masters. Left alone, it replaces a master
// that has been silent for three seconds, if that master has a replica.
type Cluster struct {
	// Addrs are the addresses of all nodes.
	Addrs []string

	t     testing.TB
	nodes []*Server
}

// StartCluster starts a cluster with that many replicas of each master, or skips
// like StartReal. Args go to every node. It takes two seconds, for which Redis
// makes a new master refuse commands.
func StartCluster(t testing.TB, replicas int, args ...string) *Cluster {
	t.Helper()
	args = slices.Concat(quickReplication, []string{
		"--cluster-enabled", "yes", "--cluster-node-timeout", "3000",
		"--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no",
	}, args)
	c := &Cluster{t: t}
	for range clusterMasters * (1 + replicas) {
		node := newServer(t, args...)
		c.nodes, c.Addrs = append(c.nodes, node), append(c.Addrs, node.Addr)
	}
	for _, node := range c.nodes {
		must(t, os.WriteFile(filepath.Join(node.Dir, "nodes.conf"), []byte(c.nodesFile(node)), 0o600))
		node.launch()
	}
	for _, node := range c.nodes {
		node.awaitReady()
	}
	for i, node := range c.nodes[clusterMasters:] {
		node.catchUp(c.nodes[i%clusterMasters])
	}
	c.awaitHealth()
	return c
}

// nodesFile describes the finished cluster, which saves forming it by gossip.
//
// Without its shard id, a Valkey node leaves itself out of CLUSTER SHARDS. A
// replica's epoch is 0, since a takeover keeps an epoch that is already the
// highest, and the old master would then win the tie.
func (c *Cluster) nodesFile(self *Server) string {
	var file strings.Builder
	for i, node := range c.nodes {
		shard := i % clusterMasters
		flags, master, epoch, slots := "slave", nodeID(shard), 0, ""
		if i == shard {
			flags, master, epoch = "master", "-", shard+1
			slots = fmt.Sprintf(" %d-%d", shard*clusterSlots/clusterMasters, (shard+1)*clusterSlots/clusterMasters-1)
		}
		if node == self {
			flags = "myself," + flags
		}
		fmt.Fprintf(&file, "%s %s@%d,,shard-id=%s %s %s 0 0 %d connected%s\n",
			nodeID(i), node.Addr, node.port+busOffset, nodeID(shard), flags, master, epoch, slots)
	}
	fmt.Fprintf(&file, "vars currentEpoch %d lastVoteEpoch 0\n", clusterMasters)
	return file.String()
}

// Client returns a new cluster client with default options, closed when t ends.
func (c *Cluster) Client(t testing.TB) *redis.ClusterClient {
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: slices.Clone(c.Addrs)}))
}

func (c *Cluster) running() []*Server {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(node *Server) bool { return !node.running() })
}

// Masters returns the running masters.
func (c *Cluster) Masters() []*Server {
	return slices.DeleteFunc(c.running(), func(node *Server) bool { return !node.isMaster() })
}

// Replicas returns the running replicas of master.
func (c *Cluster) Replicas(master *Server) []*Server {
	return slices.DeleteFunc(c.running(), func(node *Server) bool { return !node.follows(master) })
}

// Slot returns the slot of a key.
func (c *Cluster) Slot(key string) int {
	return int(c.running()[0].do("CLUSTER", "KEYSLOT", key).(int64))
}

// Owner returns the master that serves a slot.
func (c *Cluster) Owner(slot int) *Server { return c.ownerSeenBy(c.running()[0], slot) }

func (c *Cluster) ownerSeenBy(node *Server, slot int) *Server {
	for _, item := range node.do("CLUSTER", "SLOTS").([]any) {
		span := item.([]any)
		if span[0].(int64) <= int64(slot) && int64(slot) <= span[1].(int64) {
			return c.nodes[slices.Index(c.Addrs, loopback(int(span[2].([]any)[1].(int64))))]
		}
	}
	return nil
}

func (c *Cluster) id(node *Server) string { return nodeID(slices.Index(c.nodes, node)) }

func (c *Cluster) awaitAll(what string, cond func(node *Server) bool) {
	c.t.Helper()
	for _, node := range c.running() {
		Eventually(c.t, node.Addr+" "+what, func() bool { return cond(node) })
	}
}

func (c *Cluster) awaitHealth() {
	c.t.Helper()
	c.awaitAll("to find the cluster healthy", func(node *Server) bool { return node.field("cluster_state", "CLUSTER", "INFO") == "ok" })
}

// DetachReplicas lets the replicas of master catch up and then miss every later
// write, so that a failover loses those writes.
func (c *Cluster) DetachReplicas(master *Server) {
	c.t.Helper()
	for _, replica := range c.Replicas(master) {
		replica.detach(master)
	}
}

// Failover kills master, promotes a replica and returns it, and brings the old master
// back as its replica. Without DetachReplicas, no write made before the call is lost.
func (c *Cluster) Failover(master *Server) *Server {
	c.t.Helper()
	replicas := c.Replicas(master)
	if len(replicas) == 0 {
		c.t.Fatalf("%s has no replica to fail over to", master.Addr)
	}
	next := replicas[0]
	handOver(master, next)
	for _, other := range replicas[1:] {
		other.undoDetach()
	}
	next.do("CLUSTER", "FAILOVER", "TAKEOVER")
	c.awaitAll("to learn of the new master", func(node *Server) bool {
		for line := range strings.Lines(node.do("CLUSTER", "NODES").(string)) {
			if strings.HasPrefix(line, c.id(next)) {
				return strings.Contains(line, "master")
			}
		}
		return false
	})
	master.Restart()
	master.catchUp(next)
	c.awaitHealth()
	return next
}

// MoveSlot migrates a slot to another master, a few keys at a time, and returns that master.
func (c *Cluster) MoveSlot(slot int) *Server {
	c.t.Helper()
	masters, from := c.Masters(), c.Owner(slot)
	to := masters[(slices.Index(masters, from)+1)%len(masters)]
	to.do("CLUSTER", "SETSLOT", slot, "IMPORTING", c.id(from))
	from.do("CLUSTER", "SETSLOT", slot, "MIGRATING", c.id(to))
	for {
		keys := from.do("CLUSTER", "GETKEYSINSLOT", slot, 10).([]any)
		if len(keys) == 0 {
			break
		}
		from.do(append([]any{"MIGRATE", "127.0.0.1", to.port, "", 0, patience.Milliseconds(), "KEYS"}, keys...)...)
	}
	to.do("CLUSTER", "SETSLOT", slot, "NODE", c.id(to))
	for _, master := range masters {
		master.do("CLUSTER", "SETSLOT", slot, "NODE", c.id(to))
	}
	c.awaitAll("to learn the slot's new owner", func(node *Server) bool { return c.ownerSeenBy(node, slot) == to })
	return to
}
