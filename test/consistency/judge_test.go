package consistency

import (
	"fmt"
	"strings"
	"time"
)

// promise is the number of one of the promises P1 to P9.
type promise int

const (
	noStaleFill promise = iota + 1
	readYourWrites
	boundedStaleness
	zeroStaleness
	oneLoad
	readsOutliveRedis
	noLostInvalidation
	writesSettle
	oneValue
	promiseCount
	truthfulAudit // not a promise, but judged as one
)

func (p promise) String() string {
	if p == truthfulAudit {
		return "The audit"
	}
	return fmt.Sprintf("P%d", int(p))
}

// rounding allows for Redis keeping settle times in whole milliseconds.
const rounding = 3 * time.Millisecond

// read is the outcome of one call for one key.
type read struct {
	call       string
	node       int
	start, end moment
	value      value
	found      bool
}

func (rd *read) String() string {
	result := "not found"
	if rd.found {
		result = rd.value.String()
	}
	return fmt.Sprintf("%s on node %d from %v to %v gave %s", rd.call, rd.node, rd.start, rd.end, result)
}

// judge holds reads against the writes before them. Each rule compares recorded
// moments that err on the side of the cache, so a slow machine breaks none.
type judge struct {
	staleness time.Duration
	losses    losses
}

// verdict has a bit for each promise that bound a read, and says which it broke.
type verdict struct {
	bound  uint
	broken promise
	detail string
}

func (j *judge) check(r *row, rd *read) (v verdict) {
	if rd.found {
		v.bound = 1 << oneValue
		if !rd.value.belongsTo(r) {
			v.broken, v.detail = oneValue, fmt.Sprintf("%v for %v, with the seal %v", rd, r, rd.value.Seal)
			return v
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.marks {
		m := &r.marks[i]
		if !rd.found && !r.reachesMissing(m) {
			continue
		}
		restored, unsettled := j.losses.effectOn(m.write, r.table.delay())
		apply := func(p promise, kept bool) {
			v.bound |= 1 << p
			if !kept && v.broken == 0 {
				v.broken, v.detail = p, r.describe(rd, m)
			}
		}
		if p := j.inForce(r.table, m, rd, restored); p != 0 {
			apply(p, !r.isOld(rd, m))
		}
		if !unsettled && r.hasSettled(rd, m) {
			apply(writesSettle, r.began(rd) >= m.cut+r.table.delay()-rounding)
		}
	}
	return v
}

// inForce returns the promise by which rd must see the write, if there is one.
func (j *judge) inForce(t *table, m *mark, rd *read, restored moment) promise {
	returned := m.returned.get() < rd.start
	bound, usual := j.staleness, boundedStaleness
	if rd.node == observer {
		bound, usual = 0, noStaleFill
	}
	switch {
	case returned && m.node == rd.node:
		return readYourWrites
	case max(m.taken.get(), restored)+bound < rd.start:
		if restored != 0 || m.retried.Load() {
			return noLostInvalidation
		}
		return usual
	case returned && restored == 0 && t.options.WaitForPeers && m.succeeded.Load():
		return zeroStaleness
	}
	return 0
}

// began returns when the load behind rd began. "Not found" does not say, and is
// credited to the latest load that found nothing.
func (r *row) began(rd *read) moment {
	if rd.found {
		return rd.value.Began
	}
	return r.lastMissing
}

func (r *row) isOld(rd *read, m *mark) bool {
	if rd.value.FromSet {
		return rd.value.Began < m.setCut
	}
	return r.began(rd) < m.cut
}

// reachesMissing reports whether the write invalidates a "not found". That has no
// tags, and a guard may go on giving it until a write names the inserted row.
func (r *row) reachesMissing(m *mark) bool {
	if r.table.guarded {
		return m.reach == byKey && r.states[len(r.states)-1].exists && r.inserted < m.cut
	}
	return m.reach != byTag
}

// hasSettled reports whether what rd got would be gone, had it been loaded within
// the write's delay. A further write, or a late copy of this one, starts the delay
// again at any time up to the load.
func (r *row) hasSettled(rd *read, m *mark) bool {
	delay := r.table.delay()
	if delay == 0 || rd.value.FromSet {
		return false
	}
	return max(m.taken.get(), min(r.began(rd), m.cut+delay))+delay+rounding < rd.start
}

func (r *row) describe(rd *read, broken *mark) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%v: %v\n", r, rd)
	if !rd.found {
		fmt.Fprintf(&text, "the last load to find no row began at %v, and it was inserted at %v\n", r.lastMissing, r.inserted)
	}
	return text.String() + r.history(broken)
}

// history lists the row's writes, with an arrow at one. It needs the row's lock.
func (r *row) history(broken *mark) string {
	var text strings.Builder
	for i := range r.marks {
		m, arrow := &r.marks[i], "  "
		if m == broken {
			arrow = "=>"
		}
		fmt.Fprintf(&text, "%s at %v by %s, %v\n", arrow, m.cut, m.reach, m.write)
	}
	return text.String()
}
