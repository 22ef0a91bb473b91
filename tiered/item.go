package tiered

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/shape"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/remote"
)

// item is a value as this process holds it. The value has always been through
// the codec, so that it is the same on every node and from either tier.
type item[V any] struct {
	stamp invalidate.Stamp
	// Until plain, a hit takes no more than copying the value.
	plain mono.Time
	more  *more // nil for most values, which keeps the entry small
	value V
}

type more struct {
	refresh  atomic.Int64
	fresh    mono.Time
	keep     mono.Time
	failures atomic.Int32
	missing  bool // the row does not exist
	standIn  bool // expired, and served while a failed loader backs off
	fromSet  bool
}

func (it *item[V]) expired(now mono.Time) bool {
	return now >= it.plain && (it.more == nil || now >= it.more.fresh)
}

// keep returns until when the item may stand in for a failing loader.
func (it *item[V]) keep() mono.Time {
	if it.more == nil {
		return it.plain
	}
	return it.more.keep
}

// content is what an item is made of.
type content[V any] struct {
	value   V
	tags    []string
	life    remote.Lifetime
	missing bool
	standIn bool
	fromSet bool
}

// setItem makes ct the flight's result.
func (c *Cache[K, V]) setItem(f *flight[K, V], ct *content[V], leased bool) {
	f.item = item[V]{stamp: c.scope.Describe(f.stamp, ct.tags, leased), plain: ct.life.Fresh, value: ct.value}
	refreshes := c.opts.RefreshAfter > 0 && !ct.missing && !ct.standIn
	if refreshes || ct.missing || ct.standIn || ct.fromSet || ct.life.Keep > ct.life.Fresh {
		f.item.more = &more{fresh: ct.life.Fresh, keep: ct.life.Keep, missing: ct.missing, standIn: ct.standIn, fromSet: ct.fromSet}
		if !refreshes {
			ct.life.Refresh = mono.Never
		}
		f.item.more.refresh.Store(int64(ct.life.Refresh))
		if f.item.plain = min(ct.life.Fresh, ct.life.Refresh); ct.missing || ct.standIn {
			f.item.plain = 0
		}
	}
}

func (c *Cache[K, V]) heapBytesOf(it *item[V]) int64 {
	bytes := c.sizeOf(&it.value) + it.stamp.HeapBytes()
	if it.more != nil {
		bytes += int64(unsafe.Sizeof(*it.more))
	}
	return bytes
}

// decode reads the entry that Redis returned. It reports false for bytes that
// are damaged or foreign, and for an expired value that may not stand in here.
func (c *Cache[K, V]) decode(op *remote.Op) (ct content[V], ok bool) {
	entry, life, expired, err := op.Found()
	if err != nil || expired && c.opts.StaleIfError == 0 {
		return ct, false
	}
	ct = content[V]{
		tags:    entry.Tags,
		life:    life,
		missing: entry.Content == remote.Missing,
		standIn: expired,
		fromSet: entry.Since == remote.Forever,
	}
	if expired {
		ct.life.Fresh = min(life.Refresh, life.Keep)
	}
	if !ct.missing {
		defer func() { _ = recover() }() // a codec's panic leaves ok false
		ct.value, err = c.decodePayload(entry.Payload, op.FoundBytes())
	}
	return ct, err == nil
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
	entry    []byte // nil if the value is not to be cached
	tooLarge error
	err      error
}

func (c *Cache[K, V]) encode(key K, value V) (e encoded[V]) {
	if c.opts.Tags != nil {
		e.tags = c.opts.Tags(key, value)
	}
	entry, err := remote.StartEntry(remote.Value, e.tags, int(c.sizeHint.Load()))
	start := len(entry)
	if err == nil {
		entry, err = c.opts.Codec.Append(entry, value)
	}
	if err == nil {
		e.value, err = c.decodePayload(entry[start:], cap(entry))
	}
	if err != nil {
		return encoded[V]{err: fmt.Errorf("tiercache: cache %q cannot hold this value: %w", c.name, err)}
	}
	size := len(entry) - start
	if size > c.opts.MaxValueBytes {
		e.tooLarge = fmt.Errorf("%w: %d bytes in cache %q, whose limit is %d", ErrTooLarge, size, c.name, c.opts.MaxValueBytes)
		return e
	}
	// Much spare room would keep a large value from being decoded in place.
	c.sizeHint.Store(int64(size + min(size/8, 128+size/64)))
	if ttl := c.ttlOf(key, value); ttl > 0 {
		e.entry, e.life = entry, c.lifetime(ttl, c.opts.RefreshAfter, c.opts.StaleIfError)
	}
	return e
}

func (c *Cache[K, V]) encodeMissing() (e encoded[V]) {
	e.missing = true
	if ttl := c.opts.NotFoundTTL; ttl > 0 {
		e.entry, e.err = remote.StartEntry(remote.Missing, nil, 0)
		e.life = c.lifetime(ttl, 0, 0)
	}
	return e
}

func (c *Cache[K, V]) ttlOf(key K, value V) time.Duration {
	if c.opts.TTLFunc == nil {
		return c.opts.TTL
	}
	switch ttl := c.opts.TTLFunc(key, value); ttl {
	case 0:
		return c.opts.TTL
	case Off:
		return forever
	default:
		return ttl
	}
}

// lifetime leaves Refresh zero if there is none, so that a node which does
// refresh finds the value due.
func (c *Cache[K, V]) lifetime(ttl, refreshAfter, standIn time.Duration) (life remote.Lifetime) {
	now, cut := mono.Now(), c.opts.Jitter*rand.Float64()
	after := func(d time.Duration) mono.Time {
		if d == forever {
			return mono.Never
		}
		return now.Add(d - time.Duration(cut*float64(d)))
	}
	life.Fresh = after(ttl)
	life.Keep = life.Fresh.Add(standIn)
	if refreshAfter > 0 {
		life.Refresh = after(refreshAfter)
	}
	return life
}

// copierFor returns how a hit is copied, or nil if assignment will do.
func copierFor[K comparable, V any](opts Options[K, V]) func(*V) V {
	if opts.ShareValues {
		return nil
	}
	if cloner, ok := opts.Codec.(codec.Cloner[V]); ok {
		return func(v *V) V { return cloner.Clone(*v) }
	}
	if copyValue, ok := shape.Copier[V](); ok {
		return copyValue
	}
	return func(v *V) V {
		data, err := opts.Codec.Append(nil, *v)
		var duplicate V
		if err == nil {
			duplicate, err = opts.Codec.Decode(data)
		}
		if err != nil {
			panic(fmt.Errorf("tiercache: codec %q cannot copy a value that it decoded: %w", opts.Codec.Name(), err))
		}
		return duplicate
	}
}
