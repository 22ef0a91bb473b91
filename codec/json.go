package codec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/tiercache/tiercache/codec/internal/fault"
)

// JSON returns a codec on encoding/json, for types that are written for it. It
// is slower than [Msgpack], and Append refuses more: strings that are not
// UTF-8, NaN, and inside an any all but what JSON decodes to (nil, bool,
// float64, string, []any and map[string]any). It reads back what it
// writes, and refuses a value that its own methods would change. A time keeps
// its instant and its offset.
//
// An unexported field, or one tagged `json:"-"`, must also be tagged
// `codec:"-"` to confirm that it is left out.
func JSON[V any]() Codec[V] {
	t := reflect.TypeFor[V]()
	c := &jsonCodec[V]{}
	survey := jsonSurvey{shapes: jsonShapes{}}
	survey.check(t, typeName(t))
	c.shapes, c.needsReview, c.refusal = survey.shapes, survey.needsReview, survey.refusalOf(t)
	return c
}

type jsonCodec[V any] struct {
	shapes      jsonShapes
	needsReview bool
	refusal     error
}

func (c *jsonCodec[V]) Name() string { return "json" }

func (c *jsonCodec[V]) Check() error { return c.refusal }

func (c *jsonCodec[V]) Append(dst []byte, v V) (out []byte, err error) {
	if c.refusal != nil {
		return dst, c.refusal
	}
	out = dst //nolint:wastedassign // it is the result after a panic
	defer fault.Report[V]("encode", &err)
	value, inspector := reflect.ValueOf(&v).Elem(), jsonInspector{shapes: c.shapes}
	if err := inspector.inspect(value); err != nil {
		return dst, err
	}
	encoded, err := appendJSON(dst, value)
	if err != nil {
		return dst, err
	}
	data := encoded[len(dst):]
	decoded, review, err := c.decode(data)
	if err != nil {
		return dst, fmt.Errorf("what JSON wrote cannot be read back: %w", err)
	}
	if compare := equivalent("codec"); !compare.same(value, reflect.ValueOf(&decoded).Elem()) {
		return dst, fmt.Errorf("a %s would come back changed from JSON; make its marshal methods keep it, or use Msgpack",
			cmp.Or(compare.changed, value.Type()))
	}
	if review.zoned || review.doubt(data) != nil {
		encoded = append(encoded, checkedMark...)
	}
	return encoded, nil
}

// checkedMark ends a document that its writer has read back unchanged, but that
// a reader could get wrong. One that keeps offsets believes it, and one that
// would move its times to UTC fails on the extra byte. It is still JSON.
var checkedMark = []byte("\n")

// appendJSON encodes v through its address, so that methods with pointer
// receivers are found.
func appendJSON(dst []byte, v reflect.Value) ([]byte, error) {
	buf := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(buf)
	encoder.SetEscapeHTML(false) // it would rewrite a json.RawMessage
	err := encoder.Encode(v.Addr().Interface())
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

func (c *jsonCodec[V]) Decode(data []byte) (v V, err error) {
	if c.refusal != nil {
		return v, c.refusal
	}
	defer fault.Report[V]("decode", &err)
	data, checked := bytes.CutSuffix(data, checkedMark)
	decoded, review, err := c.decode(data)
	if err == nil && !checked {
		err = review.doubt(data)
	}
	if err != nil {
		return v, err
	}
	return decoded, nil
}

func (c *jsonCodec[V]) decode(data []byte) (v V, review jsonReview, err error) {
	// A Decoder works on its own copy of data, which UnmarshalJSON methods may keep.
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&v); err != nil {
		return v, review, err
	}
	if c.needsReview {
		review.shapes = c.shapes
		review.visit(reflect.ValueOf(&v).Elem())
	}
	return v, review, trailing(len(data) - int(decoder.InputOffset()))
}
