package avalanche_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// readSpaced starts a read of each row, one every gap, and returns how many loaded.
// The reads do not wait for each other, so on a slow link they call for more connections.
func (n *node) readSpaced(ids []int, gap time.Duration) int64 {
	var callers sync.WaitGroup
	var loads atomic.Int64
	for _, id := range ids {
		callers.Go(func() {
			if n.get(id) {
				loads.Add(1)
			}
		})
		time.Sleep(gap)
	}
	callers.Wait()
	return loads.Load()
}

func TestASlowHandshakeIsNoOutage(t *testing.T) {
	long(t)
	t.Parallel()
	for name, connect := range map[string]func(*trial) (*redistest.Proxy, *redis.Options){
		"TLS at 150 ms": func(tr *trial) (*redistest.Proxy, *redis.Options) {
			addr, config := redistest.StartTLS(tr.T, tr.server.Addr)
			link := redistest.NewProxy(tr.T, addr)
			link.Delay(redistest.All, 150*time.Millisecond)
			return link, &redis.Options{Addr: link.Addr, TLSConfig: config}
		},
		"credentials that take 400 ms": func(tr *trial) (*redistest.Proxy, *redis.Options) {
			must(tr.T, tr.server.Client(tr.T).Do(ctx, "ACL", "SETUSER", "shop", "on", ">secret", "~*", "&*", "+@all").Err())
			link := redistest.NewProxy(tr.T, tr.server.Addr)
			return link, &redis.Options{Addr: link.Addr, CredentialsProviderContext: func(ctx context.Context) (string, string, error) {
				select {
				case <-time.After(400 * time.Millisecond):
					return "shop", "secret", nil
				case <-ctx.Done():
					return "", "", ctx.Err()
				}
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runTrials(t, func(tr *trial) {
				const rows = 200
				db := tr.table(options{})
				db.warm(span(0, 2*rows))
				link, opts := connect(tr)
				n := db.joinThrough(newClient(t, opts), tiered.NodeOptions{})
				defer n.leave()
				expectHits := func(when string, ids []int) {
					n.outages.Store(0)
					atMost(tr, when+": loads of 200 warm rows", n.readSpaced(ids, 10*time.Millisecond), 0)
					atMost(tr, when+": log lines that blame Redis", n.outages.Load(), 0)
				}
				expectHits("once connected", span(0, rows))
				link.Reset(redistest.All)
				awaitHealthy(n)
				expectHits("once connected again", span(rows, 2*rows))
			})
		})
	}
}

// The proxy stands for the name: new connections reach the new master, and the others stay where they are.
func TestCachingResumesSoonAfterAFailoverBehindOneName(t *testing.T) {
	long(t)
	t.Parallel()
	for name, silent := range map[string]bool{"the old master is silent": true, "the old master is a replica": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runTrials(t, func(tr *trial) {
				const idle = 160
				old, next := redistest.StartReal(t, "--repl-diskless-sync", "no"), tr.server
				follow(t, next, old.Addr)
				tableOn(t, old, options{}).warm(span(0, 300))
				link := redistest.NewProxy(t, old.Addr)
				client := idleClient(t, link.Addr, idle)
				atLeast(t, "idle connections", int(client.PoolStats().IdleConns), idle)
				db := tr.table(options{})
				n := db.joinThrough(client, tiered.NodeOptions{})

				// A slow spell leaves the node with idle connections of its own too.
				link.Delay(redistest.All, 50*time.Millisecond)
				n.readSpaced(span(0, 200), 2*time.Millisecond)
				link.Heal()
				awaitReplica(t, old)

				must(t, next.Client(t).Do(ctx, "REPLICAOF", "NO", "ONE").Err())
				link.SetTarget(next.Addr)
				if silent {
					link.HalfOpen(redistest.All)
				} else {
					follow(t, old, next.Addr)
				}
				pause(2 * time.Second) // without reads, which would help the node to use up its dead connections

				atMost(tr, "loads of 100 warm rows 2 s later", n.readSpaced(span(200, 300), 5*time.Millisecond), 0)
				n.readSpaced(span(300, 320), 0)
				atMost(tr, "of 20 new rows, not stored on the new master", db.observer().read(span(300, 320)).loaded, 0)
			})
		})
	}
}

// idleClient returns a client with that many connections left over from a peak.
// MinIdleConns would not do: it replaces each failed one by a good one, which is then used first.
func idleClient(t *testing.T, addr string, connections int) *redis.Client {
	client := newClient(t, &redis.Options{Addr: addr, PoolSize: connections})
	for range connections {
		conn := client.Conn()
		defer conn.Close()
		must(t, conn.Ping(ctx).Err())
	}
	return client
}

func follow(t *testing.T, replica *redistest.Server, master string) {
	host, port, err := net.SplitHostPort(master)
	must(t, err)
	must(t, replica.Client(t).Do(ctx, "REPLICAOF", host, port).Err())
}

// awaitReplica returns once the master's replica has all that was written so far.
func awaitReplica(t *testing.T, master *redistest.Server) {
	client := master.Client(t)
	redistest.Eventually(t, "the replica to catch up", func() bool {
		// WAIT covers the writes of its own connection, and so all earlier ones.
		pipe := client.Pipeline()
		pipe.Incr(ctx, "marker")
		replicas := pipe.Do(ctx, "WAIT", 1, 100)
		_, err := pipe.Exec(ctx)
		return err == nil && replicas.Val() == int64(1)
	})
}
