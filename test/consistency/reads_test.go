package consistency

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

var errDatabase = errors.New("the database failed")

// pickKey favours low keys: hot ones race, and cold ones keep a wrong value for long.
func pickKey(rng *rand.Rand) int {
	u := rng.Float64()
	return int(u * u * keysPerTable)
}

func pickKeys(rng *rand.Rand) []int {
	keys := make([]int, 1+rng.IntN(6))
	for i := range keys {
		keys[i] = pickKey(rng)
	}
	return keys
}

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}

// latency is mostly short, and now and then outlasts every bound in the promises.
func (r *run) latency(rng *rand.Rand) time.Duration {
	switch u := rng.Float64(); {
	case u < 0.005:
		return upTo(rng, 3*r.timing.staleness)
	case u < 0.1:
		return upTo(rng, 20*time.Millisecond)
	}
	return 0
}

// loader reads the source of truth at once, and answers after its latency.
type loader struct {
	*run
	cache   *cache
	latency time.Duration
	fails   bool
}

func (r *run) newLoader(c *cache, rng *rand.Rand) loader {
	return loader{r, c, r.latency(rng), rng.Float64() < c.table.failures}
}

func (l loader) many(_ context.Context, keys []int) (map[int]value, error) {
	began, c := now(), l.cache
	defer c.loading.Add(-1)
	if running, limit := c.loading.Add(1), int64(c.table.options.MaxLoads); limit > 0 && running > limit {
		l.violated(readsOutliveRedis, "node %d runs %d loaders of %s, and MaxLoads is %d", c.node.id, running, c.table.name, limit)
	}
	defer time.Sleep(l.latency)
	if l.fails {
		return nil, errDatabase
	}
	values := make(map[int]value, len(keys))
	for _, key := range keys {
		v, exists, behind := c.table.rows[key].query(c.node.id, began)
		if exists {
			values[key] = v
		}
		if behind {
			l.count("loads from a replica that was behind")
		}
	}
	return values, nil
}

func (l loader) one(ctx context.Context, key int) (value, error) {
	values, err := l.many(ctx, []int{key})
	v, exists := values[key]
	if err == nil && !exists {
		err = tiered.ErrNotFound
	}
	return v, err
}

// readAtRandom makes a burst of reads.
func (r *run) readAtRandom(n *node, rng *rand.Rand) {
	for range 32 {
		c := pick(rng, n.caches)
		load := r.newLoader(c, rng)
		switch u := rng.Float64(); {
		case u < 0.05:
			r.getIfPresent(c, pickKey(rng))
		case u < 0.12:
			r.getMany(load, pickKeys(rng))
		case u < 0.13:
			ctx, cancel := context.WithTimeout(context.Background(), upTo(rng, time.Millisecond))
			r.get(ctx, load, pickKey(rng))
			cancel()
		case u < 0.25:
			// Reads that follow closely find the races that last microseconds.
			key := pickKey(rng)
			for i := 0; i < r.timing.rereads && r.get(context.Background(), load, key) != nil; i++ {
				load.latency = 0
			}
		case u < 0.255 && c.table.options.MaxLoads == 0:
			r.readOne(tiered.Bypass(context.Background()), "Bypass", c, pickKey(rng), load.through)
		case u < 0.45:
			r.readOne(context.Background(), "Batched", c, pickKey(rng), c.batcher.Get)
		default:
			r.get(context.Background(), load, pickKey(rng))
		}
	}
	rest(r.timing.readPause)
}

// rest sleeps, and for longer if it wakes late. Readers that took all of a short
// CPU would starve the heartbeats, and the run would see nothing but outage.
func rest(pause time.Duration) {
	due := now() + pause
	time.Sleep(pause)
	time.Sleep(min(4*(now()-due), 200*time.Millisecond))
}

func (r *run) observeAtRandom(n *node, rng *rand.Rand) {
	r.getIfPresent(pick(rng, n.caches), pickKey(rng))
	rest(r.timing.readPause / 8)
}

// get returns nil if the read failed.
func (r *run) get(ctx context.Context, load loader, key int) *read {
	return r.readOne(ctx, "Get", load.cache, key, load.through)
}

func (l loader) through(ctx context.Context, key int) (value, error) {
	return l.cache.Get(ctx, key, l.one)
}

func (r *run) readOne(ctx context.Context, call string, c *cache, key int, get func(context.Context, int) (value, error)) *read {
	rd := &read{call: call, node: c.node.id, start: now()}
	v, err := get(ctx, key)
	rd.end, rd.value, rd.found = now(), v, err == nil
	r.endRead(ctx, rd, err)
	if err != nil && !errors.Is(err, tiered.ErrNotFound) {
		return nil
	}
	r.judgeRead(c.table.rows[key], rd)
	return rd
}

func (r *run) getMany(load loader, keys []int) {
	c, ctx := load.cache, context.Background()
	rd := &read{call: "GetMany", node: c.node.id, start: now()}
	values, err := c.GetMany(ctx, keys, load.many)
	rd.end = now()
	r.endRead(ctx, rd, err)
	judged := map[int]bool{}
	for _, key := range keys {
		if rd.value, rd.found = values[key]; !judged[key] && (rd.found || err == nil) {
			judged[key] = true
			r.judgeRead(c.table.rows[key], rd)
		}
	}
}

func (r *run) getIfPresent(c *cache, key int) {
	ctx := context.Background()
	rd := &read{call: "GetIfPresent", node: c.node.id, start: now()}
	v, found, err := c.GetIfPresent(ctx, key)
	rd.end, rd.value, rd.found = now(), v, found
	r.endRead(ctx, rd, err)
	if found {
		r.judgeRead(c.table.rows[key], rd)
	}
}

// endRead holds that a read fails only by its loader or its own context.
func (r *run) endRead(ctx context.Context, rd *read, err error) {
	r.operations.Add(1)
	r.count(rd.call)
	if err != nil && !errors.Is(err, tiered.ErrNotFound) && !errors.Is(err, errDatabase) && !errors.Is(err, ctx.Err()) {
		r.violated(readsOutliveRedis, "%s on node %d from %v to %v failed: %v", rd.call, rd.node, rd.start, rd.end, err)
	}
}

func (r *run) judgeRead(of *row, rd *read) {
	v := r.judge.check(of, rd)
	for p := range promiseCount {
		if v.bound&(1<<p) != 0 {
			r.judged[p].Add(1)
		}
	}
	if v.broken != 0 {
		r.violated(v.broken, "%s", v.detail)
	}
	rd.value.scribble()
}
