package tiered

import (
	"database/sql"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/option"
	"github.com/tiercache/tiercache/internal/shape"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/remote"
	"github.com/tiercache/tiercache/remote/bloom"
)

// Off turns an option off, where a zero would mean its default.
const Off = option.Off

// Forever is the lifetime of a value that never expires.
const Forever = time.Duration(math.MaxInt64)

// NodeOptions configures a Node. A zero field means its default.
type NodeOptions struct {
	// MaxStaleness bounds how long this node may serve a value after Redis has
	// taken its invalidation, whatever becomes of the message. The default is 1 s.
	MaxStaleness time.Duration

	// OutageStaleness is how long local entries serve while Redis is
	// unreachable. Raising it spares the database, and lets this node miss
	// other nodes' writes for that long. The default is MaxStaleness.
	OutageStaleness time.Duration

	// RedisTimeout is the longest that Redis may be silent during a call,
	// whatever the client's own options. A call sits through at most one, unless
	// its load has to queue until Redis has answered a heartbeat again. The default is 250 ms.
	RedisTimeout time.Duration

	// LocalMaxBytes is one bound on the local tiers of all caches that set no limit
	// of their own. The room goes to whichever is in use. By default each has 64 MiB,
	// and with Off none has a local tier.
	LocalMaxBytes int64

	// Logger is told of changes of state, never of single calls. The default is
	// slog.Default().
	Logger *slog.Logger

	// Tracer, if set, is told of each load and each call to Redis.
	Tracer Tracer
}

// Options configures a Cache. A zero field means its default.
type Options[K comparable, V any] struct {
	// TTL is how long a value lives, in both tiers. Forever and Off never
	// expire. It also applies to values that were stored with a longer one. The
	// default is 10 minutes.
	TTL time.Duration

	// TTLFunc sets the lifetime of each value. It replaces TTL, and may
	// return Forever. With zero or less the value is not cached.
	TTLFunc func(K, V) time.Duration

	// Jitter shortens each lifetime by a random share up to this, so that values
	// loaded together do not expire together. It is below 1, or Off. The default is 0.1.
	Jitter float64

	// NotFoundTTL is how long it is cached that a row does not exist. Off does
	// not cache that. The default is 30 s, or TTL if that is shorter.
	NotFoundTTL time.Duration

	// NotFoundErr is an error that, like ErrNotFound, means that a row does not
	// exist. The default is sql.ErrNoRows.
	NotFoundErr error

	// IsNotFound recognises further errors with that meaning, such as ent's. If it
	// only asks errors.As for a type, it also holds for the error that callers get.
	// For any other test, put an error that passes it in NotFoundErr.
	IsNotFound func(error) bool

	// LocalMaxBytes and LocalMaxEntries bound the local tier, in heap bytes and
	// in entries. With neither set the bound is the node's, or else 64 MiB. With one Off and the
	// other not set there is no local tier. Under 1 MiB, ristretto's fixed heap
	// stands outside the bound.
	LocalMaxBytes, LocalMaxEntries int64

	// MaxValueBytes is the largest encoded value that is cached. Get returns a
	// larger one uncached, and Set refuses it. The default is 8 MiB.
	MaxValueBytes int

	// DoubleDeleteDelay is how long a write takes to settle: whatever is loaded
	// within it is gone when it ends. Set it above the database's replica lag,
	// or to Off. The default is 1 s.
	DoubleDeleteDelay time.Duration

	// LoadTimeout bounds one load, its wait for one of MaxLoads places included.
	// It may be Off. The default is 30 s.
	LoadTimeout time.Duration

	// MaxLoads bounds how many loaders of this cache run at once on this node.
	// It may be Off. The default is 64.
	MaxLoads int

	// RefreshAfter is the age from which a read has the value reloaded in the
	// background, once across all nodes. It is off by default.
	RefreshAfter time.Duration

	// StaleIfError is how long an expired value may stand in while the loader
	// fails. An invalidated value never does. It is off by default.
	StaleIfError time.Duration

	// SoftTimeout is how long a caller waits for a load while StaleIfError has a
	// value to stand in. The load goes on. It is off by default.
	SoftTimeout time.Duration

	// AuditEvery is how often, at most, a hit is checked against its loader in the
	// background. A value that differs with no invalidation to explain it is
	// counted, logged and deleted on all nodes. It is off by default.
	AuditEvery time.Duration

	// Tags names the groups that a value belongs to, for [Tags].
	Tags func(K, V) []string

	// Guard is asked before each load. A key that it has never seen is not
	// found, at no cost to the database. Writes add their keys to it. It counts
	// only if it was built within the TTL, at most 10 minutes, and since the
	// last Clear, so run its KeepBuilt.
	Guard *bloom.Filter[K]

	// Codec encodes values. The default is [codec.Msgpack].
	Codec codec.Codec[V]

	// Version is part of each value's identity, as its type is. Change it when
	// values change their meaning but not their type, and stored ones are misses.
	Version string

	// ShareValues skips the copy on each hit. Callers then must not change values.
	ShareValues bool

	// WaitForPeers makes each invalidation wait until no node can serve the old
	// value. It applies on every node once one node sets it.
	WaitForPeers bool
}

