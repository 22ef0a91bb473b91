// Package local is a bounded in-process cache with Caffeine's shape: an
// adaptive admission window in front of a main region that ristretto runs.
//
// Writes are visible as soon as they return, and reads take no lock.
package local

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/shape"
)

const defaultMaxBytes = 64 << 20

// Options bounds a cache. Set either limit or both; with neither, the cache
// holds 64 MiB.
type Options struct {
	// MaxBytes bounds the heap held by keys, values and the cache's bookkeeping.
	MaxBytes int64
	// MaxEntries bounds the number of entries.
	MaxEntries int64
	// Budget, in place of both, bounds this cache together with others.
	Budget *Budget
}

func (o Options) validate() error {
	var errs []error
	if o.MaxBytes < 0 {
		errs = append(errs, fmt.Errorf("local: MaxBytes is %d, must not be negative", o.MaxBytes))
	}
	if o.MaxEntries < 0 {
		errs = append(errs, fmt.Errorf("local: MaxEntries is %d, must not be negative", o.MaxEntries))
	}
	if o.Budget != nil && (o.MaxBytes != 0 || o.MaxEntries != 0) {
		errs = append(errs, errors.New("local: a cache with a Budget must set neither MaxBytes nor MaxEntries"))
	}
	return errors.Join(errs...)
}

// Stats is a snapshot of a cache's counters.
type Stats struct {
	// Hits counts successful Gets and Touches.
	Hits uint64
	// Evictions counts entries dropped for lack of room.
	Evictions uint64
	// Entries includes expired entries that are not yet freed.
	Entries int64
	// Bytes is the estimate of the heap held that MaxBytes or the Budget bounds.
	Bytes int64
}

// Cache maps keys to values within a limit. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	// Read without the lock.
	hits       *stripedCounter
	keyBytes   func(*K) int64
	valueBytes func(*V) int64
	entryBytes int64
	table      table[K, V] // written under mu

	_ [cacheLine]byte // keeps writers off the lines that readers use

	// A cache with limits of its own has a budget to itself, whose lock guards the rest.
	budget  *Budget
	member  member
	sweeper sweeper
	closed  bool

	sweeps sync.WaitGroup
}

// New returns an empty cache. Call Close when done with it.
func New[K comparable, V any](opts Options) (*Cache[K, V], error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	if opts == (Options{}) {
		opts.MaxBytes = defaultMaxBytes
	}
	c := &Cache[K, V]{
		hits:       new(stripedCounter),
		keyBytes:   shape.Sizer[K](),
		valueBytes: shape.Sizer[V](),
		entryBytes: entryBytes[K, V](),
		sweeper:    sweeper{due: mono.Never},
	}
	c.table.hasher = newHasher[K]()
	c.table.clear()
	if c.budget, c.member.index = opts.Budget, &c.table; c.budget == nil {
		c.budget = newBudget(opts)
	}
	if err := c.budget.join(&c.member); err != nil {
		return nil, err
	}
	c.table.member = uint64(c.member.id)
	return c, nil
}

// Get returns the value for key, unless it is absent or expired.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	e := c.Peek(key)
	if e == nil || (e.expires != mono.Never && e.expires <= mono.Now()) {
		var zero V
		return zero, false
	}
	c.Touch(e)
	return e.Value, true
}

// Set is Put for a value whose size the cache measures itself. The value is
// not copied, so what it references must not change afterwards.
func (c *Cache[K, V]) Set(key K, value V, ttl time.Duration) {
	e := &Entry[K, V]{key: key, Value: value}
	c.store(e, c.valueBytes(&e.Value), ttl)
}

// Peek returns the entry for key, or nil if it is absent or the cache is
// closed. It reads no clock and records nothing, so the entry may have expired.
func (c *Cache[K, V]) Peek(key K) *Entry[K, V] {
	return c.table.find(c.table.hasher.hash(key), key)
}

