package tiered_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/heaptest"
	"github.com/tiercache/tiercache/tiered"
)

func nodeWithBudget(t *testing.T, bytes int64) *tiered.Node {
	opts := calm()
	opts.LocalMaxBytes = bytes
	return newNode(t, nil, opts)
}

func TestThirtyCachesStayWithinOneBudget(t *testing.T) {
	const budget, caches = 8 << 20, 30
	before, node := heaptest.Live(), nodeWithBudget(t, budget)
	var all []*tiered.Cache[int, string]
	for i := range caches {
		all = append(all, newCache(t, node, fmt.Sprint("pages", i), tiered.Options[int, string]{}))
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 40_000 {
		i := rng.IntN(caches)
		_, err := all[i].Get(ctx, rng.IntN(1000), constant[int](strings.Repeat("x", 50*(1+i))))
		must(t, err)
	}
	if heap := heaptest.Live() - before; heap < budget*3/4 || heap > budget*5/4 {
		t.Errorf("the heap is %.2f times the budget", float64(heap)/budget)
	}
}

func TestOneBudgetBeatsAnEvenSplit(t *testing.T) {
	t.Parallel()
	const budget, caches = 2 << 20, 4
	hits := func(node *tiered.Node, opts rowOptions) (hits uint64) {
		var db database
		var all []*rowCache
		for i := range caches {
			all = append(all, newCache(t, node, fmt.Sprint("rows", i), opts))
		}
		rng := rand.New(rand.NewPCG(1, 2))
		for range 30_000 {
			// One cache has many rows in use, and the others few.
			if rng.IntN(4) > 0 {
				version(t, all[0], &db, rng.IntN(2500))
			} else {
				version(t, all[1+rng.IntN(caches-1)], &db, rng.IntN(100))
			}
		}
		for _, stats := range node.Stats().Caches {
			hits += stats.LocalHits
		}
		return hits
	}
	shared, split := hits(nodeWithBudget(t, budget), rowOptions{}), hits(nodeWithBudget(t, 0), rowOptions{LocalMaxBytes: budget / caches})
	if shared < split*5/4 {
		t.Errorf("%d hits with one budget, and %d with an even split", shared, split)
	}
}

func TestCacheWithALimitOfItsOwnStandsOutsideTheBudget(t *testing.T) {
	t.Parallel()
	var db database
	c := newCache(t, nodeWithBudget(t, 10<<10), "rows", rowOptions{LocalMaxEntries: 500})
	_, err := c.GetMany(ctx, span(0, 400), db.loadMany)
	must(t, err)
	equal(t, "entries", c.Stats().LocalEntries, 400)
	none := newCache(t, nodeWithBudget(t, tiered.Off), "rows", rowOptions{})
	version(t, none, &db, 1)
	equal(t, "entries with the budget off", none.Stats().LocalEntries, 0)
	_, err = tiered.NewNode(nil, "test", tiered.NodeOptions{LocalMaxBytes: -5})
	errorSays(t, err, "LocalMaxBytes", "-5")
}
