package shape

import (
	"reflect"
	"unsafe"
)

// Sizer returns a function that estimates the heap bytes reachable from a V,
// not counting the V itself. It takes each slice, pointer and run of adjacent
// strings to own its allocation, and each map to have been made for its length,
// as they do in a decoded value.
func Sizer[V any]() func(*V) int64 {
	l := layoutOf(reflect.TypeFor[V]())
	return func(v *V) int64 {
		var s sizer
		s.add(l, unsafe.Pointer(v))
		s.endText()
		return s.bytes
	}
}

// A sizer measures one value.
type sizer struct {
	bytes int64
	seen  map[identity]struct{}

	// The last run of strings that lie end to end.
	textEnd, textBytes uintptr
}

func (s *sizer) addString(text string) {
	if text == "" {
		return
	}
	start := uintptr(unsafe.Pointer(unsafe.StringData(text)))
	if start != s.textEnd {
		s.endText()
	}
	s.textEnd, s.textBytes = start+uintptr(len(text)), s.textBytes+uintptr(len(text))
}

func (s *sizer) endText() {
	s.bytes += allocated(s.textBytes, false)
	s.textBytes = 0
}

// add counts what the value at p refers to.
func (s *sizer) add(l *layout, p unsafe.Pointer) {
	for i := range l.refs {
		r := &l.refs[i]
		at := unsafe.Add(p, r.offset)
		switch r.kind {
		case reflect.String:
			s.addString(*(*string)(at))
		case reflect.Array:
			s.addEach(r.elem, at, r.typ.Len())
		case reflect.Slice:
			s.addTarget(r, *(*sliceHeader)(at))
		case reflect.Interface:
			s.addInterface(dynamicValue(r.typ, at))
		default:
			s.addTarget(r, sliceHeader{*(*unsafe.Pointer)(at), 1, 1})
		}
	}
}

func (s *sizer) addEach(l *layout, first unsafe.Pointer, n int) {
	if len(l.refs) == 0 {
		return
	}
	for i := range uintptr(n) {
		s.add(l, unsafe.Add(first, i*l.size))
	}
}

// addTarget counts the map or the elements that r points at.
func (s *sizer) addTarget(r *ref, target sliceHeader) {
	if target.data == nil || r.elem.mayLoop && !s.firstVisit(identity{target.data, target.len, r.typ}) {
		return
	}
	if r.kind == reflect.Map {
		s.addMap(r, target.data)
		return
	}
	s.bytes += allocated(uintptr(target.cap)*r.elem.size, r.elem.scanned)
	s.addEach(r.elem, target.data, target.len)
}

func (s *sizer) firstVisit(id identity) bool {
	if s.seen == nil {
		s.seen = map[identity]struct{}{}
	}
	before := len(s.seen)
	s.seen[id] = struct{}{}
	return len(s.seen) > before
}

func (s *sizer) addMap(r *ref, word unsafe.Pointer) {
	m := valueAt(r.typ, unsafe.Pointer(&word))
	s.bytes += mapBytes(r.key, r.elem, m.Len())
	if len(r.key.refs)+len(r.elem.refs) == 0 {
		return
	}
	key, elem := reflect.New(r.key.typ), reflect.New(r.elem.typ)
	for entry := m.MapRange(); entry.Next(); {
		key.Elem().SetIterKey(entry)
		elem.Elem().SetIterValue(entry)
		s.add(r.key, key.UnsafePointer())
		s.add(r.elem, elem.UnsafePointer())
	}
}

func (s *sizer) addInterface(held any) {
	if held == nil {
		return
	}
	l := layoutOf(reflect.TypeOf(held))
	// An interface holds a lone pointer itself, and boxes everything else.
	if l.size != wordSize || !l.scanned {
		s.bytes += allocated(l.size, l.scanned)
	}
	if len(l.refs) > 0 {
		value := reflect.New(l.typ)
		value.Elem().Set(reflect.ValueOf(held))
		s.add(l, value.UnsafePointer())
	}
}
