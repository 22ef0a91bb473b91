// Package driver is one node, with a cache, a locker and a filter, that a test
// drives through net/rpc. It is compiled against both builds, so it may use
// only the API that the release has.
package driver

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/remote/lock"
	"github.com/tiercache/tiercache/tiered"
)

// CacheName is the name of each node's cache.
const CacheName = "rows"

// redisTimeout is so long that a busy machine does not look like an outage.
const redisTimeout = 20 * time.Second

// Config is a node's options. A zero field means the library's default.
type Config struct {
	Addrs     []string
	Namespace string
	Version   string

	MaxStaleness, TTL, DoubleDeleteDelay, RefreshAfter, StaleIfError time.Duration

	// Tagged tags each value with the part of its key before the first slash.
	Tagged                bool
	Guarded, WaitForPeers bool
}

// Request has the arguments of any call.
type Request struct {
	// Key is a key, a tag or the name of a lock.
	Key  string
	Keys []string
	// Text is what the loader returns, or what Set stores.
	Text string
	// Missing and Fail make the loader return "not found" or an error.
	Missing, Fail bool
	// Gated stops the loader until OpenGate.
	Gated bool
	// Timeout ends the context of Delete.
	Timeout time.Duration
}

// Reply has the results of any call.
type Reply struct {
	Text string
	// Found is false for a missing row, and when Peek finds nothing.
	Found bool
	// Local and Loaded say that the local tier answered, or that the loader ran.
	Local, Loaded bool
	// RecentlyWritten is what the loader was told.
	RecentlyWritten bool

	// Fence is 0 if the lock was held by another.
	Fence uint64
	Ran   bool
	Maybe []bool

	Subscribed         bool
	Loads, StaleServed uint64
}

type row struct {
	Key, Text string
	Sizes     []int
}

// Driver has the calls.
type Driver struct {
	node   *tiered.Node
	cache  *tiered.Cache[string, row]
	locker *lock.Locker
	filter *bloom.Filter[string]

	held            sync.Map // a *lock.Lock by name
	reached, opened context.Context
	reach, open     context.CancelFunc
}

var ctx = context.Background()

// New starts a node.
func New(c Config) (d *Driver, err error) {
	d = new(Driver)
	d.reached, d.reach = context.WithCancel(ctx)
	d.opened, d.open = context.WithCancel(ctx)
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: c.Addrs})
	if d.locker, err = lock.New(rdb, c.Namespace, lock.Options{Lease: 4 * redisTimeout, RedisTimeout: redisTimeout}); err != nil {
		return nil, err
	}
	if d.filter, err = bloom.New[string](rdb, c.Namespace, bloom.Options{Capacity: 10_000, Timeout: redisTimeout}); err != nil {
		return nil, err
	}
	if d.node, err = tiered.NewNode(rdb, c.Namespace, tiered.NodeOptions{MaxStaleness: c.MaxStaleness, RedisTimeout: redisTimeout}); err != nil {
		return nil, err
	}
	opts := tiered.Options[string, row]{
		TTL: c.TTL, DoubleDeleteDelay: c.DoubleDeleteDelay, RefreshAfter: c.RefreshAfter,
		StaleIfError: c.StaleIfError, WaitForPeers: c.WaitForPeers, Version: c.Version,
	}
	if c.Tagged {
		opts.Tags = func(key string, _ row) []string { return strings.Split(key, "/")[:1] }
	}
	if c.Guarded {
		opts.Guard = d.filter
	}
	d.cache, err = tiered.New(d.node, CacheName, opts)
	return d, err
}

// Stats reports the node's state and counters.
func (d *Driver) Stats(_ Request, reply *Reply) error {
	stats := d.cache.Stats()
	*reply = Reply{Subscribed: d.node.Stats().Subscribed, Loads: stats.Loads, StaleServed: stats.StaleServed}
	return nil
}
