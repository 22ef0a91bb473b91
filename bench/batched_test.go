package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/graph-gophers/dataloader/v7"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

type (
	batchQuery = func(context.Context, []int64) (map[int64]product, error)
	rowReader  = func(context.Context, int64) (product, error)
	openReader = func(*testing.B, redis.UniversalClient, batchQuery) rowReader
)

// timeBatchedCalls reads rows that nobody has read before, from a database whose queries take a fixed time.
func timeBatchedCalls(b *testing.B) {
	run := func(name string, open openReader, start func(testing.TB) []string, query time.Duration, callers int) {
		b.Run(fmt.Sprintf("%s/callers=%d", name, callers), func(b *testing.B) {
			db := newDatabase(products)
			read := open(b, setup{addrs: start(b)}.client(b), func(ctx context.Context, ids []int64) (map[int64]product, error) {
				time.Sleep(query)
				return db.loadMany(ctx, ids)
			})
			t := drive(b, callers, func(caller int) call {
				return func(ctx context.Context, n int) error {
					p, err := read(ctx, int64(n*callers+caller))
					if err == nil && p.ID != int64(n*callers+caller) {
						return fmt.Errorf("got row %d", p.ID)
					}
					return err
				}
			}, nil)
			expectShare(b, "rows loaded", db.loads.Load(), t.calls, 1, 1)
		})
	}
	for _, callers := range []int{1, 64, 2000} {
		run("Batched-miss-1ms-query", batchedReader, startRedis, time.Millisecond, callers)
		run("dataloader-go-redis-cache-miss-1ms-query", dataloaderReader, startRedis, time.Millisecond, callers)
	}
	down := func(tb testing.TB) []string { return []string{"127.0.0.1:" + strconv.Itoa(redistest.FreePort(tb))} }
	run("Batched-Redis-down-20ms-query", batchedReader, down, 20*time.Millisecond, 2000)
	run("Get-Redis-down-20ms-query", singleReader, down, 20*time.Millisecond, 2000)
}

func coldCache(b *testing.B, rdb redis.UniversalClient) *tiered.Cache[int64, product] {
	n, err := tiered.NewNode(rdb, "bench", tiered.NodeOptions{Logger: slog.New(slog.DiscardHandler)})
	must(b, err)
	b.Cleanup(func() { _ = n.Close() })
	return newTiered(b, n, "products", tiny)
}

func batchedReader(b *testing.B, rdb redis.UniversalClient, query batchQuery) rowReader {
	return coldCache(b, rdb).Batched(query).Get
}

func singleReader(b *testing.B, rdb redis.UniversalClient, query batchQuery) rowReader {
	c, load := coldCache(b, rdb), func(ctx context.Context, id int64) (product, error) {
		rows, err := query(ctx, []int64{id})
		return rows[id], err
	}
	return func(ctx context.Context, id int64) (product, error) { return c.Get(ctx, id, load) }
}

// dataloaderReader waits 1 ms for a batch, in place of the default 16. go-redis/cache
// has no batch calls, so those of one batch run at once.
func dataloaderReader(_ *testing.B, rdb redis.UniversalClient, query batchQuery) rowReader {
	c := rediscache.New(&rediscache.Options{Redis: rdb, LocalCache: rediscache.NewTinyLFU(1000, ttl)})
	loader := dataloader.NewBatchedLoader(func(ctx context.Context, ids []int64) []*dataloader.Result[product] {
		results := make([]*dataloader.Result[product], len(ids))
		each := func(do func(id int64, key string, r *dataloader.Result[product])) {
			var calls sync.WaitGroup
			for i, id := range ids {
				calls.Go(func() { do(id, "products:"+products.text(id), results[i]) })
			}
			calls.Wait()
		}
		for i := range results {
			results[i] = &dataloader.Result[product]{}
		}
		each(func(_ int64, key string, r *dataloader.Result[product]) { r.Error = c.Get(ctx, key, &r.Data) })
		var missing []int64
		for i, r := range results {
			if errors.Is(r.Error, rediscache.ErrCacheMiss) {
				missing = append(missing, ids[i])
			}
		}
		rows, err := query(ctx, missing)
		each(func(id int64, key string, r *dataloader.Result[product]) {
			if !errors.Is(r.Error, rediscache.ErrCacheMiss) {
				return
			}
			if r.Data, r.Error = rows[id], err; err == nil {
				r.Error = c.Set(&rediscache.Item{Ctx: ctx, Key: key, Value: r.Data, TTL: ttl})
			}
		})
		return results
	}, dataloader.WithWait[int64, product](time.Millisecond), dataloader.WithBatchCapacity[int64, product](500),
		dataloader.WithCache[int64, product](&dataloader.NoCache[int64, product]{}))
	return func(ctx context.Context, id int64) (product, error) {
		return loader.Load(context.WithoutCancel(ctx), id)()
	}
}
