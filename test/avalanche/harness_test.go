// Package avalanche_test checks that a small fault stays small for the database.
// It counts loads and answers through the public API, with default options
// unless a test says how it is scaled. With -v it prints every count.
package avalanche_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// The documented defaults.
const (
	maxLoads     = 64
	settlingTime = time.Second
)

var ctx = context.Background()

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would log every refused connection
	redistest.ChildMain(map[string]redistest.Role{"reader": busyReader})
	// Tests that need CPU run alone. The parallel ones mostly wait, so more run at once than there are CPUs.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

func long(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
}

type options = tiered.Options[int, int]

// tagged gives each ten rows a tag.
var tagged = options{Tags: func(id, _ int) []string { return []string{tagOf(id)} }}

func tagOf(id int) string { return fmt.Sprint("group:", id/10) }

// table is the source of truth of one namespace. Each row is its own version, which starts at 0.
type table struct {
	t         *testing.T
	namespace string
	opts      options
	client    func() redis.UniversalClient

	mu       sync.Mutex
	versions map[int]int
}

func newTable(t *testing.T, namespace string, opts options, client func() redis.UniversalClient) *table {
	return &table{t: t, namespace: namespace, opts: opts, client: client, versions: map[int]int{}}
}

func tableOn(t *testing.T, server *redistest.Server, opts options) *table {
	return newTable(t, "shop", opts, func() redis.UniversalClient { return server.Client(t) })
}

func (db *table) version(id int) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.versions[id]
}

func (db *table) write(ids ...int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, id := range ids {
		db.versions[id]++
	}
}

// node is a tiered.Node with a cache of one table.
type node struct {
	*tiered.Node
	*table
	rows    *tiered.Cache[int, int]
	outages outageCounter
}

// join returns a new node that has reached Redis.
func (db *table) join() *node { return db.joinThrough(db.client(), tiered.NodeOptions{}) }

// observer returns a new node for finding out what Redis holds. It is not
// under test, so it may wait for Redis as long as a slow machine needs.
func (db *table) observer() *node {
	return db.joinThrough(db.client(), tiered.NodeOptions{RedisTimeout: 20 * time.Second})
}

func (db *table) joinThrough(rdb redis.UniversalClient, opts tiered.NodeOptions) *node {
	db.t.Helper()
	n := &node{table: db}
	opts.Logger = slog.New(slog.NewTextHandler(&n.outages, nil))
	var err error
	n.Node, err = tiered.NewNode(rdb, db.namespace, opts)
	must(db.t, err)
	db.t.Cleanup(n.leave)
	n.rows, err = tiered.New(n.Node, "rows", db.opts)
	must(db.t, err)
	awaitHealthy(n)
	return n
}

func (n *node) leave() { _ = n.Close() } // a test may leave invalidations pending

// awaitHealthy returns once Redis has all of the nodes' writes, and has answered a later heartbeat of each.
func awaitHealthy(nodes ...*node) {
	t := nodes[0].t
	t.Helper()
	for _, n := range nodes {
		redistest.Eventually(t, "Redis to take every invalidation", func() bool { return n.Stats().PendingInvalidations == 0 })
	}
	since := time.Now()
	for _, n := range nodes {
		redistest.Eventually(t, "the node to be subscribed and confirmed", func() bool {
			elapsed, stats := time.Since(since), n.Stats()
			return stats.Subscribed && stats.OpenBreakers == 0 && stats.PendingInvalidations == 0 && stats.ConfirmationAge < elapsed
		})
	}
}

// invalidate returns once Redis has taken the invalidation or the node is retrying it.
func (n *node) invalidate(targets ...tiered.Target) {
	if err := n.Delete(ctx, targets...); err != nil && !errors.Is(err, tiered.ErrDeferred) {
		n.t.Error(err)
	}
}

// outcome counts the rows of a read.
type outcome struct{ loaded, local, old int }

// read gets the rows in one call.
func (n *node) read(ids []int) (o outcome) {
	n.t.Helper()
	var loaded atomic.Int64
	localHits := n.rows.Stats().LocalHits
	got, err := n.rows.GetMany(ctx, ids, func(_ context.Context, ids []int) (map[int]int, error) {
		loaded.Add(int64(len(ids)))
		rows := make(map[int]int, len(ids))
		for _, id := range ids {
			rows[id] = n.version(id)
		}
		return rows, nil
	})
	must(n.t, err)
	for _, id := range ids {
		if version, found := got[id]; !found || version != n.version(id) {
			o.old++
		}
	}
	o.loaded, o.local = int(loaded.Load()), int(n.rows.Stats().LocalHits-localHits)
	return o
}

// get reads one row, and reports whether that took a load. Any goroutine may call it.
func (n *node) get(id int) bool {
	var loaded atomic.Bool
	_, err := n.rows.Get(ctx, id, func(context.Context, int) (int, error) {
		loaded.Store(true)
		return n.version(id), nil
	})
	if err != nil {
		n.t.Errorf("reading row %d: %v", id, err)
	}
	return loaded.Load()
}

// warm returns once the rows are in Redis, and each of nodes has them from there.
func (db *table) warm(ids []int, nodes ...*node) {
	db.t.Helper()
	filler := db.observer()
	defer filler.leave()
	for batch := range slices.Chunk(ids, 100) { // few enough to be stored before their leases end
		filler.read(batch)
	}
	for _, n := range nodes {
		for _, id := range ids {
			redistest.Eventually(db.t, "a row to come from Redis", func() bool {
				_, found, _ := n.rows.GetIfPresent(ctx, id)
				return found
			})
		}
	}
}

// outageCounter counts the log lines that blame Redis.
type outageCounter struct{ atomic.Int64 }

func (c *outageCounter) Write(line []byte) (int, error) {
	c.Add(int64(strings.Count(string(line), "Redis is unavailable")))
	return len(line), nil
}

// within reports whether cond comes to hold within limit. It counts short
// sleeps instead of reading the clock, so the limit stretches when the machine stalls.
func within(limit time.Duration, cond func() bool) bool {
	const step = 5 * time.Millisecond
	for ; limit > 0 && !cond(); limit -= step {
		time.Sleep(step)
	}
	return cond()
}

// pause is a sleep that stretches as within does.
func pause(d time.Duration) { within(d, func() bool { return false }) }

func span(from, to int) (ids []int) {
	for id := from; id < to; id++ {
		ids = append(ids, id)
	}
	return ids
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newClient(t *testing.T, opts *redis.Options) *redis.Client {
	client := redis.NewClient(opts)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
