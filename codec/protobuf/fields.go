package protobuf

import (
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/tiercache/tiercache/internal/shape/message"
)

func init() { message.Linked = fieldRuntime{} }

// fieldRuntime serves the messages that lie inside other Go values.
type fieldRuntime struct{}

func (fieldRuntime) Clone(m any) any { return proto.Clone(m.(proto.Message)) }

// Format allows unset required fields: the value is kept as the loader gave it.
func (fieldRuntime) Format(t reflect.Type) message.Format {
	descriptor := reflect.New(t).Interface().(proto.Message).ProtoReflect().Descriptor()
	unbounded := nestsFreely(descriptor, map[protoreflect.FullName]bool{})
	return message.Format{
		Schema: nameFor(descriptor),
		Marshal: func(m any) ([]byte, error) {
			if unbounded {
				if err := new(nesting).check(m.(proto.Message).ProtoReflect()); err != nil {
					return nil, err
				}
			}
			return proto.MarshalOptions{AllowPartial: true}.Marshal(m.(proto.Message))
		},
		Unmarshal: func(data []byte, m any) error {
			// A lazy field would grow after the local tier has measured it.
			return proto.UnmarshalOptions{AllowPartial: true, NoLazyDecoding: true}.Unmarshal(data, m.(proto.Message))
		},
	}
}
