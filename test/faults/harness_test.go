// Package faults_test holds the cache to its promises while Redis, the network
// and other nodes fail. It uses the public API, with default options unless a
// test says otherwise.
package faults_test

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

// The documented defaults and bounds.
const (
	maxStaleness = time.Second
	settlingTime = time.Second
	redisTimeout = 250 * time.Millisecond
	recoveryTime = 2 * time.Second
	takeoverTime = 3500 * time.Millisecond
)

// The log lines that docs/operations.md describes.
const (
	saysDown     = "Redis is unavailable"
	saysBack     = "Redis is back"
	saysBroke    = "the subscription broke"
	saysDropped  = "dropped local entries"
	saysRepaired = "has sent them again"
)

const (
	namespace   = "shop"
	feedChannel = "tc:" + namespace + ":feed"
)

var ctx = context.Background()

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would log every refused connection
	redistest.ChildMain(map[string]redistest.Role{"node": childNode})
	// The tests mostly wait, so more run at once than there are CPUs. The command line overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
}

// database is the source of truth. Each row is its own version, which starts at 1.
type database struct {
	mu     sync.Mutex
	writes map[int]int
}

func (db *database) version(id int) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.writes[id] + 1
}

func (db *database) write(id int) (version int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.writes == nil {
		db.writes = map[int]int{}
	}
	db.writes[id]++
	return db.writes[id] + 1
}

type options = tiered.Options[int, int]

func tagOf(id int) string { return fmt.Sprint("row:", id) }

func tagsOf(id, _ int) []string { return []string{tagOf(id)} }

// node is a tiered.Node with one cache, and what a test can see of it.
type node struct {
	*tiered.Node
	t    *testing.T
	db   *database
	rows *tiered.Cache[int, int]
	log  logBuffer
}

// setting changes a default.
type setting func(*tiered.NodeOptions, *options)

func waitForPeers(_ *tiered.NodeOptions, o *options) { o.WaitForPeers = true }
func noLocalTier(_ *tiered.NodeOptions, o *options)  { o.LocalMaxBytes = tiered.Off }

// noSecondDelete leaves the first delete to stand alone, so that the second hides no loss.
func noSecondDelete(_ *tiered.NodeOptions, o *options) { o.DoubleDeleteDelay = tiered.Off }

// patient keeps a busy machine from looking like a fault, where timeouts are not the subject.
func patient(n *tiered.NodeOptions, _ *options) { n.RedisTimeout = 20 * time.Second }

// startNode returns a node whether or not Redis answers.
func startNode(t *testing.T, rdb redis.UniversalClient, db *database, settings ...setting) *node {
	t.Helper()
	n := &node{t: t, db: db}
	nodeOpts := tiered.NodeOptions{Logger: slog.New(slog.NewTextHandler(&n.log, nil))}
	opts := options{Tags: tagsOf}
	for _, set := range settings {
		set(&nodeOpts, &opts)
	}
	var err error
	n.Node, err = tiered.NewNode(rdb, namespace, nodeOpts)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() && n.log.String() != "" {
			t.Logf("a node ended with %+v and logged:\n%s", n.Stats().Health, n.log.String())
		}
		_ = n.Close() // a test may leave invalidations pending
	})
	n.rows, err = tiered.New(n.Node, "rows", opts)
	must(t, err)
	return n
}

// join returns a node that has reached Redis.
func join(t *testing.T, rdb redis.UniversalClient, db *database, settings ...setting) *node {
	t.Helper()
	n := startNode(t, rdb, db, settings...)
	n.awaitHealthy()
	return n
}

func (n *node) load(_ context.Context, id int) (int, error) { return n.db.version(id), nil }

func (n *node) loadMany(_ context.Context, ids []int) (map[int]int, error) {
	rows := make(map[int]int, len(ids))
	for _, id := range ids {
		rows[id] = n.db.version(id)
	}
	return rows, nil
}

func (n *node) get(id int) int {
	n.t.Helper()
	version, err := n.rows.Get(ctx, id, n.load)
	must(n.t, err)
	return version
}

// cached returns the version that either tier holds, or 0.
func (n *node) cached(id int) int {
	n.t.Helper()
	version, _, err := n.rows.GetIfPresent(ctx, id)
	must(n.t, err)
	return version
}

func (n *node) expectCurrent(when string, ids ...int) {
	n.t.Helper()
	for _, id := range ids {
		if got, want := n.get(id), n.db.version(id); got != want {
			n.t.Fatalf("%s: row %d has version %d, want %d", when, id, got, want)
		}
	}
}

// warm returns once a node without a local tier would find the rows in Redis,
// and each of nodes has them locally.
func warm(rdb redis.UniversalClient, ids []int, nodes ...*node) {
	first := nodes[0]
	first.t.Helper()
	witness := startNode(first.t, rdb, first.db, noLocalTier, patient)
	defer witness.Close()
	for _, id := range ids {
		redistest.Eventually(first.t, "the row to be in Redis", func() bool {
			return witness.get(id) == witness.cached(id)
		})
		for _, n := range nodes {
			redistest.Eventually(n.t, "the row to come from Redis", func() bool { return n.cached(id) != 0 })
		}
	}
}

// hitsLocally reports whether a read of the row needs neither Redis nor the loader.
func (n *node) hitsLocally(id int) bool {
	before := n.rows.Stats().LocalHits
	n.cached(id)
	return n.rows.Stats().LocalHits > before
}

// awaitConfirmed returns once a heartbeat that was sent after the call has been applied in every partition.
func (n *node) awaitConfirmed() {
	n.t.Helper()
	since := time.Now()
	redistest.Eventually(n.t, "a confirmation", func() bool { return n.confirmedSince(since) })
}

