package tiered

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/tiercache/tiercache/invalidate"
)

type bypassKey struct{}

// bypasses counts the contexts from Bypass that are still in use. While it is
// zero, a read does not search its context.
var bypasses atomic.Int64

// Bypass returns a context under which every read goes to its loader, in any
// cache. Nothing is read from the tiers, shared or stored. The loader runs on the
// caller's goroutine with this context, and takes no place among MaxLoads.
//
// Writes under it still invalidate, and Set stores nothing.
func Bypass(ctx context.Context) context.Context {
	mark := &struct{ _ *byte }{} // with a pointer in it, it shares its allocation with nothing
	bypasses.Add(1)
	runtime.AddCleanup(mark, func(n *atomic.Int64) { n.Add(-1) }, &bypasses)
	return context.WithValue(ctx, bypassKey{}, mark)
}

func bypassed(ctx context.Context) bool { return bypasses.Load() != 0 && ctx.Value(bypassKey{}) != nil }

// ordinary reports whether the tiers may answer, and be filled, under ctx with no further check.
func ordinary(ctx context.Context) bool {
	return !bypassed(ctx) && invalidate.TransactionOf(ctx) == nil
}

// bypass leaves the lookups to a load that is neither shared nor stored.
func (c *Cache[K, V]) bypass(lookups []lookup[K, V], load loader[K, V]) {
	c.counters.misses.Add(uint64(len(lookups)))
	for i := range lookups {
		if lookups[i].sharing = callerItself; !load.exists() {
			lookups[i].err = errAbsent
		}
	}
}
