package invalidate

import (
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

const (
	// A load learns its tags only when it ends, so their writes are remembered for this much longer.
	tagMemory = time.Minute
	// Old writes are swept out each time that the number has doubled, from this one.
	firstSweep = 1024
	// If this many remain, they are forgotten, and any target may have been written.
	mostWrites = 1 << 16
)

// recentWrites remembers the writes that have yet to settle. A lease brings its
// key's settle time with it, and this stands in where Redis cannot say.
type recentWrites struct {
	seed    maphash.Seed
	settled atomic.Int64 // when the last write that it knows of has

	mu        sync.RWMutex
	byHash    map[uint64]recentWrite
	sweepAt   int
	forgotten recentWrite
}

type recentWrite struct {
	forget mono.Time
	// own is when this node's last write settles, and ownSettle the same by the server's clock.
	own       mono.Time
	ownSettle int64
	// other is about when another node's does.
	other mono.Time
}

func (r *recentWrites) change(target remote.Target, until mono.Time, change func(*recentWrite)) {
	if target.Kind == remote.OneTag {
		until = until.Add(tagMemory)
	}
	hash := maphash.Comparable(r.seed, target)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.byHash) >= r.sweepAt {
		r.sweep()
	}
	w := r.byHash[hash]
	change(&w)
	w.forget = max(w.forget, until)
	r.byHash[hash] = w
}

func (r *recentWrites) of(target remote.Target) recentWrite {
	hash := maphash.Comparable(r.seed, target)
	r.mu.RLock()
	defer r.mu.RUnlock()
	w := r.byHash[hash]
	w.own, w.other = max(w.own, r.forgotten.own), max(w.other, r.forgotten.other)
	return w
}

// sweep makes a new map, since one never shrinks.
func (r *recentWrites) sweep() {
	now, old := mono.Now(), r.byHash
	if maps.DeleteFunc(old, func(_ uint64, w recentWrite) bool { return w.forget < now }); len(old) >= mostWrites {
		for _, w := range old {
			r.forgotten.own, r.forgotten.other = max(r.forgotten.own, w.own), max(r.forgotten.other, w.other)
		}
		old = nil
	}
	r.byHash, r.sweepAt = make(map[uint64]recentWrite, len(old)), max(firstSweep, 2*len(old))
	maps.Copy(r.byHash, old)
}

// wrote notes a write of this node, whether or not Redis took it.
func (r *recentWrites) wrote(inv *remote.Invalidation, committed bool) {
	settles := mono.Now().Add(inv.Delay)
	r.change(inv.Target, settles, func(w *recentWrite) {
		if w.own, w.ownSettle = max(w.own, settles), 0; committed {
			w.ownSettle = inv.Settle
		}
		r.settled.Store(max(r.settled.Load(), int64(settles)))
	})
}

// heard notes a write of another node, which is taken to settle as ours do.
func (r *recentWrites) heard(target remote.Target, delay time.Duration) {
	settles := mono.Now().Add(delay)
	r.change(target, settles, func(w *recentWrite) {
		w.other = settles
		r.settled.Store(max(r.settled.Load(), int64(settles)))
	})
}

// OwnWrite reports whether a target's settle time in Redis is that of this
// node's last write to it, and hides no other node's.
func (s *Scope) OwnWrite(target remote.Target, settle int64) bool {
	w := s.bus.recent.of(target)
	return w.ownSettle == settle && w.other < mono.Now()
}

// Settles returns when a write that this node has made or heard of ends a value with these tags, whose
// load began at began, or Never.
func (s *Scope) Settles(key remote.Key, tags []string, began mono.Time) mono.Time {
	r, ends := &s.bus.recent, mono.Never
	if mono.Time(r.settled.Load()) <= began {
		return ends
	}
	consider := func(target remote.Target) {
		w := r.of(target)
		for _, settles := range [...]mono.Time{w.own, w.other} {
			if settles > began {
				ends = min(ends, settles)
			}
		}
	}
	target := key.Target()
	consider(target)
	consider(wider(target))
	for _, tag := range tags {
		consider(remote.Target{Kind: remote.OneTag, Partition: target.Partition, Name: tag})
	}
	return ends
}

// RecentlyWritten reports whether the node knows of a write, its own or
// another's, that may reach the key and has yet to settle.
func (s *Scope) RecentlyWritten(key remote.Key, now mono.Time) bool {
	byKey, byCache := s.bus.recent.of(key.Target()), s.bus.recent.of(wider(key.Target()))
	return max(byKey.own, byKey.other, byCache.own, byCache.other) > now ||
		s.opts.Tagged && now.Sub(mono.Time(s.bus.fences.anyTagWritten.Load())) < s.opts.Reader.Delay
}
