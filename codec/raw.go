package codec

// Raw returns the codec that stores bytes or a string as they are. The format
// has no room for nil: a nil slice comes back empty.
func Raw[V ~[]byte | ~string]() Codec[V] { return raw[V]{} }

type raw[V ~[]byte | ~string] struct{}

func (raw[V]) Name() string { return "raw" }

func (raw[V]) Check() error { return nil }

func (raw[V]) Append(dst []byte, v V) ([]byte, error) { return append(dst, v...), nil }

// Decode goes through a string so that a slice is copied too.
func (raw[V]) Decode(data []byte) (V, error) { return V(string(data)), nil }
