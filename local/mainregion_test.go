package local

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
)

// Two hashes that share no counter in ristretto's sketch.
const frequent, rare = 1 << mapByteShift, 2 << mapByteShift

// regionOfOne has room for one key, and counts each access on its own.
func regionOfOne(t *testing.T) *mainRegion {
	t.Helper()
	m := newMainRegion(1000, 1)
	t.Cleanup(m.close)
	m.setLimit(1)
	return m
}

func waitForDropped(m *mainRegion) []uint64 {
	var lock sync.Mutex
	lock.Lock()
	defer lock.Unlock()
	return m.wait(&lock)
}

func droppedByOffer(m *mainRegion, hash uint64) []uint64 {
	m.offer(hash, 1)
	return waitForDropped(m)
}

// admitUntilItBeats counts accesses until they show, since ristretto does so in
// the background and may drop some.
func admitUntilItBeats(t *testing.T, m *mainRegion) {
	t.Helper()
	for range 10_000 {
		m.count(frequent, 1)
		m.flush()
		runtime.Gosched()
		droppedByOffer(m, frequent)
		if slices.Contains(droppedByOffer(m, rare), rare) {
			return
		}
	}
	t.Fatal("the frequent key never beat the rare one")
}

func TestFrequentKeyBeatsARareOneAcrossARemoval(t *testing.T) {
	m := regionOfOne(t)
	admitUntilItBeats(t, m)
	m.remove(frequent)
	if dropped := droppedByOffer(m, rare); len(dropped) != 0 {
		t.Fatal("the removed key still takes room")
	}
	if dropped := droppedByOffer(m, frequent); !slices.Equal(dropped, []uint64{rare}) {
		t.Fatalf("the frequent key evicted %v", dropped)
	}
	if dropped := droppedByOffer(m, rare); !slices.Equal(dropped, []uint64{rare}) {
		t.Errorf("the rare key's offer dropped %v", dropped)
	}
}

func TestSkewFillsRistrettosMapsUnevenlyAndKeepsTheTablesBits(t *testing.T) {
	var keys [256]float64
	random := rand.New(rand.NewPCG(1, 1))
	for range 1 << 20 {
		hash := random.Uint64()
		skewed := skew(hash)
		if shardOf(skewed) != shardOf(hash) || tagOf(skewed) != tagOf(hash) || uint32(skewed) != uint32(hash) {
			t.Fatalf("%x became %x", hash, skewed)
		}
		keys[byte(skewed>>mapByteShift)]++
	}
	if ratio := keys[0] / keys[255]; ratio < 1.8 || ratio > 2.2 {
		t.Errorf("the first map has %.2f times the keys of the last", ratio)
	}
}

// Ristretto alone evicts nothing when its limit is lowered.
func TestRepeatedShrinkEvictsEvenAFrequentKey(t *testing.T) {
	m := regionOfOne(t)
	admitUntilItBeats(t, m)
	for dropped := []uint64(nil); !slices.Contains(dropped, frequent); dropped = waitForDropped(m) {
		m.shrink(0)
	}
	if m.ristretto.RemainingCost() != m.ristretto.MaxCost() {
		t.Error("the filler stayed")
	}
}
