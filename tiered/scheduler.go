package tiered

import (
	"cmp"
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/borrow"
	"github.com/tiercache/tiercache/internal/lease"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

const renewalPeriod = remote.LeaseTime / 3

// scheduler owns the loads of one cache: their slots, their queue, their
// timeout and the renewal of their leases.
type scheduler struct {
	cache      context.Context // ends when the cache closes
	errTimeout error
	loadQueue

	awaitedMu sync.Mutex
	awaited   map[*loadCall]bool // the queued loads that some loader waits for
}

// job is a load as the scheduler sees it.
type job interface {
	// queue says that it has to wait for a slot.
	queue()
	// wanted reports whether any caller still waits for it.
	wanted() bool
	// begin says that it has one, after so long a wait. It reports whether anything is left to load.
	begin(waited time.Duration) bool
	// callLoader may panic, and may ignore its context.
	callLoader() error
	// renew reports whether any lease is left to renew.
	renew() bool
	// end is called once, with nil if the loader has succeeded in time.
	end(err error)
}

// loadCall is one call of a loader, and its context.
type loadCall struct {
	context.Context //nolint:containedctx // it is a context
	cancel          context.CancelFunc
	scheduler       *scheduler
	values          *borrow.Context // nil if the loader has its caller's own context
	parent          *loadCall       // the loader that asked for this one
	shared          bool            // it is a batch of several callers' keys
	recentlyWritten bool
	returned        atomic.Bool
	lending
}

// newCall starts a load's clock. With values the load can outlive its caller.
func (s *scheduler) newCall(caller context.Context, values *borrow.Context, parent *loadCall) *loadCall {
	call := &loadCall{scheduler: s, values: values, parent: parent}
	if values != nil {
		caller = s.cache
	}
	if s.timeout == Forever {
		call.Context, call.cancel = context.WithCancel(caller)
	} else {
		call.Context, call.cancel = context.WithTimeoutCause(caller, s.timeout, s.errTimeout)
	}
	return call
}

// run takes a load from the queue to its end. A loader may ignore its context,
// so at the timeout or the cache's close the job ends without it.
func (s *scheduler) run(call *loadCall, j job) {
	defer call.cancel()
	slot, waited := s.slots, time.Duration(0)
	if call.values == nil {
		// The loaders in the slots may be waiting for this caller's connection or locks.
		slot = semaphore.NewWeighted(1)
		defer context.AfterFunc(s.cache, call.cancel)()
	}
	if !slot.TryAcquire(1) {
		since := mono.Now()
		var err error
		if slot, err = s.awaitSlot(call, j); err != nil {
			j.end(err)
			return
		}
		waited = mono.Now().Sub(since)
	}
	if !j.begin(waited) {
		slot.Release(1)
		return
	}

	began := mono.Now()
	s.lastBegan.Store(int64(began))
	renewal := lease.Renew(renewalPeriod, j.renew)
	claim := context.AfterFunc(call.Context, func() {
		renewal.Stop()
		j.end(call.lapsed())
	})
	err := errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = &PanicError{value, debug.Stack()}
		} else if err == errGoexit { //nolint:errorlint // the loader has not returned
			err = &PanicError{err, debug.Stack()}
		}
		call.returned.Store(true)
		s.noteLoadTime(mono.Now().Sub(began))
		call.release(slot)
		if claim() {
			renewal.Stop()
			j.end(cmp.Or(call.lapsed(), err))
		}
	}()
	err = j.callLoader()
}

// awaitSlot returns the semaphore that the load holds one unit of.
func (s *scheduler) awaitSlot(call *loadCall, j job) (*semaphore.Weighted, error) {
	t := &ticket{since: mono.Now(), nudge: make(chan struct{}, 1)}
	t.ctx, t.stop = context.WithCancel(call.Context)
	defer t.stop()
	call.mu.Lock()
	call.ticket = t
	call.mu.Unlock()
	j.queue()
	place := s.add(s.cache, t)
	if place == nil {
		t.stop()
	} else {
		defer s.remove(place)
	}
	for t.ctx.Err() == nil && j.wanted() {
		select {
		case <-t.ctx.Done():
		case <-t.nudge:
		}
	}
	switch {
	case !t.slot.CompareAndSwap(nil, noLoan): // which makes a later offer release its slot
		return t.slot.Load(), nil
	case place == nil:
		return nil, ErrOverloaded
	}
	s.gaveUp(t)
	return nil, cmp.Or(call.lapsed(), errAbandoned)
}

// callerLeft says that one of the load's keys has lost its last caller.
func (call *loadCall) callerLeft() {
	call.mu.Lock()
	t := call.ticket
	call.mu.Unlock()
	if t != nil {
		call.scheduler.gaveUp(t)
		select {
		case t.nudge <- struct{}{}:
		default:
		}
	}
}

// lapsed returns an error if the load has outlasted its cache, its timeout or its
// caller's values. The loader may then have been cut short, whatever it returns.
func (call *loadCall) lapsed() error {
	switch {
	case call.scheduler.cache.Err() != nil:
		return context.Cause(call.scheduler.cache)
	case call.values.Lost():
		return errDiscarded
	}
	return context.Cause(call.Context)
}

type loadKey struct{}

// Value has the caller's values.
func (call *loadCall) Value(key any) any {
	if key == (loadKey{}) {
		return call
	}
	value := call.Context.Value(key)
	if value == nil && call.values != nil && key != (bypassKey{}) { // a load under Bypass has its caller's own context
		if value = call.values.Value(key); call.values.Lost() {
			call.cancel() // before the loader sends a query without the value
		}
	}
	return value
}

// BorrowsValues tells package borrow that the context never reads a pooled one too late.
func (call *loadCall) BorrowsValues() bool { return call.values != nil }

// runningLoad returns the load whose loader ctx belongs to, unless that has returned.
func runningLoad(ctx context.Context) *loadCall {
	if call, _ := ctx.Value(loadKey{}).(*loadCall); call != nil && !call.returned.Load() {
		return call
	}
	return nil
}

func (call *loadCall) descendsFrom(ancestor *loadCall) bool {
	for ; call != nil; call = call.parent {
		if call == ancestor {
			return true
		}
	}
	return false
}

// RecentlyWritten reports whether ctx belongs to a loader that runs within
// DoubleDeleteDelay of a write to one of its keys. A database replica may not
// have that write yet, so the loader can ask the primary. While Redis cannot
// say, the writes that this node has made or heard of count.
func RecentlyWritten(ctx context.Context) bool {
	call, _ := ctx.Value(loadKey{}).(*loadCall)
	return call != nil && call.recentlyWritten
}
