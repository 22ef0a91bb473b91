package tiered

import (
	"fmt"
	"sync/atomic"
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
	// Until fastUntil, a hit takes no more than copying the value.
	fastUntil mono.Time
	extras    *extras // nil for most values, which keeps the entry small
	value     V
}

type extras struct {
	refresh  atomic.Int64
	fresh    mono.Time
	keep     mono.Time
	payload  string // the digests of the loader's error if missing, or else the encoded value if the codec converts
	failures atomic.Int32
	missing  bool // the row does not exist
	standsIn bool // expired, and served while a failed loader backs off
	fromSet  bool
}

func (it *item[V]) expired(now mono.Time) bool {
	return now >= it.fastUntil && (it.extras == nil || now >= it.extras.fresh)
}

func (it *item[V]) missing() bool  { return it.extras != nil && it.extras.missing }
func (it *item[V]) standsIn() bool { return it.extras != nil && it.extras.standsIn }

// keep returns until when the item may stand in for a failing loader.
func (it *item[V]) keep() mono.Time {
	if it.extras == nil {
		return it.fastUntil
	}
	return it.extras.keep
}

// content is what an item is made of.
type content[V any] struct {
	value    V
	payload  []byte // value, encoded
	tags     []string
	life     remote.Lifetime
	digests  string
	missing  bool
	standsIn bool
	fromSet  bool
}

// newItem returns ct as the result of a flight.
func (c *Cache[K, V]) newItem(f *flight[K, V], ct *content[V], leased bool) item[V] {
	it := item[V]{stamp: c.scope.Describe(f.stamp, ct.tags, leased), fastUntil: ct.life.Fresh, value: ct.value}
	refreshes := ct.life.Refresh != mono.Never && !ct.standsIn
	if refreshes || c.converts || ct.missing || ct.standsIn || ct.fromSet || ct.life.Keep > ct.life.Fresh {
		it.extras = &extras{fresh: ct.life.Fresh, keep: ct.life.Keep, payload: ct.digests, missing: ct.missing, standsIn: ct.standsIn, fromSet: ct.fromSet}
		if !refreshes {
			ct.life.Refresh = mono.Never
		}
		it.extras.refresh.Store(int64(ct.life.Refresh))
		if it.fastUntil = min(ct.life.Fresh, ct.life.Refresh); ct.missing || ct.standsIn {
			it.fastUntil = 0
		}
	}
	if c.converts && !ct.missing && !f.leaderOnly {
		if it.extras.payload = string(ct.payload); c.rebuilds {
			it.value = *new(V)
		}
	}
	return it
}

// rebuild makes a caller's value as a Redis hit would.
func (c *Cache[K, V]) rebuild(it *item[V]) (V, error) {
	payload := it.extras.payload // which Decode does not change
	value, err := c.opts.Codec.Decode(unsafe.Slice(unsafe.StringData(payload), len(payload)))
	if err != nil {
		return value, fmt.Errorf("tiercache: cache %q: %w", c.name, err)
	}
	return value, nil
}

func (c *Cache[K, V]) heapBytesOf(it *item[V]) int64 {
	bytes := it.stamp.HeapBytes()
	if !c.converts {
		bytes += c.sizeOf(&it.value)
	} else if !c.rebuilds {
		bytes += int64(len(it.extras.payload)) // a shared value is taken to be as large as its encoding
	}
	if it.extras != nil {
		bytes += int64(unsafe.Sizeof(*it.extras)) + int64(len(it.extras.payload))
	}
	return bytes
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
