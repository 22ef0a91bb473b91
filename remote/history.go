package remote

import (
	"slices"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/mono"
)

const (
	// historyBytes is how much of its namespace's logs a node remembers.
	historyBytes, leastHistoryBytes = 2 << 20, 256 << 10
	memoryOverhead                  = 80
)

// history is the last records that a node has heard of or written. If Redis
// loses some, the node sends them again, and only what they name is reloaded.
type history struct {
	limit int

	mu      sync.Mutex
	records []memory // oldest first
	bytes   int
	// forks has the last record that Redis kept before each lost one.
	forks map[string]Position
}

// memory is a record in its most compact form.
type memory struct {
	text    string
	seq     int64
	learned mono.Time
	sent    bool // again, by some node; guarded by history.mu
}

func (h *history) remember(r *Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.text == "" {
		return
	}
	h.records, h.bytes = append(h.records, memory{text: strings.Clone(r.text), seq: r.Seq, learned: mono.Now()}), h.bytes+len(r.text)+memoryOverhead
	for r.text = ""; h.bytes > h.limit && len(h.records) > 1; h.records = h.records[1:] {
		h.bytes -= len(h.records[0].text) + memoryOverhead
		h.records[0] = memory{}
	}
}

// since returns copies of the memories from a sequence number on.
func (h *history) since(seq int64) (memories []memory) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, m := range h.records {
		if m.seq >= seq {
			memories = append(memories, m)
		}
	}
	return memories
}

func (h *history) reachesBelow(seq int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.records, func(m memory) bool { return m.seq < seq })
}

// markSent takes the texts of records that have been sent again.
func (h *history) markSent(texts map[string]bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, m := range h.records {
		h.records[i].sent = m.sent || texts[m.text]
	}
}

func (h *history) setForks(forks map[string]Position) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forks = forks
}

func (h *history) forkBefore(at Position) (fork Position, lost bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	fork, lost = h.forks[at.Nonce]
	return fork, lost
}
