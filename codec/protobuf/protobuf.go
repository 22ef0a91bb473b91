// Package protobuf is the codec for generated Protocol Buffers messages.
//
// Importing it, even as _, also lets [codec.Msgpack] store messages that are
// fields, elements or map values of other types.
package protobuf

import (
	"bytes"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/internal/fault"
)

// New returns the codec for V, a pointer to a generated message. It keeps
// oneofs and unknown fields, and is a [codec.Cloner] through proto.Clone. Its
// name changes with the oneofs, enums and extensions that V can hold.
func New[V proto.Message]() codec.Codec[V] {
	var zero V
	t := reflect.TypeFor[V]()
	if t.Kind() != reflect.Pointer || t == reflect.TypeFor[*dynamicpb.Message]() {
		return messageCodec[V]{name: formatName, refusal: fmt.Errorf(
			"codec: %s does not say which message to decode; use a pointer to a generated message", t)}
	}
	message := zero.ProtoReflect()
	return messageCodec[V]{
		name:        nameFor(message.Descriptor()),
		messageType: message.Type(),
		unbounded:   nestsFreely(message.Descriptor(), map[protoreflect.FullName]bool{}),
	}
}

type messageCodec[V proto.Message] struct {
	name        string
	messageType protoreflect.MessageType
	unbounded   bool // values can be cyclic or arbitrarily deep
	refusal     error
}

// nilMessage keeps nil apart from an empty message. No message starts so,
// since there is no field 0.
var nilMessage = []byte{0}

func (c messageCodec[V]) Name() string { return c.name }

func (c messageCodec[V]) Check() error { return c.refusal }

func (messageCodec[V]) Clone(v V) V { return proto.CloneOf(v) }

func (c messageCodec[V]) Append(dst []byte, v V) (out []byte, err error) {
	if c.refusal != nil {
		return dst, c.refusal
	}
	out = dst //nolint:wastedassign // it is the result after a panic
	defer fault.Report[V]("encode", &err)
	message := v.ProtoReflect()
	if !message.IsValid() {
		return append(dst, nilMessage...), nil
	}
	if c.unbounded {
		if err := new(nesting).check(message); err != nil {
			return dst, err
		}
	}
	encoded, err := proto.MarshalOptions{}.MarshalAppend(dst, v)
	if err != nil {
		return dst, err
	}
	return encoded, nil
}

func (c messageCodec[V]) Decode(data []byte) (v V, err error) {
	if c.refusal != nil || bytes.Equal(data, nilMessage) {
		return v, c.refusal
	}
	defer fault.Report[V]("decode", &err)
	message := c.messageType.New().Interface()
	if err := proto.Unmarshal(data, message); err != nil {
		return v, err
	}
	return message.(V), nil
}
