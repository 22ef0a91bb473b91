package consistency

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// lateMoment is a moment that is filled in once it has come.
type lateMoment struct{ at atomic.Int64 }

func (m *lateMoment) set() { m.at.Store(int64(now())) }

func (m *lateMoment) get() moment {
	if at := m.at.Load(); at != 0 {
		return moment(at)
	}
	return never
}

func (m *lateMoment) String() string {
	if m.get() == never {
		return "(not yet)"
	}
	return m.get().String()
}

// write is one call that invalidates.
type write struct {
	call  string
	node  int
	start moment

	returned lateMoment
	// taken is a moment by which Redis had it: when it returned nil, or else when
	// its node next had nothing pending.
	taken     lateMoment
	succeeded atomic.Bool // it returned nil
	retried   atomic.Bool // its node had something pending when it returned
}

func (w *write) String() string {
	return fmt.Sprintf("%s on node %d: started %v, returned %v (nil: %v), in Redis by %v",
		w.call, w.node, w.start, &w.returned, w.succeeded.Load(), &w.taken)
}

// reach is how a write names a row.
type reach string

const (
	byKey   reach = "key"
	byTag   reach = "tag"
	byCache reach = "cache"
)

// mark is a write in the history of one row.
type mark struct {
	*write
	reach reach
	// A load that began before cut is old. So is a Set that began before setCut,
	// which spares one that overlaps the write.
	cut, setCut moment
}

// maxMarks bounds a row's history. Forgetting a write can only spare a read.
const maxMarks = 32

// record notes that w is about to invalidate the row. Writes that Redis took
// before horizon are history: the latest by key stands for all before it.
func (r *row) record(w *write, how reach, cut, horizon moment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := mark{w, how, cut, cut}
	if r.setting != 0 {
		m.setCut = min(cut, r.setting)
	}
	for i, old := range slices.Backward(r.marks) {
		if old.reach == byKey && old.taken.get() < horizon {
			r.marks = slices.Delete(r.marks, 0, i)
			break
		}
	}
	if len(r.marks) == maxMarks {
		r.marks = slices.Delete(r.marks, maxMarks/2, maxMarks/2+1)
	}
	r.marks = append(r.marks, m)
}

// loss is a fault in which Redis loses what it was told after since.
type loss struct {
	since moment
	// rollback is set if older data comes back in its place.
	rollback bool
	over     lateMoment // Redis loses no more
	// recovered is a moment by which every node had reached Redis again.
	recovered lateMoment
}

// losses are the recent ones, oldest first.
type losses struct{ list atomic.Pointer[[]*loss] }

const keptLosses = 64

func (l *losses) all() []*loss {
	if list := l.list.Load(); list != nil {
		return *list
	}
	return nil
}

// add is called before the loss can be seen.
func (l *losses) add(since moment, rollback bool) *loss {
	next, old := &loss{since: since, rollback: rollback}, l.all()
	list := append(slices.Clone(old[max(0, len(old)-keptLosses):]), next)
	l.list.Store(&list)
	return next
}

// effectOn returns by when w was enforced again, or zero if no rollback can have
// undone it, and whether Redis may have forgotten its settle time.
func (l *losses) effectOn(w *write, delay time.Duration) (restored moment, unsettled bool) {
	taken := w.taken.get()
	for _, lost := range slices.Backward(l.all()) {
		if lost.over.get() < w.start {
			break
		}
		unsettled = unsettled || lost.since < taken+delay+rounding
		if lost.rollback && lost.since < taken {
			restored = max(restored, lost.recovered.get())
		}
	}
	return restored, unsettled
}

// journal keeps the latest faults and log lines, for the report of a violation.
type journal struct {
	mu    sync.Mutex
	lines []string
}

const journalLines = 40

func (j *journal) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines[max(0, len(j.lines)-journalLines):], fmt.Sprintf("%v ", now())+fmt.Sprintf(format, args...))
}

// Write takes one line of a node's log.
func (j *journal) Write(line []byte) (int, error) {
	j.note("%s", line[:len(line)-1])
	return len(line), nil
}

func (j *journal) recent() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.lines)
}
