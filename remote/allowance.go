package remote

import "sync/atomic"

const (
	fullAllowance = 512 << 10
	// Halvings in all, and for each timeout.
	mostHalvings, halvingsPerTimeout = 8, 3
)

// allowance is how many bytes one round trip may carry. It shrinks after a
// timeout and grows back with each reply, or on a thin link a retry of the same
// large batch would time out for ever. The zero value is the full allowance.
type allowance struct{ halvings atomic.Int32 }

func (a *allowance) bytes() int { return fullAllowance >> a.halvings.Load() }

func (a *allowance) shrink() {
	a.halvings.Store(min(a.halvings.Load()+halvingsPerTimeout, mostHalvings))
}

func (a *allowance) grow() {
	if n := a.halvings.Load(); n > 0 {
		a.halvings.CompareAndSwap(n, n-1)
	}
}
