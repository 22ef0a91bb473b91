package avalanche_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestLargeValuesHitAndHoldNobodyUp(t *testing.T) {
	long(t)
	for name, c := range map[string]struct {
		valueBytes    int
		bitsPerSecond int64
	}{
		"2 MiB at 200 Mbit": {2 << 20, 200e6},
		"8 MiB at 1 Gbit":   {8<<20 - 64, 1e9}, // just within MaxValueBytes, once encoded
	} {
		t.Run(name, func(t *testing.T) {
			runTrials(t, func(tr *trial) {
				db, link := tr.table(options{}), redistest.NewProxy(t, tr.server.Addr)
				db.warm(span(0, smallRows))
				link.SetBandwidth(c.bitsPerSecond)
				value := strings.Repeat("x", c.valueBytes)
				transferBesideSmallReads(tr, "storing", db, link, value)
				atMost(tr, "large values that a second node loaded", transferBesideSmallReads(tr, "fetching", db, link, value), 0)
			})
		})
	}
}

const largeRows, smallRows = 4, 500

// transferBesideSmallReads has a new node get the large values, and returns how many it loaded.
// While their bytes cross the link, another cache of the node reads one small row after another.
func transferBesideSmallReads(tr *trial, phase string, db *table, link *redistest.Proxy, value string) int64 {
	n := db.joinThrough(link.Client(tr.T), tiered.NodeOptions{})
	defer n.leave()
	pages, err := tiered.New(n.Node, "pages", tiered.Options[int, string]{})
	must(tr.T, err)

	before := link.Carried()
	percent := func() int64 { return (link.Carried() - before) * 100 / int64(largeRows*len(value)) }
	var loaded atomic.Int64
	var got map[int]string
	done := make(chan error, 1)
	go func() {
		var err error
		got, err = pages.GetMany(ctx, span(0, largeRows), func(_ context.Context, ids []int) (map[int]string, error) {
			loaded.Add(int64(len(ids)))
			values := map[int]string{}
			for _, id := range ids {
				values[id] = value
			}
			return values, nil
		})
		done <- err
	}()
	var smallLoads, overtook int
	for id := 0; len(done) == 0; time.Sleep(time.Millisecond) {
		if percent() == 0 || id == smallRows {
			continue
		}
		if n.get(id) {
			smallLoads++
		} else if percent() < 100 {
			overtook++
		}
		id++
	}
	must(tr.T, <-done)
	for id := range largeRows {
		if got[id] != value {
			tr.Fatalf("%s: large value %d is damaged", phase, id)
		}
	}
	atMost(tr, phase+": small reads that loaded", smallLoads, 0)
	// Reads that waited behind each value in turn would be no more than the values.
	atLeast(tr, phase+": small hits while the large values crossed", overtook, largeRows+1)
	return loaded.Load()
}
