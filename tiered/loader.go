package tiered

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// loader is the function given to Get, GetMany or Batched, or none.
type loader[K comparable, V any] struct {
	one     func(context.Context, K) (V, error)
	many    func(context.Context, []K) (map[K]V, error)
	batcher *Batcher[K, V] // if callers share the calls of many
}

func (l loader[K, V]) exists() bool { return l.one != nil || l.many != nil }

// ask calls the loader, and appends a result for each flight, or returns the error of all.
func (j fetch[K, V]) ask(ctx context.Context, flights []*flight[K, V], results []encoded[V]) ([]encoded[V], error) {
	if j.loader.one != nil {
		switch value, err := j.loader.one(ctx, flights[0].key); {
		case err == nil:
			return append(results, j.encode(flights[0].key, value)), nil
		case j.meansNotFound(err):
			return append(results, j.encodeMissing(err)), nil
		default:
			return nil, err
		}
	}
	values, err := j.loader.many(ctx, keysOf(flights))
	if err != nil {
		return nil, err
	}
	results = slices.Grow(results, len(flights))[:len(flights)]
	absent := map[string]int{}
	for i, f := range flights {
		if value, found := values[f.key]; found {
			results[i] = j.encode(f.key, value)
		} else {
			results[i], absent[f.place.Text()] = j.encodeMissing(nil), i
		}
	}
	if len(absent) > 0 && len(values) > len(flights)-len(absent) {
		j.matchByText(flights, values, results, absent)
	}
	return results, nil
}

// matchByText looks for the absent keys among those that a batch loader spelled
// in its own way, such as a time in another zone. One that matches no flight may
// be any absent key to the database, so none of those is then known to be missing.
func (j fetch[K, V]) matchByText(flights []*flight[K, V], values map[K]V, results []encoded[V], absent map[string]int) {
	asked := make(map[string]bool, len(flights))
	for _, f := range flights {
		asked[f.place.Text()] = true
	}
	unasked := false
	for key, value := range values {
		text, err := j.keys.Text(key)
		if i, found := absent[text]; found && err == nil {
			results[i] = j.encode(flights[i].key, value)
			delete(absent, text)
		}
		unasked = unasked || err != nil || !asked[text]
	}
	if unasked {
		for _, i := range absent {
			results[i].entry, results[i].unshared, results[i].uncacheable = nil, true, errUnaskedKeys
		}
	}
}

func (c *Cache[K, V]) meansNotFound(err error) bool {
	return err != nil && (errors.Is(err, ErrNotFound) || errors.Is(err, c.opts.NotFoundErr) || c.notFound.accepts(err)) && !errors.As(err, new(*batchError))
}

// batchError is the failure of a batch loader at one missing row. It does not
// mean that any other row is missing, in whichever loader it turns up.
type batchError struct {
	cache string
	err   error
}

func (e *batchError) Error() string {
	return fmt.Sprintf("tiercache: cache %q: the batch loader failed: %v", e.cache, e.err)
}

func (e *batchError) Unwrap() error { return e.err }

func keysOf[K comparable, V any](flights []*flight[K, V]) []K {
	keys := make([]K, len(flights))
	for i, f := range flights {
		keys[i] = f.key
	}
	return keys
}
