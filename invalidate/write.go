package invalidate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
	"github.com/tiercache/tiercache/remote"
)

// Delete invalidates the targets now and again after their delay. An ended ctx
// stops only the wait for peers. Targets that are invalid give an error, and
// the others are invalidated all the same. Under an Update's context it joins that.
func (b *Bus) Delete(ctx context.Context, targets ...Target) error {
	if !b.beginWrite(ctx) {
		return ErrClosed
	}
	defer b.writes.Add(-1)
	w, invalid := b.resolve(targets)
	var err error
	if !TransactionOf(ctx).join(b, w) {
		err = b.conclude(ctx, w, b.invalidate(w, nil))
	}
	if invalid != nil {
		return errors.Join(invalid, err)
	}
	return err
}

// Update runs commit inside the double delete of the targets, and invalidates
// even if commit fails or panics. It returns commit's error, and ErrDeferred
// only if the targets wait for peers. With an invalid target it does nothing.
func (b *Bus) Update(ctx context.Context, commit func(context.Context) error, targets ...Target) error {
	if !b.beginWrite(ctx) {
		return ErrClosed
	}
	defer b.writes.Add(-1)
	if commit == nil {
		return errors.New("tiercache: Update needs a commit function; after a write made elsewhere use Delete")
	}
	w, err := b.resolve(targets)
	if err != nil {
		return err
	}
	return b.transact(ctx, w, commit)
}

// Replaced tells the other nodes that a key has been loaded anew. Unless Redis has
// stored that value, it is a Delete.
func (s *Scope) Replaced(ctx context.Context, key remote.Key, stored bool) error {
	b := s.bus
	if !b.beginWrite(ctx) {
		return ErrClosed
	}
	defer b.writes.Add(-1)
	w, _ := b.resolve([]Target{s.Keys([]string{key.Text()}, nil)}) // a key's own text is valid
	w.invalidations[0].Replaced, w.invalidations[0].Delay = stored, 0
	return b.conclude(ctx, w, b.invalidate(w, nil))
}

// Set invalidates the keys and calls fill with a lease for each, or nil if Redis
// did not take its invalidation. Fill returns the error of each key's fill, and
// one that Redis did not answer is retried as a delete.
func (s *Scope) Set(ctx context.Context, keys []remote.Key, fill func([]*remote.Lease) []error) error {
	b := s.bus
	if !b.beginWrite(ctx) {
		return ErrClosed
	}
	defer b.writes.Add(-1)
	var w write
	var texts []string
	for _, key := range keys {
		w.invalidations = append(w.invalidations, &remote.Invalidation{
			Item: remote.Item{Target: key.Target()}, Delay: s.opts.Reader.Delay,
			WantsAck: s.strict.Load(), IfStrict: s.table.Name, ForSet: s.table, OwnWrite: s.OwnWrite,
		})
		texts = append(texts, key.Text())
	}
	if s.opts.Guard != nil {
		w.additions = []addition{{s.opts.Guard, texts}}
	}
	failure := b.invalidate(w, nil)
	leases := make([]*remote.Lease, len(keys))
	for i, inv := range w.invalidations {
		leases[i] = inv.Lease
	}
	for i, err := range fill(leases) {
		if err != nil {
			failure = err
			b.backlog.add(w.invalidations[i])
		}
	}
	return b.conclude(ctx, w, failure)
}

// beginWrite counts a write before it looks at closed, so that Shutdown either
// sees the write or is seen by it. One that joins a write which Shutdown waits for goes ahead.
func (b *Bus) beginWrite(ctx context.Context) bool {
	if b.writes.Add(1); b.closed.Load() && !TransactionOf(ctx).holds(b) {
		b.writes.Add(-1)
		return false
	}
	return true
}

// early returns a copy of the write to send before and during its commit.
func (w write) early() write {
	copies := make([]*remote.Invalidation, len(w.invalidations))
	for i, inv := range w.invalidations {
		copies[i] = &remote.Invalidation{Item: inv.Item, Delay: inv.Delay}
	}
	return write{copies, slices.Clone(w.additions), true}
}

// invalidate makes a write hold on this node, and in Redis now or by a later
// retry. If the caller has already met a timeout, Redis is not tried again.
//
// The order matters. What Redis did not take is in the backlog before local
// entries go, so a read that misses locally does not get the old value from Redis.
func (b *Bus) invalidate(w write, timeout error) (failure error) {
	failure = timeout
	for _, a := range w.additions {
		err := timeout
		if err == nil {
			err = b.tellGuard(a.guard, a.texts)
		}
		if err != nil {
			b.backlog.failures.Add(1)
			b.backlog.addToGuard(a.guard, a.texts)
			if failure = err; errors.Is(err, redisx.ErrTimeout) {
				timeout = err
			}
		}
	}
	all, riders := w.invalidations, []*remote.Invalidation(nil)
	if timeout == nil {
		// On Cluster they might be for another master, which could hold the write up.
		if len(b.views) == 1 && len(all) > 0 {
			riders, _ = b.delayed.takeDue(mostRiders)
			all = append(riders, all...)
		}
		b.store.Invalidate(all...)
	}
	for i, inv := range all {
		if inv.Err = cmp.Or(inv.Err, timeout); inv.Err != nil {
			b.backlog.failures.Add(1)
			if b.backlog.add(inv); i >= len(riders) {
				failure = inv.Err
			}
		}
		if !inv.Second && inv.Delay > 0 {
			// A Set that ends early does not make the next one outlast the other node's write.
			b.recent.wrote(inv, !w.uncommitted && (inv.Lease == nil || inv.Lease.Settles == mono.Never))
		}
		if !inv.Replaced || inv.Err != nil {
			b.apply(inv.Item)
		} else {
			b.waiters.Wake(inv.Name)
		}
	}
	return failure
}

// conclude schedules the second delete of a write, and waits for its peers.
func (b *Bus) conclude(ctx context.Context, w write, failure error) error {
	if failure != nil && b.ctx.Err() != nil {
		b.opts.Logger.Error("tiercache: a write outlived its node, and its invalidation cannot be retried", "error", failure)
	}
	b.delayed.schedule(w.invalidations)
	var awaited *remote.Receipt
	for _, inv := range w.invalidations {
		if failure == nil && inv.WantsAck && inv.Receipt != awaited {
			awaited = inv.Receipt
			failure = b.awaitPeers(ctx, awaited)
		}
	}
	if failure != nil {
		return fmt.Errorf("%w: %w", ErrDeferred, failure)
	}
	return nil
}