// expectRecovery is awaitConfirmed for a node whose Redis has just come back.
func (n *node) expectRecovery() {
	n.t.Helper()
	since := time.Now()
	within(n.t, recoveryTime, "reaching Redis again", func() bool { return n.confirmedSince(since) })
}

func (n *node) confirmedSince(moment time.Time) bool {
	elapsed := time.Since(moment)
	stats := n.Stats()
	return stats.OpenBreakers == 0 && stats.ConfirmationAge < elapsed
}

func (n *node) awaitHealthy() {
	n.t.Helper()
	redistest.Eventually(n.t, "the subscription", func() bool { return n.Stats().Subscribed })
	n.awaitConfirmed()
}

func (n *node) awaitBreaker() {
	n.t.Helper()
	redistest.Eventually(n.t, "the breaker to open", func() bool { return n.Stats().OpenBreakers > 0 })
}

func (n *node) awaitLog(words string) {
	n.t.Helper()
	redistest.Eventually(n.t, "the log to say "+words, func() bool { return n.log.count(words) > 0 })
}

// awaitRepair returns once one of the nodes has sent lost invalidations again, and none has dropped its entries.
func awaitRepair(t *testing.T, nodes ...*node) {
	t.Helper()
	redistest.Eventually(t, "a repair", func() bool {
		return slices.ContainsFunc(nodes, func(n *node) bool { return n.log.count(saysRepaired) > 0 })
	})
	for _, n := range nodes {
		n.awaitConfirmed()
		equal(t, "lines about dropped entries", n.log.count(saysDropped), 0)
	}
}

func (n *node) awaitDelivered() {
	n.t.Helper()
	redistest.Eventually(n.t, "Redis to take every invalidation", func() bool { return n.Stats().PendingInvalidations == 0 })
}

// invalidation is one way to tell the cache that a row has a new version.
type invalidation func(n *node, id int) error

func byDelete(n *node, id int) error { return n.rows.Delete(ctx, id) }

var invalidations = map[string]invalidation{
	"Delete": byDelete,
	"Set":    func(n *node, id int) error { return n.rows.Set(ctx, id, n.db.version(id)) },
	"Update": func(n *node, id int) error {
		return n.rows.Update(ctx, id, func(context.Context) error { return nil })
	},
	"tag":   func(n *node, id int) error { return n.Delete(ctx, tiered.Tags(tagOf(id))) },
	"Clear": func(n *node, _ int) error { return n.rows.Clear(ctx) },
}

// change writes a row, and returns once Redis has taken the invalidation.
func (n *node) change(id int, invalidate invalidation) {
	n.t.Helper()
	n.db.write(id)
	if err := invalidate(n, id); !errors.Is(err, tiered.ErrDeferred) {
		must(n.t, err)
	}
	n.awaitDelivered()
}

// each runs a parallel subtest for each case.
func each[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

// within fails the test unless cond comes to hold within limit. It counts short
// sleeps instead of reading the clock, so the limit stretches when the machine stalls.
func within(t *testing.T, limit time.Duration, what string, cond func() bool) {
	t.Helper()
	const step = 2 * time.Millisecond
	began := time.Now()
	for left := limit; !cond(); left -= step {
		if left <= 0 {
			redistest.Eventually(t, what, cond)
			t.Fatalf("%s took %v, and the bound is %v", what, time.Since(began), limit)
		}
		time.Sleep(step)
	}
}

// finishesWithin is within for a call that blocks. The call must not use t.
func finishesWithin(t *testing.T, limit time.Duration, what string, call func() error) {
	t.Helper()
	done := background(call)
	within(t, limit, what, func() bool { return len(done) > 0 })
	must(t, <-done)
}

func background(call func() error) chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}

func await(t *testing.T, done chan error) error {
	t.Helper()
	redistest.Eventually(t, "a call to return", func() bool { return len(done) > 0 })
	return <-done
}

// slowLoad starts a Get whose loader has read the row, and holds it there until finish.
func (n *node) slowLoad(id int) (finish func() error) {
	n.t.Helper()
	var queried atomic.Bool
	gate, open := context.WithCancel(n.t.Context())
	done := background(func() error {
		_, err := n.rows.Get(ctx, id, func(context.Context, int) (int, error) {
			version := n.db.version(id)
			queried.Store(true)
			<-gate.Done()
			return version, nil
		})
		return err
	})
	redistest.Eventually(n.t, "the loader to run", queried.Load)
	return func() error {
		open()
		return await(n.t, done)
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) count(words string) int { return strings.Count(l.String(), words) }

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

func expectError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func closing[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func span(from, to int) (ids []int) {
	for id := from; id < to; id++ {
		ids = append(ids, id)
	}
	return ids
}

// entryKey is where a single server keeps a row.
func entryKey(id int) string { return fmt.Sprintf("tc:%s:{0}:rows:%d", namespace, id) }

// network is a real server, and a proxy to it that can fail.
type network struct {
	*redistest.Proxy
	server *redistest.Server
	direct *redis.Client
	db     *database
}

func newNetwork(t *testing.T, args ...string) *network {
	server := redistest.StartReal(t, args...)
	return &network{redistest.NewProxy(t, server.Addr), server, server.Client(t), &database{}}
}

// behindProxy returns a node that the proxy's faults reach.
func (w *network) behindProxy(t *testing.T, settings ...setting) *node {
	t.Helper()
	return join(t, w.Client(t), w.db, settings...)
}

// beside returns a node that only the server's faults reach.
func (w *network) beside(t *testing.T, settings ...setting) *node {
	t.Helper()
	return join(t, w.server.Client(t), w.db, settings...)
}
