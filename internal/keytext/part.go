package keytext

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/shape"
)

// A form is the way in which a part is written.
type form int

const (
	verbatim form = iota
	signed
	unsigned
	boolean
	hexBytes
	marshaled
)

// A part is a whole key, or one field of a struct key.
type part struct {
	form         form
	typ          reflect.Type
	offset, size uintptr
	inStruct     bool
}

// partsOf flattens t, which lies at offset in the key and is called path.
func partsOf(t reflect.Type, offset uintptr, path string, inStruct bool) ([]part, error) {
	p := part{typ: t, offset: offset, size: t.Size(), inStruct: inStruct}
	// Strings and numbers come before MarshalText, which may fold or redact
	// them and so give two keys one text.
	switch kind, zero := t.Kind(), reflect.Zero(t); {
	case kind == reflect.String:
		p.form = verbatim
	case zero.CanInt():
		p.form = signed
	case zero.CanUint():
		p.form = unsigned
	case kind == reflect.Bool:
		p.form = boolean
	case kind != reflect.Interface && shape.Implements[encoding.TextMarshaler](t) && !shape.Embeds[encoding.TextMarshaler](t):
		p.form = marshaled
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		p.form = hexBytes
	case kind == reflect.Struct:
		return fieldParts(t, offset, path)
	default:
		return nil, fmt.Errorf("key %s: %s has no text form; use a string, an integer, a bool, "+
			"a byte array, a type with MarshalText, or a struct of those", path, t)
	}
	if t.Kind() == reflect.Pointer && shape.Embeds[encoding.TextMarshaler](t.Elem()) {
		return nil, fmt.Errorf("key %s: the MarshalText of %s may cover only its embedded field; "+
			"use the struct itself, not a pointer", path, t)
	}
	return []part{p}, nil
}

func fieldParts(t reflect.Type, offset uintptr, path string) ([]part, error) {
	var all []part
	for field := range t.Fields() {
		if field.Name == "_" { // == ignores it too
			continue
		}
		parts, err := partsOf(field.Type, offset+field.Offset, path+"."+field.Name, true)
		if err != nil {
			return nil, err
		}
		all = append(all, parts...)
	}
	return all, nil
}

func (p *part) parses() bool {
	return p.form != marshaled || shape.Implements[encoding.TextUnmarshaler](p.typ) && !shape.HasPointers(p.typ)
}

// append writes p's share of the key at the given address.
func (p *part) append(dst []byte, key unsafe.Pointer) ([]byte, error) {
	at := unsafe.Add(key, p.offset)
	switch p.form {
	case signed:
		unused := 64 - 8*p.size
		return strconv.AppendInt(dst, int64(load(at, p.size)<<unused)>>unused, 10), nil
	case unsigned:
		return strconv.AppendUint(dst, load(at, p.size), 10), nil
	case boolean:
		return strconv.AppendBool(dst, *(*bool)(at)), nil
	case hexBytes:
		return hex.AppendEncode(dst, unsafe.Slice((*byte)(at), p.size)), nil
	default:
		return appendText(dst, *(*string)(at), p.inStruct)
	}
}

// parse sets p's share of the key at the given address. Malformed text gives
// some value with another text, which Parse notices.
func (p *part) parse(key unsafe.Pointer, text string) {
	at := unsafe.Add(key, p.offset)
	switch p.form {
	case signed:
		n, _ := strconv.ParseInt(text, 10, 64)
		store(at, p.size, uint64(n))
	case unsigned:
		n, _ := strconv.ParseUint(text, 10, 64)
		store(at, p.size, n)
	case boolean:
		*(*bool)(at) = text == "true"
	case hexBytes:
		decoded, _ := hex.DecodeString(text)
		copy(unsafe.Slice((*byte)(at), p.size), decoded)
	default:
		*(*string)(at) = text
	}
}

func appendText[T string | []byte](dst []byte, text T, escaped bool) ([]byte, error) {
	if len(text) > MaxBytes {
		return dst, tooLong(len(text))
	}
	if !escaped {
		return append(dst, text...), nil
	}
	for i := range len(text) {
		if text[i] == separator || text[i] == escape {
			dst = append(dst, escape)
		}
		dst = append(dst, text[i])
	}
	return dst, nil
}

// appendMarshaled takes the key by value so that only keys with a MarshalText
// method move to the heap.
func appendMarshaled[K any](dst []byte, p *part, key K) ([]byte, error) {
	value := reflect.NewAt(p.typ, unsafe.Add(unsafe.Pointer(&key), p.offset))
	if p.typ.Kind() == reflect.Pointer {
		if value = value.Elem(); value.IsNil() {
			return dst, errors.New("key holds a nil " + p.typ.String())
		}
	}
	marshaler := value.Interface().(encoding.TextMarshaler)
	// Nodes in different zones must agree on the key for an instant.
	if instant, ok := marshaler.(*time.Time); ok {
		marshaler = instant.UTC()
	}
	text, err := marshaler.MarshalText()
	if err != nil {
		return dst, fmt.Errorf("key: MarshalText of %s: %w", p.typ, err)
	}
	return appendText(dst, text, p.inStruct)
}

// unmarshaled returns key with p's share set from text. Like parse, it leaves
// malformed text for Parse to notice, also when it makes UnmarshalText panic.
func unmarshaled[K any](p *part, key K, text string) (result K) {
	defer func() { _ = recover() }()
	value := reflect.NewAt(p.typ, unsafe.Add(unsafe.Pointer(&key), p.offset))
	_ = value.Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
	return key
}

func load(at unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 1:
		return uint64(*(*uint8)(at))
	case 2:
		return uint64(*(*uint16)(at))
	case 4:
		return uint64(*(*uint32)(at))
	default:
		return *(*uint64)(at)
	}
}

func store(at unsafe.Pointer, size uintptr, n uint64) {
	switch size {
	case 1:
		*(*uint8)(at) = uint8(n)
	case 2:
		*(*uint16)(at) = uint16(n)
	case 4:
		*(*uint32)(at) = uint32(n)
	default:
		*(*uint64)(at) = n
	}
}
