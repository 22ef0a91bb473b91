package consistency

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// change is what one transaction touches.
type change struct {
	rows    []changedRow
	targets []tiered.Target
}

type changedRow struct {
	*row
	reach reach
	flips bool // the row is inserted or removed
}

func (ch *change) addKeys(c *cache, rng *rand.Rand, keys ...int) {
	for _, key := range keys {
		ch.rows = append(ch.rows, changedRow{c.table.rows[key], byKey, rng.IntN(8) == 0 || c.table.guarded && rng.IntN(2) == 0})
	}
	ch.targets = append(ch.targets, c.Keys(keys...))
}

func (ch *change) addTag(n *node, group int) {
	for _, c := range n.caches {
		for key := group; c.table.options.Tags != nil && key < keysPerTable; key += tagGroups {
			ch.rows = append(ch.rows, changedRow{row: c.table.rows[key], reach: byTag})
		}
	}
	ch.targets = append(ch.targets, tiered.Tags(tagOf(group)))
}

func (ch *change) addCache(c *cache) {
	for _, r := range c.table.rows {
		ch.rows = append(ch.rows, changedRow{row: r, reach: byCache})
	}
	ch.targets = append(ch.targets, c.All())
}

func (ch *change) commit() {
	for _, r := range ch.rows {
		r.commit(func(existed bool) bool { return existed != r.flips })
	}
}

func (ch *change) waitsForPeers() bool {
	for _, r := range ch.rows {
		if r.table.options.WaitForPeers {
			return true
		}
	}
	return false
}

func (r *run) record(w *write, ch *change, cut moment) {
	for _, changed := range ch.rows {
		changed.record(w, changed.reach, cut, cut-3*r.timing.staleness)
	}
}

// writeAtRandom makes one write. Tags and Clear are rare, or they would sweep
// wrong values away before a read could find them.
func (r *run) writeAtRandom(n *node, rng *rand.Rand) {
	time.Sleep(upTo(rng, r.timing.staleness/8))
	r.writing.RLock()
	defer r.writing.RUnlock()
	var ch change
	ctx, c, key := context.Background(), pick(rng, n.caches), pickKey(rng)
	switch u := rng.Float64(); {
	case u < 0.30 && c.table.delay() == 0 && rng.IntN(2) == 0: // Refresh has no delay
		ch.addKeys(c, rng, key)
		ch.commit()
		r.invalidate(n, "Refresh", &ch, func() error {
			_, err := c.Refresh(ctx, key, loader{run: r, cache: c, latency: r.latency(rng)}.one)
			if errors.Is(err, tiered.ErrNotFound) && !errors.Is(err, tiered.ErrDeferred) {
				return nil
			}
			return err
		})
	case u < 0.30:
		keys := pickKeys(rng)
		ch.addKeys(c, rng, keys...)
		ch.commit()
		r.invalidate(n, "Delete", &ch, func() error { return c.Delete(ctx, keys...) })
	case u < 0.62:
		ch.addKeys(c, rng, key)
		r.update(n, "Update", &ch, rng, func(commit commitFunc) error { return c.Update(ctx, key, commit) })
	case u < 0.78:
		r.set(c, "Set", []int{key}, func(values map[int]value) error { return c.Set(ctx, key, values[key]) })
	case u < 0.85:
		r.set(c, "SetMany", pickKeys(rng), func(values map[int]value) error { return c.SetMany(ctx, values) })
	case u < 0.89:
		ch.addTag(n, key%tagGroups)
		ch.commit()
		r.invalidate(n, "node.Delete", &ch, func() error { return n.Delete(ctx, ch.targets...) })
	case u < 0.90:
		ch.addCache(c)
		ch.commit()
		r.invalidate(n, "Clear", &ch, func() error { return c.Clear(ctx) })
	default:
		ch.addKeys(c, rng, pickKeys(rng)...)
		ch.addKeys(pick(rng, n.caches), rng, key)
		if rng.IntN(4) == 0 {
			ch.addTag(n, rng.IntN(tagGroups))
		}
		if rng.IntN(16) == 0 {
			ch.addCache(pick(rng, n.caches))
		}
		if rng.IntN(2) == 0 {
			r.update(n, "node.Update", &ch, rng, func(commit commitFunc) error { return n.Update(ctx, commit, ch.targets...) })
			return
		}
		r.update(n, "joined Delete", &ch, rng, func(commit commitFunc) error {
			return n.Update(ctx, func(ctx context.Context) error { return errors.Join(n.Delete(ctx, ch.targets...), commit(ctx)) })
		})
	}
}

// invalidate records a call that follows its commit.
func (r *run) invalidate(n *node, name string, ch *change, call func() error) {
	w := n.beginWrite(name)
	r.record(w, ch, now())
	err := call()
	n.endWrite(w, err, err == nil)
	r.endWrite(w, err, errors.Is(err, tiered.ErrDeferred))
}

type commitFunc = func(context.Context) error

// update records a call that wraps its commit, which may be slow or fail.
func (r *run) update(n *node, name string, ch *change, rng *rand.Rand, call func(commitFunc) error) {
	var failure error
	if rng.IntN(10) == 0 {
		failure = errDatabase
	}
	latency := r.latency(rng)
	w := n.beginWrite(name)
	err := call(func(context.Context) error {
		time.Sleep(latency)
		if failure == nil {
			ch.commit()
		}
		r.record(w, ch, now())
		return failure
	})
	n.endWrite(w, err, false)
	r.endWrite(w, err, errors.Is(err, failure) || ch.waitsForPeers() && errors.Is(err, tiered.ErrDeferred))
}

func (r *run) endWrite(w *write, err error, expected bool) {
	r.operations.Add(1)
	r.count(w.call)
	if w.retried.Load() {
		r.count("writes left to the retry")
	}
	if err != nil && !expected {
		r.violated(noLostInvalidation, "%v, failed: %v", w, err)
	}
}

// set commits the rows and stores them. Set is for a single writer, so a row that
// another has changed meanwhile is deleted afterwards.
func (r *run) set(c *cache, name string, keys []int, call func(map[int]value) error) {
	var ch change
	values := map[int]value{}
	for _, key := range keys {
		row := c.table.rows[key]
		if began, claimed := row.beginSet(); claimed {
			defer row.endSet()
			committed := row.commit(func(bool) bool { return true })
			values[key] = value{Table: c.table.name, Key: key, Version: committed.version, Began: began, Node: c.node.id, FromSet: true}.sealed()
			ch.rows = append(ch.rows, changedRow{row: row, reach: byKey})
		}
	}
	if len(values) == 0 {
		return
	}
	r.invalidate(c.node, name, &ch, func() error { return call(values) })
	for _, changed := range ch.rows {
		v := values[changed.key]
		v.scribble()
		if changed.primary().version != v.Version {
			r.invalidate(c.node, "Delete", &change{rows: []changedRow{changed}}, func() error { return c.Delete(context.Background(), v.Key) })
		}
	}
}

// rebuildGuard drops removed rows from the filter, so that inserting them tests it again.
func (r *run) rebuildGuard(ctx context.Context) error {
	return r.builder.Rebuild(ctx, func(yield func(int, error) bool) {
		for _, t := range r.tables {
			for _, row := range t.rows {
				if t.guarded && row.primary().exists && !yield(row.key, nil) {
					return
				}
			}
		}
	})
}
