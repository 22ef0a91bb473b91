package remote

import "sync/atomic"

// forecast is what a table's last reads say of its next. An update can be lost
// to a concurrent one, which a forecast can bear.
type forecast struct {
	absent     atomic.Int64 // the share of reads that found no key, out of whole
	entryBytes atomic.Int64
	largest    atomic.Int64 // of all values so far, or 0 before the first
}

const whole = 1024

// expectsAbsence reports whether to send a lease ahead of the read. That saves
// a miss a round trip, and costs a hit a command. In a batch, round trips are
// shared and commands are not.
func (f *forecast) expectsAbsence(batch int) bool {
	if batch <= 2 {
		return f.absent.Load() > whole/10
	}
	return f.absent.Load() > whole/2
}

func (f *forecast) noteAbsence(absent bool) {
	if old := f.absent.Load(); absent {
		f.absent.Store(old + (whole-old)/16)
	} else if old >= 16 {
		f.absent.Store(old - old/16)
	}
}

// noteSize follows growth at once, since the size bounds that of a reply.
func (f *forecast) noteSize(entryBytes int) {
	size := int64(entryBytes)
	if size > max(HeaderBytes, f.largest.Load()) {
		f.largest.Store(size)
	}
	if old := f.entryBytes.Load(); size > old {
		f.entryBytes.Store(size)
	} else if size < old/2 {
		f.entryBytes.Store(old - old/8)
	}
}
