package lock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// claim is what one call acquired, and the context of the work done under it.
// Nested claims on a name share one hold.
type claim struct {
	context.Context
	cancel   context.CancelCauseFunc
	parent   context.Context
	locker   *Locker
	holds    []*hold // in order of name
	released atomic.Bool
}

// claimKey finds the innermost claim on a name among a context's values.
type claimKey struct {
	locker *Locker
	name   string
}

// claim takes the sorted names, waiting under ctx. Its context derives from parent.
func (l *Locker) claim(ctx, parent context.Context, how mode, names ...string) (*claim, error) {
	for _, name := range names {
		if err := checkName(name); err != nil {
			return nil, err
		}
	}
	c := &claim{parent: parent, locker: l}
	c.Context, c.cancel = context.WithCancelCause(parent)
	var err error
	for _, name := range names {
		if err = named(name, c.add(ctx, name, how)); err != nil {
			break
		}
	}
	if err == nil {
		err = context.Cause(c) // one name may be lost during the wait for another
	}
	if err != nil {
		_ = c.release(ctx) // err is what the caller needs to know
		return nil, err
	}
	return c, nil
}

func (c *claim) add(ctx context.Context, name string, how mode) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if outer, ok := ctx.Value(claimKey{c.locker, name}).(*claim); ok && !outer.released.Load() {
		if h := outer.holdOn(name); h.join(c) {
			c.holds = append(c.holds, h)
			return nil
		}
	}
	h, err := c.locker.acquire(ctx, c, name, how)
	if err == nil {
		c.holds = append(c.holds, h)
	}
	return err
}

func (c *claim) release(ctx context.Context) error {
	if c.released.Swap(true) {
		return ErrReleased
	}
	c.checkLeases()
	c.cancel(ErrReleased)
	if len(c.holds) == 1 {
		return c.holds[0].leave(ctx, c)
	}
	errs := make([]error, len(c.holds))
	var all sync.WaitGroup
	for i, h := range c.holds {
		all.Go(func() { errs[i] = h.leave(ctx, c) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (c *claim) holdOn(name string) *hold {
	i, found := slices.BinarySearchFunc(c.holds, name, func(h *hold, name string) int { return strings.Compare(h.name, name) })
	if !found {
		return nil
	}
	return c.holds[i]
}

// checkLeases cancels the claim if a lease is over. After a pause, the work may
// run before the timers do.
func (c *claim) checkLeases() {
	if c.Context.Err() != nil {
		return
	}
	for _, h := range c.holds {
		if err := h.checkLease(); err != nil {
			c.cancel(err)
		}
	}
	if c.parent.Err() != nil { // it may be an outer claim
		c.cancel(context.Cause(c.parent))
	}
}

func (c *claim) Err() error {
	c.checkLeases()
	return c.Context.Err()
}

func (c *claim) Done() <-chan struct{} {
	c.checkLeases()
	return c.Context.Done()
}

func (c *claim) Value(key any) any {
	if key, ok := key.(claimKey); ok && key.locker == c.locker && c.holdOn(key.name) != nil {
		return c
	}
	return c.Context.Value(key)
}
