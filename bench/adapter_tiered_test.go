package bench

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/tiered"
)

func connectTiered[K comparable, V any](tb testing.TB, lib library, s setup, db *database[K, V]) node[K, V] {
	rdb := s.client(tb)
	var nodeOpts tiered.NodeOptions
	opts := tiered.Options[K, V]{
		TTL: ttl, LocalMaxBytes: s.cacheBytes(), DoubleDeleteDelay: s.doubleDeleteDelay,
		ShareValues: lib.share, WaitForPeers: lib.waitForPeers,
	}
	if s.caches > 1 {
		nodeOpts.LocalMaxBytes, opts.LocalMaxBytes = s.localBytes, 0
	}
	if lib.noLocalTier {
		opts.LocalMaxBytes = tiered.Off
	}
	if lib.tagged {
		opts.Tags = func(key K, _ V) []string { return []string{"catalog", "row:" + db.text(key)} }
	}
	if lib.everyFeature {
		nodeOpts.Tracer = idleTracer{}
		opts.TTLFunc = func(K, V) time.Duration { return ttl }
		opts.RefreshAfter, opts.StaleIfError, opts.WaitForPeers = ttl/2, time.Minute, true
		opts.Guard = newGuard(tb, rdb, db.keys(0, s.rows))
	}
	n := newNode(tb, rdb, nodeOpts)
	if lib.tagged {
		// A node that has seen no tag deleted might have nothing to check on a hit.
		for i := range 10 {
			must(tb, n.Delete(ctx, tiered.Tags("other:"+strconv.Itoa(i))))
		}
	}
	load, loadMany := db.load, db.loadMany
	return func(name string) cache[K, V] {
		c := newTiered(tb, n, name, opts)
		return cache[K, V]{
			getIn:     func(ctx context.Context, key K) (V, error) { return c.Get(ctx, key, load) },
			getManyIn: func(ctx context.Context, keys []K) (map[K]V, error) { return c.GetMany(ctx, keys, loadMany) },
			delIn:     func(ctx context.Context, key K) error { return c.Delete(ctx, key) },
			preload: func(keys []K) error {
				_, err := c.GetMany(ctx, keys, loadMany)
				return err
			},
			localMisses: func() int64 {
				stats := c.Stats()
				return int64(stats.RedisHits + stats.Misses)
			},
			settle: func() { awaitSecondDeletes(tb, n, rdb, s.doubleDeleteDelay) },
		}
	}
}

func newNode(tb testing.TB, rdb redis.UniversalClient, opts tiered.NodeOptions) *tiered.Node {
	n, err := tiered.NewNode(rdb, "bench", opts)
	must(tb, err)
	tb.Cleanup(func() { _ = n.Close() })
	if rdb != nil {
		await(tb, "the node's subscription", func() bool {
			health := n.Stats().Health
			return health.Subscribed && health.OpenBreakers == 0
		})
	}
	return n
}

func newTiered[K comparable, V any](tb testing.TB, n *tiered.Node, name string, opts tiered.Options[K, V]) *tiered.Cache[K, V] {
	c, err := tiered.New(n, name, opts)
	must(tb, err)
	return c
}

func newGuard[K comparable](tb testing.TB, rdb redis.UniversalClient, members []K) *bloom.Filter[K] {
	guard, err := bloom.New[K](rdb, "rows", bloom.Options{})
	must(tb, err)
	must(tb, guard.Rebuild(ctx, func(yield func(K, error) bool) {
		for _, key := range members {
			if !yield(key, nil) {
				return
			}
		}
	}))
	return guard
}

// awaitSecondDeletes returns once Redis has run the second delete of every
// earlier write. They go out in order, so it deletes one more key, plants bytes
// there that never expire, and waits for that key's second delete to remove them.
func awaitSecondDeletes(tb testing.TB, n *tiered.Node, rdb redis.UniversalClient, delay time.Duration) {
	const redisKey = "tc:bench:{0}:marker:last"
	marker := newTiered(tb, n, "marker", tiered.Options[string, bool]{DoubleDeleteDelay: delay})
	defer marker.Close()
	await(tb, "bytes planted between a delete and its second", func() bool {
		began := time.Now()
		must(tb, marker.Delete(ctx, "last"))
		must(tb, rdb.Set(ctx, redisKey, "planted", 0).Err())
		return time.Since(began) < delay
	})
	await(tb, "the second delete of "+redisKey, func() bool {
		left, err := rdb.Exists(ctx, redisKey).Result()
		must(tb, err)
		health := n.Stats().Health
		return left == 0 && health.PendingInvalidations == 0 && health.QueuedOperations == 0
	})
}

type idleTracer struct{}

func (idleTracer) Start(ctx context.Context, _ tiered.Span) (context.Context, func(error)) {
	return ctx, func(error) {}
}
