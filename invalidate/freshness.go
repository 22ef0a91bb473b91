package invalidate

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

// Stamp records when a fetch began and what can outdate its result. A local
// entry carries the stamp of the fetch that brought it.
type Stamp struct {
	began  mono.Time
	origin *origin
	tags   [4]tagSlot // the first few, where a hit finds them at no cost
}

// origin is shared by the entries of a partition, but for those with many tags.
type origin struct {
	view *view
	// unleased is set if Redis did not vouch for the value, which therefore no
	// confirmation extends.
	unleased bool
	moreTags []tagSlot
}

// Stamp marks the start of a fetch, no earlier than now. Take it before the fetch is sent.
func (s *Scope) Stamp(key remote.Key, now mono.Time) Stamp {
	return Stamp{began: s.bus.fences.after(now), origin: &s.bus.views[key.Target().Partition.Index].leased}
}

// Describe completes a stamp with what the fetch found out.
func (s *Scope) Describe(st Stamp, tags []string, leased bool) Stamp {
	v := st.origin.view
	unleased := !leased
	if unleased {
		st.origin = &v.unleased
	}
	if !s.opts.Tagged {
		return st
	}
	if extra := len(tags) - len(st.tags); extra > 0 {
		st.origin = &origin{v, unleased, make([]tagSlot, 0, extra)}
	}
	for i, tag := range tags {
		if slot := s.bus.fences.slot(tag); i < len(st.tags) {
			st.tags[i] = slot
		} else {
			st.origin.moreTags = append(st.origin.moreTags, slot)
		}
	}
	return st
}

// HeapBytes returns the memory that the stamp alone keeps alive.
func (st Stamp) HeapBytes() int64 {
	if st.origin.moreTags == nil {
		return 0
	}
	return int64(unsafe.Sizeof(*st.origin)) + int64(cap(st.origin.moreTags))*int64(unsafe.Sizeof(noTag))
}

func (st *Stamp) hasTag(slot tagSlot) bool {
	return slices.Contains(st.tags[:], slot) || slices.Contains(st.origin.moreTags, slot)
}

// Current reports whether what st describes may be served at now. Read the
// clock before looking the entry up.
func (s *Scope) Current(st *Stamp, now mono.Time) bool {
	v := st.origin.view
	if int64(st.began) <= max(v.resetAt.Load(), s.clearedAt.Load()) || st.tags[0] != noTag && s.Fenced(st) {
		return false
	}
	opts := &s.bus.opts
	if s.strict.Load() {
		return v.registered.covers(now) && (!st.origin.unleased || now.Sub(st.began) < opts.MaxStaleness)
	}
	if !st.origin.unleased && v.confirmed.covers(now) {
		return true
	}
	if !v.partition.Down() {
		return now.Sub(st.began) < opts.MaxStaleness
	}
	since := st.began
	if !st.origin.unleased {
		since = max(since, s.bus.confirmedAt(v))
	}
	return now.Sub(since) < opts.OutageStaleness
}

// Fenced reports whether one of the stamp's tags was invalidated after its fetch began.
func (s *Scope) Fenced(st *Stamp) bool {
	if st.tags[0] == noTag {
		return false
	}
	fences, began := s.tagFences, int64(st.began)
	raised := func(slot tagSlot) int64 { return fences[slot%tagSlots].Load() }
	last := max(raised(everyTag), raised(st.tags[0]), raised(st.tags[1]), raised(st.tags[2]), raised(st.tags[3]))
	for _, slot := range st.origin.moreTags {
		last = max(last, raised(slot))
	}
	return began <= last
}

// TagsMovedSince reports whether any tag was invalidated after st's fetch began.
func (s *Scope) TagsMovedSince(st Stamp) bool {
	return s.opts.Tagged && int64(st.began) <= s.bus.fences.anyTag.Load()
}

// ConfirmedSince reports whether the key's partition has answered a heartbeat that was sent after t, and is still up.
func (s *Scope) ConfirmedSince(key remote.Key, t mono.Time) bool {
	v := s.bus.views[key.Target().Partition.Index]
	return !v.partition.Down() && s.bus.confirmedAt(v) > t
}

func (b *Bus) confirmedAt(v *view) mono.Time {
	return mono.Time(v.confirmed.until.Load()).Add(-b.opts.MaxStaleness)
}

// window is the time for which heartbeats have vouched without a break.
type window struct{ from, until atomic.Int64 }

// covers checks the start as well, for this schedule:
//
//	reader:    reads the clock after a lapse, finds an old entry
//	heartbeat: drops the entry, extends the window
//	reader:    checks the window
func (w *window) covers(now mono.Time) bool {
	return int64(now) < w.until.Load() && w.from.Load() < int64(now)
}

func (w *window) extend(until mono.Time) {
	if now := int64(mono.Now()); w.until.Load() <= now && until != mono.Never {
		w.from.Store(now)
	}
	w.until.Store(int64(until))
}

// tagSlots is the size of the table of tag fences. Tags that share a slot cost
// each other a read from Redis, which knows them apart.
const tagSlots = 1 << 14

// tagSlot is a place in that table.
type tagSlot uint16

const (
	noTag    tagSlot = iota // never raised
	everyTag                // stands for more tags than could be remembered
	firstTag
)

// fences outdate entries in bulk: an entry is served only if its fetch began after
// the fences of its partition, its cache and its tags.
type fences struct {
	mu     sync.Mutex
	latest atomic.Int64

	seed   maphash.Seed
	tags   *[tagSlots]atomic.Int64
	anyTag atomic.Int64
	// anyTagWritten leaves out second deletes.
	anyTagWritten atomic.Int64
}

// after returns a time from now on that is later than every fence so far and no
// later than any to come, even where the clock is coarse.
func (f *fences) after(now mono.Time) mono.Time { return max(now, mono.Time(f.latest.Load()+1)) }

func (f *fences) raise(fences ...*atomic.Int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	at := int64(f.after(mono.Now()))
	f.latest.Store(at)
	for _, fence := range fences {
		fence.Store(at)
	}
}

func (f *fences) enableTags() *[tagSlots]atomic.Int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tags == nil {
		f.seed, f.tags = maphash.MakeSeed(), new([tagSlots]atomic.Int64)
	}
	return f.tags
}

func (f *fences) slot(tag string) tagSlot {
	return max(firstTag, tagSlot(maphash.String(f.seed, tag)%tagSlots))
}

func (f *fences) raiseTag(item remote.Item) {
	f.mu.Lock()
	enabled := f.tags != nil
	f.mu.Unlock()
	if !enabled {
		return
	}
	slot := everyTag
	if item.Kind == remote.OneTag {
		slot = f.slot(item.Name)
	}
	if f.raise(&f.anyTag, &f.tags[slot]); !item.Second {
		f.anyTagWritten.Store(int64(mono.Now()))
	}
}

// apply carries out one invalidation on this node.
func (b *Bus) apply(item remote.Item) {
	switch item.Kind {
	case remote.OneKey:
		cache, text, _ := strings.Cut(item.Name, ":")
		if s := (*b.scopes.Load())[cache]; s != nil {
			s.opts.Listener.Drop(text, item.Second)
			b.waiters.Wake(item.Name)
		}
	case remote.OneCache:
		if s := (*b.scopes.Load())[item.Name]; s != nil {
			if b.fences.raise(&s.clearedAt); !item.Second {
				s.clearSettles.Store(int64(mono.Now().Add(s.opts.Reader.Delay)))
			}
			s.opts.Listener.Cleared()
		}
	case remote.OneTag, remote.EveryTag:
		b.fences.raiseTag(item)
	}
}
