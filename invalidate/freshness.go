package invalidate

import (
	"hash/maphash"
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
	born   mono.Time
	origin *origin
}

// origin is shared by all untagged entries of a partition.
type origin struct {
	view *view
	// unleased is set if Redis did not vouch for the value, which therefore no
	// confirmation extends.
	unleased bool
	tags     []*atomic.Int64
}

// Stamp marks the start of a fetch. Take it before the fetch is sent.
func (s *Scope) Stamp(key remote.Key) Stamp {
	return Stamp{s.bus.fences.now(), &s.bus.views[key.Partition().Index].leased}
}

// Describe completes a stamp with what the fetch found out.
func (s *Scope) Describe(st Stamp, tags []string, leased bool) Stamp {
	v := st.origin.view
	unleased := !leased && !s.bus.localOnly
	switch {
	case len(tags) > 0 && s.opts.Tagged:
		st.origin = &origin{v, unleased, s.bus.fences.forTags(tags)}
	case unleased:
		st.origin = &v.unleased
	}
	return st
}

// HeapBytes returns the memory that the stamp alone keeps alive.
func (st Stamp) HeapBytes() int64 {
	if st.origin.tags == nil {
		return 0
	}
	return int64(unsafe.Sizeof(*st.origin)) + int64(cap(st.origin.tags))*int64(unsafe.Sizeof(st.origin))
}

// Current reports whether what st describes may be served at now. Read the
// clock before looking the entry up.
func (s *Scope) Current(st Stamp, now mono.Time) bool {
	v := st.origin.view
	if int64(st.born) <= max(v.resetAt.Load(), s.clearedAt.Load()) || st.Fenced() {
		return false
	}
	opts := &s.bus.opts
	if s.strict.Load() {
		return v.registered.covers(now) && (!st.origin.unleased || now.Sub(st.born) < opts.MaxStaleness)
	}
	if !st.origin.unleased && v.confirmed.covers(now) {
		return true
	}
	if !v.partition.Down() {
		return now.Sub(st.born) < opts.MaxStaleness
	}
	since := st.born
	if !st.origin.unleased {
		since = max(since, s.bus.confirmedAt(v))
	}
	return now.Sub(since) < opts.OutageStaleness
}

// Fenced reports whether one of the stamp's tags was invalidated after its fetch began.
func (st Stamp) Fenced() bool {
	for _, tag := range st.origin.tags {
		if int64(st.born) <= tag.Load() {
			return true
		}
	}
	return false
}

// TagsMovedSince reports whether any tag was invalidated after st's fetch began.
func (s *Scope) TagsMovedSince(st Stamp) bool {
	return s.opts.Tagged && int64(st.born) <= s.bus.fences.anyTag.Load()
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
	if now := int64(mono.Now()); w.until.Load() <= now {
		w.from.Store(now)
	}
	w.until.Store(int64(until))
}

// tagSlots is the size of the table of tag fences. Tags that share a slot cost
// each other a read from Redis, which knows them apart.
const tagSlots = 1 << 14

// fences outdate entries in bulk: an entry is served only if it was born after
// the fences of its partition, its cache and its tags.
type fences struct {
	mu     sync.Mutex
	latest atomic.Int64

	seed     maphash.Seed
	tags     *[tagSlots]atomic.Int64
	everyTag atomic.Int64
	anyTag   atomic.Int64
}

// now is later than every fence so far and no later than any to come, even
// where the clock is coarse.
func (f *fences) now() mono.Time { return max(mono.Now(), mono.Time(f.latest.Load()+1)) }

func (f *fences) raise(fences ...*atomic.Int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	at := int64(f.now())
	f.latest.Store(at)
	for _, fence := range fences {
		fence.Store(at)
	}
}

func (f *fences) enableTags() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tags == nil {
		f.seed, f.tags = maphash.MakeSeed(), new([tagSlots]atomic.Int64)
	}
}

func (f *fences) slot(tag string) *atomic.Int64 { return &f.tags[maphash.String(f.seed, tag)%tagSlots] }

func (f *fences) forTags(tags []string) []*atomic.Int64 {
	slots := append(make([]*atomic.Int64, 0, 1+len(tags)), &f.everyTag)
	for _, tag := range tags {
		slots = append(slots, f.slot(tag))
	}
	return slots
}

func (f *fences) raiseTag(tag string) {
	f.mu.Lock()
	enabled := f.tags != nil
	f.mu.Unlock()
	if enabled {
		f.raise(&f.anyTag, f.slot(tag))
	}
}

// apply carries out one invalidation on this node.
func (b *Bus) apply(item remote.Item) {
	switch item.Reach {
	case remote.OneKey:
		cache, text, _ := strings.Cut(item.Name, ":")
		if s := (*b.scopes.Load())[cache]; s != nil {
			if !item.Second {
				s.writtenAt.Store(int64(mono.Now()))
			}
			s.opts.Listener.Drop(text, item.Second)
			b.waiters.Wake(item.Name)
		}
	case remote.OneCache:
		if s := (*b.scopes.Load())[item.Name]; s != nil {
			b.fences.raise(&s.clearedAt)
			s.opts.Listener.Cleared()
		}
	case remote.OneTag:
		b.fences.raiseTag(item.Name)
	case remote.EveryTag:
		b.fences.raise(&b.fences.anyTag, &b.fences.everyTag)
	}
}
