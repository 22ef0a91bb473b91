package remote

import "time"

// Reader is what one cache accepts. Its limits also apply to entries that
// another build stored with longer ones.
type Reader struct {
	// Fingerprint stands for the value's type. An entry with another is not
	// read, and invalidations reach it all the same.
	Fingerprint uint64
	// TTL and NotFoundTTL are the longest lives of a value and of a missing row.
	TTL, NotFoundTTL time.Duration
	// RefreshAfter is the age at which a value is due for a refresh, or 0 for never.
	RefreshAfter time.Duration
	// StandIn is how long an expired value may stand in for a failing loader.
	StandIn time.Duration
	// Delay is the double-delete delay, by which the entry of a Set is dated.
	Delay time.Duration
}

// fence is the last invalidation of a tag or a cache. It outdates what was
// stamped before seq, and ends at settle what was loaded before settle.
type fence struct{ seq, settle int64 }

// question is all that a verdict depends on beside the entry.
type question struct {
	action   Action
	reader   *Reader
	rejected uint64 // the ID of an entry that the caller could not use
	token    string // of the lease that the caller has tried to take
	epoch    string
	now      int64
	settle   int64   // of the key's last write, if the entry is under a side key
	cleared  fence   // the cache's
	tags     []fence // those of the entry's tags
}

// verdict is what an entry means to a reader. Times are the server's, or Forever.
type verdict struct {
	// status is Hit, Granted, HeldByOther or Absent.
	status Status
	// usable is set if the value may be served or stand in, so that a lease leaves it in place.
	usable, standsIn     bool
	refresh, fresh, keep int64
	// settles is when a load that begins now has to end, because of a recent write.
	settles int64
	// foreignUntil is set if another build's entry is to be left in place until then.
	foreignUntil int64
}

// decide has all the rules for an entry. A key with none has the zero Entry.
func decide(e *Entry, q *question) verdict {
	v := verdict{status: Absent, settles: q.firstSettle(q.now)}
	for _, settle := range [...]int64{e.SettleAt, q.settle} {
		if settle > q.now {
			v.settles = min(v.settles, settle)
		}
	}
	if e.Epoch != q.epoch {
		return v
	}

	if e.Content != Nothing && e.Fingerprint != q.reader.Fingerprint && q.passes(e.Stamp) {
		if until := min(e.FreshUntil, q.reader.storedAt(e, q.now)+deployMillis); until > q.now {
			v.foreignUntil = until
			return v
		}
	}

	backsOff := false
	if e.Content != Nothing && e.Fingerprint == q.reader.Fingerprint && e.id() != q.rejected && q.passes(e.Stamp) {
		v.refresh, v.fresh, v.keep = q.reader.limit(e, q.now)
		ends := q.firstSettle(e.Since)
		v.fresh, v.keep = min(v.fresh, ends), min(v.keep, ends)
		v.usable = v.keep > q.now
		// After a failed load, RefreshAt is the time of the next attempt.
		backsOff = v.usable && e.Failures > 0 && e.RefreshAt > q.now
	}
	// A lease that ends too far ahead was written by another master's clock.
	leased := e.LeasedUntil > q.now && e.LeasedUntil <= q.now+2*leaseMillis && e.leaseStamp >= q.cleared.seq

	switch {
	case leased && e.token == q.token:
		v.status = Granted
	case q.action == Reload:
	case v.usable && v.fresh > q.now && (q.action != Refresh || v.refresh > q.now):
		v.status = Hit
	case q.action == Peek:
	case backsOff:
		v.status, v.standsIn, v.fresh = Hit, true, min(e.RefreshAt, v.keep)
	case leased:
		v.status = HeldByOther
	}
	return v
}

// passes reports whether what has this stamp was loaded after each fence was raised.
func (q *question) passes(stamp int64) bool {
	for _, f := range q.tags {
		if stamp < f.seq {
			return false
		}
	}
	return stamp >= q.cleared.seq
}

// firstSettle returns the first of the fences' settle times after since, or Forever.
func (q *question) firstSettle(since int64) int64 {
	first := int64(Forever)
	if q.cleared.settle > since {
		first = q.cleared.settle
	}
	for _, f := range q.tags {
		if f.settle > since {
			first = min(first, f.settle)
		}
	}
	return first
}

// limit returns the entry's own moments, or the reader's where those come first.
func (r *Reader) limit(e *Entry, now int64) (refresh, fresh, keep int64) {
	stored, ttl := r.storedAt(e, now), r.TTL
	if e.Content == Missing {
		ttl = r.NotFoundTTL
	}
	fresh = min(e.FreshUntil, stored+ceilMillis(ttl))
	keep = min(e.KeepUntil, fresh+ceilMillis(r.StandIn))
	switch {
	case r.RefreshAfter == 0 || e.Content == Missing:
		return Forever, fresh, keep
	case e.Failures > 0:
		return e.RefreshAt, fresh, keep
	default:
		return min(e.RefreshAt, stored+ceilMillis(r.RefreshAfter)), fresh, keep
	}
}

// storedAt returns about when the entry was stored.
func (r *Reader) storedAt(e *Entry, now int64) int64 {
	if e.Since == Forever {
		return min(e.SettleAt-ceilMillis(r.Delay), now)
	}
	return min(max(e.Since, e.SettleAt), now)
}
