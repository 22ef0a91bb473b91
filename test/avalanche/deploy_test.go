package avalanche_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/tiered"
)

// build is the nodes of one release, whose values have the type V.
type build[V comparable] struct {
	db     *table
	value  func(version int) V
	nodes  []*node
	caches []*tiered.Cache[int, V]
	loads  atomic.Int64
	old    atomic.Int64
}

func newBuild[V comparable](db *table, nodes int, value func(version int) V) *build[V] {
	b := &build[V]{db: db, value: value}
	for range nodes {
		n := db.join()
		cache, err := tiered.New(n.Node, "products", tiered.Options[int, V]{Tags: func(id int, _ V) []string { return []string{tagOf(id)} }})
		must(db.t, err)
		b.nodes, b.caches = append(b.nodes, n), append(b.caches, cache)
	}
	return b
}

func (b *build[V]) read(i int, ids []int) {
	for _, id := range ids {
		got, err := b.caches[i].Get(ctx, id, func(context.Context, int) (V, error) {
			b.loads.Add(1)
			return b.value(b.db.version(id)), nil
		})
		if err != nil {
			b.db.t.Error(err)
		} else if got != b.value(b.db.version(id)) {
			b.old.Add(1)
		}
	}
}

// change writes 20 rows from first, which is a multiple of ten, in each way that there is.
func (b *build[V]) change(first int) {
	t, n, cache := b.db.t, b.nodes[0], b.caches[0]
	b.db.write(span(first, first+20)...)
	n.invalidate(tiered.Tags(tagOf(first)))
	n.invalidate(cache.Keys(span(first+10, first+18)...))
	must(t, cache.Update(ctx, first+18, func(context.Context) error { return nil }))
	_ = cache.Set(ctx, first+19, b.value(b.db.version(first+19))) // if it is deferred, the test waits for the retry
}

func TestTwoBuildsLoadEachKeyOnceEach(t *testing.T) {
	t.Parallel()
	type product struct{ Version int }
	const nodes, rows = 4, 100
	for name, together := range map[string]bool{"in turn": false, "at once": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runTrials(t, func(tr *trial) {
				db := tr.table(options{})
				before := newBuild(db, nodes, func(version int) int { return version })
				after := newBuild(db, nodes, func(version int) product { return product{version} })
				readEverywhere := func(ids []int) {
					var readers sync.WaitGroup
					for i := range nodes {
						for _, read := range []func(int, []int){before.read, after.read} {
							if readers.Go(func() { read(i, ids) }); !together {
								readers.Wait()
							}
						}
					}
					readers.Wait()
				}
				readEverywhere(span(0, rows))
				atMost(tr, "loads of 100 rows by the old build", before.loads.Load(), rows*11/10)
				atMost(tr, "loads of 100 rows by the new build", after.loads.Load(), rows*11/10)

				before.change(0)
				after.change(20)
				awaitHealthy(slices.Concat(before.nodes, after.nodes)...)
				readEverywhere(span(0, 40))
				atMost(t, "old rows in the old build", before.old.Load(), 0)
				atMost(t, "old rows in the new build", after.old.Load(), 0)
			})
		})
	}
}
