package tiered

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/local"
	"github.com/tiercache/tiercache/remote"
)

// Node is one process's membership of a namespace. It has one subscription and
// one heartbeat, however many caches it has. It is safe for concurrent use.
type Node struct {
	namespace     string
	bus           *invalidate.Bus
	store         remote.Store
	opts          invalidate.BusOptions // with their defaults
	budget        *local.Budget         // nil unless localMaxBytes is a size
	localMaxBytes int64
	tracer        Tracer
	storeTracer   Tracer // nil without Redis, where there is no call to trace

	ctx  context.Context // ends when the node closes
	stop context.CancelCauseFunc

	mu     sync.Mutex
	caches map[string]member
}

// member is a Cache of any type.
type member interface {
	Stats() Stats
	Close() error
}

// NewNode joins a namespace, which separates applications that share a Redis.
// The client may be for a single server, Sentinel or Cluster. With a nil
// client the node has a local tier only.
//
// NewNode gives Redis one RedisTimeout to answer, and succeeds either way. It
// fails if the namespace is in use through a kind of client that spreads keys differently.
func NewNode(rdb redis.UniversalClient, namespace string, opts NodeOptions) (*Node, error) {
	return newNode(rdb, namespace, opts, remote.Open)
}

func newNode(rdb redis.UniversalClient, namespace string, opts NodeOptions, open func(redis.UniversalClient, string, remote.Options) (remote.Store, error)) (*Node, error) {
	n := &Node{namespace: strings.Clone(namespace), localMaxBytes: opts.LocalMaxBytes, tracer: opts.Tracer, caches: map[string]member{}, opts: invalidate.BusOptions{
		MaxStaleness: opts.MaxStaleness, OutageStaleness: opts.OutageStaleness, RedisTimeout: opts.RedisTimeout, Logger: opts.Logger, Open: open,
	}}
	var err error
	if opts.LocalMaxBytes != 0 && opts.LocalMaxBytes != Off {
		if n.budget, err = local.NewBudget(opts.LocalMaxBytes); err != nil {
			return nil, fmt.Errorf("tiercache: LocalMaxBytes: %w", err)
		}
	}
	if n.bus, n.store, err = invalidate.NewBus(rdb, namespace, &n.opts); err != nil {
		return nil, fmt.Errorf("tiercache: %w", err)
	}
	if rdb != nil {
		n.storeTracer = opts.Tracer
	}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	return n, nil
}

// Target is what a write invalidates. [Cache.Keys], [Cache.All] and [Tags] make one.
type Target = invalidate.Target

// Tags names the values, in every cache of the namespace, for which
// Options.Tags returned one of these tags. A cached "not found" has no tags.
func Tags(tags ...string) Target { return invalidate.Tags(tags...) }

// Update is [Cache.Update] for a transaction that touches several keys, tags or caches.
// It may name none, and leave that to the calls under its context.
func (n *Node) Update(ctx context.Context, commit func(context.Context) error, targets ...Target) error {
	return n.traced(ctx, Span{Operation: OperationUpdate}, func(ctx context.Context) error {
		return n.bus.Update(ctx, commit, targets...)
	})
}

// Delete is [Cache.Delete] for several keys, tags or caches.
func (n *Node) Delete(ctx context.Context, targets ...Target) error {
	return n.traced(ctx, Span{Operation: OperationDelete}, func(ctx context.Context) error {
		return n.bus.Delete(ctx, targets...)
	})
}

// Shutdown closes the node's caches, waits for running writes, and retries
// pending invalidations until none is left or ctx ends. The error is
// [ErrDeferred] if any was left.
func (n *Node) Shutdown(ctx context.Context) error {
	n.closeCaches()
	return n.bus.Shutdown(ctx)
}

// Close is Shutdown with a single attempt, and no wait for running writes. It
// never closes the Redis client.
func (n *Node) Close() error {
	n.closeCaches()
	return n.bus.Close()
}

func (n *Node) closeCaches() {
	n.stop(ErrClosed)
	for _, c := range n.members() {
		_ = c.Close() // always nil
	}
}

func (n *Node) members() map[string]member {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.caches)
}

// add reports false if the node is closed.
func (n *Node) add(name string, c member) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.caches[name] = c
	return n.ctx.Err() == nil
}

func (n *Node) remove(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.caches, name)
}
