package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

const callRows, callPage = 20_000, 100

type productOptions = tiered.Options[int64, product]

// subject is a cache on which one public call is timed. Rows below callRows are in Redis.
type subject struct {
	*tiered.Cache[int64, product]
	node *tiered.Node
	db   *database[int64, product]
	rows *tiered.Batcher[int64, product]
}

// publicCall is a call, and the proof that it did what its name says.
type publicCall struct {
	name string
	opts productOptions
	// do is given a number that no other call gets.
	do func(ctx context.Context, s subject, id int64) error
	// counter must grow by each for every call.
	counter func(tiered.Stats) uint64
	each    int64
	// effect is for writes: it is what the call does to its row.
	effect  effect
	guarded bool
}

type effect int

const (
	reads effect = iota
	invalidates
	stores
)

func localHits(s tiered.Stats) uint64 { return s.LocalHits }
func redisHits(s tiered.Stats) uint64 { return s.RedisHits }
func loads(s tiered.Stats) uint64     { return s.Loads }
func misses(s tiered.Stats) uint64    { return s.Misses }

var (
	tiny = productOptions{LocalMaxBytes: tinyTier}
	// tiniest keeps next to nothing of a loop over callRows.
	tiniest = productOptions{LocalMaxBytes: tinyTier / 16}
	tagged  = productOptions{Tags: func(id int64, _ product) []string { return []string{tagOf(id)} }}
)

func tagOf(id int64) string { return "row:" + strconv.FormatInt(id, 10) }

func errorOf(_ product, err error) error { return err }

func get(ctx context.Context, s subject, id int64) error {
	return errorOf(s.Get(ctx, id%callRows, s.db.load))
}

func miss(ctx context.Context, s subject, id int64) error {
	return errorOf(s.Get(ctx, callRows+id, s.db.load))
}

func commitNothing(context.Context) error { return nil }

var publicCalls = []publicCall{
	{name: "GetIfPresent-local", counter: localHits, each: 1, do: func(ctx context.Context, s subject, id int64) error { return s.present(ctx, id%callRows, true) }},
	{name: "GetIfPresent-redis", opts: tiniest, counter: redisHits, each: 1, do: func(ctx context.Context, s subject, id int64) error { return s.present(ctx, id%callRows, true) }},
	{name: "GetIfPresent-absent", counter: misses, each: 1, do: func(ctx context.Context, s subject, id int64) error { return s.present(ctx, callRows+id, false) }},
	{name: "Get-cached-not-found", counter: localHits, each: 1, do: func(ctx context.Context, s subject, _ int64) error { return s.notFound(ctx, -1) }},
	{
		name: "Get-guard-rejection", guarded: true, each: 1,
		counter: func(s tiered.Stats) uint64 { return s.GuardRejections },
		do:      func(ctx context.Context, s subject, id int64) error { return s.notFound(ctx, callRows+id) },
	},
	{name: "GetMany-100-local", counter: localHits, each: callPage, do: func(ctx context.Context, s subject, id int64) error { return s.page(ctx, id*callPage%callRows) }},
	{name: "GetMany-100-miss", opts: tiny, counter: misses, each: callPage, do: func(ctx context.Context, s subject, id int64) error { return s.page(ctx, callRows+id*callPage) }},
	{name: "Get-local", counter: localHits, each: 1, do: get},
	{name: "Get-local-audited-each-10ms", opts: productOptions{AuditEvery: 10 * time.Millisecond}, counter: localHits, each: 1, do: get},
	{name: "Batched-local", counter: localHits, each: 1, do: func(ctx context.Context, s subject, id int64) error {
		return errorOf(s.rows.Get(ctx, id%callRows))
	}},
	{name: "Get-miss", opts: tiny, counter: misses, each: 1, do: miss},
	{name: "Get-miss-SoftTimeout", opts: productOptions{LocalMaxBytes: tinyTier, StaleIfError: time.Hour, SoftTimeout: time.Second}, counter: misses, each: 1, do: miss},
	{name: "Get-Bypass", counter: loads, each: 1, do: func(ctx context.Context, s subject, id int64) error { return get(tiered.Bypass(ctx), s, id) }},
	{name: "Refresh", counter: loads, each: 1, do: func(ctx context.Context, s subject, id int64) error {
		return errorOf(s.Refresh(ctx, id%callRows, s.db.load))
	}},
	{name: "Set", effect: stores, do: func(ctx context.Context, s subject, id int64) error { return s.Set(ctx, id, newProduct(id, 1)) }},
	{name: "SetMany-100", effect: stores, do: func(ctx context.Context, s subject, id int64) error {
		values := make(map[int64]product, callPage)
		for row := id * callPage; row < (id+1)*callPage; row++ {
			values[row] = newProduct(row, 1)
		}
		return s.SetMany(ctx, values)
	}},
	{name: "Update", effect: invalidates, do: func(ctx context.Context, s subject, id int64) error { return s.Update(ctx, id, commitNothing) }},
	{name: "Node.Update-1-joined-key", effect: invalidates, do: func(ctx context.Context, s subject, id int64) error {
		return s.node.Update(ctx, func(ctx context.Context) error { return s.Delete(ctx, id) })
	}},
	{name: "Node.Update-3-keys-1-tag", opts: tagged, effect: invalidates, do: func(ctx context.Context, s subject, id int64) error {
		return s.node.Update(ctx, commitNothing, s.Keys(3*id, 3*id+1, 3*id+2), tiered.Tags(tagOf(id)))
	}},
	{name: "Node.Delete-tag", opts: tagged, effect: invalidates, do: func(ctx context.Context, s subject, id int64) error {
		return s.node.Delete(ctx, tiered.Tags(tagOf(id)))
	}},
	{name: "Clear", effect: invalidates, do: func(ctx context.Context, s subject, _ int64) error { return s.Clear(ctx) }},
	{name: "Node.Stats", do: func(_ context.Context, s subject, _ int64) error {
		if s.node.Stats().Caches["products"].Loads == 0 {
			return errors.New("the statistics show no load")
		}
		return nil
	}},
}

