package consistency

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/remote"
)

// patience bounds every wait for something that must happen. Only a failing run sits through it.
const patience = time.Minute

// await polls until pending returns "", and blames p for what it last returned.
// If that drags on, the traffic stops: it may be what keeps replies from arriving in time.
func (r *run) await(p promise, pending func() string) {
	start, hushing := now(), false
	for what := pending(); what != "" && !r.failed(); what = pending() {
		if !hushing && now()-start > time.Second+2*r.timing.staleness {
			hushing = true
			r.hushed.Add(1)
			defer r.hushed.Add(-1)
		}
		if now()-start > patience {
			r.violated(p, "after %v, %s", patience, what)
		}
		rest(5 * time.Millisecond)
	}
}

// awaitRecovery returns once Redis has every write begun so far, and every node
// has since reached it. A node that knew of an undone write has then said so.
func (r *run) awaitRecovery() {
	healed := now()
	for _, n := range r.nodes {
		r.await(noLostInvalidation, func() string {
			if oldest := n.pollBacklog(); oldest < healed {
				return fmt.Sprintf("Redis lacks a write that node %d began at %v: %+v", n.id, oldest, n.Stats().Health)
			}
			return ""
		})
	}
	drained := now()
	for _, n := range r.nodes {
		r.await(noLostInvalidation, func() string {
			if !n.reachedRedisAfter(drained) {
				return fmt.Sprintf("node %d has not found Redis again: %+v", n.id, n.Stats().Health)
			}
			// What that heartbeat found may have left more to do, such as checking a guard.
			if health := n.Stats().Health; health.PendingInvalidations > 0 {
				return fmt.Sprintf("node %d has invalidations pending: %+v", n.id, health)
			}
			return ""
		})
	}
}

// converge waits, with the writers stopped, until every node returns the current
// version of every row. It goes by versions alone, so it also covers the writes whose
// settle time Redis lost, which rest on their second delete.
func (r *run) converge() {
	time.Sleep(r.timing.staleness + 2*rounding) // so that the reads below are bound by P3 and P7
	var sweeps sync.WaitGroup
	for _, n := range r.nodes[:workers] {
		for _, c := range n.caches {
			sweeps.Go(func() {
				load := loader{run: r, cache: c}
				keys := make([]int, keysPerTable)
				for key := range keys {
					keys[key] = key
				}
				r.getMany(load, keys)
				for _, row := range c.table.rows {
					r.await(writesSettle, func() string { return r.divergence(load, row) })
				}
			})
		}
	}
	sweeps.Wait()
	r.count("sweeps that found every node current")
}

func (r *run) divergence(load loader, of *row) string {
	truth, rd := of.primary(), r.get(context.Background(), load, of.key)
	if rd == nil {
		return fmt.Sprintf("node %d cannot read %v", load.cache.node.id, of)
	}
	if rd.found == truth.exists && (!rd.found || rd.value.Version == truth.version) {
		return ""
	}
	of.mu.Lock()
	defer of.mu.Unlock()
	return fmt.Sprintf("the truth is version %d (exists: %v) for %s", truth.version, truth.exists, of.describe(rd, nil))
}

// stampede has every node miss the same new keys at once. It is judged unless a
// call to Redis failed or a lease had time to lapse, which P5 excepts.
func (r *run) stampede() {
	const keyCount, callersPerNode = 3, 4
	first := int(r.unwrittenKeys.Add(keyCount)) - keyCount
	keys := []int{first, first + 1, first + 2}
	redisErrors := func() (sum int64) {
		for _, n := range r.nodes {
			sum += n.redisErrors.Load()
		}
		return sum
	}
	var loads [keyCount]atomic.Int64
	var started, callers sync.WaitGroup
	loadMany := func(_ context.Context, keys []int) (map[int]int, error) {
		started.Wait()
		time.Sleep(5 * time.Millisecond) // for the others to reach Redis
		values := map[int]int{}
		for _, key := range keys {
			loads[key-first].Add(1)
			values[key] = key
		}
		return values, nil
	}
	loadOne := func(ctx context.Context, key int) (int, error) {
		values, err := loadMany(ctx, []int{key})
		return values[key], err
	}

	start, errorsBefore := now(), redisErrors()
	started.Add(workers * callersPerNode)
	for i := range workers * callersPerNode {
		callers.Go(func() {
			n, key := r.nodes[i/callersPerNode], keys[i%keyCount]
			started.Done()
			if i%2 == 0 {
				got, err := n.unwritten.Get(context.Background(), key, loadOne)
				r.checkUnwritten(n, key, got, err)
			} else {
				got, err := n.unwritten.GetMany(context.Background(), keys, loadMany)
				r.checkUnwritten(n, key, got[key], err)
			}
		})
	}
	callers.Wait()
	if redisErrors() != errorsBefore || now()-start >= remote.LeaseTime-rounding {
		return
	}
	for i, key := range keys {
		r.judged[oneLoad].Add(1)
		if count := loads[i].Load(); count != 1 {
			r.violated(oneLoad, "%s/%d was loaded %d times from %v to %v, with no write and no fault", unwrittenName, key, count, start, now())
		}
	}
}

// readThroughOutage holds that an uncached read is answered while the fault
// lasts, since its caller heals nothing until it returns.
func (r *run) readThroughOutage(n *node) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	key := int(r.unwrittenKeys.Add(1)) - 1
	got, err := n.unwritten.Get(ctx, key, func(_ context.Context, key int) (int, error) { return key, nil })
	r.checkUnwritten(n, key, got, err)
	r.judged[readsOutliveRedis].Add(1)
}

func (r *run) checkUnwritten(n *node, key, got int, err error) {
	r.operations.Add(1)
	if err != nil {
		r.violated(readsOutliveRedis, "node %d failed to read %s/%d: %v", n.id, unwrittenName, key, err)
	} else if got != key {
		r.violated(oneValue, "node %d read %d for %s/%d", n.id, got, unwrittenName, key)
	}
}
