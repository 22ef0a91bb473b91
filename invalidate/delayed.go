package invalidate

import (
	"container/heap"
	"math"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

const (
	// A second delete that is due waits for this share of its delay, so that it can go with the
	// node's next write. Being late does no harm: it only backs up the settle time, which Redis can lose.
	slackPerDelay, longestSlack = 5, 200 * time.Millisecond
	// mostRiders bounds what it adds to that write's round trip.
	mostRiders = 64
)

// delayed holds the second deletes until they are due.
type delayed struct {
	sooner signal

	mu    sync.Mutex
	queue dueQueue
}

type secondDelete struct {
	due, latest mono.Time
	target      remote.Target
	settle      int64
}

// schedule queues the second delete of each invalidation that Redis took. The
// others get theirs when their retry succeeds.
func (d *delayed) schedule(invalidations []*remote.Invalidation) {
	now := mono.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, inv := range invalidations {
		if inv.Err != nil || inv.Delay <= 0 {
			continue
		}
		due := now.Add(inv.Delay)
		if len(d.queue) == 0 || due < d.queue[0].due {
			d.sooner.send()
		}
		d.queue = append(d.queue, secondDelete{due, due.Add(min(inv.Delay/slackPerDelay, longestSlack)), inv.Target, inv.Settle})
		heap.Fix(&d.queue, len(d.queue)-1)
	}
}

// takeDue returns up to so many second deletes that are due, and by when the next one has to go.
func (d *delayed) takeDue(most int) (due []*remote.Invalidation, next mono.Time) {
	now := mono.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.queue) > 0 && d.queue[0].due <= now && len(due) < most {
		due = append(due, &remote.Invalidation{Item: remote.Item{Target: d.queue[0].target, Second: true}, Settle: d.queue[0].settle})
		heap.Pop(&d.queue)
	}
	if len(d.queue) == 0 {
		d.queue = nil // a burst leaves no memory behind
		return due, mono.Never
	}
	return due, d.queue[0].latest
}

func (b *Bus) startDelayed() {
	b.delayed.sooner = newSignal()
	b.background.Go(func() {
		for {
			due, next := b.delayed.takeDue(math.MaxInt)
			_ = b.invalidate(write{invalidations: due}, nil) // a failure is in the backlog
			select {
			case <-b.ctx.Done():
				return
			case <-b.delayed.sooner:
			case <-time.After(next.Sub(mono.Now())):
			}
		}
	})
}

type dueQueue []secondDelete

func (q *dueQueue) Len() int           { return len(*q) }
func (q *dueQueue) Less(i, j int) bool { return (*q)[i].due < (*q)[j].due }
func (q *dueQueue) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *dueQueue) Push(x any)         { *q = append(*q, x.(secondDelete)) }

// Pop returns nothing, which spares an allocation: callers read the head first.
func (q *dueQueue) Pop() any {
	last := len(*q) - 1
	(*q)[last] = secondDelete{}
	*q = (*q)[:last]
	return nil
}
