package shape

import (
	"maps"
	"reflect"
	"unsafe"

	"github.com/tiercache/tiercache/internal/shape/message"
)

// Copier returns a function that copies a V so that the copy shares no mutable
// memory with the original. The function is nil if plain assignment does that.
// ok is false if a V cannot be copied faithfully.
//
// A Clone method of V is never called, since nothing says that it is deep. The
// value is taken to be a tree, as decoded values are: two pointers to one place
// may become pointers to two equal places.
func Copier[V any]() (copyValue func(*V) V, ok bool) {
	t := reflect.TypeFor[V]()
	if reachesAround(t, needsNoPlan, defiesCopying) {
		return nil, false
	}
	l := layoutOf(t)
	if len(l.mutable) == 0 {
		return nil, true
	}
	return func(src *V) V {
		dst := *src
		var c copier
		c.detach(l, unsafe.Pointer(&dst))
		return dst
	}, true
}

// needsNoPlan reports whether t is shared as it is, or is for protobuf to copy.
func needsNoPlan(t reflect.Type) bool {
	return immutable(t) || message.Linked != nil && t.Kind() == reflect.Pointer && message.Is(t.Elem())
}

// defiesCopying reports whether following t's references could give a copy
// that differs from the original.
func defiesCopying(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return true
	case reflect.Map:
		// A copied pointer would be another key.
		if reaches(t.Key(), func(t reflect.Type) bool { return t.Kind() == reflect.Pointer }) {
			return true
		}
	}
	return message.Is(t) || decodesItself(t) && reaches(t, mayRelyOnAddress)
}

// mayRelyOnAddress reports whether a type's own decoder could have pointed
// part of t at a table entry, a sentinel or a parent node.
func mayRelyOnAddress(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return t.Kind() == reflect.Pointer && recursive(t)
	}
	for field := range t.Fields() {
		if field.IsExported() || immutable(field.Type) {
			continue
		}
		// Decimal types keep their digits in a private *big.Int.
		if isInterface(field.Type) || field.Type.Kind() == reflect.Pointer && field.Type.Elem().PkgPath() != "math/big" {
			return true
		}
	}
	return false
}

// trackingDepth is the depth at which a copier suspects a cycle and starts to
// remember its copies. Shallower values do not pay for that.
const trackingDepth = 64

// A copier makes one deep copy.
type copier struct {
	depth  int
	copies map[identity]unsafe.Pointer
}

// detach turns the shallow copy at p into a deep one. It only loads and stores
// through p, which lets the caller keep the value on its stack.
func (c *copier) detach(l *layout, p unsafe.Pointer) {
	if c.depth++; c.depth == trackingDepth && c.copies == nil {
		c.copies = map[identity]unsafe.Pointer{}
	}
	for i := range l.mutable {
		r := &l.mutable[i]
		at := unsafe.Add(p, r.offset)
		switch r.kind {
		case reflect.Array:
			c.detachEach(r.elem, at, r.typ.Len())
		case reflect.Slice:
			s := (*sliceHeader)(at)
			if s.cap = s.len; s.len > 0 {
				s.data = c.copyOf(r, s.data, s.len)
			}
		case reflect.Interface:
			c.detachInterface(r.typ, at)
		default:
			if target := (*unsafe.Pointer)(at); *target != nil {
				*target = c.copyOf(r, *target, 1)
			}
		}
	}
	c.depth--
}

func (c *copier) detachEach(l *layout, first unsafe.Pointer, n int) {
	if len(l.mutable) == 0 {
		return
	}
	for i := range uintptr(n) {
		c.detach(l, unsafe.Add(first, i*l.size))
	}
}

