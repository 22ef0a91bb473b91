package local

import (
	"math/rand/v2"
	"testing"
)

func TestReturnCountsForMoreTheLongerEntriesLieIdle(t *testing.T) {
	const away = 40
	h, random := newHistory(10_000, 1), rand.New(rand.NewPCG(1, 1))
	for _, phase := range []struct{ maxIdle, want int }{{20, 0}, {60, 1}, {120, 2}, {60_000, 2}, {20, 0}} {
		for range 20 * h.entries {
			h.noteIdle(tick(random.IntN(phase.maxIdle)))
		}
		if got := h.worth(away); got != phase.want {
			t.Errorf("with entries idle for up to %d ticks, a return counts for %d, want %d", phase.maxIdle, got, phase.want)
		}
	}
}
