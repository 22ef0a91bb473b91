package codec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"
	"unicode/utf8"
)

// A jsonInspector looks through a value for what encoding/json would change
// without a word, or overflow the stack on.
type jsonInspector struct {
	shapes jsonShapes
	trail  trail
	bytes  int // a lower bound on the encoding so far
}

func (in *jsonInspector) inspect(v reflect.Value) error {
	if in.bytes++; in.bytes > maxBytes {
		return errTooLarge
	}
	if v.Type() == timeType {
		return inspectTime(v)
	}
	known := in.shapes[v.Type()]
	if known.opaque && v.Kind() == reflect.Struct {
		return inspectWrappedTimes(v)
	}
	if known.opaque || nilable(v.Type()) && v.IsNil() {
		return nil
	}
	switch v.Kind() {
	case reflect.String:
		if in.bytes += v.Len(); !utf8.ValidString(v.String()) {
			return errors.New("JSON cannot hold a string that is not UTF-8; use []byte or Msgpack")
		}
	case reflect.Struct:
		for _, i := range known.fields {
			if err := in.inspect(v.Field(i)); err != nil {
				return inField(v.Type().Field(i).Name, err)
			}
		}
	case reflect.Interface:
		return in.inspectAny(v.Elem())
	case reflect.Array:
		return in.inspectInside(v)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if err := in.trail.enter(v); err != nil {
			return err
		}
		defer in.trail.leave()
		return in.inspectInside(v)
	}
	return nil
}

func inspectTime(v reflect.Value) error {
	if !v.CanInterface() {
		return nil
	}
	if _, offset := v.Interface().(time.Time).Zone(); offset%60 != 0 {
		return errors.New("JSON would shift a time whose zone offset has seconds; convert it to UTC")
	}
	return nil
}

func inspectWrappedTimes(v reflect.Value) (err error) {
	for i := 0; err == nil && i < v.NumField(); i++ {
		if v.Field(i).Type() == timeType {
			err = inspectTime(v.Field(i))
		}
	}
	return err
}

func (in *jsonInspector) inspectAny(held reflect.Value) error {
	switch held.Interface().(type) {
	case bool, float64, string:
		return in.inspect(held)
	case []any, map[string]any:
		if !held.IsNil() {
			return in.inspect(held)
		}
	}
	return fmt.Errorf("a %s inside an any would come back as another type; give the field a concrete type, or use Msgpack", held.Type())
}

func (in *jsonInspector) inspectInside(v reflect.Value) (err error) {
	switch {
	case v.Kind() == reflect.Pointer:
		if nilable(v.Type().Elem()) && v.Elem().IsNil() {
			return errors.New("JSON cannot tell a pointer to nil from a nil pointer; use Msgpack")
		}
		return in.inspect(v.Elem())
	case v.Kind() == reflect.Map:
		return in.inspectMap(v)
	case v.Type().Elem().Kind() == reflect.Uint8:
		in.bytes += v.Len()
	default:
		for i := 0; err == nil && i < v.Len(); i++ {
			err = in.inspect(v.Index(i))
		}
	}
	return err
}

func (in *jsonInspector) inspectMap(v reflect.Value) error {
	instants := map[time.Time]bool{}
	for key, elem := range v.Seq2() {
		if err := cmp.Or(in.inspect(key), in.inspect(elem)); err != nil {
			return err
		}
		if key.Type() == timeType {
			instant := key.Interface().(time.Time).UTC()
			if instants[instant] {
				return errKeysMerge
			}
			instants[instant] = true
		}
	}
	return nil
}

// toUTC moves the times in a decoded value to UTC. encoding/json gives them
// the process's zone whenever its offset happens to match.
func (s jsonShapes) toUTC(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		s.structToUTC(v)
	case reflect.Pointer:
		if !v.IsNil() {
			s.toUTC(v.Elem())
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && s.mayHoldTime(v.Type().Elem()); i++ {
			s.toUTC(v.Index(i))
		}
	case reflect.Map:
		if !v.IsNil() && (s.mayHoldTime(v.Type().Key()) || s.mayHoldTime(v.Type().Elem())) {
			s.mapToUTC(v)
		}
	}
}

// mayHoldTime is false for scalars, and for types that only an opaque type's
// methods fill, which could be cyclic.
func (s jsonShapes) mayHoldTime(t reflect.Type) bool {
	_, surveyed := s[t]
	return surveyed && (nilable(t) || t.Kind() == reflect.Struct || t.Kind() == reflect.Array)
}

func (s jsonShapes) structToUTC(v reflect.Value) {
	if v.Type().ConvertibleTo(timeType) {
		*timeAt(v) = timeAt(v).UTC()
		return
	}
	known := s[v.Type()]
	for _, i := range known.fields {
		s.toUTC(v.Field(i))
	}
	if !known.opaque {
		return
	}
	// Wrappers such as pgtype.Timestamptz hold a time that their method parsed.
	for _, field := range v.Fields() {
		if field.Type() == timeType && field.CanSet() {
			s.toUTC(field)
		}
	}
}

func (s jsonShapes) mapToUTC(v reflect.Value) {
	moved := reflect.MakeMapWithSize(v.Type(), v.Len())
	key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		s.toUTC(key)
		s.toUTC(elem)
		moved.SetMapIndex(key, elem)
	}
	v.Set(moved)
}
