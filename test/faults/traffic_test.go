package faults_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

const trafficRows = 96

// underTraffic runs disturb while one node writes and all read. A read must not
// fail, nor be older than a write that Redis took MaxStaleness before it began,
// nor on the writer older than its own last write.
func underTraffic(t *testing.T, writer *node, peers []*node, disturb func()) {
	t.Helper()
	var floors [trafficRows]atomic.Int64
	var reads, settled atomic.Int64
	running, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	repeat := func(seed int, step func(*rand.Rand) error) {
		workers.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(seed), 0)); running.Err() == nil; time.Sleep(2 * time.Millisecond) {
				if err := step(random); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	read := func(n *node, id int, floor int64) error {
		version, err := n.rows.Get(ctx, id, n.load)
		if reads.Add(1); err == nil && int64(version) < floor {
			err = fmt.Errorf("row %d has version %d, want at least %d", id, version, floor)
		}
		return err
	}

	deferred := map[int]int{}
	repeat(0, func(random *rand.Rand) error {
		id := random.IntN(trafficRows)
		how := []string{"Delete", "Set", "Update", "tag"}[random.IntN(4)]
		deferred[id] = writer.db.write(id)
		if err := invalidations[how](writer, id); err != nil && !errors.Is(err, tiered.ErrDeferred) {
			return err
		}
		if err := read(writer, id, int64(deferred[id])); err != nil {
			return fmt.Errorf("on the writer after %s: %w", how, err)
		}
		if writer.Stats().PendingInvalidations == 0 {
			for id, version := range deferred {
				time.AfterFunc(maxStaleness, func() { floors[id].Store(int64(version)); settled.Add(1) })
			}
			clear(deferred)
		}
		time.Sleep(20 * time.Millisecond) // so that most rows are cached when they change
		return nil
	})
	for i, peer := range peers {
		repeat(1+i, func(random *rand.Rand) error {
			id := random.IntN(trafficRows)
			return read(peer, id, floors[id].Load())
		})
	}
	progress := func() {
		from := settled.Load()
		redistest.Eventually(t, "writes to be checked", func() bool { return t.Failed() || settled.Load() > from+20 })
	}
	progress()
	disturb()
	for _, n := range append(peers, writer) {
		n.expectRecovery()
	}
	progress()
	stop()
	workers.Wait()
	t.Logf("%d reads, %d writes", reads.Load(), settled.Load())

	writer.awaitDelivered()
	for _, n := range append(peers, writer) {
		n.awaitConfirmed()
		n.expectCurrent("at the end", span(0, trafficRows)...)
	}
}
