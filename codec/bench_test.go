package codec_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
)

type product struct {
	ID          int64
	Name        string
	Description string
	Price       float64
	InStock     bool
	Tags        []string
	Updated     time.Time
}

var kettle = product{
	42, "Stainless steel kettle", "Boils 1.7 litres in four minutes, and turns itself off when it runs dry.",
	39.9, true, []string{"kitchen", "electric", "steel"}, noon,
}

// The library rows are the msgpack package's own reflection.
func BenchmarkAppend(b *testing.B) {
	for _, c := range both[product]() {
		b.Run(c.Name(), func(b *testing.B) {
			var buf []byte
			for b.Loop() {
				buf, _ = c.Append(buf[:0], kettle)
			}
		})
	}
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			_, _ = msgpack.Marshal(&kettle)
		}
	})
}

func BenchmarkDecodeDocument(b *testing.B) {
	c := codec.Msgpack[map[string]any]()
	data, _ := c.Append(nil, map[string]any{
		"id": 42, "name": kettle.Name, "price": 39.9, "tags": []any{"kitchen", "steel"}, "size": map[string]any{"litres": 1.7},
	})
	b.Run("msgpack", func(b *testing.B) {
		for b.Loop() {
			_, _ = c.Decode(data)
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			_ = msgpack.Unmarshal(data, new(map[string]any))
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	for _, c := range both[product]() {
		b.Run(c.Name(), func(b *testing.B) {
			data, _ := c.Append(nil, kettle)
			for b.Loop() {
				_, _ = c.Decode(data)
			}
		})
	}
	for name, arrays := range map[string]bool{"library": false, "library-arrays": true} {
		b.Run(name, func(b *testing.B) {
			var buf bytes.Buffer
			encoder := msgpack.NewEncoder(&buf)
			encoder.UseArrayEncodedStructs(arrays)
			_ = encoder.Encode(&kettle)
			for b.Loop() {
				_ = msgpack.Unmarshal(buf.Bytes(), new(product))
			}
		})
	}
}