// Touch counts a hit on an entry that Peek returned, even one removed since.
func (c *Cache[K, V]) Touch(e *Entry[K, V]) {
	ownStripe(&c.hits.stripes).n.Add(1)
	e.touch()
}

// Put stores value, which references heapBytes of heap beyond its own size.
// A ttl of zero or less never expires. The value is visible when Put returns,
// unless it could not fit even alone; the old value is gone either way.
func (c *Cache[K, V]) Put(key K, value V, heapBytes int64, ttl time.Duration) {
	c.store(&Entry[K, V]{key: key, Value: value}, heapBytes, ttl)
}

func (c *Cache[K, V]) store(e *Entry[K, V], heapBytes int64, ttl time.Duration) {
	const maxHeapBytes = math.MaxInt64 >> 16 // beyond any real value, and safe to sum
	if key := e.key; key != e.key {
		return // it holds a NaN, so nothing could find the entry again
	}
	e.mark.Store(marked)
	e.flags = c.member.id
	e.size = sizeOf(c.entryBytes + c.keyBytes(&e.key) + min(max(heapBytes, 0), maxHeapBytes))
	e.expires = mono.Never
	if ttl > 0 {
		e.expires = mono.Now().Add(ttl)
	}

	if c.put(c.table.hashOf(e.key), e) {
		// Ristretto counts accesses in a goroutine, and drops them if that gets no CPU.
		runtime.Gosched()
	}
}

// put reports whether it handed ristretto accesses to count.
func (c *Cache[K, V]) put(hash uint64, e *Entry[K, V]) bool {
	c.budget.putMu.Lock()
	defer c.budget.putMu.Unlock()
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	p := &c.budget.policy
	if c.closed || !p.fits(1, e.size.bytes()) {
		c.discard(hash, e.key)
		return false
	}
	if p.makeRoom(&e.header, func() *header { return headerOf(c.table.find(hash, e.key)) }); c.closed {
		return false
	}
	old := c.table.find(hash, e.key)
	if old != nil {
		c.table.replace(hash, old, e)
	} else {
		c.table.insert(hash, e)
	}
	p.put(hash, &e.header, headerOf(old))
	c.sweepBy(e.expires)
	return p.started() && p.mainRegion.flush()
}

// Delete removes key. If the key comes back soon, it keeps its frequency.
func (c *Cache[K, V]) Delete(key K) {
	hash := c.table.hashOf(key)
	if c.table.find(hash, key) == nil {
		return
	}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.discard(hash, key)
}

func (c *Cache[K, V]) discard(hash uint64, key K) {
	if e := c.table.find(hash, key); e != nil {
		c.budget.policy.discard(&e.header)
	}
}

// Clear removes every entry. That takes no longer for many than for few, unless other caches of its Budget have entries.
func (c *Cache[K, V]) Clear() {
	for i := range c.table.shards {
		if c.clearShard(i) {
			return
		}
	}
}

// clearShard holds the lock for one shard only, so that other caches go on. It reports whether it has cleared all.
func (c *Cache[K, V]) clearShard(i int) (all bool) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	p := &c.budget.policy
	if c.member.entries == p.entries() {
		c.table.clear()
		p.clear(&c.member)
		return true
	}
	for e := range c.table.shards[i].Load().entries() {
		p.discard(&e.header)
	}
	return false
}

// Close empties the cache and waits for its goroutines to end. Other calls may
// run during and after it: reads miss and writes do nothing.
func (c *Cache[K, V]) Close() {
	c.budget.mu.Lock()
	first := !c.closed
	c.closed = true
	c.sweeper.stop()
	c.budget.mu.Unlock()
	if first {
		c.Clear()
		c.sweeps.Wait()
		c.budget.leave(&c.member)
	}
}

// Stats returns the current counters. Clear and Close keep Hits and Evictions.
func (c *Cache[K, V]) Stats() Stats {
	hits := c.hits.sum()
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return Stats{Hits: hits, Evictions: c.member.evictions, Entries: c.member.entries, Bytes: c.budget.policy.bytes(&c.member)}
}
