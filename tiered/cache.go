package tiered

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/borrow"
	"github.com/tiercache/tiercache/internal/keytext"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/internal/shape"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/local"
)

// Cache holds values of one type in this process and in Redis. It is safe for
// concurrent use.
//
// A key is a string, integer, bool, byte array or encoding.TextMarshaler, or a
// struct of those, and its text has at most 4096 bytes.
type Cache[K comparable, V any] struct {
	// Read on every local hit.
	local     localTier[K, V]
	scope     *invalidate.Scope
	copyValue func(*V) V   // nil if assignment will do
	rebuilds  bool         // each caller's value is decoded from extras.payload
	nextAudit atomic.Int64 // a mono.Time

	node     *Node
	name     string
	opts     Options[K, V]
	keys     *keytext.Format[K]
	borrower codec.Borrower[V] // the codec, if it is one
	converts bool              // the codec is a codec.Via, so V is not ours to copy or measure
	sizeOf   func(*V) int64
	ownKey   func(K) K // nil if assignment will do
	notFound notFoundMeaning

	ctx     context.Context // ends when the cache closes
	stop    context.CancelCauseFunc
	closing sync.Once

	flights     flightTable[K, V]
	spare       sync.Pool // of flights that nobody refers to
	scheduler   scheduler
	contextKeys borrow.Keys // what its loaders ask their contexts for
	counters    counters
	auditSkips  atomic.Int64  // the calls that a due audit lets pass
	auditedAt   atomic.Uint64 // the number of hits at the last
	batches     atomic.Bool   // Batched has been called
	sizeHint    atomic.Int64  // of the last encoded value
	// ttlNeedsOriginal is set once TTLFunc has been seen to read a field that the codec leaves out.
	ttlNeedsOriginal atomic.Bool
}

// New adds a cache to a node. Caches with the same namespace and name share
// their values and invalidations, on all nodes.
//
// It reports every bad option, and refuses a type that the codec would damage.
func New[K comparable, V any](node *Node, name string, opts Options[K, V]) (*Cache[K, V], error) {
	name = strings.Clone(name)
	c, err := newCache(node, name, opts)
	if err != nil {
		return nil, fmt.Errorf("tiercache: cache %.64q: %w", name, err)
	}
	if !node.add(name, c) {
		return nil, errors.Join(ErrClosed, c.Close())
	}
	return c, nil
}

func newCache[K comparable, V any](node *Node, name string, opts Options[K, V]) (*Cache[K, V], error) {
	if node == nil {
		return nil, errors.New("the node is nil")
	}
	shares := node.localMaxBytes != 0 && opts.LocalMaxBytes == 0 && opts.LocalMaxEntries == 0
	opts, badOptions := opts.withDefaults()
	keys, badKeys := keytext.For[K]()
	if err := errors.Join(redisx.CheckName("name", name), badKeys, badOptions); err != nil {
		return nil, err
	}
	c := &Cache[K, V]{
		node:      node,
		name:      name,
		opts:      opts,
		keys:      keys,
		sizeOf:    shape.Sizer[V](),
		copyValue: copierFor(opts),
		notFound:  notFoundMeaning{opts.NotFoundErr, opts.IsNotFound},
		ownKey:    borrow.Copier[K](),
	}
	c.converts = shape.Converts(opts.Codec.Name())
	c.rebuilds = c.converts && !opts.ShareValues
	c.borrower, _ = opts.Codec.(codec.Borrower[V])
	if c.flights.init(); opts.AuditEvery == 0 {
		c.nextAudit.Store(int64(mono.Never))
	}
	limits := local.Options{MaxBytes: opts.LocalMaxBytes, MaxEntries: opts.LocalMaxEntries}
	if shares {
		limits = local.Options{Budget: node.budget} // with none, it has no local tier
	}
	if err := c.local.init(keys, limits); err != nil {
		return nil, err
	}
	scope := invalidate.ScopeOptions{
		Reader:       opts.reader(),
		Tagged:       opts.Tags != nil,
		WaitForPeers: opts.WaitForPeers,
		Listener:     listener[K, V]{c},
	}
	if opts.Guard != nil {
		scope.Guard = opts.Guard
	}
	var err error
	if c.scope, err = node.bus.Join(name, scope); err != nil {
		c.local.close()
		return nil, err
	}
	if opts.Guard != nil {
		// A row that the guard was not told of is a forgotten write, which the TTL bounds.
		opts.Guard.LimitAge(min(opts.TTL, defaultTTL))
	}
	c.ctx, c.stop = context.WithCancelCause(node.ctx)
	c.scheduler = scheduler{
		cache: c.ctx, awaited: map[*loadCall]bool{},
		loadQueue:  loadQueue{slots: semaphore.NewWeighted(int64(opts.MaxLoads)), maxLoads: opts.MaxLoads, timeout: opts.LoadTimeout},
		errTimeout: fmt.Errorf("tiercache: cache %q: the load took longer than LoadTimeout (%v): %w", name, opts.LoadTimeout, context.DeadlineExceeded),
	}
	return c, nil
}

// Close frees the local tier and cancels running loaders, whose callers get
// [ErrClosed]. It does not wait for a loader to return. Closing the node closes
// its caches, so this is needed only to give one up earlier. The error is always nil.
func (c *Cache[K, V]) Close() error {
	c.closing.Do(func() {
		c.stop(ErrClosed)
		c.local.close()
		c.flights.drain()
		c.node.remove(c.name)
		c.scope.Leave()
	})
	return nil
}
