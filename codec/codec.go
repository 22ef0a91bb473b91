// Package codec turns values into bytes and back without losing anything
// silently. A type that a codec would damage is refused by Check; what shows
// only in a value, such as a cycle, is an error from Append.
//
// [Msgpack] suits most types, and [Via] those that are not yours to change.
// [JSON] and [Raw] are here too, and subpackages add Protocol Buffers and compression.
package codec

// A Codec encodes values of type V. It is safe for concurrent use.
type Codec[V any] interface {
	// Name identifies the format. Bytes written under one name are never
	// given to a codec with another. A codec that wraps another includes its name.
	Name() string

	// Check refuses a V that would be silently damaged, naming the fields and
	// the way out.
	Check() error

	// Append appends the encoding of v to dst. It never panics.
	Append(dst []byte, v V) ([]byte, error)

	// Decode returns the value that data encodes, all of it. It never panics,
	// and neither changes nor keeps data.
	Decode(data []byte) (V, error)
}

// A Cloner is a Codec with its own way to copy values.
type Cloner[V any] interface {
	// Clone returns a copy that shares no mutable memory with its argument.
	Clone(V) V
}

// A Borrower is a Codec that can spare the copy of one large string or byte slice.
type Borrower[V any] interface {
	// Borrow is Decode, but the value may point into data, which must then never
	// change. It does so only for a part that is nearly all of data, so that it
	// keeps little more alive than its own size.
	Borrow(data []byte) (V, error)
}
