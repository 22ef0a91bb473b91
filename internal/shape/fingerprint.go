package shape

import (
	"encoding"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// Fingerprint hashes the structure of V and the extra strings. It is the same
// in every process, build and platform, and changes with any field's name,
// tag, position or kind. A type's name counts only if the type decodes itself,
// and then stands for its unexported fields.
func Fingerprint[V any](extra ...string) uint64 {
	hash := fnv.New64a()
	describer{hash, map[reflect.Type]int{}}.describe(reflect.TypeFor[V]())
	_, _ = fmt.Fprintf(hash, "%q", extra) // a hash takes every write
	return hash.Sum64()
}

// A describer writes out a type, unambiguously.
type describer struct {
	out   io.Writer
	named map[reflect.Type]int // named composite types met so far, numbered in that order
}

func (d describer) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format, args...) }

func (d describer) describe(t reflect.Type) {
	if number, ok := d.named[t]; ok {
		d.printf("#%d;", number)
		return
	}
	if t.Name() != "" && len(parts(t)) > 0 {
		d.named[t] = len(d.named)
	}
	own := ownDecoders(t)
	if own != "" {
		// Type arguments are spelt differently from build to build.
		name, _, _ := strings.Cut(t.Name(), "[")
		d.printf("%q %q %s ", t.PkgPath(), name, own)
	}
	d.printf("%s(", t.Kind())
	switch t.Kind() {
	case reflect.Struct:
		d.describeFields(t, own != "")
	case reflect.Array:
		d.printf("%d ", t.Len())
		fallthrough
	default:
		for _, part := range parts(t) {
			d.describe(part)
		}
	}
	d.printf(")")
}

func (d describer) describeFields(t reflect.Type, exportedOnly bool) {
	for field := range t.Fields() {
		if exportedOnly && !field.IsExported() && !field.Anonymous {
			continue
		}
		d.printf("%q %q %t ", field.Name, field.Tag, field.Anonymous)
		// A field that is left out may be a mutex or a handle, whose insides
		// differ between platforms and Go releases.
		if field.Tag.Get("json") != "-" && field.IsExported() || !leftOut(field) {
			d.describe(field.Type)
		}
	}
}

func leftOut(field reflect.StructField) bool {
	return field.Tag.Get("msgpack") == "-" || field.Tag.Get("codec") == "-"
}

// ownDecoders lists the ways in which t decodes itself.
func ownDecoders(t reflect.Type) string {
	var names []string
	for _, decoder := range []struct {
		name string
		has  func(reflect.Type) bool
	}{
		{"binary", Implements[encoding.BinaryUnmarshaler]},
		{"text", Implements[encoding.TextUnmarshaler]},
		{"json", Implements[json.Unmarshaler]},
		{"gob", Implements[interface{ GobDecode([]byte) error }]},
		{"msgpack", Implements[msgpack.Unmarshaler]},
		{"msgpack-stream", Implements[msgpack.CustomDecoder]},
		{"protobuf", Implements[interface{ ProtoMessage() }]},
	} {
		if decoder.has(t) {
			names = append(names, decoder.name)
		}
	}
	return strings.Join(names, ",")
}

func decodesItself(t reflect.Type) bool { return ownDecoders(t) != "" }
