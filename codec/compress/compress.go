// Package compress wraps a codec so that large values take less room. It uses
// S2, which decodes fast enough for every cache hit.
package compress

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/klauspost/compress/s2"

	"github.com/tiercache/tiercache/codec"
)

// Options configure [New]. A zero field means its default.
type Options struct {
	// MinBytes is the size below which a value is stored as it is. The
	// default is 256.
	MinBytes int

	// MaxDecodedBytes caps a value's size before compression, so that a few
	// stored bytes cannot demand any amount of memory. Append refuses what
	// Decode would. The default is 64 MiB, and the most is 1 GiB.
	MaxDecodedBytes int
}

const (
	defaultMinBytes = 256
	defaultCap      = 64 << 20
	largestCap      = 1 << 30
)

// The first byte says what follows.
const (
	stored     = 0
	compressed = 1
)

// New returns inner with compression. Bad options are reported by Check, along
// with what inner refuses. The result is a [codec.Cloner] if inner is one.
func New[V any](inner codec.Codec[V], options Options) codec.Codec[V] {
	c := compressor[V]{
		inner:    inner,
		minBytes: cmp.Or(options.MinBytes, defaultMinBytes),
		maxBytes: cmp.Or(options.MaxDecodedBytes, defaultCap),
	}
	if cloner, ok := inner.(codec.Cloner[V]); ok {
		return struct {
			codec.Codec[V]
			codec.Cloner[V]
		}{c, cloner}
	}
	return c
}

type compressor[V any] struct {
	inner              codec.Codec[V]
	minBytes, maxBytes int
}

func (c compressor[V]) Name() string { return c.inner.Name() + "+s2" }

func (c compressor[V]) Check() error {
	problems := []error{c.inner.Check()}
	if c.minBytes < 0 {
		problems = append(problems, fmt.Errorf("compress: MinBytes is %d, and must not be negative", c.minBytes))
	}
	if c.maxBytes < 0 || c.maxBytes > largestCap {
		problems = append(problems, fmt.Errorf("compress: MaxDecodedBytes is %d, and must be from 0 to %d", c.maxBytes, largestCap))
	}
	return errors.Join(problems...)
}

func (c compressor[V]) Append(dst []byte, v V) ([]byte, error) {
	out, err := c.inner.Append(append(dst, stored), v)
	if err != nil {
		return dst, err
	}
	plain := out[len(dst)+1:]
	if err := c.checkSize(len(plain)); err != nil {
		return dst, err
	}
	if len(plain) >= c.minBytes {
		if packed := s2.EncodeBetter(nil, plain); len(packed) < len(plain) {
			out = append(append(out[:len(dst)], compressed), packed...)
		}
	}
	return out, nil
}

func (c compressor[V]) Decode(data []byte) (V, error) {
	plain, err := c.unpack(data)
	if err != nil {
		var zero V
		return zero, err
	}
	if borrower, ok := c.inner.(codec.Borrower[V]); ok && data[0] == compressed {
		return borrower.Borrow(plain) // which is ours alone
	}
	return c.inner.Decode(plain)
}

var errDamaged = errors.New("compress: the data is damaged or was written by another codec")

func (c compressor[V]) unpack(data []byte) ([]byte, error) {
	if len(data) == 0 || data[0] > compressed {
		return nil, errDamaged
	}
	body := data[1:]
	if data[0] == stored {
		return body, c.checkSize(len(body))
	}
	size, err := s2.DecodedLen(body)
	if err != nil {
		return nil, errDamaged
	}
	if err := c.checkSize(size); err != nil {
		return nil, err
	}
	plain, err := s2.Decode(nil, body)
	if err != nil {
		return nil, errDamaged
	}
	return plain, nil
}

func (c compressor[V]) checkSize(size int) error {
	if size > c.maxBytes {
		return fmt.Errorf("compress: the value takes %d bytes, and MaxDecodedBytes is %d", size, c.maxBytes)
	}
	return nil
}
