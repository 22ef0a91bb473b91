package consistency

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/tiered"
)

const (
	namespace = "check"
	// Nodes 0 to workers-1 read and write, each behind its own proxies.
	workers = 3
	// dissenter leaves WaitForPeers unset, and has to adopt it.
	dissenter = workers - 1
	// upgraded has another Version of each value, as in a deploy.
	upgraded = 0
	// observer has no local tier and no loader, so it sees what Redis holds.
	observer = workers
	// doomed is a writer that dies after its commit.
	doomed = observer + 1

	// unwrittenName is the cache whose keys are each used once and never invalidated.
	unwrittenName = "unwritten"
)

// node is one member of the fleet.
type node struct {
	*tiered.Node
	id        int
	proxies   []*redistest.Proxy
	caches    []*cache // by table
	unwritten *tiered.Cache[int, int]
	audited   *tiered.Cache[int, int]
	// redisErrors counts the calls to Redis that failed for the unwritten cache.
	redisErrors atomic.Int64

	mu   sync.Mutex
	open map[*write]bool // not known to be in Redis
}

// cache is a table's cache on one node.
type cache struct {
	*tiered.Cache[int, value]
	table   *table
	node    *node
	batcher *tiered.Batcher[int, value]
	loading atomic.Int64
}

func (r *run) newGuard(client redis.UniversalClient) *bloom.Filter[int] {
	guard, err := bloom.New[int](client, "rows", bloom.Options{Capacity: 1000})
	r.must(err)
	return guard
}

func (r *run) newNode(id int, client redis.UniversalClient, tables []*table) *node {
	n := &node{id: id, open: map[*write]bool{}}
	inspect := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "key" {
			r.judgeAlarm(id, a.Value.String())
		}
		if a.Key == slog.TimeKey || a.Key == "namespace" {
			return slog.Attr{}
		}
		return a
	}
	var err error
	n.Node, err = tiered.NewNode(client, namespace, tiered.NodeOptions{
		MaxStaleness: r.timing.staleness,
		Logger:       slog.New(slog.NewTextHandler(&r.journal, &slog.HandlerOptions{ReplaceAttr: inspect})).With("node", id),
		Tracer:       n,
	})
	r.must(err)
	for _, t := range tables {
		options := t.options
		if t.guarded {
			options.Guard = r.newGuard(client)
		}
		switch id {
		case upgraded:
			options.Version = "next"
		case dissenter:
			options.WaitForPeers = false
		case observer:
			options.LocalMaxBytes, options.LocalMaxEntries = tiered.Off, 0
		}
		c, err := tiered.New(n.Node, t.name, options)
		r.must(err)
		own := &cache{Cache: c, table: t, node: n}
		own.batcher = c.Batched(func(ctx context.Context, keys []int) (map[int]value, error) {
			return r.newLoader(own, rand.New(rand.NewPCG(r.seed, uint64(now())))).many(ctx, keys)
		})
		n.caches = append(n.caches, own)
	}
	n.unwritten, err = tiered.New(n.Node, unwrittenName, tiered.Options[int, int]{LocalMaxEntries: 16})
	r.must(err)
	n.audited, err = tiered.New(n.Node, auditedName, tiered.Options[int, int]{TTL: time.Hour, DoubleDeleteDelay: r.audited.delay(), AuditEvery: r.timing.staleness / 20})
	r.must(err)
	return n
}

// Start makes the node its own Tracer.
func (n *node) Start(ctx context.Context, span tiered.Span) (context.Context, func(error)) {
	return ctx, func(err error) {
		if err != nil && span.Cache == unwrittenName {
			n.redisErrors.Add(1)
		}
	}
}

func (n *node) beginWrite(call string) *write {
	n.mu.Lock()
	defer n.mu.Unlock()
	w := &write{call: call, node: n.id, start: now()}
	n.open[w] = true
	return w
}

// endWrite records that w has returned. If its result does not prove that Redis
// has it, the node's backlog must.
func (n *node) endWrite(w *write, err error, proven bool) {
	w.succeeded.Store(err == nil)
	n.mu.Lock()
	defer n.mu.Unlock()
	w.returned.set()
	if proven || n.Stats().PendingInvalidations == 0 {
		w.taken.set()
		delete(n.open, w)
	} else {
		w.retried.Store(true)
	}
}

// pollBacklog marks the writes that have returned as taken if nothing is pending.
// It returns the start of the oldest write that is still open.
func (n *node) pollBacklog() (oldest moment) {
	n.mu.Lock()
	defer n.mu.Unlock()
	drained := len(n.open) > 0 && n.Stats().PendingInvalidations == 0
	oldest = never
	for w := range n.open {
		if drained && w.returned.get() != never {
			w.taken.set()
			delete(n.open, w)
		} else {
			oldest = min(oldest, w.start)
		}
	}
	return oldest
}

// reachedRedisAfter reports whether every partition has answered a heartbeat sent after at.
func (n *node) reachedRedisAfter(at moment) bool {
	asked := now()
	stats := n.Stats()
	return asked-stats.ConfirmationAge > at && stats.OpenBreakers == 0
}
