package codec

import (
	"errors"
	"reflect"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// useReference completes p for a pointer, slice or map, given the functions
// for one that is not nil. read must have entered the value when it succeeds.
func (p *plan) useReference(write func(*writer, reflect.Value) error, read func(*reader, reflect.Value) error) {
	p.write = func(w *writer, v reflect.Value) error {
		if v.IsNil() {
			return w.EncodeNil()
		}
		if err := w.trail.enter(v); err != nil {
			return err
		}
		err := write(w, v)
		w.trail.leave()
		return err
	}
	p.read = func(r *reader, v reflect.Value) error {
		if r.accept(msgpcode.Nil) {
			return nil
		}
		err := read(r, v)
		r.leave()
		return err
	}
}

func nilable(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || kind == reflect.Interface
}

func (ps *planner) planPointer(p *plan, t reflect.Type, path string) {
	p.byAddress = true
	elem := ps.plan(t.Elem(), path)
	// An array of one keeps a pointer to nil apart from a nil pointer.
	var prefix []byte
	if nilable(t.Elem()) {
		prefix = []byte{msgpcode.FixedArrayLow | 1}
	}
	p.useReference(func(w *writer, v reflect.Value) error {
		w.buf = append(w.buf, prefix...)
		return elem.write(w, v.Elem())
	}, func(r *reader, v reflect.Value) error {
		if !r.expect(prefix) {
			return mismatch(t)
		}
		if err := r.enter(); err != nil {
			return err
		}
		v.Set(reflect.New(t.Elem()))
		return elem.read(r, v.Elem())
	})
}

func (ps *planner) planSlice(p *plan, t reflect.Type, path string) {
	elem := ps.plan(t.Elem(), path+"[]")
	empty := reflect.MakeSlice(t, 0, 0)
	p.useReference(func(w *writer, v reflect.Value) error {
		return writeElements(w, elem, v)
	}, func(r *reader, v reflect.Value) error {
		n, err := r.enterArray(elem.minBytes)
		if err != nil {
			return err
		}
		if n == 0 {
			v.Set(empty)
			return nil
		}
		v.Grow(n) // reflect.MakeSlice would allocate the header too
		v.SetLen(n)
		v.SetCap(n) // so that appends to a shared value do not meet
		return readElements(r, elem, v)
	})
}

func (ps *planner) planArray(p *plan, t reflect.Type, path string) {
	elem := ps.plan(t.Elem(), path+"[]")
	p.minBytes += t.Len() * elem.minBytes
	p.byAddress = elem.byAddress
	p.write = func(w *writer, v reflect.Value) error { return writeElements(w, elem, v) }
	p.read = func(r *reader, v reflect.Value) error {
		if n, err := r.DecodeArrayLen(); err != nil || n != t.Len() {
			return mismatch(t)
		}
		return readElements(r, elem, v)
	}
}

func writeElements(w *writer, elem *plan, v reflect.Value) error {
	err := w.EncodeArrayLen(v.Len())
	for i := 0; i < v.Len() && err == nil; i++ {
		err = elem.write(w, v.Index(i))
	}
	return err
}

func readElements(r *reader, elem *plan, v reflect.Value) (err error) {
	for i := 0; i < v.Len() && err == nil; i++ {
		err = elem.read(r, v.Index(i))
	}
	return err
}

var errKeysMerge = errors.New("two keys of a map are stored alike, such as two readings of one instant")

func (ps *planner) planMap(p *plan, t reflect.Type, path string) {
	key := ps.plan(t.Key(), path+"[key]")
	if key.byAddress {
		ps.refuse(path, "the keys of %s hold addresses, which mean nothing once stored; use values as keys", t)
	}
	elem := ps.plan(t.Elem(), path+"[]")
	m := mapPlan{key, elem}
	p.useReference(m.write, m.read)
	if t == reflect.TypeFor[map[string]any]() {
		p.read = readDocument
	}
}

type mapPlan struct{ key, elem *plan }

func (m mapPlan) write(w *writer, v reflect.Value) error {
	if err := w.EncodeMapLen(v.Len()); err != nil {
		return err
	}
	key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	// Different strings and integers are always written differently.
	var written map[string]bool
	if key.Kind() != reflect.String && !key.CanInt() && !key.CanUint() || key.Addr().NumMethod() > 0 {
		written = make(map[string]bool, v.Len())
	}
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		start := len(w.buf)
		if err := m.key.write(w, key); err != nil {
			return err
		}
		if written != nil {
			if written[string(w.buf[start:])] {
				return errKeysMerge
			}
			written[string(w.buf[start:])] = true
		}
		if err := m.elem.write(w, elem); err != nil {
			return err
		}
	}
	return nil
}

func (m mapPlan) read(r *reader, v reflect.Value) error {
	n, err := r.enterMap(m.key.minBytes + m.elem.minBytes)
	if err != nil {
		return err
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), n))
	key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	for range n {
		key.SetZero()
		elem.SetZero()
		if err := m.key.read(r, key); err != nil {
			return err
		}
		if key.Kind() == reflect.Interface && !key.IsNil() && !key.Comparable() {
			return mismatch(v.Type())
		}
		if err := m.elem.read(r, elem); err != nil {
			return err
		}
		r.texts.flush()
		v.SetMapIndex(key, elem)
	}
	if v.Len() != n {
		return errKeysMerge
	}
	return nil
}
