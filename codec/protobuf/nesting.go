package protobuf

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// maxDepth is what proto.Unmarshal reads back even if every step is
	// through a map, whose entry counts as a level too.
	maxDepth = protowire.DefaultRecursionLimit / 2

	// maxMessages stops a small value that refers to its parts many times over.
	maxMessages = 1 << 24
)

var (
	errTooDeep  = fmt.Errorf("the message is cyclic or nested more than %d deep", maxDepth)
	errTooLarge = fmt.Errorf("the message is cyclic or holds more than %d messages", maxMessages)
)

// nestsFreely reports whether a message can hold one of its ancestors' types.
// visiting is true for those, and false for types already found harmless.
func nestsFreely(message protoreflect.MessageDescriptor, visiting map[protoreflect.FullName]bool) bool {
	if ancestor, seen := visiting[message.FullName()]; seen {
		return ancestor
	}
	visiting[message.FullName()] = true
	fields := message.Fields()
	for i := range fields.Len() {
		if inner := fields.Get(i).Message(); inner != nil && nestsFreely(inner, visiting) {
			return true
		}
	}
	visiting[message.FullName()] = false
	return message.ExtensionRanges().Len() > 0
}

// nesting measures a message before proto.Marshal, which overflows the stack
// on a cycle.
type nesting struct {
	depth, messages int
	err             error
}

func (n *nesting) check(message protoreflect.Message) error {
	n.visit(message)
	return n.err
}

// visit reports whether to go on.
func (n *nesting) visit(message protoreflect.Message) bool {
	n.depth++
	n.messages++
	switch {
	case n.depth > maxDepth:
		n.err = errTooDeep
	case n.messages > maxMessages:
		n.err = errTooLarge
	default:
		message.Range(n.visitField)
	}
	n.depth--
	return n.err == nil
}

func (n *nesting) visitField(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
	switch {
	case field.Message() == nil || field.IsMap() && field.MapValue().Message() == nil:
	case field.IsMap():
		value.Map().Range(func(_ protoreflect.MapKey, elem protoreflect.Value) bool { return n.visit(elem.Message()) })
	case field.IsList():
		for i, list := 0, value.List(); i < list.Len() && n.err == nil; i++ {
			n.visit(list.Get(i).Message())
		}
	default:
		n.visit(value.Message())
	}
	return n.err == nil
}
