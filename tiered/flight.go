package tiered

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/remote"
)

// flight is one fetch of one key, shared by the callers that miss it together.
//
// It is registered before anything is sent. An invalidation retires it: callers
// that have joined still get its result, but it is not stored locally and later
// callers start another.
type flight[K comparable, V any] struct {
	key   K
	place remote.Key
	shard *flightShard[K, V]

	// Owned by whoever runs the fetch, and read-only once the flight has ended.
	op         remote.Op
	alone      [1]*remote.Op // room for a call of op alone
	lease      *remote.Lease // nil while Redis has granted none
	rejected   uint64        // a value in Redis that this cache cannot use
	refreshing *extras       // what a refresh is to replace
	released   bool          // its load has ended, and will not touch it again
	replaces   bool          // it is a call of Refresh
	outcome[V]

	callers atomic.Int32 // those that wait for it, and the cache itself for a refresh

	// Guarded by shard.mu.
	state    flightState
	stamp    invalidate.Stamp
	joinable bool
	joined   bool
	done     chan struct{} // made by the first to wait
	expired  *item[V]      // what Redis has that may stand in, under SoftTimeout
	call     *loadCall     // from the state queued on
	waiters  []*loadCall   // the loaders that wait for it
}

// flightState is how far a flight has got. It may skip states, and goes back to
// reading only if its lease lapses in the queue.
type flightState byte

const (
	reading        flightState = iota // it reads Redis, asks the guard or waits for another node's load
	queued                            // it has the lease, and waits for a slot
	queuedUnleased                    // it waits for a slot, and Redis has granted no lease
	loading                           // its loader runs, or the result is being stored
	ended
)

// outcome is what a flight's callers get.
type outcome[V any] struct {
	item      item[V]
	err       error
	settles   mono.Time // when a recent write ends what was loaded, or Never
	fromRedis bool
	deferred  error // why other nodes may not know of a Refresh yet
	// leaderOnly makes those who joined load for themselves, and discarded makes everyone try again.
	leaderOnly, discarded bool
}

// locate returns where a key lives in Redis and in the flight table.
func (c *Cache[K, V]) locate(key K) (remote.Key, *flightShard[K, V], error) {
	text, err := c.keys.Text(key)
	if err == nil && c.keys.Parses() && !c.keys.Exact(key, text) {
		err = errSharedText
	}
	if err != nil {
		return remote.Key{}, nil, fmt.Errorf("tiercache: cache %q: %w", c.name, err)
	}
	return c.scope.Key(text), c.flights.shardOf(text), nil
}

// joinOrStart gives a lookup a flight, an item or an error, and reports whether
// the caller leads the flight. A caller without a loader shares no flight.
func (c *Cache[K, V]) joinOrStart(ctx context.Context, l *lookup[K, V], loads bool, now mono.Time) (leads bool) {
	if l.joined, l.err = 0, ctx.Err(); l.err != nil {
		return false
	}
	place, s, err := c.locate(l.key)
	if l.err = err; err != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		l.err = ErrClosed
		return false
	}
	other := s.current[place.Text()]
	if l.sharing == everyone {
		// A queued load without a lease has read nothing yet, so it cannot be old.
		if other != nil && other.joinable && loads && (other.state == queuedUnleased || c.scope.Current(&other.stamp, now)) {
			l.flight, l.joined, l.tagsMoved = other, now, c.scope.TagsMovedSince(other.stamp)
			other.joined = true
			other.callers.Add(1)
			return false
		}
		// A flight may have ended since the caller missed.
		if l.item = c.local.hit(c.scope, l.key, now); l.item != nil {
			return false
		}
	}
	l.flight = c.newFlight(l.key, s, place)
	l.flight.joinable = loads
	c.begin(l.flight, l.sharing == everyone && (loads || other == nil), now)
	return true
}

func (c *Cache[K, V]) newFlight(key K, s *flightShard[K, V], place remote.Key) *flight[K, V] {
	f, _ := c.spare.Get().(*flight[K, V])
	if f == nil {
		f = new(flight[K, V])
	}
	f.key, f.shard, f.place, f.settles = c.own(key), s, place, mono.Never
	return f
}

// own returns a key that shares no memory with the caller's.
func (c *Cache[K, V]) own(key K) K {
	if c.ownKey == nil {
		return key
	}
	return c.ownKey(key)
}

// recycle takes back an ended flight that had one caller. Others may still be referred
// to: by joiners, by a loader that has timed out, or by the renewal of their lease.
func (c *Cache[K, V]) recycle(f *flight[K, V]) {
	if !f.joined && (f.fromRedis && f.call == nil || f.released) {
		*f = flight[K, V]{}
		c.spare.Put(f)
	}
}

// begin starts a flight, under its shard's lock. Only a registered flight can
// be joined, and stores its result locally. It retires any other of its key.
func (c *Cache[K, V]) begin(f *flight[K, V], register bool, now mono.Time) {
	s := f.shard
	f.stamp = c.scope.Stamp(f.place, now)
	f.callers.Store(1)
	s.running++
	if register {
		if s.current == nil {
			s.current = map[string]*flight[K, V]{}
		}
		s.current[f.place.Text()] = f
		s.grown = s.grown || len(s.current) > keptFlights
	}
}

// enter moves a flight on to a state of its load. The loaders that wait for it wait for that load.
func (f *flight[K, V]) enter(state flightState, call *loadCall) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.call != call {
		call.addWaiters(f.waiters...)
	}
	f.state, f.call = state, call
}

func (f *flight[K, V]) enterQueue(call *loadCall) {
	if f.lease != nil {
		f.enter(queued, call)
	} else {
		f.enter(queuedUnleased, call)
	}
}

// end hands a flight's outcome to its callers.
func (c *Cache[K, V]) end(f *flight[K, V], store bool) {
	s, text := f.shard, f.place.Text()
	var heapBytes int64
	if store && !f.leaderOnly { // which has no lifetime, and may be cyclic
		heapBytes = c.heapBytesOf(&f.item)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current[text] == f {
		delete(s.current, text)
		if store {
			c.local.put(&f.key, text, &f.item, heapBytes)
		}
	} else if store && f.replaces {
		// The flight that took its place may have read the old value.
		delete(s.current, text)
		c.local.delete(text)
	}
	if f.state = ended; f.done != nil {
		close(f.done)
	}
	if s.running--; s.running == 0 {
		s.drained.Broadcast()
		if s.grown {
			s.current, s.grown = nil, false
		}
	}
}

func (c *Cache[K, V]) endWithError(f *flight[K, V], err error) {
	f.err = err
	c.end(f, false)
}

// await returns nil once the flight has ended, or why the caller cannot wait for that.
func (f *flight[K, V]) await(ctx context.Context) error {
	done, err := f.addWaiter(ctx)
	if done == nil {
		return err
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// leave says that a caller no longer waits for the flight.
func (f *flight[K, V]) leave() {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.callers.Add(-1) == 0 && f.call != nil {
		f.call.callerLeft()
	}
}

func (f *flight[K, V]) wanted() bool { return f.callers.Load() > 0 }

// addWaiter returns what to wait for, or nil if there is nothing.
func (f *flight[K, V]) addWaiter(ctx context.Context) (<-chan struct{}, error) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.state == ended {
		return nil, nil
	}
	if caller := runningLoad(ctx); caller != nil {
		if caller.descendsFrom(f.call) {
			return nil, errReentered
		}
		if f.waiters = append(f.waiters, caller); f.call != nil {
			f.call.addWaiters(caller)
		}
	}
	if f.done == nil {
		f.done = make(chan struct{})
	}
	return f.done, nil
}
