package tiered_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

var ctx = context.Background()

// patience is how long a test waits for something that must happen.
const patience = 30 * time.Second

type row struct {
	ID      int
	Version int
	Labels  []string
}

type (
	rowCache   = tiered.Cache[int, row]
	rowOptions = tiered.Options[int, row]
)

// database is a source of truth that counts its queries. Every id from zero up
// has a row, which starts at version 1.
type database struct {
	queries atomic.Int64

	mu     sync.Mutex
	writes map[int]int
	err    error
}

func (db *database) read(id int) (row, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.err == nil && id < 0 {
		return row{}, fmt.Errorf("row %d: %w", id, sql.ErrNoRows)
	}
	return row{id, db.writes[id] + 1, []string{"label"}}, db.err
}

func (db *database) load(_ context.Context, id int) (row, error) {
	db.queries.Add(1)
	return db.read(id)
}

func (db *database) loadMany(_ context.Context, ids []int) (map[int]row, error) {
	db.queries.Add(1)
	rows := map[int]row{}
	for _, id := range ids {
		if id >= 0 {
			r, err := db.read(id)
			if err != nil {
				return nil, err
			}
			rows[id] = r
		}
	}
	return rows, nil
}

func (db *database) write(ids ...int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.writes == nil {
		db.writes = map[int]int{}
	}
	for _, id := range ids {
		db.writes[id]++
	}
}

func (db *database) commit(ids ...int) func(context.Context) error {
	return func(context.Context) error {
		db.write(ids...)
		return nil
	}
}

func (db *database) failWith(err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.err = err
}

// gate stops loaders between their query and their return.
type gate struct {
	arrived chan struct{}
	opened  chan struct{}
	open    func()
}

func newGate(t *testing.T) *gate {
	g := &gate{arrived: make(chan struct{}, 1<<20), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) pass() {
	g.arrived <- struct{}{}
	<-g.opened
}

func (g *gate) await(t *testing.T) {
	t.Helper()
	receive(t, g.arrived)
}

func gated[K, V any](g *gate, load func(context.Context, K) (V, error)) func(context.Context, K) (V, error) {
	return func(ctx context.Context, key K) (V, error) {
		defer g.pass()
		return load(ctx, key)
	}
}

// calm options keep a loaded test machine from looking like a Redis fault.
func calm() tiered.NodeOptions {
	return tiered.NodeOptions{RedisTimeout: patience, MaxStaleness: time.Minute, Logger: slog.New(slog.DiscardHandler)}
}

func newNode(t *testing.T, rdb redis.UniversalClient, opts tiered.NodeOptions) *tiered.Node {
	t.Helper()
	node, err := tiered.NewNode(rdb, "test", opts)
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	return node
}

func newCache[K comparable, V any](t *testing.T, node *tiered.Node, name string, opts tiered.Options[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	c, err := tiered.New(node, name, opts)
	must(t, err)
	return c
}

// newRows returns a cache on a node of its own.
func newRows(t *testing.T, rdb redis.UniversalClient, opts rowOptions) *rowCache {
	t.Helper()
	return newCache(t, newNode(t, rdb, calm()), "rows", opts)
}

// newPair returns the same cache on two nodes of a new server.
func newPair(t *testing.T, opts rowOptions) (a, b *rowCache) {
	t.Helper()
	server := redistest.Start(t)
	return newRows(t, server.Client(t), opts), newRows(t, server.Client(t), opts)
}

// withAndWithoutRedis runs a test on a node with a server and on one with none.
func withAndWithoutRedis(t *testing.T, test func(t *testing.T, node *tiered.Node)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, newNode(t, redistest.Start(t).Client(t), calm()))
	})
	t.Run("local only", func(t *testing.T) {
		t.Parallel()
		test(t, newNode(t, nil, calm()))
	})
}

type outcome[V any] struct {
	value V
	err   error
}

func start[V any](call func() (V, error)) <-chan outcome[V] {
	done := make(chan outcome[V], 1)
	go func() {
		value, err := call()
		done <- outcome[V]{value, err}
	}()
	return done
}

func startGet(c *rowCache, id int, load func(context.Context, int) (row, error)) <-chan outcome[row] {
	return start(func() (row, error) { return c.Get(ctx, id, load) })
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("gave up waiting")
	}
	return value
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func errorSays(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v, want one that says %q", err, word)
		}
	}
}

// version reads a row through the cache.
func version(t *testing.T, c *rowCache, db *database, id int) int {
	t.Helper()
	r, err := c.Get(ctx, id, db.load)
	must(t, err)
	return r.Version
}

func versionFrom(t *testing.T, pending <-chan outcome[row]) int {
	t.Helper()
	o := receive(t, pending)
	must(t, o.err)
	return o.value.Version
}

// cached returns the version that either tier holds, or 0.
func cached(t *testing.T, c *rowCache, id int) int {
	t.Helper()
	r, _, err := c.GetIfPresent(ctx, id)
	must(t, err)
	return r.Version
}

func eventuallyVersion(t *testing.T, c *rowCache, db *database, id, want int) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprintf("row %d has version %d", id, want), func() bool { return version(t, c, db, id) == want })
}

// waiting is a context that tells when its caller has begun to wait, by which
// time a Get has joined or started its flight.
type waiting struct {
	context.Context
	begun chan struct{}
	once  sync.Once
}

func (w *waiting) Done() <-chan struct{} {
	w.once.Do(func() { close(w.begun) })
	return w.Context.Done()
}

// joinGet starts a Get and returns once it is part of a flight.
func joinGet(t *testing.T, c *rowCache, id int, load func(context.Context, int) (row, error)) <-chan outcome[row] {
	t.Helper()
	w := &waiting{Context: ctx, begun: make(chan struct{})}
	pending := start(func() (row, error) { return c.Get(w, id, load) })
	receive(t, w.begun)
	return pending
}

// logBuffer collects what a logger is told.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) count(word string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), word)
}

func (l *logBuffer) options() tiered.NodeOptions {
	opts := calm()
	opts.Logger = slog.New(slog.NewTextHandler(l, nil))
	return opts
}

func span(from, to int) []int {
	ids := make([]int, 0, to-from)
	for id := from; id < to; id++ {
		ids = append(ids, id)
	}
	return ids
}
