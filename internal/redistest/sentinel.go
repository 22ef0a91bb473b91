package redistest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which the sentinels know the master.
const MasterName = "main"

// Sentinel is a master, a replica and three sentinels. Left alone, the
// sentinels replace a master that has been silent for two seconds.
type Sentinel struct {
	// Addrs are the addresses of the sentinels.
	Addrs []string

	t         testing.TB
	servers   [2]*Server
	sentinels []*Server
}

// StartSentinel starts the topology, or skips like StartReal. Args go to the master and the replica.
func StartSentinel(t testing.TB, args ...string) *Sentinel {
	t.Helper()
	args = slices.Concat(quickReplication, args)
	master, replica := StartReal(t, args...), StartReal(t, args...)
	replica.do("REPLICAOF", "127.0.0.1", master.port)
	s := &Sentinel{t: t, servers: [2]*Server{master, replica}, sentinels: []*Server{newServer(t), newServer(t), newServer(t)}}

	// Telling the sentinels of each other saves seconds of discovery.
	for i, sentinel := range s.sentinels {
		config := fmt.Sprintf("sentinel myid %s\n", nodeID(i)) +
			fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 2\n", MasterName, master.port) +
			fmt.Sprintf("sentinel down-after-milliseconds %s 2000\n", MasterName) +
			fmt.Sprintf("sentinel failover-timeout %s 4000\n", MasterName) +
			fmt.Sprintf("sentinel known-replica %s 127.0.0.1 %d\n", MasterName, replica.port)
		for j, peer := range s.sentinels {
			if j != i {
				config += fmt.Sprintf("sentinel known-sentinel %s 127.0.0.1 %d %s\n", MasterName, peer.port, nodeID(j))
			}
		}
		sentinel.config = filepath.Join(sentinel.Dir, "sentinel.conf")
		must(t, os.WriteFile(sentinel.config, []byte(config), 0o600))
		sentinel.launch()
		s.Addrs = append(s.Addrs, sentinel.Addr)
	}
	for _, sentinel := range s.sentinels {
		sentinel.awaitReady()
	}
	replica.catchUp(master)
	return s
}

func nodeID(index int) string { return fmt.Sprintf("%040d", index+1) }

// Client returns a new failover client with default options, closed when t ends.
func (s *Sentinel) Client(t testing.TB) *redis.Client {
	return closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: slices.Clone(s.Addrs)}))
}

// Master returns the server that the first sentinel now takes for the master.
func (s *Sentinel) Master() *Server { return s.servers[s.masterIndex(s.sentinels[0])] }

// Replica returns the other server.
func (s *Sentinel) Replica() *Server { return s.servers[1-s.masterIndex(s.sentinels[0])] }

func (s *Sentinel) masterIndex(sentinel *Server) int {
	port := sentinel.do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterName).([]any)[1]
	return slices.IndexFunc(s.servers[:], func(server *Server) bool { return port == strconv.Itoa(server.port) })
}

// DetachReplica lets the replica catch up and then miss every later write, so
// that a failover within the next 20 seconds loses those writes.
func (s *Sentinel) DetachReplica() {
	s.t.Helper()
	s.Replica().detach(s.Master())
}

// Failover kills the master, promotes the replica, and brings the old master
// back as its replica. Without DetachReplica, no write made before the call is lost.
func (s *Sentinel) Failover() {
	s.t.Helper()
	old, next := s.Master(), s.Replica()
	handOver(old, next)
	s.promote(next)
	args := old.args
	old.args = slices.Concat(args, []string{"--replicaof", "127.0.0.1", strconv.Itoa(next.port)})
	old.Restart()
	old.args = args
	old.catchUp(next)
}

// Switchover promotes the replica and leaves the old master running with its
// connections. It takes writes until the sentinels demote it, some 10 seconds later.
func (s *Sentinel) Switchover() {
	s.t.Helper()
	old, next := s.Master(), s.Replica()
	if next.attached() {
		next.catchUp(old)
	}
	s.promote(next)
	next.undoDetach()
}

func (s *Sentinel) promote(next *Server) {
	s.t.Helper()
	Eventually(s.t, "every sentinel to name "+next.Addr, func() bool {
		if !next.isMaster() && s.Master() != next {
			_, _ = s.sentinels[0].try("SENTINEL", "FAILOVER", MasterName) // refused while one is under way
			return false
		}
		return !slices.ContainsFunc(s.sentinels, func(sentinel *Server) bool { return s.servers[s.masterIndex(sentinel)] != next })
	})
}
