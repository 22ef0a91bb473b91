package redisx

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Cluster is what a Cluster client can do that others cannot.
type Cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// Masters helps a client back to a master that has failed, or on to its successor.
type Masters struct {
	rdb     redis.UniversalClient
	timeout time.Duration
	weeding sync.Map // the masters whose pools are being weeded
}

// NewMasters takes the longest wait for one reply.
func NewMasters(rdb redis.UniversalClient, timeout time.Duration) *Masters {
	return &Masters{rdb: rdb, timeout: timeout}
}

// Knock returns ErrTimeout if the Cluster master of key is silent. A call that
// is given up on keeps its connection for the client's ReadTimeout, so a run of
// them would drain the pool. This one keeps none.
func (m *Masters) Knock(ctx context.Context, key string) error {
	c, ok := m.rdb.(Cluster)
	if !ok {
		return nil
	}
	_, err := Within(ctx, m.timeout, func(ctx context.Context) (string, error) {
		master, err := c.MasterForKey(ctx, key)
		if err != nil {
			return "", err
		}
		return master.WithTimeout(2 * m.timeout).Ping(ctx).Result()
	})
	if errors.Is(err, ErrTimeout) {
		return err
	}
	return nil // any other failure is the next call's to meet
}

// Recover follows a failed call to the master of key. It waits for Redis, so
// run it in a goroutine.
func (m *Masters) Recover(failure error, key string) {
	ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
	defer cancel()
	silent := errors.Is(failure, ErrTimeout)
	master, _ := m.rdb.(*redis.Client)
	if c, ok := m.rdb.(Cluster); ok {
		if master, _ = c.MasterForKey(ctx, key); master != nil && silent {
			markSilent(master, 2*m.timeout+time.Second)
		}
		// A dead master sends no MOVED, and the client would look again only after a minute.
		c.ReloadState(ctx)
	}
	if master == nil || !silent {
		return
	}
	// Calls that time out together would each ping the whole pool.
	if _, begun := m.weeding.LoadOrStore(master, true); !begun {
		defer m.weeding.Delete(master)
		weedPool(ctx, master.WithTimeout(m.timeout))
	}
}

// weedPool tries all idle connections at once. After a network fault they may
// all be half open, and calls alone would find that out at one connection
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
