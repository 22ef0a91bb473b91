package redistest

import (
	"sync"
	"time"
)

// oversleep is how much unused time a wire may make up for, since a short sleep ends late.
const oversleep = 2 * time.Millisecond

// wire is one direction of a proxy's link. Its connections take turns, a packet at a time.
type wire struct {
	mu            sync.Mutex
	bitsPerSecond int64 // 0 for no limit
	busyUntil     time.Time
	carried       int64
}

// carry returns once n bytes have crossed. The sender is not read meanwhile, so it feels the limit.
func (w *wire) carry(n int) {
	w.mu.Lock()
	w.carried += int64(n)
	var wait time.Duration
	if w.bitsPerSecond > 0 {
		if earliest := time.Now().Add(-oversleep); w.busyUntil.Before(earliest) {
			w.busyUntil = earliest
		}
		w.busyUntil = w.busyUntil.Add(time.Duration(int64(n) * 8 * int64(time.Second) / w.bitsPerSecond))
		wait = time.Until(w.busyUntil)
	}
	w.mu.Unlock()
	time.Sleep(wait)
}

// SetBandwidth limits each direction, for all connections together. Zero lifts the limit, and Heal does not.
func (p *Proxy) SetBandwidth(bitsPerSecond int64) {
	for i := range p.wires {
		w := &p.wires[i]
		w.mu.Lock()
		w.bitsPerSecond = bitsPerSecond
		w.mu.Unlock()
	}
}

// Carried returns how many bytes the proxy has taken in so far, in both directions.
func (p *Proxy) Carried() (bytes int64) {
	for i := range p.wires {
		w := &p.wires[i]
		w.mu.Lock()
		bytes += w.carried
		w.mu.Unlock()
	}
	return bytes
}
