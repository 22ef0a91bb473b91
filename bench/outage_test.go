package bench

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

const (
	outageNodes, outageRows = 3, 100_000
	outageTier              = 4 << 20
	readsPerSecond          = 8000
	readDeadline            = 500 * time.Millisecond
	queriesAtOnce           = 64
	queryTime               = 20 * time.Millisecond
	// The rows whose deletes are lost are each read a few times a second.
	firstLostRow, lostRows = 100, 20
)

// The schedule. The failover comes late enough to lose the second deletes too.
const (
	freezeAt   = 1500 * time.Millisecond
	thawAt     = freezeAt + 5*time.Second
	detachAt   = thawAt + 3*time.Second
	failoverAt = detachAt + 1500*time.Millisecond
	endAt      = failoverAt + 4*time.Second
	interval   = 250 * time.Millisecond
)

// oursKeepingLocal goes on serving its local tier through the outage, as the peers do.
var oursKeepingLocal = library{name: "tiercache-outagestaleness"}

// BenchmarkOutage reads at a steady rate while Redis freezes, returns, and then
// fails over to a replica that has missed some deletes. Besides totals it reports
// each interval's rates, in units such as "answers/s@1.125".
func BenchmarkOutage(b *testing.B) {
	compare(b, fmt.Sprint("reads=", readsPerSecond), []library{ours, oursKeepingLocal, redisCacheS2, rueidisDefault, rueidisAside}, once(outage))
}

func outage(b *testing.B, lib library) figures {
	master, replica := redistest.StartReal(b, "--repl-diskless-sync", "no"), redistest.StartReal(b)
	preload(b, lib, setup{addrs: []string{master.Addr}, localBytes: outageTier, rows: outageRows}, products)
	standby := replicate(b, replica, master)
	// The proxy stands for a name that a failover moves to the new master.
	proxy := redistest.NewProxy(b, master.Addr)
	t := newTimeline()
	nodes := t.warmNodes(b, lib, setup{addrs: []string{proxy.Addr}, localBytes: outageTier})

	next := newZipf(0, outageRows)
	t.start()
	stop := pace(t.began, readsPerSecond, func(n int, due time.Time) func() {
		c, row := nodes[n%outageNodes], int64(next())
		return func() { t.read(c, row, due) }
	})
	defer stop()

	t.sleepUntil(freezeAt)
	master.Freeze()
	ping := inBackground(func() error { return pingPatiently(master.Addr) })
	t.sleepUntil(thawAt)
	answeredFrozen := len(ping) > 0
	master.Thaw()
	if expectDone(b, ping); answeredFrozen {
		b.Fatal("measured something else: the frozen server answered")
	}

	t.sleepUntil(detachAt)
	must(b, standby.Do(ctx, "replicaof", "no", "one").Err())
	for row := int64(firstLostRow); row < firstLostRow+lostRows; row++ {
		t.stored[row].Add(1)
		must(b, nodes[row%outageNodes].del(row))
		t.deleted[row].Add(1)
	}
	expectOldRows(b, lib, replica)

	t.sleepUntil(failoverAt)
	proxy.SetTarget(replica.Addr)
	master.Stop()
	proxy.Reset(redistest.All)
	t.sleepUntil(endAt)
	stop()

	// A node that had not found the new master would have to load this row.
	for i, c := range nodes {
		loads := t.db.loads.Load()
		must(b, ignoreValue(c.get(int64(outageRows-1-i))))
		expectShare(b, "loads of a row that the new master has", t.db.loads.Load()-loads, 1, 0, 0)
	}
	reads := t.reads.sum(0, freezeAt)
	expectShare(b, "answers before the outage", t.answered.sum(0, freezeAt), reads, 0.99, 1)
	expectShare(b, "loads before the outage", t.loads.sum(0, freezeAt), reads, 0, 0.01)
	expectShare(b, "reads begun late", t.late.Load(), t.reads.sum(0, endAt), 0, 0.02)
	return t.figures()
}

// replicate returns a client of the replica, once that has all that the master has.
func replicate(tb testing.TB, replica, master *redistest.Server) *redis.Client {
	rdb := replica.Client(tb)
	host, port, err := net.SplitHostPort(master.Addr)
	must(tb, err)
	must(tb, rdb.Do(ctx, "replicaof", host, port).Err())
	await(tb, "the replica", func() bool {
		return rdb.InfoMap(ctx, "replication").Item("Replication", "master_link_status") == "up"
	})
	return rdb
}

func pingPatiently(addr string) error {
	rdb := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: patience})
	defer rdb.Close()
	return rdb.Ping(ctx).Err()
}

// expectOldRows fails unless a new node finds the rows on the server as they were before their deletes.
func expectOldRows(tb testing.TB, lib library, server *redistest.Server) {
	scope := &scoped{TB: tb}
	defer scope.end()
	db := newDatabase(products)
	c := openFleet(scope, lib, setup{addrs: []string{server.Addr}, localBytes: tinyTier}, db).caches[0]
	for row := range int64(lostRows) {
		p, err := c.get(firstLostRow + row)
		must(tb, err)
		expectShare(tb, "new rows on the replica", p.Version+db.loads.Load(), 1, 0, 0)
	}
}

