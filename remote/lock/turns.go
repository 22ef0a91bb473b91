package lock

import (
	"context"
	"sync"
)

// turns lines up a Locker's own waiters, so that only the first for each name
// asks Redis. The zero value is ready to use.
type turns struct {
	mu     sync.Mutex
	byName map[string]*turn
}

type turn struct {
	taken  chan struct{} // blocked senders get through in order of arrival
	wanted int           // guarded by turns.mu
}

// take waits for the caller's turn, which lasts until it calls end.
func (ts *turns) take(ctx context.Context, name string) (end func(), err error) {
	ts.mu.Lock()
	if ts.byName == nil {
		ts.byName = map[string]*turn{}
	}
	t := ts.byName[name]
	if t == nil {
		t = &turn{taken: make(chan struct{}, 1)}
		ts.byName[name] = t
	}
	t.wanted++
	ts.mu.Unlock()

	forget := func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if t.wanted--; t.wanted == 0 {
			delete(ts.byName, name)
		}
	}
	select {
	case t.taken <- struct{}{}:
		return func() { <-t.taken; forget() }, nil
	case <-ctx.Done():
		forget()
		return nil, context.Cause(ctx)
	}
}
