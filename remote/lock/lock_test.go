package lock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

// pair is two Lockers on separate clients, and a client to look into Redis with.
type pair struct {
	a, b      *Locker
	rdb       redis.UniversalClient
	newLocker func(Options) *Locker
}

func TestOnEveryTopology(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		for name, test := range map[string]func(*testing.T, pair){
			"NamesAreData":                     namesAreData,
			"LateReleaseFreesNobodyElse":       lateReleaseFreesNobodyElse,
			"WaitersEnterInOrder":              waitersEnterInOrder,
			"WaiterThatGivesUpLeavesNothing":   waiterThatGivesUpLeavesNothing,
			"NestedCallsShareTheLock":          nestedCallsShareTheLock,
			"AcquireAllIsAllOrNone":            acquireAllIsAllOrNone,
			"OpposedOrdersDoNotDeadlock":       opposedOrdersDoNotDeadlock,
			"OnceRunsUntilTheFirstSuccess":     onceRunsUntilTheFirstSuccess,
			"WatchdogKeepsTheLockPastItsLease": watchdogKeepsTheLockPastItsLease,
		} {
			t.Run(name, func(t *testing.T) {
				p := pair{rdb: newClient(), newLocker: func(o Options) *Locker { return newLocker(t, newClient(), o) }}
				p.a, p.b = p.newLocker(long), p.newLocker(long)
				test(t, p)
				equal(t, "keys left", p.rdb.Exists(t.Context(), job.holder(), job.line(), job.places()).Val(), 0)
				assertIdle(t, p.a)
				assertIdle(t, p.b)
			})
		}
	})
}

func namesAreData(t *testing.T, p pair) {
	names := []string{"{", "}", "{}", "{a}", "a:b", "a%3Ab", "*", "\x00\xff\r\n", "锁", "']]--", strings.Repeat("n", MaxNameBytes)}
	var locks []*Lock
	for _, name := range names {
		locks = append(locks, take(t, p.a, name))
	}
	for i, name := range names {
		equal(t, "held", isHeld(t, p.b, name), true)
		is(t, locks[i].Release(locks[i].Context()), nil)
		is(t, context.Cause(locks[i].Context()), ErrReleased)
		is(t, locks[i].Release(t.Context()), ErrReleased)
		equal(t, "held after release", isHeld(t, p.b, name), false)
	}
}

func lateReleaseFreesNobodyElse(t *testing.T, p pair) {
	late := take(t, p.a, "job")
	p.rdb.Del(t.Context(), job.holder(), job.counter())
	next := take(t, p.a, "job")
	is(t, late.Release(t.Context()), ErrLost)
	equal(t, "held", isHeld(t, p.b, "job"), true)
	equal(t, "fence grew", next.Fence() > late.Fence(), true)
	is(t, next.Release(t.Context()), nil)
}

func waitersEnterInOrder(t *testing.T, p pair) {
	held := take(t, p.a, "job")
	var line []<-chan outcome
	for i := range 4 {
		line = append(line, acquireAside(bounded(t), p.newLocker(long)))
		awaitLine(t, p.rdb, int64(i+1))
	}
	for _, next := range line {
		is(t, held.Release(t.Context()), nil)
		equal(t, "closed to a newcomer", isHeld(t, p.b, "job"), true)
		got := <-next
		is(t, got.err, nil)
		held = got.lock
	}
	is(t, held.Release(t.Context()), nil)
}

func waiterThatGivesUpLeavesNothing(t *testing.T, p pair) {
	held := take(t, p.a, "job")
	ctx, cancel := context.WithCancel(t.Context())
	first, second := acquireAside(ctx, p.b), acquireAside(ctx, p.b)
	awaitLine(t, p.rdb, 1)
	cancel()
	is(t, (<-first).err, context.Canceled)
	is(t, (<-second).err, context.Canceled)
	p.b.busy.Wait()
	equal(t, "waiters", p.rdb.ZCard(t.Context(), job.line()).Val(), 0)
	is(t, held.Release(t.Context()), nil)
}

func nestedCallsShareTheLock(t *testing.T, p pair) {
	outer := take(t, p.a, "job")
	is(t, p.a.Do(outer.Context(), "other", func(ctx context.Context) error {
		return p.a.Do(ctx, "job", func(ctx context.Context) error {
			equal(t, "fence", p.a.Fence(ctx, "job"), outer.Fence())
			return nil
		})
	}), nil)
	is(t, outer.Context().Err(), nil)
	equal(t, "held for a stranger on the same Locker", isHeld(t, p.a, "job"), true)
	_, err := p.b.TryAcquire(outer.Context(), "job")
	is(t, err, ErrHeld)

	inner, err := p.a.TryAcquire(outer.Context(), "job")
	is(t, err, nil)
	is(t, outer.Release(t.Context()), nil)
	_, err = p.a.TryAcquire(context.WithoutCancel(outer.Context()), "job")
	is(t, err, ErrHeld)
	is(t, inner.Context().Err(), nil)
	is(t, inner.Release(t.Context()), nil)
}

func acquireAllIsAllOrNone(t *testing.T, p pair) {
	held := take(t, p.a, "job")
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := p.b.AcquireAll(ctx, "z", "job", "a")
		failed <- err
	}()
	awaitLine(t, p.rdb, 1)
	equal(t, "the first name is held", isHeld(t, p.a, "a"), true)
	cancel()
	is(t, <-failed, context.Canceled)
	equal(t, "the first name is still held", isHeld(t, p.a, "a"), false)
	is(t, held.Release(t.Context()), nil)

	group, err := p.b.AcquireAll(bounded(t), "z", "job", "a", "z")
	is(t, err, nil)
	equal(t, "all held", isHeld(t, p.a, "a") && isHeld(t, p.a, "job") && isHeld(t, p.a, "z"), true)
	equal(t, "fence grew", group.Fence("job") > held.Fence(), true)
	is(t, group.Release(group.Context()), nil)
}

