package consistency

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote/bloom"
)

const (
	readersPerNode = 4
	writersPerNode = 2
	// maxReports is how many violations a run prints, since one bug breaks many reads.
	maxReports = 3
)

// timing scales a run. DoubleDeleteDelay equals MaxStaleness, as it does by default.
type timing struct {
	staleness time.Duration
	readPause time.Duration // between bursts of reads
	rereads   int           // the length of a series of reads of one key
}

// run is a fleet of nodes on one topology, and all that is known of its history.
type run struct {
	t        *testing.T
	name     string
	seed     uint64
	timing   timing
	topology topology
	tables   []*table
	audited  *table
	nodes    []*node
	direct   redis.UniversalClient
	builder  *bloom.Filter[int]

	// Used only by the goroutine that injects the faults.
	rng          *rand.Rand
	serverFaults deck[serverFault]
	linkFaults   deck[linkFault]
	policies     deck[string]

	judge         judge
	journal       journal
	writing       sync.RWMutex // each write shares it
	hushed        atomic.Int64 // the waits that have stopped the traffic
	unwrittenKeys atomic.Int64
	operations    atomic.Int64
	faults        atomic.Int64
	violations    atomic.Int64
	judged        [promiseCount]atomic.Int64
	counts        sync.Map // of *atomic.Int64, by what they count
}

// deck deals all of its cards, in random order, before it repeats one.
type deck[T any] struct{ cards, left []T }

func (d *deck[T]) draw(rng *rand.Rand) T {
	if len(d.left) == 0 {
		d.left = slices.Clone(d.cards)
		rng.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
	}
	card := d.left[0]
	d.left = d.left[1:]
	return card
}

// newRun starts a fleet. Runs with the same seed differ by their stream.
func newRun(t *testing.T, name string, seed, stream uint64, times timing, top topology, faults []serverFault) *run {
	r := &run{t: t, name: name, seed: seed, timing: times, topology: top, tables: newTables(times.staleness), rng: rand.New(rand.NewPCG(seed, stream))}
	r.judge.staleness, r.audited = times.staleness, newAuditedTable(times.staleness)
	r.serverFaults.cards, r.linkFaults.cards, r.policies.cards = faults, linkFaults, evictionPolicies
	connect := func(dial dialer) redis.UniversalClient {
		client := top.connect(dial)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	r.direct = connect(nil)
	r.builder = r.newGuard(r.direct)
	r.must(r.rebuildGuard(t.Context()))
	for id := range workers {
		var proxies []*redistest.Proxy
		for _, addr := range top.addrs {
			proxies = append(proxies, redistest.NewProxy(t, addr))
		}
		n := r.newNode(id, connect(dialThrough(top.addrs, proxies)), r.tables)
		n.proxies, r.nodes = proxies, append(r.nodes, n)
	}
	r.nodes = append(r.nodes, r.newNode(observer, connect(nil), r.tables))
	t.Cleanup(r.close)
	r.awaitRecovery()
	return r
}

func (r *run) close() {
	for _, n := range r.nodes {
		_ = n.Close() // only a run that has failed leaves anything pending
	}
}

func (r *run) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%s, seed %d: %v", r.name, r.seed, err)
	}
}

func (r *run) failed() bool { return r.t.Failed() }

func (r *run) violated(p promise, format string, args ...any) {
	switch n := r.violations.Add(1); {
	case n == 1:
		format, args = format+"\nlatest events:\n%s", append(args, strings.Join(r.journal.recent(), "\n"))
		fallthrough
	case n <= maxReports:
		r.t.Errorf("%v violated on %s with -seed=%d: %s", p, r.name, r.seed, fmt.Sprintf(format, args...))
	}
}

func (r *run) count(what string) {
	counter, ok := r.counts.Load(what)
	if !ok {
		counter, _ = r.counts.LoadOrStore(what, new(atomic.Int64))
	}
	counter.(*atomic.Int64).Add(1)
}

// play runs traffic and rounds of faults until done, or until a violation.
func (r *run) play(done func() bool) {
	ctx, stop := context.WithCancel(context.Background())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	repeat := func(times int, n *node, step func(*node, *rand.Rand)) {
		for range times {
			rng := rand.New(rand.NewPCG(r.seed, r.rng.Uint64()))
			traffic.Go(func() {
				for ctx.Err() == nil {
					if r.hushed.Load() > 0 {
						time.Sleep(50 * time.Millisecond)
					} else {
						step(n, rng)
					}
				}
			})
		}
	}
	for _, n := range r.nodes[:workers] {
		repeat(readersPerNode, n, r.readAtRandom)
		repeat(writersPerNode, n, r.writeAtRandom)
		repeat(1, n, r.useAudited)
		repeat(1, n, func(*node, *rand.Rand) {
			n.pollBacklog()
			time.Sleep(10 * time.Millisecond)
		})
	}
	repeat(2, r.nodes[observer], r.observeAtRandom)
	repeat(1, nil, func(*node, *rand.Rand) {
		time.Sleep(2 * r.timing.staleness)
		_ = r.rebuildGuard(ctx) // faults make it fail, which leaves the old filter
	})
	for !r.failed() && !done() {
		r.round()
	}
}

