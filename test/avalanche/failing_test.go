package avalanche_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"
)

// The loads that are running fail together, in rounds. So the rounds count
// the loads that the last caller waits for, one after the other.
func TestNobodyWaitsForMoreThanTwoFailingLoads(t *testing.T) {
	t.Parallel()
	const callers, loadTime = 8, 200 * time.Millisecond
	runTrials(t, func(tr *trial) {
		db := tr.table(options{})
		var nodes []*node
		for range callers {
			nodes = append(nodes, db.join())
		}
		running := make(chan chan struct{}, 100*callers)
		var returned, answered atomic.Int64
		for _, n := range nodes {
			go func() {
				defer returned.Add(1)
				_, err := n.rows.Get(ctx, 1, func(ctx context.Context, _ int) (int, error) {
					gate := make(chan struct{})
					running <- gate
					select {
					case <-gate:
					case <-ctx.Done():
					}
					return 0, errors.New("the database is down")
				})
				if err == nil {
					answered.Add(1)
				}
			}()
		}

		rounds, loads := 0, 0
		for returned.Load() < callers {
			if !within(30*time.Second, func() bool { return len(running) > 0 || returned.Load() == callers }) {
				t.Fatal("callers wait though nobody loads")
			}
			if len(running) == 0 {
				break
			}
			pause(loadTime)
			if rounds++; rounds == 2 {
				// A node that is slow to begin its own load has not waited for another's.
				within(time.Second, func() bool { return len(running)+int(returned.Load()) >= callers })
			}
			for range len(running) {
				close(<-running)
				loads++
			}
		}
		atMost(tr, "loads in a row that a caller waited for", rounds, 2)
		atMost(tr, "loads in all", loads, callers)
		atMost(t, "callers that got no error", answered.Load(), 0)
	})
}
