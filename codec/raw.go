package codec

import (
	"reflect"
	"slices"
	"unsafe"
)

// Raw returns the codec that stores bytes or a string as they are. The format
// has no room for nil: a nil slice comes back empty.
func Raw[V ~[]byte | ~string]() Codec[V] { return raw[V]{} }

type raw[V ~[]byte | ~string] struct{}

func (raw[V]) Name() string { return "raw" }

func (raw[V]) Check() error { return nil }

func (raw[V]) Append(dst []byte, v V) ([]byte, error) { return append(dst, v...), nil }

func (raw[V]) Decode(data []byte) (V, error) {
	if reflect.TypeFor[V]().Kind() == reflect.Slice { // converting to a string copies by itself
		data = append(make([]byte, 0, len(data)), data...)
	}
	return V(data), nil
}

func (c raw[V]) Borrow(data []byte) (V, error) {
	if len(data) == 0 {
		return c.Decode(data)
	}
	if reflect.TypeFor[V]().Kind() == reflect.Slice {
		return V(slices.Clip(data)), nil
	}
	return V(stringOf(data)), nil
}

// stringOf views bytes that never change as a string.
func stringOf(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }
