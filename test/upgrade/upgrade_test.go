package upgrade

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
)

// scenario has nodes of the first build act, and nodes of the second follow.
type scenario struct {
	name string
	play func(*world)
}

func scenarios() []scenario {
	all := []scenario{
		{"plain values are shared", valuesAreShared(config{})},
		{"tagged values are shared", valuesAreShared(config{Tagged: true})},
		{"missing rows are shared", missingRowsAreShared},
		{"lifetimes are kept", lifetimesAreKept},
		{"expired values stand in", expiredValuesStandIn},
		{"one refresh serves both", oneRefreshServesBoth},
		{"Set outlasts its second delete", setOutlastsItsSecondDelete},
		{"a new epoch is shared", aNewEpochIsShared},
		{"a lost delete is enforced on the other build", aLostDeleteIsEnforcedOnTheOtherBuild},
		{"records that travel together reach both builds", recordsThatTravelTogetherReachBothBuilds},
		{"values of two versions settle down", valuesOfTwoVersionsSettleDown},
		{"a fill wakes the waiter", aFillWakesTheWaiter},
		{"a failed load wakes the waiter", aFailedLoadWakesTheWaiter},
		{"a dead holder is replaced", aDeadHolderIsReplaced},
		{"writers wait for peers", writersWaitForPeers},
		{"locks exclude and hand off", locksExcludeAndHandOff},
		{"a job runs once", aJobRunsOnce},
		{"filters are shared", filtersAreShared},
		{"a rebuild keeps additions", aRebuildKeepsAdditions},
		{"writes add to the guard", writesAddToTheGuard},
	}
	for _, w := range writes {
		all = append(all,
			scenario{w.name + " reaches the local tier", w.reachesTheLocalTier},
			scenario{w.name + " refuses a slow fill", w.refusesASlowFill},
			scenario{w.name + " settles without its writer", w.settlesWithoutItsWriter})
	}
	return all
}

func TestReleasedAndCurrentBuildsShareOneRedis(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the library twice")
	}
	released, current := releasedBuild(t), currentBuild(t)
	topologies := map[string][]string{
		"single":  {redistest.StartReal(t).Addr},
		"cluster": redistest.StartCluster(t, 0).Addrs,
	}
	var namespaces atomic.Int64
	// Scenarios mostly wait, so more run at once than t.Parallel would allow.
	var running sync.WaitGroup
	for topology, addrs := range topologies {
		for _, builds := range [][2]build{{released, current}, {current, released}} {
			running.Go(func() {
				for _, s := range scenarios() {
					t.Run(fmt.Sprintf("%s/%s first/%s", topology, builds[0].name, s.name), func(t *testing.T) {
						s.play(newWorld(t, addrs, fmt.Sprint("shop", namespaces.Add(1)), builds[0], builds[1]))
					})
				}
			})
		}
	}
	running.Wait()
}
