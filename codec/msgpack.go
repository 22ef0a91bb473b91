package codec

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/tiercache/tiercache/codec/internal/fault"
	"github.com/tiercache/tiercache/internal/shape/message"
)

// Msgpack returns the default codec, which writes MessagePack with named
// fields. It keeps nil apart from empty and the exact types inside an any.
// A time keeps its instant, and its zone's offset and name.
//
// A field tagged `msgpack:"-"` is left out, and `msgpack:"name"` renames one.
// Types with their own msgpack, binary, gob or text methods are written by
// them, unless that would change the value. The msgpack package's global
// registry is neither read nor changed.
//
// Generated protobuf messages may lie anywhere in V, if the program imports
// the protobuf subpackage.
func Msgpack[V any]() Codec[V] {
	t := reflect.TypeFor[V]()
	ps := newPlanner()
	c := &msgpackCodec[V]{plan: ps.plan(t, typeName(t))}
	c.name, c.refusal = ps.codecName(), ps.refusalOf(t)
	c.scratch.New = func() any {
		s := &scratch[V]{writer: newWriter(), reader: newReader()}
		s.reflected = reflect.ValueOf(&s.value).Elem()
		return s
	}
	return c
}

type msgpackCodec[V any] struct {
	name    string
	plan    *plan
	refusal error
	scratch sync.Pool
}

// scratch is all that a call needs on the heap. One that met an error is
// dropped rather than cleaned.
type scratch[V any] struct {
	value     V
	reflected reflect.Value // value, addressable
	writer    *writer
	reader    *reader
}

func (c *msgpackCodec[V]) release(s *scratch[V]) {
	var zero V
	s.value, s.writer.buf, s.reader.rest = zero, nil, nil
	c.scratch.Put(s)
}

func (c *msgpackCodec[V]) Name() string { return c.name }

func (c *msgpackCodec[V]) Check() error { return c.refusal }

func (c *msgpackCodec[V]) Append(dst []byte, v V) (out []byte, err error) {
	if c.refusal != nil {
		return dst, c.refusal
	}
	out = dst //nolint:wastedassign // it is the result after a panic
	defer fault.Report[V]("encode", &err)
	s := c.scratch.Get().(*scratch[V])
	s.value, s.writer.buf, s.writer.start = v, dst, len(dst)
	if err := c.plan.write(s.writer, s.reflected); err != nil {
		return dst, err
	}
	out = s.writer.buf
	c.release(s)
	return out, nil
}

func (c *msgpackCodec[V]) Decode(data []byte) (V, error) { return c.decode(data, 0) }

func (c *msgpackCodec[V]) Borrow(data []byte) (V, error) { return c.decode(data, len(data)) }

func (c *msgpackCodec[V]) decode(data []byte, lent int) (v V, err error) {
	if c.refusal != nil {
		return v, c.refusal
	}
	defer fault.Report[V]("decode", &err)
	s := c.scratch.Get().(*scratch[V])
	s.reader.reset(data)
	s.reader.lent = lent
	if err := c.plan.read(s.reader, s.reflected); err != nil {
		return v, err
	}
	if err := s.reader.end(); err != nil {
		return v, err
	}
	s.reader.texts.flush()
	v = s.value
	c.release(s)
	return v, nil
}

// A plan writes and reads one type. It stands in for the msgpack package's
// own reflection, which drops fields, truncates numbers and has no limits.
type plan struct {
	write func(*writer, reflect.Value) error // the value is addressable
	read  func(*reader, reflect.Value) error // the value is addressable and zero

	// minBytes is a lower bound on the encoding, not counting what lies in
	// slices and maps or behind pointers.
	minBytes int

	// byAddress is set if == on the type compares a pointer.
	byAddress bool
}

// A planner makes the plans for one codec. None may be used if it has refused a field.
type planner struct {
	refusals
	plans   map[reflect.Type]*plan // those begun so far, which ties up recursive types
	schemas []string               // of the protobuf messages among them

	// tentative is set while finding out whether a type can do without its own
	// methods. Messages are refused then: an import must not change stored bytes.
	tentative bool
}

func newPlanner() *planner { return &planner{plans: map[reflect.Type]*plan{}} }

// plan returns the plan for t, the type of the field at path.
func (ps *planner) plan(t reflect.Type, path string) *plan {
	if p, ok := ps.plans[t]; ok {
		return p
	}
	p, before := &plan{minBytes: 1}, ps.count
	ps.plans[t] = p
	if !ps.useOwnMethods(p, t) {
		ps.planStructure(p, t, path)
	}
	// A struct's bad fields are listed once. Any other bad type is listed wherever it is used.
	if ps.count > before && t.Kind() != reflect.Struct {
		delete(ps.plans, t)
	}
	return p
}

// planStructure completes p from what t is made of, whatever its methods.
func (ps *planner) planStructure(p *plan, t reflect.Type, path string) {
	switch kind := t.Kind(); {
	case p.useScalar(t):
	case message.Is(t):
		ps.planMessage(p, t, path)
	case kind == reflect.Struct:
		ps.planStruct(p, t, path)
	case kind == reflect.Pointer:
		ps.planPointer(p, t, path)
	case kind == reflect.Slice:
		ps.planSlice(p, t, path)
	case kind == reflect.Array:
		ps.planArray(p, t, path)
	case kind == reflect.Map:
		ps.planMap(p, t, path)
	case kind != reflect.Interface:
		ps.refuse(path, "%s cannot be encoded; use another type, %s", t, orLeaveOut)
	case t.NumMethod() > 0:
		ps.refuse(path, "the type inside interface %s cannot be restored; use a concrete type, %s", t, orLeaveOut)
	default:
		p.write, p.read = writeAny, readAny
	}
}

const orLeaveOut = "or tag the field `msgpack:\"-\"` to leave it out"

func mismatch(t reflect.Type) error { return fmt.Errorf("the data does not hold a %s", t) }
