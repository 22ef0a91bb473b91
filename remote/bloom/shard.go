package bloom

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/redisx"
)

const (
	// epochDigits is the width of the epoch that starts a position. The number of
	// the write follows at a fixed width too, so positions sort as text.
	epochDigits = 16
	// maxPositions bounds what a request carries, however many run at once.
	maxPositions = 8
)

// Indexes into a shard's keys.
const (
	stateKey = iota
	bitsKey
)

// shard is one independent part of a filter. All its keys share a Cluster slot,
// so a script sees and changes it atomically.
type shard struct {
	keys    []string                // in the order that prelude.lua gives
	edition atomic.Pointer[edition] // as of the last lookup

	mu    sync.Mutex
	known knowledge
	start rebuildStart // of the latest bitmap that was seen
}

// knowledge is what a process knows of a shard that Redis may have lost. Every
// request carries it, and prelude.lua enforces it before doing anything else.
type knowledge struct {
	positions []string // sorted, and replaced rather than changed
	discard   string   // the id of a discard that Redis has not confirmed
}

func shardKeys(name string, index int) []string {
	tag := redisx.SpreadTags[index*len(redisx.SpreadTags)/shardCount]
	prefix := "tc:#bloom:" + redisx.Escape(name) + ":{" + tag + "}:"
	return []string{prefix + "state", prefix + "bits", prefix + "next", prefix + "merged", prefix + "added"}
}

func (s *shard) knowledge() knowledge {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

// oweDiscard makes every request discard the shard, until one is answered.
func (s *shard) oweDiscard(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known.discard = id
}

// learn records the reply to a request that carried sent.
func (s *shard) learn(sent knowledge, position string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known.discard == sent.discard {
		s.known.discard = ""
	}
	positions := redisx.Vouch(s.known.positions, sent.positions, position)
	if s.known.positions = positions; len(positions) == 1 {
		return
	}
	slices.Sort(positions)
	// A shard that passes for the latest epoch passes for all earlier ones.
	latest := positions[len(positions)-1][:epochDigits]
	positions = slices.DeleteFunc(positions, func(p string) bool { return !strings.HasPrefix(p, latest) })
	s.known.positions = positions[max(0, len(positions)-maxPositions):]
}
