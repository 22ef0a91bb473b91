package lock

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

// fenceMemory keeps a shard's fences growing when a failover loses its counter
// and the new master's clock is behind, by carrying on the old master's clock.
type fenceMemory struct {
	mu    sync.Mutex
	fence int64
	seen  mono.Time
}

func (m *fenceMemory) saw(fence int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if fence > m.fence {
		m.fence, m.seen = fence, mono.Now()
	}
}

// least returns the lowest fence that the next holder may get. It runs 0.1%
// slow, more than clocks drift: a fence ahead of a sound server clock could be
// followed by a lower one after a flush.
func (m *fenceMemory) least() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fence == 0 {
		return 0
	}
	elapsed := int64(mono.Now().Sub(m.seen) / time.Microsecond)
	return m.fence + max(1, elapsed-elapsed/1000)
}
