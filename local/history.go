package local

import (
	"math"
	"math/bits"
)

const (
	ghostsPerEntry = 3

	// Age is counted in ticks: so many exits from a region make a cacheful. A
	// key that comes back within nearTicks was a near miss.
	ticksPerCache = 32
	nearTicks     = 4

	minWindowShare = 0.01
	maxWindowShare = 0.95

	// How many entries the window gains for each kind of returning key. A return
	// from long ago is one that only frequency could have caught.
	nearWindowGain = 6
	nearMainGain   = -6
	distantGain    = -0.16

	// One in idleOneIn of the main region's entries has waited longer for a hit than
	// longIdle. That can rise by idleRise ticks in one round of the hand.
	idleOneIn = 10
	idleRise  = 200
)

// tick is a time, or a length of time, counted in keys that left a region.
type tick uint16

// history remembers keys that left lately, and sizes the window by those that
// come back: a near miss would have hit had its region been a little larger.
//
// A newer key overwrites an older one in its slot. That, or a chance match,
// misleads the policy about one entry and no more.
type history struct {
	ghosts  []ghost
	entries int64

	windowExits, mainExits int64

	// windowShare is the part of the capacity that the main region may not use.
	windowShare, minShare float64

	// longIdle is how many ticks the main region's idlest entries have gone without a hit.
	longIdle float64
}

type ghost struct {
	fingerprint uint16
	standing    standing
	left        uint8 // the low bits of a tick
}

func newHistory(entries, batchLen int64) *history {
	// A new entry must outlast the next batch.
	minShare := max(float64(2*batchLen)/float64(entries), minWindowShare)
	return &history{
		ghosts:      make([]ghost, entries*ghostsPerEntry),
		entries:     entries,
		windowShare: minShare,
		minShare:    minShare,
	}
}

func (h *history) slot(hash uint64) *ghost {
	i, _ := bits.Mul64(hash, uint64(len(h.ghosts)))
	return &h.ghosts[i]
}

// exits is the count of keys that have left the same region as one with that standing.
func (h *history) exits(s standing) *int64 {
	if s == admitted {
		return &h.mainExits
	}
	return &h.windowExits
}

func (h *history) clock(s standing) tick { return tick(*h.exits(s) * ticksPerCache / h.entries) }

// now is the window's clock, which runs even while the main region holds still.
func (h *history) now() tick { return h.clock(unproven) }

func (h *history) record(hash uint64, s standing) {
	*h.exits(s)++
	*h.slot(hash) = ghost{fingerprint: uint16(hash), standing: s, left: uint8(h.clock(s))}
}

// recall reports whether a key that is being stored left lately and how long it
// was away, and learns from it.
func (h *history) recall(hash uint64) (away tick, ok bool) {
	slot := h.slot(hash)
	g := *slot
	if g == (ghost{}) || g.fingerprint != uint16(hash) {
		return 0, false
	}
	*slot = ghost{}
	away = tick(uint8(h.clock(g.standing)) - g.left)

	var gain float64
	switch {
	case g.standing == reused:
		// A loop that almost fits makes near misses of these on every pass. A
		// window that grew for them would end with no hit at all.
	case away >= nearTicks:
		gain = distantGain
	case g.standing == unproven:
		gain = nearWindowGain
	default:
		gain = nearMainGain
	}
	h.windowShare = min(max(h.windowShare+gain/float64(h.entries), h.minShare), maxWindowShare)
	return away, true
}

// noteIdle moves longIdle a step towards an entry of the main region. The steps
// up and down cancel out when one entry in idleOneIn is above it.
func (h *history) noteIdle(idle tick) {
	step := idleRise / float64(h.entries)
	if float64(idle) <= h.longIdle {
		step /= 1 - idleOneIn
	}
	// No ghost can tell of a longer absence.
	h.longIdle = min(max(h.longIdle+step, 0), math.MaxUint8)
}

// worth is how many accesses the return of a key counts for. Ristretto knows
// nothing of time, so this tells it whether the key would use a place better
// than the entries that have one.
func (h *history) worth(away tick) int {
	switch {
	case float64(away) > h.longIdle:
		// Ristretto admits on a tie. If these counted, the keys of a long loop would
		// push each other out just before their turn.
		return 0
	case float64(away) < h.longIdle/2:
		return 2 // it has to overtake the frequency of entries that nobody wants now
	default:
		return 1
	}
}