const defaultTTL = 10 * time.Minute

// largestValue leaves room for header and tags in Redis's 512 MiB string.
const largestValue = 500 << 20

// withDefaults fills in defaults, and replaces Off by the value that has its effect.
func (o Options[K, V]) withDefaults() (Options[K, V], error) {
	var p option.Problems
	option.Optional(&p, "TTL", &o.TTL, defaultTTL, Forever)
	option.Optional(&p, "Jitter", &o.Jitter, 0.1, 0)
	option.Optional(&p, "NotFoundTTL", &o.NotFoundTTL, min(30*time.Second, o.TTL), 0)
	option.Optional(&p, "MaxValueBytes", &o.MaxValueBytes, 8<<20, largestValue)
	option.Optional(&p, "DoubleDeleteDelay", &o.DoubleDeleteDelay, invalidate.DefaultDelay, 0)
	option.Optional(&p, "LoadTimeout", &o.LoadTimeout, 30*time.Second, Forever)
	option.Optional(&p, "MaxLoads", &o.MaxLoads, 64, math.MaxInt)
	option.Optional(&p, "RefreshAfter", &o.RefreshAfter, 0, 0)
	option.Optional(&p, "StaleIfError", &o.StaleIfError, 0, 0)
	option.Optional(&p, "SoftTimeout", &o.SoftTimeout, 0, 0)
	option.Optional(&p, "AuditEvery", &o.AuditEvery, 0, 0)
	if o.LocalMaxBytes == 0 && o.LocalMaxEntries == 0 {
		o.LocalMaxBytes = 64 << 20
	}
	option.Optional(&p, "LocalMaxBytes", &o.LocalMaxBytes, 0, 0)
	option.Optional(&p, "LocalMaxEntries", &o.LocalMaxEntries, 0, 0)
	option.WholeMillis(&p, "TTL", o.TTL)
	option.WholeMillis(&p, "DoubleDeleteDelay", o.DoubleDeleteDelay)
	option.WholeMillis(&p, "LoadTimeout", o.LoadTimeout)
	option.WholeMillis(&p, "RefreshAfter", o.RefreshAfter)
	option.WholeMillis(&p, "StaleIfError", o.StaleIfError)
	option.WholeMillis(&p, "SoftTimeout", o.SoftTimeout)
	option.WholeMillis(&p, "AuditEvery", o.AuditEvery)
	if o.SoftTimeout > 0 && o.StaleIfError == 0 {
		p.Add("SoftTimeout is %v, and needs StaleIfError to say how long an expired value may stand in", o.SoftTimeout)
	}
	if o.NotFoundTTL != o.TTL {
		option.WholeMillis(&p, "NotFoundTTL", o.NotFoundTTL)
	}
	if o.Jitter >= 1 {
		p.Add("Jitter is %v, and must be below 1", o.Jitter)
	}
	if o.MaxValueBytes > largestValue {
		p.Add("MaxValueBytes is %d, and must be at most %d", o.MaxValueBytes, largestValue)
	}
	if o.TTLFunc == nil && o.TTL > 0 && o.RefreshAfter >= o.TTL {
		p.Add("RefreshAfter is %v, and must be below TTL (%v)", o.RefreshAfter, o.TTL)
	}
	if o.NotFoundErr == nil {
		o.NotFoundErr = sql.ErrNoRows
	}
	if o.Codec == nil {
		o.Codec = codec.Msgpack[V]()
	}
	if err := o.Codec.Check(); err != nil {
		p.Add("Codec: %w", err)
	}
	return o, p.Err()
}

// reader returns what the cache accepts from Redis.
func (o *Options[K, V]) reader() remote.Reader {
	fingerprint := shape.Fingerprint[V]
	if shape.Converts(o.Codec.Name()) {
		fingerprint = shape.Fingerprint[struct{}] // the name has that of the stored type
	}
	r := remote.Reader{
		// Tags count too: a value stored without them would be out of their reach.
		Fingerprint: fingerprint(o.Codec.Name(), o.Version, fmt.Sprint(o.Tags != nil)),
		TTL:         o.TTL, NotFoundTTL: o.NotFoundTTL, RefreshAfter: o.RefreshAfter, StandIn: o.StaleIfError, Delay: o.DoubleDeleteDelay,
	}
	if o.TTLFunc != nil {
		r.TTL = Forever // it takes the decoded value
	}
	return r
}
