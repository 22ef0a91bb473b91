package codec

import (
	"bytes"
	"encoding/json"
	"reflect"

	"github.com/tiercache/tiercache/codec/internal/fault"
)

// JSON returns a codec on encoding/json, for types that are written for it. It
// is slower than [Msgpack], and Append refuses more: strings that are not
// UTF-8, NaN, and inside an any all but what JSON decodes to (nil, bool,
// float64, string, []any and map[string]any). Times come back in UTC.
//
// An unexported field, or one tagged `json:"-"`, must also be tagged
// `codec:"-"` to confirm that it is left out.
func JSON[V any]() Codec[V] {
	t := reflect.TypeFor[V]()
	c := &jsonCodec[V]{}
	survey := jsonSurvey{shapes: jsonShapes{}}
	c.refusal = survey.check(t, t.String())
	c.shapes, c.hasTimes = survey.shapes, survey.hasTimes
	return c
}

type jsonCodec[V any] struct {
	shapes   jsonShapes
	hasTimes bool
	refusal  error
}

func (c *jsonCodec[V]) Name() string { return "json" }

func (c *jsonCodec[V]) Check() error { return c.refusal }

func (c *jsonCodec[V]) Append(dst []byte, v V) (out []byte, err error) {
	if c.refusal != nil {
		return dst, c.refusal
	}
	out = dst //nolint:wastedassign // it is the result after a panic
	defer fault.Report[V]("encode", &err)
	inspector := jsonInspector{shapes: c.shapes}
	if err := inspector.inspect(reflect.ValueOf(&v).Elem()); err != nil {
		return dst, err
	}
	buf := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(buf)
	encoder.SetEscapeHTML(false) // it would rewrite a json.RawMessage
	// Through a pointer, so that methods with pointer receivers are found.
	if err := encoder.Encode(&v); err != nil {
		return dst, err
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}

func (c *jsonCodec[V]) Decode(data []byte) (v V, err error) {
	if c.refusal != nil {
		return v, c.refusal
	}
	defer fault.Report[V]("decode", &err)
	// A Decoder works on its own copy of data, which UnmarshalJSON methods may keep.
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var decoded V
	if err := decoder.Decode(&decoded); err != nil {
		return v, err
	}
	if err := trailing(len(data) - int(decoder.InputOffset())); err != nil {
		return v, err
	}
	if c.hasTimes {
		c.shapes.toUTC(reflect.ValueOf(&decoded).Elem())
	}
	return decoded, nil
}
