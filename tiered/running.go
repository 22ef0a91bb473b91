package tiered

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

// running is the loads of one cache whose loaders have yet to return. It renews
// their leases, and gives up on those that outlast LoadTimeout or the cache,
// since a loader may ignore its context. One timer serves all: most loads end
// long before it concerns them.
type running struct {
	mu     sync.Mutex
	loads  []*supervised
	timer  *time.Timer
	due    mono.Time // zero unless the timer is set
	closed bool
}

// supervised is a load as running sees it.
type supervised struct {
	job      job
	deadline mono.Time
	renewal  mono.Time // Never while a renewal is under way, or if none is needed
	place    int       // in running.loads, or -1 once it has left
}

// job is what running does to a load. Each call gets a goroutine.
type job interface {
	// renew reports whether any lease is left to renew.
	renew() bool
	giveUp()
}

// add reports false if the cache has closed.
func (r *running) add(s *supervised) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return false
	}
	s.place, r.loads = len(r.loads), append(r.loads, s)
	r.schedule(s)
	return true
}

// claim reports whether the load's outcome is the caller's to pass on. If not,
// it has been given up on.
func (r *running) claim(s *supervised) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.place < 0 {
		return false
	}
	r.remove(s)
	return true
}

func (r *running) remove(s *supervised) {
	last := len(r.loads) - 1
	moved := r.loads[last]
	r.loads[s.place], moved.place = moved, s.place
	r.loads[last], r.loads, s.place = nil, r.loads[:last], -1
}

func (r *running) schedule(s *supervised) {
	due := min(s.deadline, s.renewal)
	if due == mono.Never || r.due != 0 && r.due <= due {
		return
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.due, r.timer = due, time.AfterFunc(due.Sub(mono.Now()), r.check)
}

func (r *running) check() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := mono.Now()
	r.due = 0
	// Backwards, since removing a load moves the last one into its place.
	for i := len(r.loads) - 1; i >= 0; i-- {
		s := r.loads[i]
		if s.deadline <= now {
			r.remove(s)
			go s.job.giveUp()
			continue
		}
		if s.renewal <= now+renewalSlack {
			s.renewal = mono.Never
			go r.renew(s, now)
		}
		r.schedule(s)
	}
}

// renewalSlack lets renewals that fall due together share a round trip.
const renewalSlack = mono.Time(renewalPeriod / 16)

func (r *running) renew(s *supervised, began mono.Time) {
	again := s.job.renew()
	r.mu.Lock()
	defer r.mu.Unlock()
	if again && s.place >= 0 {
		s.renewal = began.Add(renewalPeriod)
		r.schedule(s)
	}
}

func (r *running) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.loads {
		s.place = -1
		go s.job.giveUp()
	}
	if r.timer != nil {
		r.timer.Stop()
	}
	r.loads, r.closed = nil, true
}