// series counts events by interval.
type series [endAt / interval]atomic.Int64

func (s *series) add(at time.Duration) {
	if at < endAt {
		s[at/interval].Add(1)
	}
}

func (s *series) sum(from, to time.Duration) (total int64) {
	for i := from / interval; i < to/interval; i++ {
		total += s[i].Load()
	}
	return total
}

// timeline is the database of one run, and what became of the reads.
type timeline struct {
	db *database[int64, product]
	// stored is each row's version, and deleted the last one whose delete has returned.
	stored, deleted []atomic.Int64

	began   time.Time
	started atomic.Bool
	// These two count a read when it was due, and the others when they happened.
	reads, answered       series
	answers, stale, loads series
	late                  atomic.Int64
}

func newTimeline() *timeline {
	t := &timeline{db: newDatabase(products), stored: make([]atomic.Int64, outageRows), deleted: make([]atomic.Int64, outageRows)}
	// Each connection holds the time at which it came free, so that late timers cost the database no capacity.
	pool := make(chan time.Time, queriesAtOnce)
	for range queriesAtOnce {
		pool <- time.Time{}
	}
	t.db.query = func(ctx context.Context, row int64) (product, error) {
		// Like database/sql, it begins no query under a context that has ended.
		if err := ctx.Err(); err != nil {
			return product{}, err
		}
		begins := time.Now()
		select {
		case <-ctx.Done():
			return product{}, ctx.Err()
		case free := <-pool:
			if free.After(begins) {
				begins = free
			}
		}
		if t.started.Load() {
			t.loads.add(time.Since(t.began))
		}
		p, ends := newProduct(row, t.stored[row].Load()), begins.Add(queryTime)
		time.Sleep(time.Until(ends))
		pool <- ends
		return p, nil
	}
	return t
}

func (t *timeline) warmNodes(b *testing.B, lib library, s setup) (nodes []cache[int64, product]) {
	for i := range outageNodes {
		var c cache[int64, product]
		if lib == oursKeepingLocal {
			c = openKeepingLocal(b, s, t.db)
		} else {
			c = openFleet(b, lib, s, t.db).caches[0]
		}
		rows, next := make([]int64, outageRows/3), newZipf(1+i, outageRows)
		for j := range rows {
			rows[j] = int64(next())
		}
		spread(b, 32, len(rows), func(j int) error { return ignoreValue(c.get(rows[j])) })
		nodes = append(nodes, c)
	}
	return nodes
}

func openKeepingLocal(tb testing.TB, s setup, db *database[int64, product]) cache[int64, product] {
	n := newNode(tb, s.client(tb), tiered.NodeOptions{OutageStaleness: time.Minute})
	c := newTiered(tb, n, "c0", tiered.Options[int64, product]{TTL: ttl, LocalMaxBytes: s.localBytes})
	return cache[int64, product]{
		getIn: func(ctx context.Context, row int64) (product, error) { return c.Get(ctx, row, db.load) },
		delIn: func(ctx context.Context, row int64) error { return c.Delete(ctx, row) },
	}
}

func (t *timeline) start() {
	t.began = time.Now()
	t.started.Store(true)
}

func (t *timeline) sleepUntil(at time.Duration) { time.Sleep(time.Until(t.began.Add(at))) }

// read counts an answer only if it came in time: not every library heeds the deadline.
func (t *timeline) read(c cache[int64, product], row int64, due time.Time) {
	if time.Since(due) > readDeadline/5 {
		t.late.Add(1)
	}
	ctx, cancel := context.WithDeadline(context.Background(), due.Add(readDeadline))
	defer cancel()
	t.reads.add(due.Sub(t.began))
	current := t.deleted[row].Load()
	p, err := c.getIn(ctx, row)
	if err != nil || time.Since(due) > readDeadline {
		return
	}
	t.answered.add(due.Sub(t.began))
	t.answers.add(time.Since(t.began))
	if p.Version < current {
		t.stale.add(time.Since(t.began))
	}
}

func (t *timeline) figures() figures {
	result := figures{
		"freeze-s": freezeAt.Seconds(), "thaw-s": thawAt.Seconds(), "deletes-s": detachAt.Seconds(), "failover-s": failoverAt.Seconds(),
		"failover-stale": float64(t.stale.sum(failoverAt, endAt)),
	}
	for phase, span := range map[string][2]time.Duration{"frozen": {freezeAt, thawAt}, "thawed": {thawAt, detachAt}, "failover": {failoverAt, endAt}} {
		result[phase+"-answered%"] = 100 * float64(t.answered.sum(span[0], span[1])) / float64(t.reads.sum(span[0], span[1]))
		result[phase+"-loads"] = float64(t.loads.sum(span[0], span[1]))
	}
	for name, s := range map[string]*series{"answers": &t.answers, "loads": &t.loads, "stale": &t.stale} {
		for at := time.Duration(0); at < endAt; at += interval {
			result[fmt.Sprintf("%s/s@%g", name, (at+interval/2).Seconds())] = float64(s.sum(at, at+interval)) / interval.Seconds()
		}
	}
	return result
}