// BenchmarkCalls times the public calls that no peer has. A cache's writes include their second delete.
func BenchmarkCalls(b *testing.B) {
	for _, c := range publicCalls {
		for _, callers := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/callers=%d", c.name, callers), func(b *testing.B) { c.run(b, callers) })
		}
	}
	timeBatchedCalls(b)
	timePrimitiveCalls(b)
}

func (c publicCall) run(b *testing.B, callers int) {
	rdb := setup{addrs: startRedis(b)}.client(b)
	s := subject{node: newNode(b, rdb, tiered.NodeOptions{}), db: newDatabase(products)}
	if c.guarded {
		c.opts.Guard = newGuard(b, rdb, products.keys(0, callRows))
	}
	var settle func()
	if c.effect != reads {
		c.opts.DoubleDeleteDelay = shortDelay
		settle = func() { awaitSecondDeletes(b, s.node, rdb, shortDelay) }
	}
	s.Cache = newTiered(b, s.node, "products", c.opts)
	s.rows = s.Batched(s.db.loadMany)
	spread(b, 2, callRows/callPage, func(job int) error { return s.page(ctx, int64(job*callPage)) })
	must(b, s.notFound(ctx, -1))

	before := s.Stats()
	t := drive(b, callers, func(caller int) call {
		return func(ctx context.Context, n int) error { return c.do(ctx, s, int64(n*callers+caller)) }
	}, settle)

	if c.counter != nil {
		expectShare(b, "counted keys", int64(c.counter(s.Stats())-c.counter(before)), t.calls*c.each, 0.9, 1)
	}
	p, present, err := s.GetIfPresent(ctx, 0)
	must(b, err)
	if present == (c.effect == invalidates) || (p.Version == 1) != (c.effect == stores) {
		b.Fatalf("afterwards row 0 has version %d, and present is %t", p.Version, present)
	}
}

func (s subject) present(ctx context.Context, id int64, want bool) error {
	_, found, err := s.GetIfPresent(ctx, id)
	if err == nil && found != want {
		return fmt.Errorf("row %d: present is %t", id, found)
	}
	return err
}

func (s subject) notFound(ctx context.Context, id int64) error {
	_, err := s.Get(ctx, id, func(context.Context, int64) (product, error) { return product{}, tiered.ErrNotFound })
	if !errors.Is(err, tiered.ErrNotFound) {
		return fmt.Errorf("row %d gave %v, want not found", id, err)
	}
	return nil
}

func (s subject) page(ctx context.Context, first int64) error {
	_, err := s.GetMany(ctx, products.keys(int(first), int(first)+callPage), s.db.loadMany)
	return err
}
