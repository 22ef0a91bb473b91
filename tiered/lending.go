package tiered

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// A queued load that a loader waits for looks for a lender at growing intervals.
const firstSearch, lastSearch = time.Millisecond, 128 * time.Millisecond

// lending keeps full slots from deadlocking. Loaders that read caches could fill
// all slots, and then wait for loads that need one. So a loader lends its slot
// to a load of its own cache that it waits for, directly or through other caches.
// It never lends to another cache.
type lending struct {
	loan atomic.Pointer[semaphore.Weighted] // its own slot, once it is lent

	mu      sync.Mutex
	waiters []*loadCall // the loaders that wait for its result
	ticket  *ticket     // if it has had to wait for a slot
}

func (call *loadCall) addWaiters(waiters ...*loadCall) {
	call.mu.Lock()
	defer call.mu.Unlock()
	call.waiters = append(call.waiters, waiters...)
	if t := call.ticket; t != nil && len(call.waiters) > 0 {
		t.searching.Do(func() { go call.askLenders(t) })
	}
}

func (call *loadCall) waitingLoaders() []*loadCall {
	call.mu.Lock()
	defer call.mu.Unlock()
	return slices.Clone(call.waiters)
}

// askLenders has a queued load contend for the slot of each lender, until it has a slot.
func (call *loadCall) askLenders(t *ticket) {
	call.scheduler.setAwaited(call, true)
	defer call.scheduler.setAwaited(call, false)
	asked := map[*loadCall]bool{}
	for pause := firstSearch; t.ctx.Err() == nil; pause = min(2*pause, lastSearch) {
		for _, lender := range call.lenders() {
			if !asked[lender] {
				asked[lender] = true
				lender.loan.CompareAndSwap(nil, semaphore.NewWeighted(1))
				go func(loan *semaphore.Weighted) {
					if loan.Acquire(t.ctx, 1) == nil {
						t.offer(loan)
					}
				}(lender.loan.Load())
			}
		}
		select {
		case <-t.ctx.Done():
		case <-time.After(pause):
		}
	}
}

// lenders returns the loaders of a queued load's cache that wait for it.
func (call *loadCall) lenders() (lenders []*loadCall) {
	seen, searched := map[*loadCall]bool{call: true}, map[*scheduler]bool{}
	for open := call.waitingLoaders(); len(open) > 0; open = open[1:] {
		waiter := open[0]
		if seen[waiter] || waiter.returned.Load() {
			continue
		}
		if seen[waiter] = true; waiter.scheduler == call.scheduler {
			lenders = append(lenders, waiter)
			continue
		}
		open = append(open, waiter.waitingLoaders()...)
		if !searched[waiter.scheduler] {
			// The loads that queue for the waiter's slot wait for it too.
			searched[waiter.scheduler] = true
			for _, behind := range waiter.scheduler.awaitedLoads() {
				open = append(open, behind.waitingLoaders()...)
			}
		}
	}
	return lenders
}

// noLoan is the loan of a load that has given its slot back.
var noLoan = semaphore.NewWeighted(0)

// release gives the load's slot back, once a load that has borrowed it has ended.
func (l *lending) release(slot *semaphore.Weighted) {
	if l.loan.CompareAndSwap(nil, noLoan) || l.loan.Load().TryAcquire(1) {
		slot.Release(1)
		return
	}
	go func() {
		_ = l.loan.Load().Acquire(context.Background(), 1) // fails only with its context
		slot.Release(1)
	}()
}

func (s *scheduler) setAwaited(call *loadCall, awaited bool) {
	s.awaitedMu.Lock()
	defer s.awaitedMu.Unlock()
	if awaited {
		s.awaited[call] = true
	} else {
		delete(s.awaited, call)
	}
}

func (s *scheduler) awaitedLoads() []*loadCall {
	s.awaitedMu.Lock()
	defer s.awaitedMu.Unlock()
	return slices.Collect(maps.Keys(s.awaited))
}
