package lock

import (
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/option"
)

// Limits on what a call is given.
const (
	// MaxNameBytes is the longest name of a lock.
	MaxNameBytes = 4096
	// MaxNames is the most names that AcquireAll takes.
	MaxNames = 1000
	// MinLease is the shortest lease.
	MinLease = 100 * time.Millisecond
)

var (
	// ErrHeld is returned by TryAcquire when another holds the lock or waits for it.
	ErrHeld = errors.New("the lock is held")
	// ErrLost says that a lock ended before its release, so another may have held it since.
	ErrLost = errors.New("the lock was lost")
	// ErrReleased is the cause of a released lock's context, and the error of a second Release.
	ErrReleased = errors.New("the lock was released")
	// ErrClosed is returned by a closed Locker, and is the cause of its locks' contexts.
	ErrClosed = errors.New("the locker is closed")
)

// Options configures a Locker. A zero field means its default.
type Options struct {
	// Lease is how long a lock outlives a holder that died. The default is 10 seconds.
	Lease time.Duration

	// FixedLease turns the watchdog off: a lock ends with its first lease.
	FixedLease bool

	// RedisTimeout is the longest wait for one reply, whatever the client's own
	// options. The default is a quarter of Lease, and at most one second.
	RedisTimeout time.Duration
}

func (o *Options) fillDefaults(problems *option.Problems) {
	option.Required(problems, "Lease", &o.Lease, 10*time.Second)
	if o.Lease > 0 && o.Lease < MinLease {
		problems.Add("Lease is %v, and must be at least %v (is a unit such as time.Second missing?)", o.Lease, MinLease)
	}
	option.WholeMillis(problems, "RedisTimeout", o.RedisTimeout)
	if o.Lease >= MinLease && o.RedisTimeout > o.Lease/2 {
		problems.Add("RedisTimeout is %v, and must be at most half of Lease (%v) to leave time for a renewal", o.RedisTimeout, o.Lease)
	}
	option.Required(problems, "RedisTimeout", &o.RedisTimeout, min(o.Lease/4, time.Second))
}

// trusted is how long after sending a request its lease is relied on. The rest
// allows for clocks that run at different rates, and for a late timer.
func (o *Options) trusted() time.Duration { return o.Lease - o.Lease/10 }
