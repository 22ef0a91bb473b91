package invalidate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/lease"
	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
)

const (
	// A running Update repeats its deletes this often per delay, which moves their settle time on.
	repeatsPerDelay = 4
	shortestRepeat  = 5 * time.Millisecond
)

// Transaction is an Update whose commit function is running. What is read under its
// context may be uncommitted, and what is invalidated there joins it, at any depth.
type Transaction struct {
	ended atomic.Bool // set under mu

	mu      sync.Mutex
	parts   []*part
	repeats *lease.Renewal
	period  time.Duration
}

// part is what a transaction invalidates through one bus.
type part struct {
	bus *Bus
	write
	// timeout is set once Redis has not answered, which nobody must sit through twice.
	timeout error
	// Most transactions have one write and read nothing, so it is indexed only when needed.
	indexed int
	names   map[name]bool
	tags    []string
}

type name struct {
	kind remote.Kind
	text string
}

type transactionKey struct{}

// transactions counts those of the whole process, since a publisher's or another
// node's context can reach a cache. While it is zero, a read does not search its context.
var transactions atomic.Int64

// TransactionOf returns the running transaction that ctx belongs to, or nil.
func TransactionOf(ctx context.Context) *Transaction {
	if transactions.Load() == 0 {
		return nil
	}
	return findTransaction(ctx)
}

func findTransaction(ctx context.Context) *Transaction {
	if t, _ := ctx.Value(transactionKey{}).(*Transaction); t != nil && !t.ended.Load() {
		return t
	}
	return nil
}

// transact runs commit as a transaction that begins with w.
func (b *Bus) transact(ctx context.Context, w write, commit func(context.Context) error) (err error) {
	t := &Transaction{}
	t.join(b, w)
	transactions.Add(1)
	defer transactions.Add(-1)
	defer func() { err = cmp.Or(err, t.end(ctx)) }()
	return commit(context.WithValue(ctx, transactionKey{}, t))
}

// join invalidates w, and goes on doing so until the transaction ends. A failure is in
// the backlog, and must not abort the transaction. It reports false if there is none.
func (t *Transaction) join(b *Bus, w write) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	if t.ended.Load() {
		t.mu.Unlock()
		return false
	}
	i := slices.IndexFunc(t.parts, func(p *part) bool { return p.bus == b })
	if i < 0 {
		b.writes.Add(1)
		i, t.parts = len(t.parts), append(t.parts, &part{bus: b})
	}
	p, early := t.parts[i], w.early()
	p.add(w)
	t.repeatFor(w)
	timeout := p.timeout
	t.mu.Unlock()

	if failure := b.invalidate(early, timeout); errors.Is(failure, redisx.ErrTimeout) {
		t.mu.Lock()
		p.timeout = failure
		t.mu.Unlock()
	}
	return true
}

// repeatFor makes the repeats frequent enough for w. It needs t.mu.
func (t *Transaction) repeatFor(w write) {
	for _, inv := range w.invalidations {
		period := max(inv.Delay/repeatsPerDelay, shortestRepeat)
		if inv.Delay == 0 || t.repeats != nil && t.period <= period {
			continue
		}
		if t.repeats != nil {
			t.repeats.Stop()
			go t.repeat() // so that a write which was nearly due is not put off
		}
		t.repeats, t.period = lease.Renew(period, t.repeat), period
	}
}

func (t *Transaction) repeat() bool {
	t.mu.Lock()
	copies := map[*Bus]write{}
	for _, p := range t.parts {
		copies[p.bus] = p.early()
	}
	t.mu.Unlock()
	for b, w := range copies {
		_ = b.invalidate(w, nil) // a failure is in the backlog
	}
	return true
}

// end invalidates everything once more, now that it is committed. It returns
// ErrDeferred only for targets that wait for peers.
func (t *Transaction) end(ctx context.Context) (deferred error) {
	t.mu.Lock()
	t.ended.Store(true)
	parts := make([]part, len(t.parts))
	for i, p := range t.parts {
		parts[i] = *p
	}
	if t.parts = nil; t.repeats != nil {
		t.repeats.Stop()
	}
	t.mu.Unlock()

	for _, p := range parts {
		err := p.bus.conclude(ctx, p.write, p.bus.invalidate(p.write, p.timeout))
		if slices.ContainsFunc(p.invalidations, func(inv *remote.Invalidation) bool { return inv.WantsAck }) {
			deferred = cmp.Or(deferred, err)
		}
		p.bus.writes.Add(-1)
	}
	return deferred
}

// add leaves out what the part has already, as when a hook runs for each statement.
func (p *part) add(w write) {
	p.index()
	for _, inv := range w.invalidations {
		if !p.names[name{inv.Kind, inv.Name}] {
			p.invalidations = append(p.invalidations, inv)
		}
	}
	for _, a := range w.additions {
		if i := slices.IndexFunc(p.additions, func(old addition) bool { return old.guard == a.guard }); i >= 0 {
			p.additions[i].texts = append(p.additions[i].texts, a.texts...)
		} else {
			p.additions = append(p.additions, addition{a.guard, slices.Clip(a.texts)})
		}
	}
}

func (p *part) index() {
	for ; p.indexed < len(p.invalidations); p.indexed++ {
		if p.names == nil {
			p.names = map[name]bool{}
		}
		inv := p.invalidations[p.indexed]
		n := name{inv.Kind, inv.Name}
		if n.kind == remote.OneTag && !p.names[n] {
			p.tags = append(p.tags, n.text)
		}
		p.names[n] = true
	}
}

// Names reports whether the transaction names the key, its cache or, given the
// stamp of its value, one of that value's tags.
func (t *Transaction) Names(s *Scope, key remote.Key, st *Stamp) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ended.Load() || slices.ContainsFunc(t.parts, func(p *part) bool {
		p.index()
		return p.bus.name == s.bus.name && (p.names[name{remote.OneKey, key.Target().Name}] || p.names[name{remote.OneCache, s.table.Name}] ||
			st != nil && s.opts.Tagged && slices.ContainsFunc(p.tags, func(tag string) bool { return st.hasTag(s.bus.fences.slot(tag)) }))
	})
}
