package lock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

func childLocker(addr string) (*Locker, error) {
	return New(redis.NewClient(&redis.Options{Addr: addr}), "test", short)
}

// holderRole takes the lock and prints its fence. When spoken to, it says what it thinks of the lock.
func holderRole(args []string) error {
	l, err := childLocker(args[0])
	if err != nil {
		return err
	}
	held, err := l.Acquire(context.Background(), "job")
	if err != nil {
		return err
	}
	fmt.Println(held.Fence())
	_, err = fmt.Scanln()
	fmt.Println("context lost:", errors.Is(context.Cause(held.Context()), ErrLost))
	fmt.Println("release lost:", errors.Is(held.Release(context.Background()), ErrLost))
	return err
}

// onceRole starts the job and never finishes it.
func onceRole(args []string) error {
	l, err := childLocker(args[0])
	if err != nil {
		return err
	}
	_, err = l.Once(context.Background(), "job", time.Hour, func(context.Context) error {
		fmt.Println("running")
		_, err := fmt.Scanln()
		return err
	})
	return err
}

func TestKilledHolderAndKilledWaiterDoNotBlockTheLine(t *testing.T) {
	rdb, proxy := start(t)
	holder := redistest.StartChild(t, "holder", proxy.Addr)
	holder.Read()
	ahead := redistest.StartChild(t, "holder", proxy.Addr)
	awaitLine(t, rdb, 1)
	waiter := acquireAside(bounded(t), newLocker(t, rdb, long))
	awaitLine(t, rdb, 2)
	ahead.Kill()
	holder.Kill()
	is(t, (<-waiter).err, nil)
}

func TestPausedHolderKnowsOfItsLossOnWaking(t *testing.T) {
	rdb, proxy := start(t)
	holder := redistest.StartChild(t, "holder", proxy.Addr)
	fence, err := strconv.ParseUint(holder.Read(), 10, 64)
	is(t, err, nil)
	holder.Pause()
	next := take(t, newLocker(t, rdb, long), "job")
	equal(t, "fence grew", next.Fence() > fence, true)
	holder.Send("")
	holder.Resume()
	holder.Expect("context lost: true")
	holder.Expect("release lost: true")
	is(t, next.Release(t.Context()), nil)
}

func TestOnceIsTakenOverFromAKilledRunner(t *testing.T) {
	rdb, proxy := start(t)
	runner := redistest.StartChild(t, "once", proxy.Addr)
	runner.Expect("running")
	l, ctx, ran := newLocker(t, rdb, long), bounded(t), make(chan bool, 1)
	go func() {
		did, err := l.Once(ctx, "job", time.Hour, func(context.Context) error { return nil })
		ran <- did && err == nil
	}()
	awaitLine(t, rdb, 1)
	runner.Kill()
	equal(t, "ran", <-ran, true)
}
