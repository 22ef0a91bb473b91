// Package invalidate carries invalidations from a writer to Redis and on to
// every node: the pub/sub feed, the heartbeat that proves a local tier fresh,
// and the delayed and retried deletes.
//
// A service that writes but does not read through a cache needs only
// [Publisher]. [Bus] and [Scope] are what package tiered builds on.
package invalidate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/lease"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/option"
	"github.com/tiercache/tiercache/remote"
)

var (
	// ErrDeferred says that an invalidation holds on this node but is not known
	// to hold on the others. It is retried until Redis takes it; there is no
	// need to repeat the call.
	ErrDeferred = errors.New("tiercache: invalidation deferred")

	// ErrClosed is the error of a call on a closed node, cache or publisher.
	ErrClosed = errors.New("tiercache: closed")
)

// DefaultDelay is the double-delete delay unless an option sets another.
const DefaultDelay = time.Second

// BusOptions has the fields of tiered.NodeOptions that a bus needs.
type BusOptions struct {
	MaxStaleness    time.Duration
	OutageStaleness time.Duration
	RedisTimeout    time.Duration
	Logger          *slog.Logger
	// Open replaces remote.Open, if it is set.
	Open func(redis.UniversalClient, string, remote.Options) (remote.Store, error)

	// Only a Publisher sets these.
	writeOnly bool
	delay     time.Duration
}

// Bus is one node's share in the consistency of a namespace.
//
// Lock order: view.beating, view.mu, then the locks of a scope's Listener.
// Every other lock is the last one taken.
type Bus struct {
	opts      BusOptions
	name      string
	store     remote.Store
	namespace *remote.Namespace

	closed       atomic.Bool
	writes       atomic.Int64 // under way
	stop         context.CancelFunc
	ctx          context.Context
	background   sync.WaitGroup
	beatsGivenUp chan struct{}

	scopesMu sync.Mutex                        // for changing scopes
	scopes   atomic.Pointer[map[string]*Scope] // by the name that messages use

	views   []*view
	fences  fences
	feed    feed
	peers   peers
	backlog backlog
	delayed delayed
	recent  recentWrites
	waiters lease.Waiters

	guardWatch guardWatch
}

// NewBus joins a namespace. It gives Redis one RedisTimeout to answer, and
// succeeds either way, unless Redis refuses the client's key layout. With a nil
// client the bus serves this process alone. It fills in the defaults of opts.
func NewBus(rdb redis.UniversalClient, namespace string, opts *BusOptions) (*Bus, remote.Store, error) {
	namespace = strings.Clone(namespace)
	badOptions := opts.fillDefaults(namespace)
	b := &Bus{opts: *opts, name: namespace}
	store, err := opts.Open(rdb, namespace, remote.Options{Timeout: opts.RedisTimeout, Logger: opts.Logger, Delay: b.delayOf})
	if err == nil && badOptions != nil {
		store.Close()
	}
	if err := errors.Join(err, badOptions); err != nil {
		return nil, nil, err
	}
	b.store, b.namespace, b.beatsGivenUp = store, store.Namespace(), make(chan struct{})
	b.guardWatch.left, b.recent.seed = map[Guard]int{}, maphash.MakeSeed()
	b.scopes.Store(&map[string]*Scope{})
	b.ctx, b.stop = context.WithCancel(context.Background())
	for _, p := range b.namespace.Partitions() {
		b.views = append(b.views, newView(p))
	}
	b.startBacklog()
	b.startDelayed()
	b.startPeers()
	b.startFeed()
	if err := store.Health().Refusal; err != nil {
		return nil, nil, errors.Join(err, b.Close())
	}
	return b, store, nil
}

