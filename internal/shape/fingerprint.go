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
// tag, position or kind. A type's name counts only if the type decodes itself
// or has private insides.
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
	if own := ownDecoders(t); own != "" || hasPrivateInsides(t) {
		d.printf("%q %q %s ", t.PkgPath(), t.Name(), own)
	}
	if hasPrivateInsides(t) {
		return
	}
	d.printf("%s(", t.Kind())
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			d.printf("%q %q %t ", field.Name, field.Tag, field.Anonymous)
			if !neverStored(field) {
				d.describe(field.Type)
			}
		}
	case reflect.Array:
		d.printf("%d ", t.Len())
		d.describe(t.Elem())
	default:
		for _, part := range parts(t) {
			d.describe(part)
		}
	}
	d.printf(")")
}

// hasPrivateInsides reports whether t's fields may change with a release of Go
// or protobuf while its encoding stays the same.
func hasPrivateInsides(t reflect.Type) bool {
	switch t.PkgPath() {
	case "time", "math/big", "net/netip", "net/url", "regexp", "sync", "sync/atomic", "unique",
		"google.golang.org/protobuf/internal/impl":
		return true
	default:
		return false
	}
}

// neverStored reports whether field's tags keep it out of both msgpack and
// JSON. It may be a handle, whose type differs between platforms.
func neverStored(field reflect.StructField) bool {
	hiddenFromJSON := !field.IsExported() || field.Tag.Get("json") == "-"
	return hiddenFromJSON && field.Tag.Get("msgpack") == "-"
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
