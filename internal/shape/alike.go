package shape

import (
	"math"
	"reflect"
)

// Alike is reflect.DeepEqual for two values that were decoded in one way. It
// passes over functions and channels, and takes NaN for itself, so it holds for
// two decodings of the same bytes.
func Alike[V any](a, b V) bool {
	return likeness{}.alike(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem())
}

// likeness holds the pairs of references met so far, which ends cycles.
type likeness map[[2]identity]bool

func (l likeness) alike(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Struct:
		return every(a.NumField(), func(i int) bool { return l.alike(a.Field(i), b.Field(i)) })
	case reflect.Array:
		return l.alikeElements(a, b)
	case reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		return a.Elem().Type() == b.Elem().Type() && l.alike(a.Elem(), b.Elem())
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return a.IsNil() == b.IsNil() && l.alikeTargets(a, b)
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return true
	case reflect.Float32, reflect.Float64:
		return math.Float64bits(a.Float()) == math.Float64bits(b.Float())
	default:
		return a.Equal(b)
	}
}

// alikeTargets does not look into what both values share, such as a client that is in use.
func (l likeness) alikeTargets(a, b reflect.Value) bool {
	n := 1
	if a.Kind() != reflect.Pointer {
		if n = a.Len(); n != b.Len() {
			return false
		}
	}
	pair := [2]identity{{a.UnsafePointer(), n, a.Type()}, {b.UnsafePointer(), n, a.Type()}}
	if pair[0] == pair[1] || l[pair] {
		return true
	}
	l[pair] = true
	switch a.Kind() {
	case reflect.Pointer:
		return l.alike(a.Elem(), b.Elem())
	case reflect.Slice:
		return l.alikeElements(a, b)
	}
	for key, elem := range a.Seq2() {
		// A key that holds an address or NaN has no twin to find, which proves nothing.
		if twin := b.MapIndex(key); twin.IsValid() && !l.alike(elem, twin) || !twin.IsValid() && findable(key) {
			return false
		}
	}
	return true
}

func (l likeness) alikeElements(a, b reflect.Value) bool {
	return every(a.Len(), func(i int) bool { return l.alike(a.Index(i), b.Index(i)) })
}

func findable(key reflect.Value) bool {
	if key.Kind() == reflect.Interface && !key.IsNil() {
		key = key.Elem()
	}
	return !HasPointers(key.Type()) && key.Equal(key)
}

func every(n int, holds func(int) bool) bool {
	for i := range n {
		if !holds(i) {
			return false
		}
	}
	return true
}
