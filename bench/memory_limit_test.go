//go:build !race

package bench

import "testing"

// Under the race detector ristretto loses its counts and so replaces more
// entries, which grows its maps beyond what a user's program would see.
func TestEntryInAFullCacheCostsAtMost300Bytes(t *testing.T) {
	if bytes := fullOverhead(t, 2_000_000); bytes > 300 {
		t.Errorf("an entry costs %.0f bytes", bytes)
	}
}
