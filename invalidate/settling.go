package invalidate

import (
	"hash/crc32"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

// A lease brings its key's settle time with it. This file stands in for that
// where there is no lease, from the writes of this node that Redis does not have.

// noteSettling remembers a write until forgetSettled.
func (l *backlog) noteSettling(inv *remote.Invalidation) {
	if inv.Delay > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.settling.note(inv)
		l.put(inv.Subject, debtOf(inv))
	}
}

func (l *backlog) forgetSettled(due []*remote.Invalidation) {
	now := mono.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, inv := range due {
		if d, ok := l.debts[inv.Subject]; ok && d.settles <= now {
			l.remove(inv.Subject)
		}
	}
}

// tagSettles keeps the settle times of tags for good, since a load learns its
// tags only when it ends. Tags that share a slot can only shorten a value's life.
type tagSettles struct {
	slots []mono.Time
	last  mono.Time
}

const settleSlots = 1 << 12

func settleSlot(tag string) uint32 { return crc32.ChecksumIEEE([]byte(tag)) % settleSlots }

func (t *tagSettles) note(inv *remote.Invalidation) {
	if inv.Reach != remote.OneTag || inv.Delay <= 0 {
		return
	}
	if t.slots == nil {
		t.slots = make([]mono.Time, settleSlots)
	}
	settles, slot := mono.Now().Add(inv.Delay), &t.slots[settleSlot(inv.Name)]
	*slot, t.last = max(*slot, settles), max(t.last, settles)
}

// Settles returns when a load of key that begins now is to end, or Never, and
// whether the key may have been written recently.
func (s *Scope) Settles(key remote.Key, now mono.Time) (ends mono.Time, recent bool) {
	l := &s.bus.backlog
	ends = mono.Never
	if !s.bus.localOnly {
		// Which keys Redis took a write for is known only there, so any write counts.
		written := max(s.writtenAt.Load(), s.clearedAt.Load())
		if s.opts.Tagged {
			written = max(written, s.bus.fences.anyTag.Load())
		}
		recent = now.Sub(mono.Time(written)) < s.opts.Delay
	}
	if l.size.Load() == 0 {
		return ends, recent
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, subject := range []remote.Subject{key.Subject(), wider(key.Subject())} {
		if settles := l.debts[subject].settles; settles > now {
			ends = min(ends, settles)
		}
	}
	return ends, recent || ends != mono.Never || s.opts.Tagged && l.settling.last > now
}

// TagsSettle returns when a value with these tags, whose load began at began, is to end, or Never.
func (s *Scope) TagsSettle(tags []string, began mono.Time) mono.Time {
	ends := mono.Never
	if len(tags) == 0 {
		return ends
	}
	l := &s.bus.backlog
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.settling.last <= began {
		return ends
	}
	for _, tag := range tags {
		if settles := l.settling.slots[settleSlot(tag)]; settles > began {
			ends = min(ends, settles)
		}
	}
	return ends
}
