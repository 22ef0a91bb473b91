package local

import "math/bits"

// exit is how a key left the cache.
type exit uint8

const (
	fromWindow exit = iota + 1 // never got into the main region
	fromMain
	discarded // deleted or expired
)

const (
	ghostBytes    = 4
	ticksPerCache = 32 // a tick is this fraction of the entries leaving by one exit
)

// history remembers keys that left lately. A newer key overwrites an older one
// in its slot, and a chance match only misleads the policy about one entry.
type history struct {
	ghosts  []ghost
	perTick uint64
	exits   [discarded + 1]uint64
}

type ghost struct {
	fingerprint uint16
	exit        exit
	tick        uint8
}

func newHistory(entries int64) history {
	return history{
		ghosts:  make([]ghost, max(entries*T.Ghosts/2, 16)),
		perTick: uint64(max(entries/ticksPerCache, 1)),
	}
}

func (h *history) slot(hash uint64) *ghost {
	i, _ := bits.Mul64(hash, uint64(len(h.ghosts)))
	return &h.ghosts[i]
}

func (h *history) tick(by exit) uint8 { return uint8(h.exits[by] / h.perTick) }

func (h *history) record(hash uint64, by exit) {
	h.exits[by]++
	*h.slot(hash) = ghost{fingerprint: uint16(hash), exit: by, tick: h.tick(by)}
}

// recall says how a key left and how many ticks ago, and forgets it.
func (h *history) recall(hash uint64) (by exit, age uint8, ok bool) {
	slot := h.slot(hash)
	g := *slot
	if g.exit == 0 || g.fingerprint != uint16(hash) {
		return 0, 0, false
	}
	*slot = ghost{}
	return g.exit, h.tick(g.exit) - g.tick, true
}