// copyOf copies the map, or the n values, that r points at.
func (c *copier) copyOf(r *ref, src unsafe.Pointer, n int) unsafe.Pointer {
	id := identity{src, n, r.typ}
	if c.copies != nil {
		if dst, ok := c.copies[id]; ok {
			return dst
		}
	}
	if r.kind == reflect.Map {
		return c.copyMap(r, id)
	}
	if r.elem.message && r.kind == reflect.Pointer && message.Linked != nil {
		return reflect.ValueOf(message.Linked.Clone(reflect.NewAt(r.elem.typ, src).Interface())).UnsafePointer()
	}
	dst := shallowCopy(r, src, n)
	c.remember(id, dst)
	c.detachEach(r.elem, dst, n)
	return dst
}

func (c *copier) remember(id identity, dst unsafe.Pointer) {
	if c.copies != nil {
		c.copies[id] = dst
	}
}

var (
	stringType    = reflect.TypeFor[string]()
	documentType  = reflect.TypeFor[map[string]any]()
	stringMapType = reflect.TypeFor[map[string]string]()
)

// shallowCopy copies n of r's elements with one allocation.
func shallowCopy(r *ref, src unsafe.Pointer, n int) unsafe.Pointer {
	switch {
	case !r.elem.scanned:
		return cloneArray[byte](src, n*int(r.elem.size))
	case r.elem.typ == stringType:
		return cloneArray[string](src, n)
	case r.kind == reflect.Pointer:
		dst := reflect.New(r.elem.typ)
		dst.Elem().Set(valueAt(r.elem.typ, src))
		return dst.UnsafePointer()
	default:
		// reflect.MakeSlice would allocate the header too.
		from, to := sliceHeader{src, n, n}, sliceHeader{}
		dst := valueAt(r.typ, unsafe.Pointer(&to))
		dst.Grow(n)
		to.len = n
		reflect.Copy(dst, valueAt(r.typ, unsafe.Pointer(&from)))
		return to.data
	}
}

func cloneArray[E any](first unsafe.Pointer, n int) unsafe.Pointer {
	src := unsafe.Slice((*E)(first), n)
	dst := make([]E, len(src))
	copy(dst, src)
	return unsafe.Pointer(unsafe.SliceData(dst))
}

func (c *copier) copyMap(r *ref, id identity) unsafe.Pointer {
	word := id.data
	switch r.typ {
	case stringMapType:
		return reflect.ValueOf(maps.Clone(*(*map[string]string)(unsafe.Pointer(&word)))).UnsafePointer()
	case documentType:
		dst := maps.Clone(*(*map[string]any)(unsafe.Pointer(&word)))
		c.remember(id, reflect.ValueOf(dst).UnsafePointer())
		for key, held := range dst {
			if c.detachInterface(r.elem.typ, unsafe.Pointer(&held)) {
				dst[key] = held
			}
		}
		return reflect.ValueOf(dst).UnsafePointer()
	}
	src := valueAt(r.typ, unsafe.Pointer(&word))
	dst := reflect.MakeMapWithSize(r.typ, src.Len())
	c.remember(id, dst.UnsafePointer())
	key, elem := reflect.New(r.key.typ).Elem(), reflect.New(r.elem.typ)
	for entry := src.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.Elem().SetIterValue(entry)
		c.detach(r.elem, elem.UnsafePointer())
		dst.SetMapIndex(key, elem.Elem())
	}
	return dst.UnsafePointer()
}

// detachInterface replaces the value in the interface at p by a copy, if it
// needs one. A channel or function found there stays shared.
func (c *copier) detachInterface(t reflect.Type, p unsafe.Pointer) (replaced bool) {
	held := dynamicValue(t, p)
	switch held.(type) {
	case nil, string, float64, bool, int:
		return false
	}
	l := layoutOf(reflect.TypeOf(held))
	if len(l.mutable) == 0 {
		return false
	}
	dst := reflect.New(l.typ)
	dst.Elem().Set(reflect.ValueOf(held))
	c.detach(l, dst.UnsafePointer())
	held = dst.Elem().Interface()
	// The dynamic type is unchanged, so only the data word is replaced.
	type words struct{ typ, data unsafe.Pointer }
	(*words)(p).data = (*words)(unsafe.Pointer(&held)).data
	return true
}
