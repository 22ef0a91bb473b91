package codec_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCache starts a node with one cache. Its limits are long so that a busy machine does not look like an outage.
func newCache[V any](t *testing.T, server *redistest.Server, opts tiered.Options[int, V]) *tiered.Cache[int, V] {
	t.Helper()
	node, err := tiered.NewNode(server.Client(t), "shop", tiered.NodeOptions{
		RedisTimeout: 2 * time.Second, MaxStaleness: 5 * time.Second, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	cache, err := tiered.New(node, "values", opts)
	must(t, err)
	return cache
}

func giving[V any](v V) func(context.Context, int) (V, error) {
	return func(context.Context, int) (V, error) { return v, nil }
}

// onEveryPath gives use the value of key 1 from the loader, from Redis on a second
// node, and twice from each local tier. use checks the value, and may then ruin it.
func onEveryPath[V any](t *testing.T, opts tiered.Options[int, V], load func(context.Context, int) (V, error), use func(V)) (a, b *tiered.Cache[int, V]) {
	t.Helper()
	server := redistest.StartReal(t)
	a, b = newCache(t, server, opts), newCache(t, server, opts)
	for _, cache := range []*tiered.Cache[int, V]{a, b} {
		redistest.Eventually(t, "two local hits", func() bool {
			v, err := cache.Get(t.Context(), 1, load)
			must(t, err)
			use(v)
			return cache.Stats().LocalHits >= 2 || cache.Stats().Loads > 1
		})
	}
	if first, second := a.Stats(), b.Stats(); first.Loads != 1 || second.Loads != 0 || second.RedisHits == 0 {
		t.Fatalf("want one load and a Redis hit, got %+v and %+v", first, second)
	}
	return a, b
}
