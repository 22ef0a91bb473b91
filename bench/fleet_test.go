package bench

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tiered"
)

const (
	feedChannel = "tc:bench:feed"
	// Second deletes begin after a second, and from then on there is one for each write.
	fleetWarmUp  = 1500 * time.Millisecond
	fleetWindow  = 3 * time.Second
	fleetIdle    = time.Second
	watchers     = 10
	probesPerSec = 100
	loneWrites   = 10 // a second: each has reached every node before the next
)

// fleetCase is a number of subscribers, and the writes a second of them all.
type fleetCase struct {
	nodes, writes int
	// bare is how many of the nodes are only sockets that drain the feed. They
	// leave the CPUs to Redis, but send it no heartbeats and no writes.
	bare int
}

func (c fleetCase) lone() bool { return c.writes <= loneWrites }

// BenchmarkFleet reports what a write costs Redis when many nodes listen, and how
// soon it reaches them. A fleet that cannot keep up gets bad figures, not a failure.
func BenchmarkFleet(b *testing.B) {
	for _, c := range []fleetCase{
		{nodes: 200, writes: loneWrites},
		// Redis merges messages when it or its readers lack CPU time, which hides their cost. At this rate it need not.
		{nodes: 200, writes: 200},
		{nodes: 200, writes: 2000},
		{nodes: 200, writes: 2000, bare: 160},
		{nodes: 500, writes: 500},
		{nodes: 500, writes: 10000, bare: 480},
	} {
		compare(b, fmt.Sprintf("nodes=%d,bare=%d,writes=%d", c.nodes, c.bare, c.writes), []library{ours}, once(c.run))
	}
}

func (c fleetCase) run(b *testing.B, _ library) figures {
	s := setup{addrs: startRedis(b)}
	rdb := redis.NewClient(&redis.Options{Addr: s.addrs[0], ReadTimeout: patience})
	defer rdb.Close()
	caches, watching := c.start(b, s)
	subscribers := func() int64 { return rdb.PubSubNumSub(ctx, feedChannel).Val()[feedChannel] }
	await(b, "every subscription", func() bool { return subscribers() == int64(c.nodes) })

	// The first rows are probes: a watcher holds each, and times its own drop of it.
	stride := max(1, c.writes/probesPerSec)
	probes := int(fleetWindow.Seconds()) * c.writes / stride
	holders := func(row int) []*watcher {
		if c.lone() {
			return watching // or there would be too few samples
		}
		return watching[row%watchers:][:1]
	}
	for row := range probes {
		for _, w := range holders(row) {
			w.hold(b, int64(row))
		}
	}

	var written, failed atomic.Int64
	idle := readUsage(b, rdb, &written)
	time.Sleep(fleetIdle)
	idle = readUsage(b, rdb, &written).since(idle)

	var times dropTimes
	began, random, first := time.Now(), rand.New(rand.NewPCG(5, 0)), int(fleetWarmUp.Seconds()*float64(c.writes))
	stop := pace(began, c.writes, func(n int, _ time.Time) func() {
		writer, row, peers := caches[random.IntN(len(caches))], probes+n, []*watcher(nil)
		if probe := (n - first) / stride; n >= first && (n-first)%stride == 0 && probe < probes {
			row, peers = probe, holders(probe)
		}
		return func() {
			peers := slices.DeleteFunc(slices.Clone(peers), func(w *watcher) bool { return w.cache == writer })
			if times.around(int64(row), peers, func() error { return writer.Delete(ctx, int64(row)) }) == nil {
				written.Add(1)
			} else {
				failed.Add(1)
			}
		}
	})
	defer stop()
	// The window's ends fall between two writes, so that it cuts no lone write in half.
	time.Sleep(time.Until(began.Add(fleetWarmUp - time.Second/time.Duration(2*c.writes))))
	used := readUsage(b, rdb, &written)
	time.Sleep(fleetWindow)
	used = readUsage(b, rdb, &written).since(used)
	subscribed := subscribers()
	stop()

	expectShare(b, "subscribers at the end", subscribed, int64(c.nodes), 0.9, 1)
	if used.writes == 0 || used.messages == 0 {
		b.Fatalf("measured something else: %g writes and %g messages", used.writes, used.messages)
	}
	if c.lone() && used.messages < used.writes {
		b.Fatalf("measured something else: %g lone writes shared %g messages", used.writes, used.messages)
	}
	result := figures{
		"writes/s":            used.writes / used.seconds,
		"failed-writes":       float64(failed.Load()),
		"deliveries/write":    used.messages * float64(subscribed) / used.writes,
		"socket-writes/write": used.socketWrites / used.writes,
		"scripts/write":       used.scripts / used.writes,
		"out-B/write":         used.bytesOut / used.writes,
		"redis-cpu-ns/write":  1e9 * used.redisCPU / used.writes,
		"redis-cpu%":          100 * used.redisCPU / used.seconds,
		"idle-redis-cpu%":     100 * idle.redisCPU / idle.seconds,
	}
	if used.ownCPU > 0 {
		result["nodes-cpu%"] = 100 * used.ownCPU / used.seconds
	}
	times.report(b, result)
	return result
}

