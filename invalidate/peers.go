package invalidate

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

const (
	// A partition that has lost its state lists no strict cache for a moment.
	strictMemory = 5 * time.Second
	ackMemory    = time.Minute
	ackQueue     = 1024

	// strictTags is listed with the strict caches if one of them has tags. No
	// cache's name is spelled like it.
	strictTags = "*"
)

// peers is WaitForPeers: which caches use it, the acknowledgements that this
// node owes, and those that it has received.
type peers struct {
	outbox chan *remote.Record

	strict atomic.Bool // strictSeen is not empty

	mu         sync.Mutex
	strictSeen map[string]mono.Time
	acks       map[ackSource]ack
	changed    chan struct{} // closed by the next acknowledgement
	prunedAt   mono.Time
}

type ackSource struct {
	peer      string
	partition *remote.Partition
}

type ack struct {
	*remote.Ack
	at mono.Time
}

func (b *Bus) startPeers() {
	p := &b.peers
	p.outbox = make(chan *remote.Record, ackQueue)
	p.strictSeen, p.acks = map[string]mono.Time{}, map[ackSource]ack{}
	b.background.Go(func() {
		for {
			select {
			case <-b.ctx.Done():
				return
			case r := <-p.outbox:
				records := []*remote.Record{r}
				for len(p.outbox) > 0 && len(records) < ackQueue {
					records = append(records, <-p.outbox)
				}
				b.store.Acknowledge(records...)
			}
		}
	})
}

func (b *Bus) registration() remote.Registration {
	var me remote.Registration
	if !b.opts.writeOnly {
		me.Lifetime = b.opts.MaxStaleness
	}
	for name, s := range *b.scopes.Load() {
		me.Caches = append(me.Caches, name)
		if s.opts.WaitForPeers {
			me.Strict = append(me.Strict, name)
		}
		if s.opts.WaitForPeers && s.opts.Tagged {
			me.Strict = append(me.Strict, strictTags)
		}
	}
	slices.Sort(me.Caches)
	return me
}

// adoptStrict makes a cache wait for peers here if it does so on any node, so
// that nodes which disagree on the option keep the promise all the same.
func (b *Bus) adoptStrict(names []string) {
	p := &b.peers
	if len(names) == 0 && !p.strict.Load() {
		return
	}
	var adopted []string
	p.mu.Lock()
	now := mono.Now()
	for _, name := range names {
		p.strictSeen[name] = now
	}
	maps.DeleteFunc(p.strictSeen, func(_ string, seen mono.Time) bool { return now.Sub(seen) > strictMemory })
	p.strict.Store(len(p.strictSeen) > 0)
	for name, s := range *b.scopes.Load() {
		_, seen := p.strictSeen[name]
		if !s.opts.WaitForPeers && s.strict.Swap(seen) != seen && seen {
			adopted = append(adopted, name)
		}
	}
	p.mu.Unlock()
	for _, name := range adopted {
		b.logAdoption(name)
	}
}

func (b *Bus) logAdoption(cache string) {
	b.opts.Logger.Warn("tiercache: another node sets WaitForPeers on this cache, so it applies here too", "cache", cache)
}

func (p *peers) anyStrict() bool { return p.strict.Load() }

func (p *peers) isStrict(cache string) bool {
	if !p.strict.Load() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, seen := p.strictSeen[cache]
	return seen
}

func (p *peers) acknowledge(r *remote.Record) {
	select {
	case p.outbox <- r:
	default:
	}
}

// acknowledged keeps each peer's latest position, since an acknowledgement can
// overtake the reply to the write.
func (p *peers) acknowledged(a *remote.Ack) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := mono.Now()
	if now.Sub(p.prunedAt) > ackMemory {
		maps.DeleteFunc(p.acks, func(_ ackSource, old ack) bool { return now.Sub(old.at) > ackMemory })
		p.prunedAt = now
	}
	p.acks[ackSource{a.Peer, a.Partition}] = ack{a, now}
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// awaitPeers returns once each peer has applied the write or stopped serving.
func (b *Bus) awaitPeers(ctx context.Context, r *remote.Receipt) error {
	for {
		until, changed := b.peers.outstanding(r, b.namespace.Node)
		wait := max(until, r.Registering.Add(b.opts.MaxStaleness)).Sub(mono.Now())
		if wait <= 0 {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// outstanding returns when the last peer that has not acknowledged stops serving.
func (p *peers) outstanding(r *remote.Receipt, self string) (until mono.Time, changed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for peer, ends := range r.Peers {
		a, heard := p.acks[ackSource{peer, r.Partition}]
		if peer != self && (!heard || a.Epoch != r.Epoch || a.Seq < r.Seq || a.at < r.Sent) {
			until = max(until, ends)
		}
	}
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return until, p.changed
}
