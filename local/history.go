package local

import "math/bits"

// exit is how a key left the cache.
type exit uint8

const (
	fromWindow exit = iota + 1 // without getting into the main region
	fromMain
	discarded // deleted or expired
)

const (
	ghostsPerEntry = 2
	ghostBytes     = 4

	// Age is counted in ticks: so many exits of one kind make a cacheful. A key
	// that comes back within nearTicks was a near miss.
	ticksPerCache = 32
	nearTicks     = 4

	startWindowShare = 0.1
	maxWindowShare   = 0.95

	// How many entries the window gains for each kind of returning key. A return
	// from long ago is one that only frequency could have caught.
	nearWindowGain = 4
	nearMainGain   = -6
	distantGain    = -0.16
)

// history remembers keys that left lately, and sizes the window by those that
// come back: a near miss would have hit had its region been a little larger.
//
// A newer key overwrites an older one in its slot. That, or a chance match,
// misleads the policy about one entry and no more.
type history struct {
	ghosts  []ghost
	entries int64
	exits   [discarded + 1]int64

	// windowShare is the part of the capacity that the main region may not use.
	windowShare, minWindowShare float64
}

type ghost struct {
	fingerprint uint16
	exit        exit
	tick        uint8
}

func newHistory(entries, batchLen int64) *history {
	return &history{
		ghosts:      make([]ghost, entries*ghostsPerEntry),
		entries:     entries,
		windowShare: startWindowShare,
		// The window must hold a batch while the judge works on another.
		minWindowShare: max(float64(2*batchLen)/float64(entries), 0.01),
	}
}

func (h *history) bytes() int64 { return int64(len(h.ghosts)) * ghostBytes }

func (h *history) slot(hash uint64) *ghost {
	i, _ := bits.Mul64(hash, uint64(len(h.ghosts)))
	return &h.ghosts[i]
}

func (h *history) tick(by exit) uint8 { return uint8(h.exits[by] * ticksPerCache / h.entries) }

func (h *history) record(hash uint64, by exit) {
	h.exits[by]++
	*h.slot(hash) = ghost{fingerprint: uint16(hash), exit: by, tick: h.tick(by)}
}

// recall returns the standing of a key that is being stored, and learns from it if it left lately.
func (h *history) recall(hash uint64) standing {
	slot := h.slot(hash)
	g := *slot
	if g.exit == 0 || g.fingerprint != uint16(hash) {
		return unproven
	}
	*slot = ghost{}

	var gain float64
	switch {
	case g.exit == discarded:
		return reused // no size would have kept it
	case h.tick(g.exit)-g.tick >= nearTicks:
		gain = distantGain
	case g.exit == fromWindow:
		gain = nearWindowGain
	default:
		gain = nearMainGain
	}
	h.windowShare = min(max(h.windowShare+gain/float64(h.entries), h.minWindowShare), maxWindowShare)
	return returned
}
