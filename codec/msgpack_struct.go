package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// A structField is one entry of the map that a struct is written as. An
// embedded struct is an entry like any other, so no field can shadow another.
type structField struct {
	*plan
	index    int
	name     string
	key      []byte // name, encoded
	exported bool
}

// in returns the field of v, in a form that can be set even if it is an
// embedded struct whose type is unexported.
func (f *structField) in(v reflect.Value) reflect.Value {
	field := v.Field(f.index)
	if f.exported {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func (ps *planner) planStruct(p *plan, t reflect.Type, path string) {
	fields := ps.structFields(t, path)
	for _, f := range fields {
		p.minBytes += len(f.key) + f.minBytes
		p.byAddress = p.byAddress || f.byAddress
	}
	header := newWriter()
	_ = header.EncodeMapLen(len(fields)) // a writer takes this much
	prefix := header.buf

	p.write = func(w *writer, v reflect.Value) error {
		if _, err := w.Write(prefix); err != nil {
			return err
		}
		for i := range fields {
			f := &fields[i]
			w.buf = append(w.buf, f.key...)
			if err := f.write(w, f.in(v)); err != nil {
				return inField(f.name, err)
			}
		}
		return nil
	}
	// Every field must be there, in order. That refuses other types, and
	// costs one comparison a field, so that names are nearly free.
	p.read = func(r *reader, v reflect.Value) error {
		if !r.expect(prefix) {
			return mismatch(t)
		}
		for i := range fields {
			f := &fields[i]
			if !r.expect(f.key) {
				return mismatch(t)
			}
			if err := f.read(r, f.in(v)); err != nil {
				return inField(f.name, err)
			}
		}
		return nil
	}
}

func (ps *planner) structFields(t reflect.Type, path string) []structField {
	var fields []structField
	owners := map[string]string{}
	for field := range t.Fields() {
		path := path + "." + field.Name
		tag, tagged := field.Tag.Lookup("msgpack")
		name, _, _ := strings.Cut(tag, ",")
		switch {
		case name == "-" || holdsNothing(field):
			continue
		case hidden(field):
			ps.refuse(path, "an unexported field would be lost; export it, give %s MarshalBinary and UnmarshalBinary "+
				"methods%s, use %s, %s", typeName(t), embeddingAdvice(t), codecFor(t), orLeaveOut)
			continue
		case field.Tag.Get("json") == "-" && !tagged:
			ps.refuse(path, "a field tagged `json:\"-\"` may be a secret or may be needed; "+
				"add `msgpack:%q` to store it, or `msgpack:\"-\"` to leave it out", field.Name)
			continue
		case name == "":
			name = field.Name
		}
		if owner, taken := owners[name]; taken {
			ps.refuse(path, "field %s is also stored as %q; rename one in its msgpack tag", owner, name)
		}
		owners[name] = field.Name

		p := ps.plan(field.Type, path)
		key, _ := msgpack.Marshal(name) // a string always encodes
		fields = append(fields, structField{p, field.Index[0], name, key, field.IsExported()})
	}
	return fields
}

// holdsNothing reports whether field is padding or a marker.
func holdsNothing(field reflect.StructField) bool {
	return field.Name == "_" || !field.IsExported() && field.Type.Size() == 0
}

// hidden reports whether field is unexported, other than by being an embedded
// struct, whose own fields may be exported.
func hidden(field reflect.StructField) bool {
	return !field.IsExported() && (!field.Anonymous || pointee(field.Type).Kind() != reflect.Struct)
}

// pointee returns what t points at, or t if it is no pointer.
func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func embeddingAdvice(t reflect.Type) string {
	for field := range t.Fields() {
		if field.Anonymous {
			return " (and a name for any embedded field that has them too)"
		}
	}
	return ""
}

func codecFor(t reflect.Type) string {
	if hasOwn[json.Marshaler](t) && hasOwn[json.Unmarshaler](t) {
		return "codec.JSON, which its methods are for"
	}
	return "a codec made for the type"
}

// A fieldError names the innermost field in which an error arose. The whole
// path could be thousands of fields long.
type fieldError struct{ error }

func (e fieldError) Unwrap() error { return e.error }

func inField(name string, err error) error {
	if _, named := err.(fieldError); named { //nolint:errorlint // only the outermost error matters
		return err
	}
	return fieldError{fmt.Errorf("field %s: %w", name, err)}
}