// round has two links fail, alone and then together with a server fault.
func (r *run) round() {
	r.stampede()
	r.withLinkFaults(2, r.outage)
	r.awaitRecovery()

	fault := r.serverFaults.draw(r.rng)
	r.withLinkFaults(r.rng.IntN(3), func() {
		r.noteFault(fault.name, "Redis")
		fault.run(r)
	})
	// Writers that went on for long would overwrite what the fault left behind.
	time.Sleep(upTo(r.rng, r.timing.staleness/2))
	r.writing.Lock()
	defer r.writing.Unlock()
	r.awaitRecovery()
	for _, lost := range r.judge.losses.all() {
		if lost.recovered.get() == never {
			lost.recovered.set()
		}
	}
	r.journal.note("recovered")
	r.converge()
	r.forgetWrite()
}

func (r *run) withLinkFaults(count int, during func()) {
	for _, id := range r.rng.Perm(workers)[:count] {
		fault, span, proxies := r.linkFaults.draw(r.rng), upTo(r.rng, r.timing.staleness), r.nodes[id].proxies
		// On Cluster, half of the time some masters stay in reach.
		if spared := r.rng.IntN(2) * len(proxies) / 3; spared > 0 {
			proxies = proxies[spared:]
		}
		r.noteFault(fault.name, fmt.Sprint("node ", id))
		for _, p := range proxies {
			fault.strike(p, span)
			defer p.Heal()
		}
	}
	during()
	r.journal.note("healing")
}

func (r *run) noteFault(name, victim string) {
	r.faults.Add(1)
	r.count("fault: " + name)
	r.journal.note("fault: %s (%s)", name, victim)
}

// coverage counts everything that a run has to exercise for its silence to mean something.
func (r *run) coverage() map[string]int64 {
	counts := map[string]int64{}
	for _, what := range []string{
		"Get", "GetMany", "GetIfPresent", "Set", "SetMany", "Update", "Delete", "Clear", "node.Update", "node.Delete",
		"Batched", "Bypass", "Refresh", "joined Delete", "Delete of an audited row", "forgotten writes that an audit found",
		"writes left to the retry", "loads from a replica that was behind", "sweeps that found every node current",
	} {
		counts[what] = 0
	}
	for _, fault := range r.serverFaults.cards {
		counts["fault: "+fault.name] = 0
		if effect, ok := faultEffects[fault.name]; ok {
			counts[effect] = 0
		}
	}
	r.counts.Range(func(what, counter any) bool {
		counts[what.(string)] = counter.(*atomic.Int64).Load()
		return true
	})
	for p := noStaleFill; p < promiseCount; p++ {
		counts[fmt.Sprint("reads judged by ", p)] = r.judged[p].Load()
	}
	for _, n := range r.nodes[:workers] {
		for _, c := range n.caches {
			s := c.Stats()
			for what, count := range map[string]uint64{
				"local hits in " + c.table.name: s.LocalHits, "Redis hits in " + c.table.name: s.RedisHits,
				"loads": s.Loads, "failed loads": s.LoadErrors, "refreshes": s.Refreshes, "refused fills": s.RefusedFills,
				"expired values served": s.StaleServed, "guard rejections": s.GuardRejections, "local evictions": s.Evictions,
			} {
				counts[what] += int64(count)
			}
		}
	}
	return counts
}

func (r *run) unexercised() []string {
	counts := r.coverage()
	maps.DeleteFunc(counts, func(_ string, count int64) bool { return count > 0 })
	return slices.Sorted(maps.Keys(counts))
}

// conclude logs what the run exercised, and fails it for anything that it did not.
func (r *run) conclude() {
	if r.failed() {
		return
	}
	counts := r.coverage()
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "\n%12d %s", counts[what], what)
	}
	r.t.Logf("%s with -seed=%d: %d operations, %d faults%s", r.name, r.seed, r.operations.Load(), r.faults.Load(), &text)
	if missing := r.unexercised(); len(missing) > 0 {
		r.t.Errorf("%s with -seed=%d never exercised: %s", r.name, r.seed, strings.Join(missing, "; "))
	}
}
