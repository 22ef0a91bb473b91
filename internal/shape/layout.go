package shape

import (
	"reflect"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/shape/message"
)

// A layout lists where the values of one type refer to other memory. Copying
// and sizing visit these places and skip the rest.
type layout struct {
	typ     reflect.Type
	size    uintptr
	refs    []ref // strings, slices, pointers, maps and interfaces
	mutable []ref // the refs that a copy must not share
	scanned bool  // the collector scans it, so it cannot live in a []byte
	mayLoop bool  // a value can lead back to itself
	message bool  // it is a generated protobuf message
}

// A ref is one reference, or an array of values that hold some.
type ref struct {
	kind      reflect.Kind
	offset    uintptr
	typ       reflect.Type
	key, elem *layout
}

// sliceHeader is how every slice is laid out.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// An identity tells one referenced value from all others.
type identity struct {
	data unsafe.Pointer
	len  int
	typ  reflect.Type
}

var layouts sync.Map // reflect.Type to *layout

func layoutOf(t reflect.Type) *layout {
	l, ok := layouts.Load(t)
	if !ok {
		l, _ = layouts.LoadOrStore(t, layoutBuilder{}.build(t))
	}
	return l.(*layout)
}

// layoutBuilder holds the layouts begun so far, which ties up recursive types.
type layoutBuilder map[reflect.Type]*layout

func (b layoutBuilder) build(t reflect.Type) *layout {
	if l, ok := b[t]; ok {
		return l
	}
	l := &layout{typ: t, size: t.Size(), scanned: HasPointers(t), message: message.Is(t)}
	l.mayLoop = recursive(t) || reaches(t, isInterface)
	b[t] = l
	b.addRefs(l, t, 0)
	return l
}

func (b layoutBuilder) addRefs(l *layout, t reflect.Type, offset uintptr) {
	if immutable(t) {
		return
	}
	r := ref{kind: t.Kind(), offset: offset, typ: t}
	switch r.kind {
	case reflect.Struct:
		for field := range t.Fields() {
			b.addRefs(l, field.Type, offset+field.Offset)
		}
		return
	case reflect.Array:
		if !reaches(t, isRef) {
			return
		}
		r.elem = b.build(t.Elem())
	case reflect.Map:
		r.key, r.elem = b.build(t.Key()), b.build(t.Elem())
	case reflect.Slice, reflect.Pointer:
		r.elem = b.build(t.Elem())
	case reflect.String, reflect.Interface:
	default:
		return
	}
	l.scanned = true
	l.refs = append(l.refs, r)
	if reaches(t, isMutableRef) {
		l.mutable = append(l.mutable, r)
	}
}

func isInterface(t reflect.Type) bool { return t.Kind() == reflect.Interface }

func isRef(t reflect.Type) bool { return t.Kind() == reflect.String || isMutableRef(t) }

func isMutableRef(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Slice || kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Interface
}

// immutable reports whether t points at memory that is shared by design and
// compared by address: a time's zone, the handle in a netip.Addr, and the
// tables of a protobuf message's type.
func immutable(t reflect.Type) bool {
	return t == reflect.TypeFor[*time.Location]() || message.IsTypeInfo(t) ||
		t.PkgPath() == "unique" && strings.HasPrefix(t.Name(), "Handle[")
}

// valueAt returns the value of type t at p, free of the limits that reflect
// puts on unexported fields.
func valueAt(t reflect.Type, p unsafe.Pointer) reflect.Value {
	return reflect.NewAt(t, p).Elem()
}

// dynamicValue returns what the interface of type t at p holds.
func dynamicValue(t reflect.Type, p unsafe.Pointer) any {
	if t.NumMethod() == 0 {
		return *(*any)(p)
	}
	// All interfaces with methods are laid out alike, and converting one to
	// any reads its dynamic type without looking at the methods.
	return *(*interface{ method() })(p)
}
