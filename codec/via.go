package codec

import (
	"errors"

	"github.com/tiercache/tiercache/codec/internal/fault"
	"github.com/tiercache/tiercache/internal/shape"
)

// Via returns a codec for a type that is not yours to change, such as an ORM's
// entity. It converts each V with to, has inner store the result, and converts
// back with from. An error or a panic in either is an error of that call.
//
// A cache never looks inside the V. Its fingerprint follows S alone, and it
// makes each caller's value by decoding an S and calling from. So from may
// attach a database client, which is then neither copied nor counted as memory.
//
// Both functions are called concurrently. to must not change its argument.
// from may keep its argument, and must give equal values for equal ones.
func Via[V, S any](inner Codec[S], to func(V) (S, error), from func(S) (V, error)) Codec[V] {
	if inner == nil || to == nil || from == nil {
		return &via[V, S]{name: "via", refusal: errors.New("codec: Via needs a codec and both functions, and one is nil")}
	}
	return &via[V, S]{name: shape.StoredAs[S](inner.Name()), inner: inner, to: to, from: from}
}

type via[V, S any] struct {
	name    string
	inner   Codec[S]
	to      func(V) (S, error)
	from    func(S) (V, error)
	refusal error
}

func (c *via[V, S]) Name() string { return c.name }

func (c *via[V, S]) Check() error {
	if c.refusal != nil {
		return c.refusal
	}
	return c.inner.Check()
}

func (c *via[V, S]) Append(dst []byte, v V) ([]byte, error) {
	if c.refusal != nil {
		return dst, c.refusal
	}
	stored, err := convert(c.to, v)
	if err != nil {
		return dst, err
	}
	return c.inner.Append(dst, stored)
}

func (c *via[V, S]) Decode(data []byte) (v V, err error) {
	if c.refusal != nil {
		return v, c.refusal
	}
	stored, err := c.inner.Decode(data)
	if err != nil {
		return v, err
	}
	return convert(c.from, stored)
}

func convert[From, To any](f func(From) (To, error), from From) (to To, err error) {
	defer fault.Report[From]("convert", &err)
	converted, err := f(from)
	if err != nil {
		return to, err
	}
	return converted, nil
}
