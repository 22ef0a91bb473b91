package tiered_test

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote/bloom"
)

func TestAMillionRandomIDsCauseAboutTheConfiguredShareOfLoads(t *testing.T) {
	if testing.Short() {
		t.Skip("makes a million lookups")
	}
	const members, lookups, batch, rate = 100_000, 1_000_000, 5000, 0.01
	rdb := redistest.StartReal(t).Client(t)
	guard, err := bloom.New[int](rdb, "ids", bloom.Options{Capacity: members, FalsePositiveRate: rate, Timeout: patience})
	must(t, err)
	must(t, guard.Rebuild(ctx, func(yield func(int, error) bool) {
		for id := 0; id < members && yield(id, nil); id++ {
		}
	}))
	c := newRows(t, rdb, rowOptions{Guard: guard})
	keysBefore := rdb.DBSize(ctx).Val()

	var loads atomic.Int64
	findNothing := func(_ context.Context, ids []int) (map[int]row, error) {
		loads.Add(int64(len(ids)))
		return nil, nil
	}
	random, ids := rand.New(rand.NewPCG(1, 2)), make([]int, batch)
	for range lookups / batch {
		for i := range ids {
			ids[i] = members + random.IntN(1<<30)
		}
		_, err := c.GetMany(ctx, ids, findNothing)
		must(t, err)
	}

	loaded := loads.Load()
	share := float64(loaded) / lookups
	t.Logf("%d ids were loaded: %.3f%%", loaded, 100*share)
	if share < rate/2 || share > rate*1.1 {
		t.Errorf("%.3f%% of unknown ids were loaded, want about %v%%", 100*share, 100*rate)
	}
	if local, inRedis := c.Stats().LocalEntries, rdb.DBSize(ctx).Val()-keysBefore; max(local, inRedis) > loaded {
		t.Errorf("%d loads left %d local entries and %d Redis keys, so rejected ids took room", loaded, local, inRedis)
	}
}
