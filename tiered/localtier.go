package tiered

import (
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/keytext"
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/shape"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/local"
)

// localTier finds entries by key for reads, and by key text for invalidations.
// Where text can be turned back into a key, entries are held by key, so a hit
// formats nothing. Other key types are held by text. With no local tier both
// caches are nil.
type localTier[K comparable, V any] struct {
	byKey    *local.Cache[K, item[V]]
	byText   *local.Cache[string, item[V]]
	keys     *keytext.Format[K]
	keyBytes func(*K) int64
	either   interface {
		Clear()
		Close()
		Stats() local.Stats
	}
}

func (t *localTier[K, V]) init(keys *keytext.Format[K], limits local.Options) (err error) {
	t.keys, t.keyBytes = keys, shape.Sizer[K]()
	switch {
	case limits == local.Options{}:
	case keys.Parses():
		t.byKey, err = local.New[K, item[V]](limits)
		t.either = t.byKey
	default:
		t.byText, err = local.New[string, item[V]](limits)
		t.either = t.byText
	}
	return err
}

// hit returns the item for key if it may be served at now, and counts the hit.
func (t *localTier[K, V]) hit(scope *invalidate.Scope, key K, now mono.Time) *item[V] {
	if t.byKey == nil {
		return t.hitByText(scope, key, now)
	}
	e := t.byKey.Peek(key)
	if e == nil || e.Value.expired(now) || !scope.Current(&e.Value.stamp, now) {
		return nil
	}
	t.byKey.Touch(e)
	return &e.Value
}

func (t *localTier[K, V]) hitByText(scope *invalidate.Scope, key K, now mono.Time) *item[V] {
	if t.byText == nil {
		return nil
	}
	text, err := t.keys.Text(key)
	e := t.byText.Peek(text)
	if err != nil || e == nil || e.Value.expired(now) || !scope.Current(&e.Value.stamp, now) {
		return nil
	}
	t.byText.Touch(e)
	return &e.Value
}

// peek returns whatever is held for a key, servable or not.
func (t *localTier[K, V]) peek(text string) *item[V] {
	if t.byText != nil {
		return itemOf(t.byText.Peek(text))
	}
	if key, ok := t.parse(text); ok {
		return itemOf(t.byKey.Peek(key))
	}
	return nil
}

func itemOf[L comparable, V any](e *local.Entry[L, item[V]]) *item[V] {
	if e == nil {
		return nil
	}
	return &e.Value
}

func (t *localTier[K, V]) put(key *K, text string, it *item[V], heapBytes int64) {
	var ttl time.Duration
	if keep := it.keep(); keep != mono.Never {
		if ttl = keep.Sub(mono.Now()); ttl <= 0 {
			t.delete(text)
			return
		}
	}
	// The stored key must not share memory with the caller's, or with a longer string.
	if t.byText != nil {
		t.byText.Put(strings.Clone(text), *it, heapBytes, ttl)
	} else if t.byKey != nil && t.keyBytes(key) == 0 {
		t.byKey.Put(*key, *it, heapBytes, ttl)
	} else if own, ok := t.parse(strings.Clone(text)); ok {
		t.byKey.Put(own, *it, heapBytes, ttl)
	}
}

func (t *localTier[K, V]) delete(text string) {
	if t.byText != nil {
		t.byText.Delete(text)
	} else if key, ok := t.parse(text); ok {
		t.byKey.Delete(key)
	}
}

func (t *localTier[K, V]) parse(text string) (key K, ok bool) {
	if t.byKey == nil {
		return key, false
	}
	return t.keys.Parse(text)
}

func (t *localTier[K, V]) clear() {
	if t.either != nil {
		t.either.Clear()
	}
}

func (t *localTier[K, V]) close() {
	if t.either != nil {
		t.either.Close()
	}
}

func (t *localTier[K, V]) stats() local.Stats {
	if t.either == nil {
		return local.Stats{}
	}
	return t.either.Stats()
}

// listener carries out invalidations on a cache.
type listener[K comparable, V any] struct{ c *Cache[K, V] }

// Drop holds the shard's lock, under which a flight also stores its result. So
// the result is either stored before and deleted here, or never stored.
func (l listener[K, V]) Drop(text string, second bool) {
	s := l.c.flights.shardOf(text)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.current, text)
	if second {
		if it := l.c.local.peek(text); it == nil || it.extras != nil && it.extras.fromSet {
			return
		}
	}
	l.c.local.delete(text)
}

func (l listener[K, V]) Cleared() { l.c.local.clear() }
