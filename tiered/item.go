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
	digests  string // of the loader's error, for a row that does not exist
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
	if refreshes || ct.missing || ct.standsIn || ct.fromSet || ct.life.Keep > ct.life.Fresh {
		it.extras = &extras{fresh: ct.life.Fresh, keep: ct.life.Keep, digests: ct.digests, missing: ct.missing, standsIn: ct.standsIn, fromSet: ct.fromSet}
		if !refreshes {
			ct.life.Refresh = mono.Never
		}
		it.extras.refresh.Store(int64(ct.life.Refresh))
		if it.fastUntil = min(ct.life.Fresh, ct.life.Refresh); ct.missing || ct.standsIn {
			it.fastUntil = 0
		}
	}
	return it
}

func (c *Cache[K, V]) heapBytesOf(it *item[V]) int64 {
	bytes := c.sizeOf(&it.value) + it.stamp.HeapBytes()
	if it.extras != nil {
		bytes += int64(unsafe.Sizeof(*it.extras)) + int64(len(it.extras.digests))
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
