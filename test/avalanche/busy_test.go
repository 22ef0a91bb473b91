package avalanche_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote/lock"
	"github.com/tiercache/tiercache/tiered"
)

const (
	busyReaders, rowsPerReader = 40, 100
	// busyTime is long enough for local entries to need several confirmations.
	busyTime = 3 * time.Second
)

// burdens are what else the reading process does. Each returns once it is over.
var burdens = map[string]func(rdb *redis.Client) error{
	"30 busy goroutines": func(*redis.Client) error { return spin(30) },
	"60 busy goroutines": func(*redis.Client) error { return spin(60) },
	"blocking commands":  fillPool,
	"20,000 locks":       takeLocks,
}

func TestAProcessShortOfCPUKeepsHitting(t *testing.T) {
	long(t)
	for _, burden := range []string{"30 busy goroutines", "60 busy goroutines"} {
		t.Run(burden, func(t *testing.T) { testWarmReads(t, burden) })
	}
}

func TestAFullClientPoolCostsNoLoads(t *testing.T) {
	long(t)
	t.Parallel()
	testWarmReads(t, "blocking commands")
}

func TestAFloodOfLocksCostsNoLoads(t *testing.T) {
	long(t)
	testWarmReads(t, "20,000 locks")
}

// testWarmReads reads in a child process, so that the burden falls on nothing else.
func testWarmReads(t *testing.T, burden string) {
	runTrials(t, func(tr *trial) {
		db := tr.table(options{})
		db.warm(span(0, busyReaders*rowsPerReader))
		var reads, loads, outages int
		_, err := fmt.Sscan(redistest.StartChild(t, "reader", tr.server.Addr, db.namespace, burden).Read(), &reads, &loads, &outages)
		must(t, err)
		underOnePercent(tr, "warm reads that loaded", loads, reads)
		atMost(tr, "log lines that blame Redis", outages, 0)
	})
}

// busyReader reads warm rows under a burden, and prints its reads, loads and
// outages. Its arguments are the server's address, the namespace and the burden.
func busyReader(args []string) error {
	rdb := redis.NewClient(&redis.Options{Addr: args[0]})
	var outages outageCounter
	n, err := tiered.NewNode(rdb, args[1], tiered.NodeOptions{Logger: slog.New(slog.NewTextHandler(&outages, nil))})
	if err != nil {
		return err
	}
	rows, err := tiered.New(n, "rows", options{})
	if err != nil {
		return err
	}
	if !within(20*time.Second, func() bool { return n.Stats().Subscribed && n.Stats().OpenBreakers == 0 }) {
		return errors.New("the node never reached Redis")
	}
	outages.Store(0)

	var reads atomic.Int64
	var over atomic.Bool
	var readers sync.WaitGroup
	errs := make([]error, busyReaders+1)
	for reader := range busyReaders {
		readers.Go(func() {
			for i := 0; !over.Load() && errs[reader] == nil; i++ {
				time.Sleep(40 * time.Millisecond)
				// One row that is in the local tier by now, and one that only Redis has.
				for _, row := range []int{0, i % rowsPerReader} {
					_, err := rows.Get(ctx, reader*rowsPerReader+row, func(context.Context, int) (int, error) { return 0, nil })
					errs[reader] = errors.Join(errs[reader], err)
					reads.Add(1)
				}
			}
		})
	}
	errs[busyReaders] = burdens[args[2]](rdb)
	over.Store(true)
	readers.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	fmt.Println(reads.Load(), rows.Stats().Loads, outages.Load())
	return nil
}

func spin(goroutines int) error {
	runtime.GOMAXPROCS(1)
	end := time.Now().Add(busyTime)
	var spinners sync.WaitGroup
	for range goroutines {
		spinners.Go(func() {
			for time.Now().Before(end) {
			}
		})
	}
	spinners.Wait()
	return nil
}

// fillPool blocks every connection of the client's pool, until the process ends.
func fillPool(rdb *redis.Client) error {
	size := rdb.Options().PoolSize
	for range size {
		go rdb.BLPop(ctx, 0, "jobs")
	}
	other := redis.NewClient(&redis.Options{Addr: rdb.Options().Addr})
	full := func() bool {
		return strings.Contains(other.Info(ctx, "clients").Val(), fmt.Sprintf("blocked_clients:%d\r", size))
	}
	if !within(20*time.Second, full) {
		return errors.New("the pool never filled")
	}
	time.Sleep(busyTime)
	return nil
}

func takeLocks(rdb *redis.Client) error {
	const locks = 20000
	locker, err := lock.New(rdb, "jobs", lock.Options{})
	if err != nil {
		return err
	}
	start := make(chan struct{})
	var holders sync.WaitGroup
	var taken atomic.Int64
	for i := range locks {
		holders.Go(func() {
			<-start
			if held, err := locker.Acquire(ctx, strconv.Itoa(i)); err == nil {
				taken.Add(1)
				_ = held.Release(ctx) // only the cache is under test
			}
		})
	}
	close(start)
	holders.Wait()
	if taken.Load() == 0 {
		return errors.New("no lock was taken")
	}
	time.Sleep(500 * time.Millisecond) // an open breaker would go on causing loads
	return nil
}
