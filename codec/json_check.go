package codec

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/shape"
	"github.com/tiercache/tiercache/internal/shape/message"
)

// A jsonShape says how encoding/json treats a type.
type jsonShape struct {
	own    *methods // set if they write it
	fields []int    // of a struct: those that are written
}

type jsonShapes map[reflect.Type]jsonShape

// A jsonSurvey checks a type and records what walks over its values need.
type jsonSurvey struct {
	refusals
	shapes      jsonShapes
	needsReview bool // it holds times, or types with their own methods
}

const orConfirm = "or tag the field `json:\"-\" codec:\"-\"` to leave it out"

func (s *jsonSurvey) check(t reflect.Type, path string) {
	if _, seen := s.shapes[t]; seen {
		return
	}
	s.shapes[t] = jsonShape{}
	before := s.count
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		s.check(t.Elem(), path)
	case kind == reflect.Interface:
		if t.NumMethod() > 0 {
			s.refuse(path, "the type inside interface %s cannot be restored; use a concrete type, %s", t, orConfirm)
		}
	case shape.Implements[json.Marshaler](t) || shape.Implements[json.Unmarshaler](t):
		checkMethods[json.Marshaler, json.Unmarshaler](s, t, path, "JSON")
	case shape.Implements[encoding.TextMarshaler](t) || shape.Implements[encoding.TextUnmarshaler](t):
		checkMethods[encoding.TextMarshaler, encoding.TextUnmarshaler](s, t, path, "Text")
	default:
		s.checkKind(t, path)
	}
	// A struct's bad fields are listed once. Any other bad type is listed wherever it is used.
	if s.count > before && (t.Kind() != reflect.Struct || message.Is(t)) {
		delete(s.shapes, t)
	}
}

func checkMethods[M, U any](s *jsonSurvey, t reflect.Type, path, format string) {
	switch {
	case shape.Embeds[M](t) && t.NumField() > 1:
		s.refuse(path, "the Marshal%s of an embedded field would stand for all of %s; give that field a name", format, t)
	case !shape.Implements[U](t):
		s.refuse(path, "%s has Marshal%s but no Unmarshal%[2]s; add it, or use Msgpack", t, format)
	case !shape.Implements[M](t):
		s.checkKind(t, path) // it is written plainly
	default:
		s.needsReview = true
		s.shapes[t] = jsonShape{own: newMethods(t, "codec",
			func(v reflect.Value) ([]byte, error) { return appendJSON(nil, v) },
			func(v reflect.Value, data []byte) error { return json.Unmarshal(data, v.Addr().Interface()) })}
	}
}

func (s *jsonSurvey) checkKind(t reflect.Type, path string) {
	switch t.Kind() {
	case reflect.Struct:
		s.checkStruct(t, path)
	case reflect.Slice, reflect.Array:
		s.check(t.Elem(), path+"[]")
	case reflect.Map:
		s.checkMap(t, path)
	case reflect.Chan, reflect.Func, reflect.UnsafePointer, reflect.Complex64, reflect.Complex128:
		s.refuse(path, "%s cannot be encoded; use another type, %s", t, orConfirm)
	}
}

func (s *jsonSurvey) checkMap(t reflect.Type, path string) {
	key := reflect.Zero(t.Key())
	_, marshals := key.Interface().(encoding.TextMarshaler)
	plain := key.Kind() == reflect.String || key.CanInt() || key.CanUint()
	if !plain && (!marshals || nilable(t.Key())) {
		s.refuse(path, "JSON cannot hold keys of type %s; use strings, integers or Msgpack", t.Key())
	} else {
		s.check(t.Key(), path+"[key]")
	}
	if needsAddress(t.Elem()) {
		s.refuse(path, "JSON skips methods with pointer receivers inside a map; make the elements *%s", t.Elem())
	}
	s.check(t.Elem(), path+"[]")
}

// needsAddress reports whether part of t marshals itself only through a pointer.
func needsAddress(t reflect.Type) bool {
	switch {
	case shape.Implements[json.Marshaler](t):
		return !t.Implements(reflect.TypeFor[json.Marshaler]())
	case shape.Implements[encoding.TextMarshaler](t):
		return !t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
	case t.Kind() == reflect.Array:
		return needsAddress(t.Elem())
	case t.Kind() == reflect.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(field reflect.StructField) bool {
			return !jsonDrops(field) && needsAddress(field.Type)
		})
	default:
		return false
	}
}

func (s *jsonSurvey) checkStruct(t reflect.Type, path string) {
	if message.Is(t) {
		s.refuse(path, "JSON would lose parts of a protobuf message; use Msgpack")
		return
	}
	var written []int
	for field := range t.Fields() {
		path := path + "." + field.Name
		dropped, confirmed := jsonDrops(field), field.Tag.Get("codec") == "-"
		switch {
		case holdsNothing(field) || dropped && confirmed:
		case hidden(field):
			s.refuse(path, "an unexported field would be lost; export it, give %s MarshalJSON and UnmarshalJSON methods, "+
				"or tag the field `codec:\"-\"` to leave it out", typeName(t))
		case dropped:
			s.refuse(path, "a field tagged `json:\"-\"` may be a secret or may be needed; "+
				"add `codec:\"-\"` to leave it out, or use Msgpack to store it")
		case confirmed:
			s.refuse(path, "JSON would store this field in spite of `codec:\"-\"`; add `json:\"-\"`")
		case !field.IsExported() && field.Type.Kind() == reflect.Pointer:
			s.refuse(path, "JSON cannot fill an embedded pointer to an unexported type; embed the struct itself, or use Msgpack")
		default:
			s.check(field.Type, path)
			written = append(written, field.Index[0])
		}
	}
	s.shapes[t] = jsonShape{fields: written}
	s.checkNames(t, path, map[string]string{}, map[reflect.Type]bool{})
}

func jsonDrops(field reflect.StructField) bool { return hidden(field) || field.Tag.Get("json") == "-" }

// checkNames refuses two fields with one name, of which JSON would drop
// one or both. Embedded structs share the names of their parent.
func (s *jsonSurvey) checkNames(t reflect.Type, path string, owners map[string]string, inlined map[reflect.Type]bool) {
	if inlined[t] && t.NumField() > 0 {
		s.refuse(path, "%s is embedded twice, or in itself; give the field a name in its json tag", t)
		return
	}
	inlined[t] = true
	for field := range t.Fields() {
		if jsonDrops(field) {
			continue
		}
		path := path + "." + field.Name
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if inner := pointee(field.Type); name == "" && field.Anonymous && inner.Kind() == reflect.Struct {
			if shape.Implements[json.Marshaler](inner) || shape.Implements[encoding.TextMarshaler](inner) {
				s.refuse(path, "JSON would ignore the methods of embedded %s; give the field a name", inner)
			} else {
				s.checkNames(inner, path, owners, inlined)
			}
			continue
		}
		if name == "" {
			name = field.Name
		}
		if owner, taken := owners[name]; taken {
			s.refuse(path, "%s is also stored as %q; rename one in its json tag", owner, name)
		}
		owners[name] = path
	}
}
