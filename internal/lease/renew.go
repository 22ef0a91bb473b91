// Package lease holds what the cache's leases and the distributed lock share:
// renewal while something is held, and waking those who wait for it.
package lease

import (
	"sync"
	"time"
)

// Renewal repeats a function in the background. It costs a timer, and a
// goroutine only while the function runs.
type Renewal struct {
	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
	running sync.WaitGroup
}

// Renew calls renew one period from now, and again one period after the start
// of each call, until renew returns false or Stop is called. Calls never overlap.
func Renew(period time.Duration, renew func() (again bool)) *Renewal {
	r := &Renewal{}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running.Add(1)
	r.timer = time.AfterFunc(period, func() {
		began := time.Now()
		again := renew()
		r.mu.Lock()
		defer r.mu.Unlock()
		if again && !r.stopped {
			r.timer.Reset(period - time.Since(began))
			return
		}
		r.running.Done()
	})
	return r
}

// Stop ends the renewal without waiting for a call that is under way.
func (r *Renewal) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	if r.timer.Stop() {
		r.running.Done()
	}
}

// Wait returns once the renewal has ended and no call is under way.
func (r *Renewal) Wait() { r.running.Wait() }
