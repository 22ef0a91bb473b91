package lease

import (
	"context"
	"sync"
	"time"
)

// Waiters routes wake-ups to those who wait for a name. The zero value is ready to use.
type Waiters struct {
	mu     sync.Mutex
	byName map[string]map[*Watch]struct{}
}

// Watch collects the wake-ups for some names.
type Watch struct {
	waiters *Waiters
	names   []string
	signal  chan struct{}
	woken   map[string]bool // guarded by waiters.mu
}

// Watch starts collecting wake-ups. Call it before the attempt whose failure
// you will wait on, since a message can overtake that attempt's reply.
func (ws *Waiters) Watch(names ...string) *Watch {
	w := &Watch{waiters: ws, names: names, signal: make(chan struct{}, 1)}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byName == nil {
		ws.byName = map[string]map[*Watch]struct{}{}
	}
	for _, name := range names {
		if ws.byName[name] == nil {
			ws.byName[name] = map[*Watch]struct{}{}
		}
		ws.byName[name][w] = struct{}{}
	}
	return w
}

// Wake wakes everyone who watches one of the names.
func (ws *Waiters) Wake(names ...string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, name := range names {
		for w := range ws.byName[name] {
			if w.woken == nil {
				w.woken = map[string]bool{}
			}
			w.woken[name] = true
			select {
			case w.signal <- struct{}{}:
			default:
			}
		}
	}
}

// Wait returns the names woken since the last call, as soon as there is one.
// Messages can be lost and holders can die, so it returns none after limit.
// If ctx ends first it returns the cause.
func (w *Watch) Wait(ctx context.Context, limit time.Duration) (map[string]bool, error) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-timer.C:
	case <-w.signal:
	}
	w.waiters.mu.Lock()
	defer w.waiters.mu.Unlock()
	select {
	case <-w.signal: // raised for a name that this call returns
	default:
	}
	woken := w.woken
	w.woken = nil
	return woken, nil
}

// Close stops the watch.
func (w *Watch) Close() {
	ws := w.waiters
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, name := range w.names {
		delete(ws.byName[name], w)
		if len(ws.byName[name]) == 0 {
			delete(ws.byName, name)
		}
	}
}
