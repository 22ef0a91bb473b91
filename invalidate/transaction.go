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
	outer *Transaction // which takes over its writes, if that is still running when it ends
	ended atomic.Bool  // set under mu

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
	t, _ := ctx.Value(transactionKey{}).(*Transaction)
	for t != nil && t.ended.Load() {
		t = t.outer
	}
	return t
}

// transact runs commit as a transaction that begins with w.
func (b *Bus) transact(ctx context.Context, w write, commit func(context.Context) error) (err error) {
	t := &Transaction{outer: TransactionOf(ctx)}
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
		return t.outer.join(b, w)
	}
	p, early := t.partOf(b), w.early()
	if p == nil {
		b.writes.Add(1)
		p = &part{bus: b}
		t.parts = append(t.parts, p)
	}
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

// partOf needs t.mu.
func (t *Transaction) partOf(b *Bus) *part {
	if i := slices.IndexFunc(t.parts, func(p *part) bool { return p.bus == b }); i >= 0 {
		return t.parts[i]
	}
	return nil
}

// holds reports whether a shutdown of the bus is waiting for the transaction, which may be nil.
func (t *Transaction) holds(b *Bus) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.partOf(b) != nil || t.outer.holds(b)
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
	copies := map[*part]write{}
	for _, p := range t.parts {
		copies[p] = p.early()
	}
	t.mu.Unlock()
	for p, w := range copies {
		if p.bus.invalidate(w, nil) == nil { // a failure is in the backlog
			t.mu.Lock()
			p.timeout = nil
			t.mu.Unlock()
		}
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
		if !t.outer.join(p.bus, p.write) {
			err := p.bus.conclude(ctx, p.write, p.bus.invalidate(p.write, p.timeout))
			if slices.ContainsFunc(p.invalidations, func(inv *remote.Invalidation) bool { return inv.WantsAck }) {
				deferred = cmp.Or(deferred, err)
			}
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

// Names reports whether the transaction, or one around it, names the key, its cache or,
// given the stamp of its value, one of that value's tags.
func (t *Transaction) Names(s *Scope, key remote.Key, st *Stamp) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() || t.outer != nil && t.outer.Names(s, key, st) {
		return true // one that has just ended can no longer say
	}
	return slices.ContainsFunc(t.parts, func(p *part) bool {
		p.index()
		return p.bus.name == s.bus.name && (p.names[name{remote.OneKey, key.Target().Name}] || p.names[name{remote.OneCache, s.table.Name}] ||
			st != nil && s.opts.Tagged && slices.ContainsFunc(p.tags, func(tag string) bool { return st.hasTag(s.bus.fences.slot(tag)) }))
	})
}
