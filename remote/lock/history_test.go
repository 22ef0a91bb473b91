package lock

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redistest"
)

// stay is a span in which a holder's context said that it had the lock.
type stay struct {
	from, to mono.Time
	fence    uint64
}

// checkHistory returns the first breach of mutual exclusion or of the order of fences.
func checkHistory(stays []stay) error {
	slices.SortFunc(stays, func(a, b stay) int { return cmp.Compare(a.from, b.from) })
	for i := 1; i < len(stays); i++ {
		if before, after := stays[i-1], stays[i]; after.from < before.to || after.fence <= before.fence {
			return fmt.Errorf("%+v was followed by %+v", before, after)
		}
	}
	return nil
}

// recordHistory has two workers on each Locker compete for one lock, while
// disturb runs and until each has entered five times after that.
func recordHistory(t *testing.T, lockers []*Locker, disturb func(*rand.Rand)) []stay {
	seed := rand.Uint64()
	t.Log("seed", seed)
	var mu sync.Mutex
	var stays []stay
	var workers sync.WaitGroup
	ctx := bounded(t)
	disturbed, calm := context.WithCancel(ctx)
	for i, l := range slices.Repeat(lockers, 2) {
		random := rand.New(rand.NewPCG(seed, uint64(i+1)))
		workers.Go(func() {
			for calmEntries := 0; calmEntries < 5; {
				if ctx.Err() != nil {
					t.Errorf("worker %d starved", i)
					return
				}
				if s, entered := visit(ctx, l, random); entered {
					mu.Lock()
					stays = append(stays, s)
					mu.Unlock()
					if disturbed.Err() != nil {
						calmEntries++
					}
				}
			}
		})
	}
	func() {
		defer workers.Wait()
		defer calm()
		disturb(rand.New(rand.NewPCG(seed, 0)))
	}()
	t.Log(len(stays), "stays")
	return stays
}

func visit(ctx context.Context, l *Locker, random *rand.Rand) (s stay, entered bool) {
	acquire := l.Acquire
	switch random.IntN(8) {
	case 0:
		acquire = l.TryAcquire
	case 1:
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(random.IntN(3000))*time.Microsecond)
		defer cancel()
	}
	held, err := acquire(ctx, "job")
	if err != nil {
		return s, false
	}
	s = stay{from: mono.Now(), fence: held.Fence()}
	for range 2 + random.IntN(3) {
		// The clock is read first, so the lock was held at that reading.
		if now := mono.Now(); held.Context().Err() == nil {
			s.to, entered = now, true
		}
		time.Sleep(time.Millisecond)
	}
	_ = held.Release(ctx) // faults make some fail
	return s, entered
}

func TestHistoryIsExclusiveThroughNetworkFaults(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var proxies []*redistest.Proxy
	var lockers []*Locker
	for range 3 {
		proxy := redistest.NewProxy(t, s.Addr)
		proxies, lockers = append(proxies, proxy), append(lockers, newLocker(t, proxy.Client(t), Options{Lease: 400 * time.Millisecond, RedisTimeout: 200 * time.Millisecond}))
	}
	is(t, checkHistory(recordHistory(t, lockers, func(random *rand.Rand) {
		for range 20 {
			p := proxies[random.IntN(len(proxies))]
			faults := []func(redistest.Conns){
				p.Reset, p.Refuse, p.HalfOpen, p.Blackhole, p.DropReplies, p.DropNextReply,
				func(c redistest.Conns) { p.HoldRequests(c) }, func(c redistest.Conns) { p.HoldReplies(c) },
			}
			faults[random.IntN(len(faults))]([]redistest.Conns{redistest.All, redistest.Commands, redistest.Subscribers}[random.IntN(3)])
			time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
			p.Heal()
		}
	})), nil)
}

func lockersOn(t *testing.T, newClient func() redis.UniversalClient) []*Locker {
	return []*Locker{newLocker(t, newClient(), long), newLocker(t, newClient(), long), newLocker(t, newClient(), long)}
}

func TestHistoryIsExclusiveThroughResharding(t *testing.T) {
	t.Parallel()
	c := redistest.StartCluster(t, 0)
	lockers := lockersOn(t, func() redis.UniversalClient { return c.Client(t) })
	is(t, checkHistory(recordHistory(t, lockers, func(*rand.Rand) {
		for range 6 {
			time.Sleep(100 * time.Millisecond)
			c.MoveSlot(c.Slot(job.holder()))
		}
	})), nil)
}

func TestHistoryCheckCatchesTwoHolders(t *testing.T) {
	rdb, _ := start(t)
	// Lockers of different namespaces do not exclude each other.
	stranger, err := New(rdb, "another", long)
	is(t, err, nil)
	defer stranger.Close()
	stays := recordHistory(t, []*Locker{newLocker(t, rdb, long), stranger}, func(*rand.Rand) { time.Sleep(500 * time.Millisecond) })
	if checkHistory(stays) == nil {
		t.Fatal("the check found no breach")
	}
}
