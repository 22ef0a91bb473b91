package tiered

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/shape"
	"github.com/tiercache/tiercache/remote"
)

// takeFound makes the value that Redis returned the flight's result. It reports
// false for one that this cache cannot use, which the next read then passes over.
func (c *Cache[K, V]) takeFound(f *flight[K, V]) bool {
	found := &f.op.Value
	ct := content[V]{tags: found.Tags, life: f.op.Life, missing: found.Missing, standsIn: found.StandsIn, fromSet: found.FromSet}
	if found.Missing {
		ct.digests = string(found.Payload)
	} else if !c.decode(f.key, found, &ct) {
		f.rejected = found.ID
		return false
	}
	f.item = c.newItem(f, &ct, true)
	return true
}

// decode applies what only the decoded value can tell: its own lifetime and its tags.
func (c *Cache[K, V]) decode(key K, found *remote.Found, ct *content[V]) (usable bool) {
	var err error
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the codec, TTLFunc or Tags panicked: %v", value)
		}
		if err != nil {
			c.noteUnreadable(err)
		}
	}()
	ct.payload = found.Payload
	if ct.value, err = c.decodePayload(found.Payload, found.BufferBytes); err != nil {
		return false
	}
	if c.opts.TTLFunc != nil && !c.ttlNeedsOriginal.Load() && !ct.standsIn {
		// TTLFunc may count from now, as in "until the token expires". So only an
		// entry with more than that left was stored with a longer lifetime.
		if now, ttl := mono.Now(), c.opts.TTLFunc(key, ct.value); ct.life.Fresh > now.Add(ttl) {
			ct.life.Fresh = found.Stored.Add(ttl)
			if ct.life.Keep = min(ct.life.Keep, ct.life.Fresh.Add(c.opts.StaleIfError)); ct.life.Fresh <= now {
				return false
			}
		}
	}
	// Our invalidations would miss a value that another build stored without one of our tags.
	return c.opts.Tags == nil || len(lacking(found.Tags, c.opts.Tags(key, ct.value))) == 0
}

func (c *Cache[K, V]) noteUnreadable(err error) {
	if c.counters.unreadable.Add() {
		c.warn("an entry in Redis cannot be read, and counts as a miss", err)
	}
}

// lacking returns the wanted tags that are not among tags.
func lacking(tags, wanted []string) []string {
	if slices.Equal(tags, wanted) {
		return nil
	}
	sorted := slices.Sorted(slices.Values(tags))
	return slices.DeleteFunc(slices.Clone(wanted), func(tag string) bool {
		_, found := slices.BinarySearch(sorted, tag)
		return found
	})
}

// decodePayload lets the value point into a payload that is nearly all of its
// allocation. Nothing changes a payload once it is written.
func (c *Cache[K, V]) decodePayload(payload []byte, allocated int) (V, error) {
	if c.borrower != nil && shape.Fills(len(payload), allocated) {
		return c.borrower.Borrow(payload)
	}
	return c.opts.Codec.Decode(payload)
}

// encoded is a value on its way to Redis.
type encoded[V any] struct {
	content[V]
	entry       []byte // nil if the value is not to be cached
	uncacheable error  // why not, unless an option says so
	unshared    bool   // the result is for the loader's caller alone
	err         error
}

func (c *Cache[K, V]) encode(key K, value V) (e encoded[V]) {
	if e.life.Settles = mono.Never; c.opts.Tags != nil {
		e.tags = c.opts.Tags(key, value)
	}
	entry, err := remote.StartEntry(remote.Value, e.tags, int(c.sizeHint.Load()))
	if err != nil {
		return encoded[V]{err: c.cannotHold(err)}
	}
	start := len(entry)
	if entry, err = c.opts.Codec.Append(entry, value); err == nil {
		e.payload = entry[start:]
		e.value, err = c.decodePayload(e.payload, cap(entry))
	}
	if err != nil {
		// There is no way to copy it either.
		e.value, e.unshared, e.uncacheable = value, true, c.cannotHold(err)
		return e
	}
	if c.opts.Tags != nil {
		// Readers know only the decoded value, in which a field may be left out.
		if extra := lacking(e.tags, c.opts.Tags(key, e.value)); len(extra) > 0 {
			payload := entry[start:]
			e.tags = slices.Concat(e.tags, extra)
			if entry, err = remote.StartEntry(remote.Value, e.tags, len(payload)); err != nil {
				return encoded[V]{err: c.cannotHold(err)}
			}
			start, entry = len(entry), append(entry, payload...)
		}
	}
	size := len(entry) - start
	if size > c.opts.MaxValueBytes {
		e.uncacheable = fmt.Errorf("%w: %d bytes in cache %q, whose limit is %d", ErrTooLarge, size, c.name, c.opts.MaxValueBytes)
		return e
	}
	// Much spare room would keep a large value from being decoded in place.
	c.sizeHint.Store(int64(size + min(size/8, 128+size/64)))
	if ttl := c.ttlOf(key, value, e.value); ttl > 0 {
		e.entry, e.life = entry, c.lifetime(ttl, c.opts.RefreshAfter, c.opts.StaleIfError)
	}
	return e
}

func (c *Cache[K, V]) cannotHold(err error) error {
	return fmt.Errorf("tiercache: cache %q cannot hold this value: %w", c.name, err)
}

// encodeMissing takes the loader's error, or nil.
func (c *Cache[K, V]) encodeMissing(cause error) (e encoded[V]) {
	e.life.Settles, e.missing, e.digests = mono.Never, true, string(appendDigests(nil, cause))
	if ttl := c.opts.NotFoundTTL; ttl > 0 {
		e.entry, e.err = remote.StartEntry(remote.Missing, nil, len(e.digests))
		e.entry, e.life = append(e.entry, e.digests...), c.lifetime(ttl, 0, 0)
	}
	return e
}

// ttlOf takes a value as it was loaded, and as readers will decode it.
func (c *Cache[K, V]) ttlOf(key K, original, decoded V) time.Duration {
	if c.opts.TTLFunc == nil {
		return c.opts.TTL
	}
	ttl := c.opts.TTLFunc(key, original)
	if ttl > 0 && c.opts.TTLFunc(key, decoded) < ttl/2 {
		c.ttlNeedsOriginal.Store(true)
	}
	return ttl
}

// lifetime cuts all of its times by one random share.
func (c *Cache[K, V]) lifetime(ttl, refreshAfter, standIn time.Duration) remote.Lifetime {
	now, cut := mono.Now(), c.opts.Jitter*rand.Float64()
	after := func(d time.Duration) mono.Time {
		if d == Forever {
			return mono.Never
		}
		return now.Add(d - time.Duration(cut*float64(d)))
	}
	fresh := after(ttl)
	return remote.Lifetime{Refresh: after(cmp.Or(refreshAfter, Forever)), Fresh: fresh, Keep: fresh.Add(standIn), Settles: mono.Never}
}
