// Package consistency checks the cache's promises against a recorded history of
// random reads, writes and faults on real servers. See docs/testing.md.
package consistency

import (
	"flag"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

var seedFlag = flag.Uint64("seed", 0, "seed of the faults and operations; 0 picks one")

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports every refused connection
	os.Exit(m.Run())
}

func chooseSeed(t *testing.T) uint64 {
	seed := *seedFlag
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("-seed=%d", seed)
	return seed
}

// The short run shares the faults out among several fleets, which mostly wait.
func TestPromisesHoldThroughFaults(t *testing.T) {
	seed := chooseSeed(t)
	own := func(top topology) []serverFault { return top.own }
	fleets := []struct {
		name   string
		start  func(*testing.T) topology
		faults func(topology) []serverFault
	}{
		{"single-restarts", startSingle, own},
		{"single-outages", startSingle, func(topology) []serverFault { return outageFaults }},
		{"single-losses", startSingle, func(topology) []serverFault { return lossFaults }},
		{"sentinel", startSentinel, own},
		{"cluster", startCluster, own},
	}
	brisk := timing{staleness: 200 * time.Millisecond, readPause: 30 * time.Millisecond, rereads: 8}
	var subtests sync.WaitGroup // unlike t.Parallel, it does not stop at the number of CPUs
	defer subtests.Wait()
	for i, fleet := range fleets {
		subtests.Go(func() {
			t.Run(fleet.name, func(t *testing.T) {
				top := fleet.start(t)
				r := newRun(t, fleet.name, seed, uint64(i), brisk, top, fleet.faults(top))
				// A slow machine takes longer to exercise everything.
				giveUp := now() + 5*time.Minute
				r.play(func() bool { return len(r.unexercised()) == 0 || now() > giveUp })
				r.conclude()
			})
		})
	}
}
