package redisx

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

// ErrTimeout is the error of a call that Redis did not answer in time.
var ErrTimeout = errors.New("no reply from Redis in time")

const maxIdleCallers = 8

// Callers keeps the goroutines that make calls, because growing a new one's
// stack to go-redis's depth costs a good part of a call on loopback. The zero
// value is ready to use, and a nil *Callers keeps none.
type Callers struct {
	mu     sync.Mutex
	idle   []*caller
	closed bool
}

type caller struct {
	calls    chan func()
	returned chan struct{}
	timer    *time.Timer
}

// Within runs call and waits for it no longer than timeout or ctx allow,
// which go-redis does not do by default. A call that is given up on may still
// take effect, and must not share memory with its caller.
func Within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	return WithinOn(ctx, nil, timeout, call)
}

// WithinOn is Within on a goroutine of callers.
func WithinOn[T any](ctx context.Context, callers *Callers, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	callCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	var outcome struct {
		value T
		err   error
	}
	c := callers.take()
	c.calls <- func() { outcome.value, outcome.err = call(callCtx) }
	c.timer.Reset(timeout)

	gaveUp := ErrTimeout
	select {
	case <-c.returned:
		callers.keep(c)
		return outcome.value, outcome.err
	case <-ctx.Done():
		gaveUp = context.Cause(ctx)
	case <-c.timer.C:
		LetRepliesIn(func() bool { return len(c.returned) > 0 })
	}
	close(c.calls) // it ends when go-redis lets go of the call
	select {
	case <-c.returned:
		return outcome.value, outcome.err
	default:
		var zero T
		return zero, gaveUp
	}
}

func (cs *Callers) take() *caller {
	if cs != nil {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if last := len(cs.idle) - 1; last >= 0 {
			c := cs.idle[last]
			cs.idle = cs.idle[:last]
			return c
		}
	}
	c := &caller{make(chan func(), 1), make(chan struct{}, 1), time.NewTimer(time.Hour)}
	go func() {
		growStack(0)
		for call := range c.calls {
			call()
			c.returned <- struct{}{}
		}
	}()
	return c
}

// growStack takes a new goroutine's stack to go-redis's depth in one step, while
// there is nothing on it to copy. The index keeps the compiler from dropping the array.
//
//go:noinline
func growStack(i int) byte {
	var frame [10 << 10]byte
	return frame[i]
}

func (cs *Callers) keep(c *caller) {
	c.timer.Stop()
	if cs != nil {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		if len(cs.idle) < maxIdleCallers && !cs.closed {
			cs.idle = append(cs.idle, c)
			return
		}
	}
	close(c.calls)
}

// Close ends the idle goroutines. Later calls still work.
func (cs *Callers) Close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.idle {
		close(c.calls)
	}
	cs.idle, cs.closed = nil, true
}

// LetRepliesIn runs before Redis is blamed for a timeout. In a process that is
// short of CPU or was paused, a timer can fire while the reply lies unread in
// the socket. So it yields, for as long as yielding is slow, until arrived.
func LetRepliesIn(arrived func() bool) {
	for range 4 {
		began := time.Now()
		time.Sleep(time.Millisecond)
		runtime.Gosched()
		if arrived() || time.Since(began) < 5*time.Millisecond {
			return
		}
	}
}
