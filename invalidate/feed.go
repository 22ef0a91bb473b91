package invalidate

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/incident"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
)

const (
	// A message this much later than its record means that the subscription is
	// half open, or on a former master.
	messageOverdue    = 200 * time.Millisecond
	resetPause        = time.Second
	subscribePatience = time.Second
	// maxAhead bounds the messages kept while a gap before them is repaired.
	maxAhead = 4096
)

// feed is the subscription: the fast way for invalidations to arrive.
type feed struct {
	subscription remote.Subscription
	started      mono.Time
	subscribed   atomic.Bool
	connections  atomic.Int64
	resetAt      atomic.Int64
	outage       atomic.Bool

	failures  atomic.Uint64
	lastError atomic.Pointer[error]
	// missingSince is when a heartbeat first found the subscription missing, or zero.
	missingSince atomic.Int64
	missing      incident.Counter
}

// view is what this node knows of one partition.
type view struct {
	// Read on every local hit.
	confirmed  window // all of the log is applied, as of MaxStaleness before its end
	registered window // the same, and writers that wait for peers wait for this node
	resetAt    atomic.Int64
	partition  *remote.Partition

	leased, unleased origin

	beatWanted signal // ahead of the schedule
	beating    sync.Mutex

	mu        sync.Mutex
	applied   remote.Position
	ahead     []*remote.Record // applied early, past a gap
	announced string           // the last newer epoch that a message named
	delivery  delivery
}

func newView(p *remote.Partition) *view {
	v := &view{partition: p, beatWanted: newSignal()}
	v.leased, v.unleased = origin{view: v}, origin{view: v, unleased: true}
	return v
}

func (b *Bus) startFeed() {
	b.feed.started = mono.Now()
	answered := newSignal()
	b.feed.subscription = b.store.Subscribe(b.receive, func(err error) {
		b.subscriptionChanged(err)
		answered.send()
	})
	limit := time.After(b.opts.RedisTimeout)
	b.beatAll(nil, b.registration)
	select {
	case <-answered:
	case <-limit:
	}
	for _, v := range b.views {
		b.background.Go(func() { b.beatForever(v) })
	}
}

func (b *Bus) subscriptionChanged(err error) {
	stood := b.feed.subscribed.Swap(err == nil)
	if err != nil {
		b.feed.failures.Add(1)
		b.feed.lastError.Store(&err)
	}
	switch {
	case err == nil:
		b.feed.connections.Add(1)
		for _, v := range b.views {
			v.beatWanted.send()
		}
	case redis.HasErrorPrefix(err, "NOPERM"):
		b.logNoSubscription(err)
	case stood && !errors.Is(err, context.Canceled) && !errors.Is(err, redis.ErrClosed) && !errors.Is(err, net.ErrClosed):
		b.opts.Logger.Info("tiercache: the subscription broke; heartbeats bring invalidations until it is back", "error", err)
	}
}

// checkSubscribed runs after each heartbeat. It logs a subscription that cannot
// be made although Redis answers.
func (b *Bus) checkSubscribed() {
	f, now := &b.feed, mono.Now()
	if f.subscribed.Load() || b.openBreakers() > 0 {
		f.missingSince.Store(0)
		return
	}
	if f.missingSince.CompareAndSwap(0, int64(now)) || now.Sub(mono.Time(f.missingSince.Load())) < subscribePatience {
		return
	}
	err := redisx.ErrTimeout
	if last := f.lastError.Load(); last != nil {
		err = *last
	}
	b.logNoSubscription(err)
}

func (b *Bus) logNoSubscription(err error) {
	if b.feed.missing.Add() {
		b.feed.failures.CompareAndSwap(0, 1) // one that hangs has had no error
		b.opts.Logger.Warn("tiercache: the subscription cannot be made, so invalidations arrive by heartbeat alone; "+
			"if an ACL refuses it, allow SUBSCRIBE and the namespace's channels", "channel", b.namespace.FeedChannel, "error", err)
	}
}

func (b *Bus) receive(m remote.Message) {
	switch {
	case m.Records != nil:
		for _, r := range m.Records {
			b.follow(r)
		}
	case m.Ack != nil:
		b.peers.acknowledged(m.Ack)
	default:
		b.waiters.Wake(m.Freed...)
	}
}

// follow handles a record that a message brought.
func (b *Bus) follow(r *remote.Record) {
	v := b.views[r.Partition.Index]
	v.mu.Lock()
	defer v.mu.Unlock()
	if r.Epoch != v.applied.Epoch {
		// Only the master can say which epoch is ours: channels are shared with
		// the server's other databases.
		if r.Epoch > v.applied.Epoch && r.Epoch != v.announced {
			v.announced = r.Epoch
			v.beatWanted.send()
		}
		return
	}
	v.delivery.heard = max(v.delivery.heard, r.Seq)
	v.partition.Heard(r)
	if r.Seq <= v.applied.Seq {
		return
	}
	b.applyRecord(r)
	if !b.advance(v, r) {
		if len(v.ahead) < maxAhead {
			v.ahead = append(v.ahead, r)
		}
		v.beatWanted.send()
	}
}

// applyRecord skips our own records, which the write itself applies. Applying
// them again would throw away what was fetched or Set right after.
func (b *Bus) applyRecord(r *remote.Record) {
	if r.Writer != b.namespace.Node {
		for _, item := range r.Items {
			b.apply(item)
			if !item.Second && !b.opts.writeOnly {
				b.recent.heard(item.Target, b.delayOf(item.Target))
			}
		}
	}
}

// advance moves the view on to an applied record, if that is the next one.
func (b *Bus) advance(v *view, r *remote.Record) bool {
	if r.Epoch != v.applied.Epoch || r.Seq != v.applied.Seq+1 || r.Previous != v.applied.Nonce {
		return false
	}
	v.applied = r.Position
	v.partition.Follow(r)
	if r.WantsAck && r.Writer != b.namespace.Node && !b.opts.writeOnly {
		b.peers.acknowledge(r)
	}
	return true
}

// delivery notices a subscription that has gone quiet, by comparing what it
// brings with what heartbeats find. An idle node so needs no pings.
type delivery struct {
	connection int64
	heard      int64
	expected   int64
	expectedAt mono.Time
}

func (b *Bus) checkDelivery(d *delivery, beat *remote.Beat) {
	now := mono.Now()
	connection := b.feed.connections.Load()
	if beat.Lost || d.connection != connection {
		*d = delivery{connection: connection, heard: beat.Head.Seq}
	}
	if d.heard >= d.expected {
		d.expected, d.expectedAt = beat.Needed, now
		return
	}
	last := b.feed.resetAt.Load()
	if beat.Sent.Sub(d.expectedAt) > messageOverdue && now.Sub(mono.Time(last)) > resetPause &&
		b.feed.resetAt.CompareAndSwap(last, int64(now)) {
		b.feed.subscription.Reset()
	}
}
