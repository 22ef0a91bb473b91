// Package message lets the default codec and the copier handle Protocol Buffers
// messages without importing protobuf, which most programs do not need.
package message

import "reflect"

const implPath = "google.golang.org/protobuf/internal/impl"

// A Runtime does what takes the protobuf module. Each any is a pointer to a generated message.
type Runtime interface {
	Format(t reflect.Type) Format
	Clone(message any) any
}

// A Format writes and reads the messages of one type.
type Format struct {
	// Schema changes with the parts of the message that its Go type does not show.
	Schema    string
	Marshal   func(message any) ([]byte, error)
	Unmarshal func(data []byte, message any) error
}

// Linked is nil unless the program imports codec/protobuf, whose init sets it.
var Linked Runtime

// Is reports whether t is the struct of a generated message. One that embeds a
// message has its methods too, but does not begin with its state.
func Is(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() > 0 && isImpl(t.Field(0).Type, "MessageState") &&
		reflect.PointerTo(t).Implements(reflect.TypeFor[interface{ ProtoMessage() }]())
}

// IsTypeInfo reports whether t points at the tables that all messages or extensions of a type share.
func IsTypeInfo(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && (isImpl(t.Elem(), "MessageInfo") || isImpl(t.Elem(), "ExtensionInfo"))
}

func isImpl(t reflect.Type, name string) bool { return t.PkgPath() == implPath && t.Name() == name }
