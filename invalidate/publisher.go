package invalidate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/option"
	"github.com/tiercache/tiercache/internal/redisx"
)

// Off turns an option off.
const Off = option.Off

// Options configures a Publisher. A zero field means its default.
type Options struct {
	// DoubleDeleteDelay is how long a write takes to settle. Set it as the
	// caches do, above the database's replica lag. The default is 1 s.
	DoubleDeleteDelay time.Duration
	// MaxStaleness is the readers' setting. It matters only for caches that
	// wait for peers. The default is 1 s.
	MaxStaleness time.Duration
	// RedisTimeout is the longest wait for one reply. The default is 250 ms.
	RedisTimeout time.Duration
	// Logger is told of changes of state. The default is slog.Default().
	Logger *slog.Logger
}

// Publisher invalidates for a service that writes but holds no cache. It keeps
// the same promises as a node, and waits for peers where a cache's nodes do.
type Publisher struct{ bus *Bus }

// NewPublisher returns a publisher for a namespace. It succeeds while Redis is down.
func NewPublisher(rdb redis.UniversalClient, namespace string, opts Options) (*Publisher, error) {
	var problems option.Problems
	option.Optional(&problems, "DoubleDeleteDelay", &opts.DoubleDeleteDelay, DefaultDelay, 0)
	option.WholeMillis(&problems, "DoubleDeleteDelay", opts.DoubleDeleteDelay)
	if err := errors.Join(redisx.CheckClient(rdb), problems.Err()); err != nil {
		return nil, fmt.Errorf("tiercache: %w", err)
	}
	bus, _, err := NewBus(rdb, namespace, &BusOptions{
		MaxStaleness: opts.MaxStaleness,
		RedisTimeout: opts.RedisTimeout,
		Logger:       opts.Logger,
		writeOnly:    true,
		delay:        opts.DoubleDeleteDelay,
	})
	if err != nil {
		return nil, fmt.Errorf("tiercache: %w", err)
	}
	return &Publisher{bus}, nil
}

// Delete invalidates the targets after a write, and again when the write has
// settled. It does so even if ctx has ended. If Redis does not take it, the
// error is [ErrDeferred] and the publisher keeps retrying.
func (p *Publisher) Delete(ctx context.Context, targets ...Target) error {
	return p.bus.Delete(ctx, targets...)
}

// Update runs commit, the whole transaction, with the targets invalidated
// before it, during it and after it, even if it fails or panics. It returns
// commit's error, or [ErrDeferred] if a target waits for peers and could not.
//
// A Delete or Update under commit's context joins this write, so it may name no target.
func (p *Publisher) Update(ctx context.Context, commit func(context.Context) error, targets ...Target) error {
	return p.bus.Update(ctx, commit, targets...)
}

// Health returns the state of the link to Redis.
func (p *Publisher) Health() Health { return p.bus.Health() }

// Shutdown retries pending invalidations until none is left or ctx ends, then
// closes the publisher. The error is [ErrDeferred] if any was left.
func (p *Publisher) Shutdown(ctx context.Context) error { return p.bus.Shutdown(ctx) }

// Close is Shutdown with a single attempt. It never closes the Redis client.
func (p *Publisher) Close() error { return p.bus.Close() }
