package avalanche_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/heaptest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// The loaders need 5 s for all, and LoadTimeout is 30 s.
func TestACrowdThatCanBeServedInTimeIsNotRefused(t *testing.T) {
	long(t)
	const crowd = 15000
	const loadTime = 5 * time.Second * maxLoads / crowd
	n := tableOn(t, redistest.StartReal(t), options{}).join()
	start := make(chan struct{})
	var callers sync.WaitGroup
	var loads, refused, failed atomic.Int64
	for id := range crowd {
		callers.Go(func() {
			<-start
			_, err := n.rows.Get(ctx, id, func(context.Context, int) (int, error) {
				loads.Add(1)
				time.Sleep(loadTime)
				return 0, nil
			})
			if errors.Is(err, tiered.ErrOverloaded) {
				refused.Add(1)
			} else if err != nil {
				failed.Add(1)
			}
		})
	}
	close(start)
	callers.Wait()
	atMost(t, "of 15,000 callers, refused", refused.Load(), 0)
	atMost(t, "failed otherwise", failed.Load(), 0)
	atMost(t, "loads", loads.Load(), crowd)
}

// With no limit on the queue's length, memory is bounded only if it follows the callers that still wait.
func TestCallersThatLeaveAStuckQueueLeaveNothingBehind(t *testing.T) {
	long(t)
	const waves, wave = 5, 1000
	n := tableOn(t, redistest.StartReal(t), options{}).join()
	defer n.occupySlots()()
	var loads atomic.Int64
	n.abandon(span(0, wave), &loads) // pools and tables reach their size
	pause(100 * time.Millisecond)
	goroutines, heap := runtime.NumGoroutine(), heaptest.Live()
	for i := 1; i <= waves; i++ {
		n.abandon(span(i*wave, (i+1)*wave), &loads)
	}

	// A flight and its context alone are larger than this.
	const maxGoroutines, maxBytes = wave / 10, 200 * waves * wave
	within(3*time.Second, func() bool {
		return n.rows.Stats().QueuedLoads == 0 && runtime.NumGoroutine()-goroutines <= maxGoroutines
	})
	atMost(t, "loads still queued", n.rows.Stats().QueuedLoads, 0)
	atMost(t, "goroutines left by 5,000 callers", runtime.NumGoroutine()-goroutines, maxGoroutines)
	atMost(t, "heap bytes left by them", heaptest.Live()-heap, maxBytes)
}
