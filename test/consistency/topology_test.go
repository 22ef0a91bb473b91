package consistency

import (
	"context"
	"net"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/redisx"
)

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// topology is a running Redis deployment, and the faults that it can have.
type topology struct {
	addrs   []string // of the servers that hold data
	masters func() []*redistest.Server
	// connect returns a client whose options are the defaults, but for its dialer.
	connect func(dialer) redis.UniversalClient
	// own are the faults that only this topology can have.
	own []serverFault
}

func startSingle(t *testing.T) topology {
	server := redistest.StartReal(t)
	return topology{
		addrs:   []string{server.Addr},
		masters: func() []*redistest.Server { return []*redistest.Server{server} },
		connect: func(dial dialer) redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: dial})
		},
		own: singleServerFaults(server, redistest.FreePort(t)),
	}
}

func startSentinel(t *testing.T) topology {
	s := redistest.StartSentinel(t)
	// A failover that a slow machine set off would split the brain behind the checker's back.
	for _, addr := range s.Addrs {
		sentinel := redis.NewSentinelClient(&redis.Options{Addr: addr})
		err := sentinel.Set(t.Context(), redistest.MasterName, "down-after-milliseconds", "60000").Err()
		if _ = sentinel.Close(); err != nil {
			t.Fatal(err)
		}
	}
	return topology{
		addrs:   []string{s.Master().Addr, s.Replica().Addr},
		masters: func() []*redistest.Server { return []*redistest.Server{s.Master()} },
		connect: func(dial dialer) redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: slices.Clone(s.Addrs), Dialer: dial})
		},
		own: []serverFault{
			{"failover that loses writes", func(r *run) { r.rollBack(s.DetachReplica, s.Failover) }},
			{"failover", func(r *run) { r.rollBack(nil, s.Failover) }},
		},
	}
}

func startCluster(t *testing.T) topology {
	c := redistest.StartCluster(t, 1, "--cluster-replica-no-failover", "yes")
	return topology{
		addrs:   c.Addrs,
		masters: c.Masters,
		connect: func(dial dialer) redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: slices.Clone(c.Addrs), Dialer: dial})
		},
		own: []serverFault{
			{"failover that loses writes", func(r *run) {
				master := r.someMaster()
				r.rollBack(func() { c.DetachReplicas(master) }, func() { c.Failover(master) })
			}},
			{"slot moves", func(r *run) {
				for range 3 {
					c.MoveSlot(c.Slot(pick(r.rng, redisx.SpreadTags[:])))
				}
			}},
			{"failover", func(r *run) {
				master := r.someMaster()
				r.rollBack(nil, func() { c.Failover(master) })
			}},
		},
	}
}

// dialThrough sends connections to data servers through their proxies, and
// those to sentinels straight on.
func dialThrough(addrs []string, proxies []*redistest.Proxy) dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if i := slices.Index(addrs, addr); i >= 0 {
			addr = proxies[i].Addr
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}
