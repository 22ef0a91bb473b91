package bench

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// service is 3 nodes and 64 callers, who read and write rows by Zipf's law. One
// call in 100 changes a row in the database and then deletes it from the cache.
type service struct {
	rows int
	// inRedis is how many of the most popular rows start out in Redis.
	inRedis int
	// localRows is how many rows tiercache has room for on a node. Peers get as many bytes.
	localRows int
	// warmUp is the number of calls before the clock starts.
	warmUp int
}

const (
	serviceNodes, serviceCallers = 3, 64
	writeEvery, timeEvery        = 100, 8
)

func BenchmarkService(b *testing.B) {
	// The warm-up is what it takes for a node to meet a tenth of the rows.
	million := service{rows: 1e6, inRedis: 1e6, localRows: 1e5, warmUp: 1.2e6}
	compare(b, "rows=1M", []library{ours, redisCache, rueidisDefault, rueidisBatched}, million.run)
}

// serviceCaller is one caller's tally.
type serviceCaller struct {
	reads, stale int64
	latencies    []time.Duration
}

func (sv service) run(b *testing.B, lib library) {
	// A read is stale if it returns less than the version whose delete had returned before it began.
	stored, acknowledged := make([]atomic.Int32, sv.rows), make([]atomic.Int32, sv.rows)
	db := newDatabase(byID(func(id int64) product { return newProduct(id, int64(stored[id].Load())) }))
	s := setup{addrs: startRedis(b), rows: sv.inRedis}
	s.localBytes = int64(sv.localRows) * productBytes(b, s)
	preload(b, lib, s, db.dataset)
	var nodes []cache[int64, product]
	for range serviceNodes {
		nodes = append(nodes, openFleet(b, lib, s, db).caches[0])
	}
	localMisses := func() (misses int64) {
		for _, c := range nodes {
			misses += c.localMisses()
		}
		return misses
	}

	newCall := func(seed int, tally *serviceCaller) call {
		c, next, random := nodes[seed%serviceNodes], newZipf(seed, sv.rows), rand.New(rand.NewPCG(2, uint64(seed)))
		return func(n int) error {
			row := next()
			if random.IntN(writeEvery) == 0 {
				version := stored[row].Add(1)
				err := c.del(int64(row))
				raise(&acknowledged[row], version)
				return err
			}
			var began time.Time
			if n%timeEvery == 0 {
				began = time.Now()
			}
			least := acknowledged[row].Load()
			p, err := c.get(int64(row))
			if n%timeEvery == 0 {
				tally.latencies = append(tally.latencies, time.Since(began))
			}
			if tally.reads++; p.Version < int64(least) {
				tally.stale++
			}
			if err == nil && p.ID != int64(row) {
				return fmt.Errorf("asked for row %d and got %d", row, p.ID)
			}
			return err
		}
	}
	spread(b, serviceCallers, serviceCallers, func(caller int) (err error) {
		do := newCall(serviceCallers+caller, new(serviceCaller))
		for n := 0; n < sv.warmUp/serviceCallers && err == nil; n++ {
			err = do(n)
		}
		return err
	})

	loads, misses := db.loads.Load(), localMisses()
	var tallies []*serviceCaller
	t := drive(b, serviceCallers, func(caller int) call {
		tallies = append(tallies, new(serviceCaller))
		return newCall(caller, tallies[caller])
	}, nil)
	var all serviceCaller
	for _, tally := range tallies {
		all = serviceCaller{all.reads + tally.reads, all.stale + tally.stale, append(all.latencies, tally.latencies...)}
	}
	loads, misses = db.loads.Load()-loads, localMisses()-misses
	if sv.inRedis == sv.rows && sv.rows > sv.localRows {
		// A write costs a few loads. Many more would mean that Redis was cold or bypassed.
		expectShare(b, "loads", loads, t.calls, 0, 0.1)
	}
	reads := float64(all.reads)
	b.ReportMetric(reads/t.elapsed.Seconds(), "reads/s")
	reportLatencies(b, all.latencies)
	b.ReportMetric(100*(1-float64(misses)/reads), "local-hit%")
	b.ReportMetric(1000*float64(loads)/reads, "loads/1000-reads")
	b.ReportMetric(1000*float64(all.stale)/reads, "stale/1000-reads")
}

func raise(version *atomic.Int32, to int32) {
	for old := version.Load(); old < to && !version.CompareAndSwap(old, to); {
		old = version.Load()
	}
}

// productBytes is what tiercache charges its local tier for one product.
func productBytes(b *testing.B, s setup) int64 {
	scope := &scoped{TB: b}
	defer scope.end()
	c := newTiered(scope, newNode(scope, s.client(scope), tiered.NodeOptions{}), "sizing", tiered.Options[int64, product]{})
	_, err := c.GetMany(ctx, products.keys(0, 1000), newDatabase(products).loadMany)
	must(b, err)
	stats := c.Stats()
	return stats.LocalBytes / stats.LocalEntries
}
