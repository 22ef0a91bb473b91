package compress_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/compress"
)

func Example() {
	pages := compress.New(codec.Raw[string](), compress.Options{})
	page := strings.Repeat("<li>kettle</li>", 1000)

	data, _ := pages.Append(nil, page)
	decoded, _ := pages.Decode(data)
	fmt.Println(len(data) < len(page)/10, decoded == page)
	// Output: true true
}

func TestValuesComeBackAndGrowByAtMostOneByte(t *testing.T) {
	c := compress.New(codec.Raw[[]byte](), compress.Options{})
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		value, alphabet := make([]byte, rng.IntN(1<<rng.IntN(14))), 1<<rng.IntN(9)
		for i := range value {
			value[i] = byte(rng.IntN(alphabet))
		}
		out, err := c.Append([]byte("head"), value)
		data, kept := bytes.CutPrefix(out, []byte("head"))
		if err != nil || !kept || len(data) > len(value)+1 {
			t.Fatalf("seed %d: %d bytes became %d, prefix kept %t, %v", seed, len(value), len(data), kept, err)
		}
		if got, err := c.Decode(data); err != nil || !bytes.Equal(got, value) {
			t.Fatalf("seed %d: the value changed: %v", seed, err)
		}
	}
}

func TestCapHoldsInBothDirections(t *testing.T) {
	roomy := compress.New(codec.Raw[string](), compress.Options{})
	capped := compress.New(codec.Raw[string](), compress.Options{MaxDecodedBytes: 1000})
	for size, fits := range map[int]bool{1000: true, 1001: false} {
		value := strings.Repeat("a", size)
		data, _ := roomy.Append(nil, value)
		_, appendErr := capped.Append(nil, value)
		_, decodeErr := capped.Decode(data)
		for _, err := range []error{appendErr, decodeErr} {
			if fits != (err == nil) || !fits && !strings.Contains(err.Error(), "MaxDecodedBytes") {
				t.Errorf("%d bytes: %v", size, err)
			}
		}
	}
}

func TestCheckReportsInnerRefusalAndEveryBadOption(t *testing.T) {
	err := compress.New(codec.Msgpack[struct{ Done chan int }](), compress.Options{MinBytes: -1, MaxDecodedBytes: -1}).Check()
	for _, want := range []string{".Done", "MinBytes", "MaxDecodedBytes"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v does not name %s", err, want)
		}
	}
}

type markingCloner struct{ codec.Codec[string] }

func (markingCloner) Clone(s string) string { return s + " cloned" }

func TestClonesOnlyIfInnerDoes(t *testing.T) {
	if _, ok := compress.New(codec.Raw[string](), compress.Options{}).(codec.Cloner[string]); ok {
		t.Error("a Cloner appeared from nowhere")
	}
	cloner, ok := compress.New(markingCloner{codec.Raw[string]()}, compress.Options{}).(codec.Cloner[string])
	if !ok || cloner.Clone("a") != "a cloned" {
		t.Error("the inner Clone is not used")
	}
}

func FuzzDecodeStaysUnderCap(f *testing.F) {
	const limit = 4096
	c := compress.New(codec.Raw[string](), compress.Options{MaxDecodedBytes: limit})
	valid, _ := c.Append(nil, strings.Repeat("abc", 500))
	for _, seed := range [][]byte{valid, valid[:5], nil, {2}, {1, 0xff, 0xff, 0xff, 0xff, 0x07}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, _ := c.Decode(data); len(got) > limit {
			t.Fatalf("decoded %d bytes", len(got))
		}
	})
}