func (o *BusOptions) fillDefaults(namespace string) error {
	var problems option.Problems
	option.Required(&problems, "MaxStaleness", &o.MaxStaleness, time.Second)
	option.Required(&problems, "OutageStaleness", &o.OutageStaleness, o.MaxStaleness)
	option.Required(&problems, "RedisTimeout", &o.RedisTimeout, 250*time.Millisecond)
	option.WholeMillis(&problems, "MaxStaleness", o.MaxStaleness)
	option.WholeMillis(&problems, "RedisTimeout", o.RedisTimeout)
	if o.OutageStaleness > 0 && o.OutageStaleness < o.MaxStaleness {
		problems.Add("OutageStaleness is %v, and must be at least MaxStaleness (%v)", o.OutageStaleness, o.MaxStaleness)
	}
	if !o.writeOnly {
		o.delay = DefaultDelay
	}
	if o.Open == nil {
		o.Open = remote.Open
	}
	o.Logger = cmp.Or(o.Logger, slog.Default()).With("namespace", namespace)
	return problems.Err()
}

// Watch reports when a lease on one of the named entries ends.
func (b *Bus) Watch(names ...string) *lease.Watch { return b.waiters.Watch(names...) }

// Health is the state of a node's link to Redis.
type Health struct {
	// Partitions is 1 on a single server or Sentinel, more on Cluster, and 0 without Redis.
	Partitions int
	// OpenBreakers counts the partitions whose last heartbeat failed.
	OpenBreakers int
	// Subscribed is false while invalidations arrive by heartbeat alone.
	Subscribed bool
	// ConfirmationAge is how long ago the local tier was last known to be up to
	// date, in the partition where that is longest ago. Before the first
	// confirmation it is the age of the node.
	ConfirmationAge time.Duration
	// PendingInvalidations counts those that Redis has yet to take.
	PendingInvalidations int
	// QueuedOperations counts reads and writes that wait for a round trip.
	QueuedOperations int

	// FailedInvalidations counts the attempts at an invalidation, or at an
	// addition to a guard, that Redis did not take.
	FailedInvalidations uint64
	// FailedSubscriptions counts the times that the subscription broke or could not be made.
	FailedSubscriptions uint64
	remote.Faults
}

// Health returns the state of the link to Redis.
func (b *Bus) Health() Health {
	link := b.store.Health()
	h := Health{
		Partitions: link.Partitions, OpenBreakers: b.openBreakers(), Subscribed: link.Partitions > 0 && b.feed.subscribed.Load(),
		PendingInvalidations: b.backlog.count(), QueuedOperations: link.Queued,
		FailedInvalidations: b.backlog.failures.Load(), FailedSubscriptions: b.feed.failures.Load(), Faults: link.Faults,
	}
	for _, v := range b.views {
		h.ConfirmationAge = max(h.ConfirmationAge, mono.Now().Sub(max(b.confirmedAt(v), b.feed.started)))
	}
	return h
}

func (b *Bus) openBreakers() (n int) {
	for _, v := range b.views {
		if v.partition.Down() {
			n++
		}
	}
	return n
}

// Shutdown refuses new writes, waits for running ones and retries pending
// invalidations until none is left or ctx ends, and stops the bus. It makes one
// attempt even if ctx has ended. Delayed deletes are not waited for: Redis holds
// their settle times.
func (b *Bus) Shutdown(ctx context.Context) error {
	if b.closed.Swap(true) {
		return nil
	}
	for b.retry(); (b.writes.Load() > 0 || b.backlog.count() > 0) && ctx.Err() == nil; b.retry() {
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
	b.stop()
	b.feed.subscription.Close()
	// A heartbeat that is under way could register the node again after its farewell.
	defer time.AfterFunc(lastBeatWait, func() { close(b.beatsGivenUp) }).Stop()
	b.background.Wait()
	if b.peers.anyStrict() && !b.opts.writeOnly && b.openBreakers() == 0 {
		b.beatAll(nil, func() remote.Registration { return remote.Registration{} })
	}
	b.store.Close()
	if n := b.backlog.count(); n > 0 {
		return fmt.Errorf("%w: %d did not reach Redis before the close, so other nodes may serve old values until they expire", ErrDeferred, n)
	}
	return nil
}

// Close is Shutdown with a single attempt.
func (b *Bus) Close() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return b.Shutdown(ctx)
}

// signal wakes one goroutine. Signals sent while it is busy count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