// start spreads the watchers and the bare sockets evenly, since Redis serves its subscribers in order.
func (c fleetCase) start(b *testing.B, s setup) (caches []*tiered.Cache[int64, product], watching []*watcher) {
	full := c.nodes - c.bare
	for i := range c.nodes {
		if i*full/c.nodes < len(caches) {
			drainFeed(b, s.addrs[0])
			continue
		}
		own := s
		if len(caches)*watchers/full == len(watching) {
			own.tap = make(tap, 1)
		}
		n := newNode(b, own.client(b), tiered.NodeOptions{Logger: slog.New(slog.DiscardHandler)})
		cache := newTiered(b, n, "products", tiered.Options[int64, product]{LocalMaxBytes: tinyTier})
		caches = append(caches, cache)
		if own.tap != nil {
			watching = append(watching, &watcher{cache, own.tap})
		}
	}
	return caches, watching
}

func drainFeed(tb testing.TB, addr string) {
	conn, err := net.Dial("tcp", addr)
	must(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "SUBSCRIBE %s\r\n", feedChannel)
	must(tb, err)
	go func() {
		for buffer := make([]byte, 64<<10); err == nil; {
			_, err = conn.Read(buffer)
		}
	}()
}

// watcher is a node that tells when it drops a row.
type watcher struct {
	cache *tiered.Cache[int64, product]
	tap   tap
}

func (w *watcher) hold(tb testing.TB, row int64) {
	await(tb, "a local hit", func() bool {
		_, err := w.cache.Get(ctx, row, newDatabase(products).load)
		return err == nil && w.holds(row)
	})
}

// holds reads with a context that has ended, so that only the local tier can answer.
func (w *watcher) holds(row int64) bool {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err := w.cache.Get(ended, row, func(context.Context, int64) (product, error) { return product{}, context.Canceled })
	return err == nil
}

// awaitDrop looks after each message, and each millisecond for what a heartbeat brings.
func (w *watcher) awaitDrop(row int64) (dropped bool) {
	for began := time.Now(); w.holds(row); {
		if time.Since(began) > patience {
			return false
		}
		select {
		case <-w.tap:
		case <-time.After(time.Millisecond):
		}
	}
	return true
}

// dropTimes is how long peers went on serving rows that were deleted.
type dropTimes struct {
	mu                   sync.Mutex
	fromReturn, fromCall []time.Duration
	probes, neverDropped int
}

// around runs a write, and times each peer that held the row before it. One that
// has fallen too far behind to trust its local tier holds nothing.
func (d *dropTimes) around(row int64, peers []*watcher, write func() error) error {
	if len(peers) == 0 {
		return write()
	}
	d.mu.Lock()
	d.probes += len(peers)
	d.mu.Unlock()
	peers = slices.DeleteFunc(peers, func(w *watcher) bool { return !w.holds(row) })
	called := time.Now()
	if err := write(); err != nil {
		return err
	}
	returned := time.Now()
	var waits sync.WaitGroup
	for _, w := range peers {
		waits.Go(func() {
			dropped, now := w.awaitDrop(row), time.Now()
			d.mu.Lock()
			defer d.mu.Unlock()
			d.fromReturn, d.fromCall = append(d.fromReturn, now.Sub(returned)), append(d.fromCall, now.Sub(called))
			if !dropped {
				d.neverDropped++
			}
		})
	}
	waits.Wait()
	return nil
}

func (d *dropTimes) report(b *testing.B, result figures) {
	if d.neverDropped > 0 {
		b.Fatalf("%d rows were still served %v after their delete", d.neverDropped, patience)
	}
	result["timed%"] = 100 * float64(len(d.fromReturn)) / float64(d.probes)
	if len(d.fromReturn) > 0 {
		result["p50-ns"], result["p99-ns"] = percentile(d.fromReturn, 50), percentile(d.fromReturn, 99)
		result["from-call-p50-ns"] = percentile(d.fromCall, 50)
	}
}

func percentile(samples []time.Duration, p int) float64 {
	slices.Sort(samples)
	return float64(samples[len(samples)*p/100])
}

// usage is counters at one moment, or their growth. Times are in seconds.
type usage struct {
	seconds, redisCPU, ownCPU                         float64
	writes, messages, scripts, socketWrites, bytesOut float64
}

func readUsage(tb testing.TB, rdb *redis.Client, written *atomic.Int64) usage {
	info := rdb.InfoMap(ctx, "all")
	must(tb, info.Err())
	number := func(section, field string) float64 {
		text, _, _ := strings.Cut(strings.TrimPrefix(info.Item(section, field), "calls="), ",")
		if text == "" && section == "Commandstats" {
			return 0 // not called yet
		}
		x, err := strconv.ParseFloat(text, 64)
		must(tb, err)
		return x
	}
	return usage{
		seconds:      number("Server", "server_time_usec") / 1e6,
		redisCPU:     number("CPU", "used_cpu_user") + number("CPU", "used_cpu_sys"),
		ownCPU:       ownCPU(tb).Seconds(),
		writes:       float64(written.Load()),
		messages:     number("Commandstats", "cmdstat_publish"),
		scripts:      number("Commandstats", "cmdstat_evalsha") + number("Commandstats", "cmdstat_eval"),
		socketWrites: number("Stats", "total_writes_processed"),
		bytesOut:     number("Stats", "total_net_output_bytes"),
	}
}

func (u usage) since(start usage) usage {
	return usage{
		u.seconds - start.seconds, u.redisCPU - start.redisCPU, u.ownCPU - start.ownCPU,
		u.writes - start.writes, u.messages - start.messages, u.scripts - start.scripts,
		u.socketWrites - start.socketWrites, u.bytesOut - start.bytesOut,
	}
}
