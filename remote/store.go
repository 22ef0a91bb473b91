// Package remote is the Redis tier of the cache. Redis stores and Go decides:
// verdict.go has the rules for an entry, and the scripts do only what must be atomic.
//
// Services use it through packages tiered and invalidate. It is exported for
// those two and for tools that read what they store. The subpackages lock and
// bloom stand on their own.
package remote

import (
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisx"
)

// ErrUnavailable is the error of a call that was not sent, because the last
// heartbeat of its partition failed.
var ErrUnavailable = errors.New("the last heartbeat failed")

// Store is one node's access to the entries and the log of a namespace. It is
// safe for concurrent use. Outcomes, errors included, are left in the arguments.
type Store interface {
	// Namespace returns how entries and messages are named.
	Namespace() *Namespace
	// Do carries out the operations and returns nil. If stop is closed first they
	// go on, and it returns a function that waits for them. Stop may be nil.
	Do(stop <-chan struct{}, ops ...*Op) (wait func())
	// Invalidate carries out the invalidations, and logs and announces them.
	Invalidate(invs ...*Invalidation)
	// Heartbeat answers the beat, unless stop is closed first. It alone opens and
	// closes a partition's breaker, so a slow value opens none.
	Heartbeat(stop <-chan struct{}, beat *Beat) (answered bool)
	// Subscribe passes on the namespace's messages and this node's acknowledgements.
	// State is told nil when the subscription stands, and the error when it fails.
	Subscribe(receive func(Message), state func(error)) Subscription
	// Acknowledge tells the writers of these records that this node has applied them.
	Acknowledge(records ...*Record)
	// Health returns the state of the link.
	Health() Health
	// Close frees connections and goroutines. Later calls still work, so a write
	// that overlaps a shutdown is not lost.
	Close()
}

// Subscription is a running Store.Subscribe.
type Subscription interface {
	// Reset drops the connection and subscribes again.
	Reset()
	// Close ends it. Nothing is passed on after it returns.
	Close()
}

// Health is the state of a store's link to Redis.
type Health struct {
	// Partitions is 0 without Redis.
	Partitions int
	// Queued counts the operations that wait for a round trip.
	Queued int
	// Refusal is ErrLayout, with the reason, while Redis refuses the store's layout.
	Refusal error
	Faults
}

// Options configures a Store.
type Options struct {
	// Timeout is the longest that Redis may be silent during a call.
	Timeout time.Duration
	// Logger, if set, is told of the first of each kind of fault.
	Logger *slog.Logger
	// Delay, if set, returns the double-delete delay of an invalidation that has to be sent again.
	Delay func(Target) time.Duration
}

// Open returns the store of a namespace, without calling Redis. With a nil
// client it has nothing behind it: every read is a miss, and nothing fails.
func Open(rdb redis.UniversalClient, namespace string, opts Options) (Store, error) {
	badName := redisx.CheckName("namespace", namespace)
	if rdb == nil {
		return nowhere{newNamespace(namespace, singleLayout)}, badName
	}
	if err := errors.Join(badName, redisx.CheckClient(rdb)); err != nil {
		return nil, err
	}
	return openRedis(rdb, namespace, opts)
}
