package lock

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/redisx"
)

// maxIdleCallers is how many goroutines a Locker keeps for its next calls.
const maxIdleCallers = 8

// caller is a goroutine that makes Redis calls. It is kept because growing a new
// goroutine's stack to go-redis's depth costs a good part of a call on loopback.
type caller struct {
	calls   chan func() (int64, error)
	replies chan result
	timeout *time.Timer
}

type result struct {
	value int64
	err   error
}

// within is redisx.Within on a kept goroutine.
func (l *Locker) within(ctx context.Context, call func(context.Context) (int64, error)) (int64, error) {
	callCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	c := l.takeCaller()
	c.calls <- func() (int64, error) { return call(callCtx) }
	c.timeout.Reset(l.options.RedisTimeout)

	var err error
	select {
	case r := <-c.replies:
		l.keepCaller(c)
		return r.value, r.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-c.timeout.C:
		redisx.LetRepliesIn(func() bool { return len(c.replies) > 0 })
		err = redisx.ErrTimeout
	}
	close(c.calls) // it ends when go-redis lets go of the call
	select {
	case r := <-c.replies:
		return r.value, r.err
	default:
		return 0, err
	}
}

func (l *Locker) takeCaller() *caller {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.idle) - 1; last >= 0 {
		c := l.idle[last]
		l.idle = l.idle[:last]
		return c
	}
	c := &caller{calls: make(chan func() (int64, error), 1), replies: make(chan result, 1), timeout: time.NewTimer(l.options.RedisTimeout)}
	go func() {
		for call := range c.calls {
			value, err := call()
			c.replies <- result{value, err}
		}
	}()
	return c
}

func (l *Locker) keepCaller(c *caller) {
	c.timeout.Stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.idle) == maxIdleCallers || l.open.Err() != nil {
		close(c.calls)
		return
	}
	l.idle = append(l.idle, c)
}
