package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/remote/lock"
)

// newLocker returns a Locker on an embedded Redis.
func newLocker() (locker *lock.Locker, stop func()) {
	server, err := miniredis.Run()
	check(err)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	locker, err = lock.New(rdb, "shop", lock.Options{})
	check(err)
	return locker, func() {
		check(errors.Join(locker.Close(), rdb.Close()))
		server.Close()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	held, err := locker.Acquire(ctx, "report")
	check(err)
	_, err = locker.TryAcquire(ctx, "report")
	fmt.Println(err)

	check(held.Release(ctx))
	fmt.Println(context.Cause(held.Context()))
	// Output:
	// lock "report": the lock is held
	// the lock was released
}

func ExampleLocker_Do() {
	locker, stop := newLocker()
	defer stop()

	check(locker.Do(context.Background(), "report", func(outer context.Context) error {
		// A call that is given the lock's context enters the same lock.
		return locker.Do(outer, "report", func(inner context.Context) error {
			fmt.Println("same fence:", locker.Fence(inner, "report") == locker.Fence(outer, "report"))
			return nil
		})
	}))
	// Output: same fence: true
}

func ExampleLocker_AcquireAll() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	accounts, err := locker.AcquireAll(ctx, "account:9", "account:4")
	check(err)
	_, err = locker.TryAcquire(ctx, "account:4")
	fmt.Println(err)
	check(accounts.Release(ctx))
	// Output: lock "account:4": the lock is held
}

func ExampleLocker_Once() {
	locker, stop := newLocker()
	defer stop()

	for range 2 {
		ran, err := locker.Once(context.Background(), "mail:2027-01-02", 48*time.Hour, func(context.Context) error {
			fmt.Println("sending")
			return nil
		})
		check(err)
		fmt.Println("ran:", ran)
	}
	// Output:
	// sending
	// ran: true
	// ran: false
}
