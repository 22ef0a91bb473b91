package consistency

import (
	"bytes"
	"flag"
	"math"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var soakFlag = flag.Bool("soak", false, "run the soak, which takes minutes")

const (
	soakOperations = 10_000_000
	soakFaults     = 500
	soakStages     = 5
	// Caches take this long to fill and start ristretto.
	warmUpStages = 2

	// A leak of a byte for every two operations, or of a goroutine for every seven faults, exceeds these.
	heapTolerance      = 2 << 20
	goroutineTolerance = 40
	heapSampleBytes    = 16 << 10
)

func TestSoakBreaksNoPromiseAndLeaksNothing(t *testing.T) {
	if !*soakFlag {
		t.Skip("run make soak")
	}
	runtime.MemProfileRate = heapSampleBytes
	seed, began := chooseSeed(t), now()
	brisk := timing{staleness: 200 * time.Millisecond, readPause: 4 * time.Millisecond, rereads: 200}
	defaults := brisk
	defaults.staleness, defaults.readPause = time.Second, 20*time.Millisecond

	var runs []*run
	add := func(name string, times timing, top topology) {
		runs = append(runs, newRun(t, name, seed, uint64(len(runs)), times, top, slices.Concat(top.own, outageFaults, lossFaults)))
	}
	add("single", brisk, startSingle(t))
	add("sentinel", brisk, startSentinel(t))
	add("cluster", brisk, startCluster(t))
	add("single with default times", defaults, startSingle(t))
	totals := func() (operations, faults int64) {
		for _, r := range runs {
			operations, faults = operations+r.operations.Load(), faults+r.faults.Load()
		}
		return operations, faults
	}

	// Traffic stops after each stage, for the measurement.
	var warm footprint
	for stage := int64(1); stage <= soakStages && !t.Failed(); stage++ {
		giveUp := now() + 10*time.Minute
		done := func() bool {
			operations, faults := totals()
			covered := stage < soakStages || !slices.ContainsFunc(runs, func(r *run) bool { return len(r.unexercised()) > 0 })
			return operations >= stage*soakOperations/soakStages && faults >= stage*soakFaults/soakStages && (covered || now() > giveUp)
		}
		var playing sync.WaitGroup
		for _, r := range runs {
			playing.Go(func() { r.play(done) })
		}
		playing.Wait()
		if t.Failed() {
			return
		}
		use := measure()
		if stage <= warmUpStages {
			warm = use
		}
		// What is only slow to end is no leak.
		for deadline := now() + patience; use.exceeds(warm) && now() < deadline; use = measure() {
			time.Sleep(time.Second)
		}
		operations, faults := totals()
		t.Logf("%v: %d operations, %d faults, %d KiB of heap, %d goroutines",
			(now() - began).Round(time.Second), operations, faults, use.heap>>10, use.goroutines)
		if use.exceeds(warm) {
			var stacks bytes.Buffer
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a buffer takes every write
			t.Fatalf("with -seed=%d, the footprint grew from %+v to %+v\n%s", seed, warm, use, &stacks)
		}
	}
	for _, r := range runs {
		r.conclude()
	}
}

func TestFootprintShowsALeak(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = heapSampleBytes
	before := measure()

	leaked := make([][]byte, 4*heapTolerance/64)
	for i := range leaked {
		leaked[i] = make([]byte, 64)
	}
	if heap := measure().heap; !(footprint{heap, before.goroutines}).exceeds(before) {
		t.Errorf("the heap went from %d to only %d bytes", before.heap, heap)
	}
	runtime.KeepAlive(leaked)

	for range 10 * goroutineTolerance {
		go func() { <-t.Context().Done() }()
	}
	if goroutines := measure().goroutines; !(footprint{before.heap, goroutines}).exceeds(before) {
		t.Errorf("the goroutines went from %d to only %d", before.goroutines, goroutines)
	}
}

// footprint leaves out the proxies, the clients' pools of connections and the nodes'
// memory of the log. They are bounded, but vary by more than a leak would add.
type footprint struct{ heap, goroutines int64 }

func (f footprint) exceeds(warm footprint) bool {
	return f.heap > warm.heap+heapTolerance || f.goroutines > warm.goroutines+goroutineTolerance
}

func measure() (f footprint) {
	for range 3 { // the profile lags by two collections
		runtime.GC()
	}
	for _, record := range profile(func(into []runtime.MemProfileRecord) (int, bool) { return runtime.MemProfile(into, false) }) {
		if !isScaffolding(record.Stack()) {
			size := float64(record.InUseBytes()) / float64(record.InUseObjects())
			f.heap += int64(float64(record.InUseBytes()) / (1 - math.Exp(-size/heapSampleBytes)))
		}
	}
	for _, record := range profile(runtime.GoroutineProfile) {
		if !isScaffolding(record.Stack()) {
			f.goroutines++
		}
	}
	return f
}

func profile[T any](read func([]T) (int, bool)) []T {
	var records []T
	for {
		n, complete := read(records)
		if complete {
			return records[:n]
		}
		records = make([]T, 2*n)
	}
}

func isScaffolding(stack []uintptr) bool {
	for frames := runtime.CallersFrames(stack); ; {
		frame, more := frames.Next()
		if slices.ContainsFunc([]string{"redistest.(*Proxy)", "pool.NewConn", "(*history).remember"}, func(name string) bool {
			return strings.Contains(frame.Function, name)
		}) {
			return true
		}
		if !more {
			return false
		}
	}
}
