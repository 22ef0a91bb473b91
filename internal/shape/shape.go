// Package shape derives what a cache needs from a Go type alone: a
// fingerprint, a deep copy and a heap size.
package shape

import (
	"reflect"
	"slices"
)

// Implements reports whether t or *t has the methods of interface I.
func Implements[I any](t reflect.Type) bool {
	methods := reflect.TypeFor[I]()
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}

// Embeds reports whether t is a struct with an embedded field that implements
// I. Such a struct may owe those methods to that field, and then they know
// nothing of its other fields.
func Embeds[I any](t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for field := range t.Fields() {
		if field.Anonymous && Implements[I](field.Type) {
			return true
		}
	}
	return false
}

// HasPointers reports whether a value of type t holds a pointer of any sort
// other than the one inside a string.
func HasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Struct, reflect.Array:
		return slices.ContainsFunc(parts(t), HasPointers)
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface,
		reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return true
	default:
		return false
	}
}

// parts returns the types that t is directly made of.
func parts(t reflect.Type) []reflect.Type {
	switch t.Kind() {
	case reflect.Struct:
		var types []reflect.Type
		for field := range t.Fields() {
			types = append(types, field.Type)
		}
		return types
	case reflect.Map:
		return []reflect.Type{t.Key(), t.Elem()}
	case reflect.Array, reflect.Slice, reflect.Pointer:
		return []reflect.Type{t.Elem()}
	default:
		return nil
	}
}

// reaches reports whether match holds for t or for a type inside it. It does
// not look at, or into, immutable types.
func reaches(t reflect.Type, match func(reflect.Type) bool) bool {
	return reachesAround(t, immutable, match)
}

// reachesAround is reaches with the types to pass over.
func reachesAround(t reflect.Type, skip, match func(reflect.Type) bool) bool {
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type) bool
	visit = func(t reflect.Type) bool {
		if seen[t] || skip(t) {
			return false
		}
		seen[t] = true
		return match(t) || slices.ContainsFunc(parts(t), visit)
	}
	return visit(t)
}

// recursive reports whether t contains itself.
func recursive(t reflect.Type) bool {
	return slices.ContainsFunc(parts(t), func(part reflect.Type) bool {
		return reaches(part, func(inner reflect.Type) bool { return inner == t })
	})
}
