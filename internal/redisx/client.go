// Package redisx makes go-redis safe to build promises on: calls that end on
// time, subscriptions that report their gaps, and names that stay text.
package redisx

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"
)

// MaxNameBytes is the longest name of a namespace, cache or filter.
const MaxNameBytes = 256

// ErrTimeout is the error of a call that Redis did not answer in time.
var ErrTimeout = errors.New("no reply from Redis in time")

// CheckClient refuses a client on which no promise can be kept.
func CheckClient(rdb redis.UniversalClient) error {
	if v := reflect.ValueOf(rdb); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("the Redis client is a nil %T", rdb)
	}
	if _, ok := rdb.(*redis.Ring); ok {
		return errors.New("redis.Ring is not supported: it moves keys to another shard while one is down, " +
			"so old data returns with that shard; use a single server, Sentinel or Cluster")
	}
	return nil
}

// CheckName refuses an empty or overlong name. What says what is being named.
func CheckName(what, name string) error {
	if name == "" || len(name) > MaxNameBytes {
		return fmt.Errorf("the %s must have 1 to %d bytes, not %d", what, MaxNameBytes, len(name))
	}
	return nil
}

// Escape encodes a name for use inside a Redis key or channel. The result has
// no colon, brace, space or glob character, and two names never share one.
func Escape(name string) string { return url.QueryEscape(name) }

// Within runs call and waits for it no longer than timeout or ctx allow,
// which go-redis does not do by default. A call that is given up on may still
// take effect, and must not share memory with its caller.
func Within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	callCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := call(callCtx)
		done <- outcome{value, err}
	}()
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done():
		o.err = context.Cause(ctx)
	case <-timer.C:
		LetRepliesIn(func() bool { return len(done) > 0 })
		select {
		case o = <-done:
		default:
			o.err = ErrTimeout
		}
	}
	return o.value, o.err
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
