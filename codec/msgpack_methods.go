package codec

import (
	"bytes"
	"encoding"
	"maps"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/tiercache/tiercache/internal/shape"
)

// These match encoding/gob's interfaces, without linking that package.
type (
	gobEncoder interface{ GobEncode() ([]byte, error) }
	gobDecoder interface{ GobDecode([]byte) error }
)

// useOwnMethods completes p if t encodes and decodes itself. Text comes last,
// even after a struct's own fields, because it tends to drop detail such as the
// scale of a decimal.
func (ps *planner) useOwnMethods(p *plan, t reflect.Type) bool {
	if t == timeType || t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface {
		return false
	}
	return useMethods(p, t, nestedForm, encodeCustom, decodeCustom) ||
		useMethods(p, t, nestedForm, msgpack.Marshaler.MarshalMsgpack, msgpack.Unmarshaler.UnmarshalMsgpack) ||
		useMethods(p, t, binaryForm, encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary) ||
		useMethods(p, t, binaryForm, gobEncoder.GobEncode, gobDecoder.GobDecode) ||
		hasOwn[encoding.TextMarshaler](t) && ps.tryFields(p, t) ||
		useMethods(p, t, textForm, encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)
}

// tryFields completes p if t is a struct that can be written field by field.
func (ps *planner) tryFields(p *plan, t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	// A refusal leaves unfinished plans behind, so they go in another planner. It
	// inherits none that may hold a message.
	trial := planner{plans: map[reflect.Type]*plan{t: p}, tentative: true}
	if ps.tentative {
		trial.plans = maps.Clone(ps.plans)
	}
	fields := plan{minBytes: 1}
	if trial.planStruct(&fields, t, ""); trial.count > 0 {
		return false
	}
	*p = fields
	return true
}

// hasOwn reports whether t has the methods of I, and not by embedding.
func hasOwn[I any](t reflect.Type) bool { return shape.Implements[I](t) && !shape.Embeds[I](t) }

func useMethods[M, U any](p *plan, t reflect.Type, form methodForm, marshal func(M) ([]byte, error), unmarshal func(U, []byte) error) bool {
	if !hasOwn[M](t) || !hasOwn[U](t) {
		return false
	}
	own := newMethods(t, "msgpack",
		func(v reflect.Value) ([]byte, error) { return marshal(v.Addr().Interface().(M)) },
		func(v reflect.Value, data []byte) error {
			if t.Kind() == reflect.Map {
				v.Set(reflect.MakeMap(t))
			}
			// The method gets a copy, since it might keep or change it.
			return unmarshal(v.Addr().Interface().(U), bytes.Clone(data))
		})
	p.useChecked(own, form)
	return true
}

// A methodForm frames the bytes that a type's own method returned.
type methodForm struct {
	write func(*writer, []byte) error
	read  func(*reader) ([]byte, error)

	// forStorage is set if such methods are written to keep a value, not to show it.
	forStorage bool
}

var (
	binaryForm = methodForm{(*writer).encodeBinary, (*reader).bytes, true}
	textForm   = methodForm{func(w *writer, text []byte) error { return w.EncodeString(string(text)) }, (*reader).bytes, false}
	nestedForm = methodForm{writeNested, readNested, true}
)

func writeNested(w *writer, data []byte) error {
	if err := w.EncodeExtHeader(ownMethodsExt, len(data)); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

// readNested checks lengths and depth first, because the type's method will
// hand the bytes to a decoder that believes them.
func readNested(r *reader) ([]byte, error) {
	id, body, err := r.extension()
	if err != nil {
		return nil, err
	}
	if id != ownMethodsExt {
		return nil, unknownExtension(id)
	}
	return body, r.within(body, func() (err error) {
		for err == nil && len(r.rest) > 0 {
			err = r.skip()
		}
		return err
	})
}

// skip consumes one value of any type.
func (r *reader) skip() (err error) {
	items := 0
	switch code := r.peek(); {
	case isArray(code):
		items, err = r.enterArray(1)
		defer r.leave()
	case isMap(code):
		items, err = r.enterMap(2)
		items *= 2
		defer r.leave()
	case msgpcode.IsString(code) || msgpcode.IsBin(code):
		_, err = r.bytes()
	case msgpcode.IsExt(code):
		_, _, err = r.extension()
	default:
		err = r.Skip()
	}
	for ; items > 0 && err == nil; items-- {
		err = r.skip()
	}
	return err
}

func encodeCustom(v msgpack.CustomEncoder) ([]byte, error) {
	var buf bytes.Buffer
	err := v.EncodeMsgpack(msgpack.NewEncoder(&buf))
	return buf.Bytes(), err
}

func decodeCustom(v msgpack.CustomDecoder, data []byte) error {
	source := bytes.NewReader(data)
	if err := v.DecodeMsgpack(msgpack.NewDecoder(source)); err != nil {
		return err
	}
	return trailing(source.Len())
}
