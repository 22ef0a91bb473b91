package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Extension types.
const (
	checkedExt    = 62 // a value whose own methods lose data, in a form that keeps it
	zonedTimeExt  = 63 // a time that is not in UTC
	ownMethodsExt = 64 // what a type's own msgpack methods wrote
	firstAnyExt   = 65 // and up: anyTypes, in order
)

// anyTypes are the types that an any may hold. The order is part of the
// format, so new ones go at the end.
var anyTypes = []any{
	false, "", 0, float32(0), float64(0), time.Time{}, []byte(nil), []any(nil), map[string]any(nil),
	// The types above are told by their MessagePack code, unless they are nil.
	int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0),
	time.Duration(0), json.Number(""), json.RawMessage(nil), [16]byte{},
	[]string(nil), []bool(nil), []int(nil), []int32(nil), []int64(nil), []float32(nil), []float64(nil),
	[]map[string]any(nil), map[any]any(nil), map[string]string(nil), map[string][]string(nil),
	map[string]bool(nil), map[string]int(nil), map[string]int64(nil), map[string]float64(nil),
}

// Places in anyTypes.
const (
	anyBool = iota
	anyString
	anyInt
	anyFloat32
	anyFloat64
	anyTime
	anyBytes
	anySlice
	anyMap
)

var (
	anyPlaces = map[reflect.Type]int{}
	anyPlans  []*plan
)

// The plans are made here because they refer back to the tables.
func init() {
	ps := newPlanner()
	for place, example := range anyTypes {
		t := reflect.TypeOf(example)
		anyPlaces[t], anyPlans = place, append(anyPlans, ps.plan(t, t.String()))
	}
}

func writeAny(w *writer, v reflect.Value) error {
	if v.IsNil() {
		return w.EncodeNil()
	}
	v = v.Elem()
	place, ok := anyPlaces[v.Type()]
	if !ok {
		return fmt.Errorf("a %s inside an any would come back as another type; give the field a concrete type", v.Type())
	}
	if v.Kind() == reflect.Struct || v.Kind() == reflect.Array {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	if place > anyMap || nilable(v.Type()) && v.IsNil() {
		return w.nested(int8(firstAnyExt+place), anyPlans[place].write, v)
	}
	return anyPlans[place].write(w, v)
}

func readAny(r *reader, v reflect.Value) (err error) {
	*(*any)(v.Addr().UnsafePointer()), err = r.any()
	return err
}

// any consumes the content of an any. What JSON documents are made of is read
// without reflection, which halves the time.
func (r *reader) any() (any, error) {
	place, ok := r.anyPlace()
	if !ok {
		return r.nilOrExtendedAny()
	}
	switch place {
	case anyString:
		data, err := r.bytes()
		return string(data), err
	case anyBool:
		return r.DecodeBool()
	case anyFloat64:
		return r.DecodeFloat64()
	case anyMap:
		return r.document()
	default:
		return r.anyAs(place)
	}
}

func (r *reader) nilOrExtendedAny() (held any, err error) {
	if r.accept(msgpcode.Nil) {
		return nil, nil
	}
	id, body, err := r.extension()
	if err != nil {
		return nil, err
	}
	place := int(id) - firstAnyExt
	if place < 0 || place >= len(anyTypes) {
		return nil, unknownExtension(id)
	}
	err = r.within(body, func() (err error) {
		held, err = r.anyAs(place)
		return err
	})
	return held, err
}

func (r *reader) anyAs(place int) (any, error) {
	held := reflect.New(reflect.TypeOf(anyTypes[place])).Elem()
	err := anyPlans[place].read(r, held)
	r.texts.flush()
	return held.Interface(), err
}

// document consumes a map[string]any that is not nil.
func (r *reader) document() (map[string]any, error) {
	n, err := r.enterMap(2)
	if err != nil {
		return nil, err
	}
	defer r.leave()
	document := make(map[string]any, n)
	for range n {
		key, err := r.bytes()
		if err != nil {
			return nil, err
		}
		if document[string(key)], err = r.any(); err != nil {
			return nil, err
		}
	}
	if len(document) != n {
		return nil, errKeysMerge
	}
	return document, nil
}

func readDocument(r *reader, v reflect.Value) (err error) {
	if !r.accept(msgpcode.Nil) {
		*v.Addr().Interface().(*map[string]any), err = r.document()
	}
	return err
}

// anyPlace returns the type that the next code stands for, if it does so alone.
func (r *reader) anyPlace() (place int, ok bool) {
	switch code := r.peek(); {
	case msgpcode.IsString(code):
		return anyString, true
	case isInteger(code):
		return anyInt, true
	case code == msgpcode.True || code == msgpcode.False:
		return anyBool, true
	case code == msgpcode.Float:
		return anyFloat32, true
	case code == msgpcode.Double:
		return anyFloat64, true
	case msgpcode.IsBin(code):
		return anyBytes, true
	case isArray(code):
		return anySlice, true
	case isMap(code):
		return anyMap, true
	default:
		return anyTime, r.atTime()
	}
}