func opposedOrdersDoNotDeadlock(t *testing.T, p pair) {
	ctx := bounded(t)
	var all sync.WaitGroup
	for l, names := range map[*Locker][]string{p.a: {"job", "x", "y"}, p.b: {"y", "x", "job"}} {
		all.Go(func() {
			for range 10 {
				group, err := l.AcquireAll(ctx, names...)
				if err == nil {
					err = group.Release(ctx)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func onceRunsUntilTheFirstSuccess(t *testing.T, p pair) {
	ctx, errJob := bounded(t), errors.New("the job failed")
	var runs, runners, failures atomic.Int64
	var all sync.WaitGroup
	for range 12 {
		l := p.newLocker(long)
		all.Go(func() {
			ran, err := l.Once(ctx, "job", time.Hour, func(context.Context) error {
				if runs.Add(1) == 1 {
					return errJob
				}
				return nil
			})
			if ran {
				runners.Add(1)
			}
			if errors.Is(err, errJob) {
				failures.Add(1)
			} else if err != nil || runs.Load() != 2 {
				t.Errorf("Once returned %v after %d runs", err, runs.Load())
			}
		})
	}
	all.Wait()
	equal(t, "runs, runners and failures", fmt.Sprint(runs.Load(), runners.Load(), failures.Load()), "2 2 1")
	equal(t, "remembered", p.rdb.PTTL(ctx, job.done()).Val().Round(10*time.Minute), time.Hour)
}

func watchdogKeepsTheLockPastItsLease(t *testing.T, p pair) {
	held := take(t, p.newLocker(short), "job")
	ctx, cancel := context.WithTimeout(t.Context(), short.Lease*5/4)
	defer cancel()
	_, err := p.b.Acquire(ctx, "job")
	is(t, err, context.DeadlineExceeded)
	p.b.busy.Wait()
	is(t, held.Context().Err(), nil)
	is(t, held.Release(t.Context()), nil)
}

func TestFixedLeaseEndsBeforeAnotherEnters(t *testing.T) {
	rdb, _ := start(t)
	held := take(t, newLocker(t, rdb, Options{Lease: 2 * time.Second, FixedLease: true}), "job")
	done := held.Context().Done() // only the timer can close it now
	take(t, newLocker(t, rdb, long), "job")
	<-done
	is(t, context.Cause(held.Context()), ErrLost)
	is(t, held.Release(t.Context()), ErrLost)
}

func TestLockOutlivesTheContextOfItsWait(t *testing.T) {
	rdb, _ := start(t)
	ctx, cancel := context.WithCancel(t.Context())
	held, err := newLocker(t, rdb, long).Acquire(ctx, "job")
	is(t, err, nil)
	cancel()
	is(t, held.Context().Err(), nil)
	is(t, held.Release(ctx), nil)
	equal(t, "keys left", rdb.Exists(t.Context(), job.holder()).Val(), 0)
}

func TestDoReleasesOnPanic(t *testing.T) {
	rdb, _ := start(t)
	l := newLocker(t, rdb, long)
	defer func() {
		equal(t, "panic", recover(), any("boom"))
		equal(t, "held", isHeld(t, l, "job"), false)
	}()
	_ = l.Do(t.Context(), "job", func(context.Context) error { panic("boom") })
}

func TestLossOfAnOuterLockEndsNestedWork(t *testing.T) {
	rdb, _ := start(t)
	l := newLocker(t, rdb, short)
	is(t, l.Do(t.Context(), "job", func(ctx context.Context) error {
		return l.Do(ctx, "other", func(ctx context.Context) error {
			rdb.Del(ctx, job.holder())
			awaitLoss(t, ctx)
			return nil
		})
	}), ErrLost)
	equal(t, "renewal brought the key back", rdb.Exists(t.Context(), job.holder()).Val(), 0)
}

func TestCloseEndsWaitersAndLeavesHeldLocksToTheirHolders(t *testing.T) {
	rdb, _ := start(t)
	l, other := newLocker(t, rdb, long), newLocker(t, rdb, long)
	held := take(t, l, "job")
	waiter := acquireAside(t.Context(), l)
	awaitLine(t, rdb, 1)
	is(t, l.Close(), nil)
	is(t, (<-waiter).err, ErrClosed)
	is(t, context.Cause(held.Context()), ErrClosed)
	_, err := l.TryAcquire(t.Context(), "other")
	is(t, err, ErrClosed)
	assertIdle(t, l)
	equal(t, "held after Close", isHeld(t, other, "job"), true)
	is(t, held.Release(t.Context()), nil)
	equal(t, "held after Release", isHeld(t, other, "job"), false)
}

func TestBadInputIsRefusedByName(t *testing.T) {
	rdb, _ := start(t)
	l, ctx := newLocker(t, rdb, long), t.Context()
	errOf := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"nil":                  errOf(New(nil, "test", Options{})),
		"namespace":            errOf(New(rdb, "", Options{})),
		"Lease is 10ns":        errOf(New(rdb, "test", Options{Lease: 10})),
		"Lease is -1s":         errOf(New(rdb, "test", Options{Lease: -time.Second})),
		"RedisTimeout is 1m0s": errOf(New(rdb, "test", Options{RedisTimeout: time.Minute})),
		"bytes, not 0":         errOf(l.Acquire(ctx, "")),
		"bytes, not 4097":      errOf(l.AcquireAll(ctx, "a", strings.Repeat("n", MaxNameBytes+1))),
		"names, not 0":         errOf(l.AcquireAll(ctx)),
		"not 48ns":             errOf(l.Once(ctx, "job", 48, nil)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
