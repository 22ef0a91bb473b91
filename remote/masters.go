package remote

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// cluster is what a Cluster client can do that others cannot.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
	Options() *redis.ClusterOptions
}

// ByMaster groups the partitions by the server that holds them, so that one
// that is frozen holds up no heartbeat to the others.
func (s *Store) ByMaster(ctx context.Context) [][]*Partition {
	if c, ok := s.rdb.(cluster); ok {
		groups, err := redisx.Within(ctx, s.opts.Timeout, func(ctx context.Context) ([][]*Partition, error) {
			byMaster := map[*redis.Client][]*Partition{}
			for _, p := range s.partitions {
				master, err := c.MasterForKey(ctx, p.stateKey)
				if err != nil {
					return nil, err
				}
				byMaster[master] = append(byMaster[master], p)
			}
			return slices.Collect(maps.Values(byMaster)), nil
		})
		if err == nil {
			return groups
		}
	}
	return [][]*Partition{s.partitions}
}

// knock returns ErrTimeout if a Cluster master whose breaker is open is still
// silent. A heartbeat that is given up on keeps its connection for the client's
// ReadTimeout, so a run of them would drain the pool. This call keeps none.
func (s *Store) knock(ctx context.Context, p *Partition) error {
	c, ok := s.rdb.(cluster)
	if !ok || !p.Down() {
		return nil
	}
	_, err := redisx.Within(ctx, s.opts.Timeout, func(ctx context.Context) (string, error) {
		master, err := c.MasterForKey(ctx, p.stateKey)
		if err != nil {
			return "", err
		}
		return master.WithTimeout(2 * s.opts.Timeout).Ping(ctx).Result()
	})
	if errors.Is(err, redisx.ErrTimeout) {
		return err
	}
	return nil // any other failure is the heartbeat's to meet
}

// recoverFrom helps the client back to a partition's master after a failed heartbeat.
func (s *Store) recoverFrom(failure error, p *Partition) {
	ctx, cancel := context.WithTimeout(context.Background(), s.opts.Timeout)
	defer cancel()
	silent := errors.Is(failure, redisx.ErrTimeout)
	master, _ := s.rdb.(*redis.Client)
	if c, ok := s.rdb.(cluster); ok {
		if master, _ = c.MasterForKey(ctx, p.stateKey); master != nil && silent {
			s.markSilent(master)
		}
		// A dead master sends no MOVED, and the client would look again only after a minute.
		c.ReloadState(ctx)
	}
	if master != nil && silent {
		weedPool(ctx, master.WithTimeout(s.opts.Timeout))
	}
}

// weedPool tries all idle connections at once. After a network fault they may
// all be half open, and heartbeats alone would find that out at one connection
// per timeout.
func weedPool(ctx context.Context, master *redis.Client) {
	stats := master.PoolStats()
	var pings sync.WaitGroup
	for range stats.IdleConns {
		pings.Go(func() { master.Ping(ctx) })
	}
	for i := uint32(0); stats.PipelineStats != nil && i < stats.PipelineStats.IdleConns; i++ {
		pings.Go(func() {
			_, _ = master.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Ping(ctx).Err() })
		})
	}
	pings.Wait()
}

// silence is a hook that keeps the Cluster client from asking a frozen master
// for the slot map. The client runs one reload at a time, on a node chosen at
// random, and would wait out its own ReadTimeout there after each attempt.
type silence struct{ until atomic.Int64 }

func (s *Store) markSilent(master *redis.Client) {
	known, hooked := s.silences.LoadOrStore(master, &silence{})
	hook := known.(*silence)
	hook.until.Store(int64(mono.Now().Add(2*s.opts.Timeout + time.Second)))
	if !hooked {
		master.AddHook(hook)
	}
}

func (h *silence) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "cluster" && int64(mono.Now()) < h.until.Load() {
			if name := strings.ToLower(cmd.FullName()); name == "cluster shards" || name == "cluster slots" {
				return &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
			}
		}
		return next(ctx, cmd)
	}
}

func (*silence) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*silence) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
