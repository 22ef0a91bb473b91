package codec_test

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/codec"
)

// pointsIntoData borrows v, and finds out by breaking the rule that data never changes.
func pointsIntoData[V any](t *testing.T, c codec.Codec[V], v V) bool {
	t.Helper()
	data := encoded(t, c, v)
	got, err := c.(codec.Borrower[V]).Borrow(data)
	if err != nil || !reflect.DeepEqual(got, v) {
		t.Fatalf("%s: the %T came back changed, with error %v", c.Name(), v, err)
	}
	clear(data)
	return !reflect.DeepEqual(got, v)
}

func TestBorrowKeepsDataOnlyForAPartThatIsNearlyAllOfIt(t *testing.T) {
	type page struct {
		Title, Text string
		Image       []byte
	}
	text := strings.Repeat("x", 4000)
	for name, c := range map[string]struct{ got, want bool }{
		"bytes":        {pointsIntoData(t, codec.Msgpack[[]byte](), []byte(text)), true},
		"string field": {pointsIntoData(t, codec.Msgpack[page](), page{Title: "a", Text: text}), true},
		"bytes field":  {pointsIntoData(t, codec.Msgpack[page](), page{Title: "a", Image: []byte(text)}), true},
		"map element":  {pointsIntoData(t, codec.Msgpack[map[int]string](), map[int]string{1: text}), true},
		"two halves":   {pointsIntoData(t, codec.Msgpack[page](), page{Text: text, Image: []byte(text)}), false},
		"a size class": {pointsIntoData(t, codec.Msgpack[[]byte](), bytes.Repeat([]byte("x"), 4096)), false},
		"raw bytes":    {pointsIntoData(t, codec.Raw[[]byte](), []byte(text)), true},
		"raw string":   {pointsIntoData(t, codec.Raw[string](), text), true},
		"raw, empty":   {pointsIntoData(t, codec.Raw[[]byte](), []byte{}), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: points into the data: %t", name, c.got)
		}
	}
}

func TestAppendingToBorrowedBytesLeavesDataAlone(t *testing.T) {
	for _, c := range []codec.Codec[[]byte]{codec.Msgpack[[]byte](), codec.Raw[[]byte]()} {
		data := append(encoded(t, c, make([]byte, 4000)), "tail"...)
		got, err := c.(codec.Borrower[[]byte]).Borrow(data[:len(data)-len("tail")])
		if got = append(got, "more"...); err != nil || !bytes.HasSuffix(data, []byte("tail")) {
			t.Errorf("%s: %d bytes and error %v, and the data ends %q", c.Name(), len(got), err, data[len(data)-4:])
		}
	}
}
