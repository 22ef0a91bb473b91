package codec_test

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/heaptest"
	"github.com/tiercache/tiercache/internal/shape"
)

// sharedBytes is the most that strings of one value may share.
const sharedBytes = 512

type (
	label string
	pair  struct{ First, Second string }
)

// wrapped decodes itself with a codec of its own, while the outer strings are unset.
type wrapped struct{ texts []string }

var wrappedCodec = codec.Msgpack[[]string]()

func (w wrapped) MarshalBinary() ([]byte, error) { return wrappedCodec.Append(nil, w.texts) }

func (w *wrapped) UnmarshalBinary(data []byte) (err error) {
	w.texts, err = wrappedCodec.Decode(data)
	return err
}

type holders struct {
	pair
	Named    label
	Pointer  **string
	Array    [2]pair
	Slices   [][]string
	ByString map[string]pair
	ByPair   map[pair]*pair
	ByArray  map[[2]label]map[label][]string
	ByAny    map[any]string
	Anys     []any
	Document map[string]any
	Own      map[string]wrapped
	Last     string
}

// randomText has a length near one at which the format or the sharing changes.
func randomText(random *rand.Rand) string {
	lengths := []int{0, 1, 7, 31, 32, sharedBytes / 2, sharedBytes - 1, sharedBytes, sharedBytes + 1}
	text := make([]byte, lengths[random.IntN(len(lengths))])
	for i := range text {
		text[i] = byte(random.Uint32())
	}
	return string(text)
}

func TestStringsSurviveInEveryKindOfHolder(t *testing.T) {
	c := codec.Msgpack[holders]()
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := func() string { return randomText(random) }
		p := func() pair { return pair{s(), s()} }
		survives(t, c, holders{
			pair:     p(),
			Named:    label(s()),
			Pointer:  new(new(s())),
			Array:    [2]pair{p(), p()},
			Slices:   [][]string{{s(), s(), s()}, nil, {s()}},
			ByString: map[string]pair{s(): p(), s(): p(), s(): p()},
			ByPair:   map[pair]*pair{p(): new(p()), p(): nil},
			ByArray:  map[[2]label]map[label][]string{{label(s()), label(s())}: {label(s()): {s()}, label(s()): {s(), s()}}},
			ByAny:    map[any]string{s(): s(), json.Number(s()): s(), 1: s()},
			Anys:     []any{s(), json.Number(s()), []string{s(), s()}, map[string]string{s(): s(), s(): s()}, []any{json.Number(s())}},
			Document: map[string]any{s(): map[string][]string{s(): {s()}}, s(): json.Number(s())},
			Own:      map[string]wrapped{s(): {[]string{s(), s()}}},
			Last:     s(),
		})
		keeps(t, s())
		keeps[any](t, json.Number(s()))
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func TestFailedDecodeLeavesNoStringForTheNext(t *testing.T) {
	c := codec.Msgpack[pair]()
	data := encoded(t, c, pair{"first", "second"})
	for n := range data {
		if got, err := c.Decode(data[:n]); err == nil || got != (pair{}) {
			t.Fatalf("%d bytes gave %+v and %v", n, got, err)
		}
		survives(t, c, pair{})
	}
}

func encoded[V any](t *testing.T, c codec.Codec[V], v V) []byte {
	t.Helper()
	data, err := c.Append(nil, v)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestShortStringsShareAnAllocation(t *testing.T) {
	c := codec.Msgpack[[32]string]()
	for length, want := range map[int]float64{0: 0, sharedBytes / 32: 1, sharedBytes / 8: 4, sharedBytes: 32} {
		data := encoded(t, c, [32]string(slices.Repeat([]string{strings.Repeat("x", length)}, 32)))
		// The fewest, since the race detector makes pools lose things.
		got := math.Inf(1)
		for range 20 {
			got = min(got, testing.AllocsPerRun(1, func() { _, _ = c.Decode(data) }))
		}
		if got != want {
			t.Errorf("32 strings of %d bytes took %v allocations, want %v", length, got, want)
		}
	}
}

const heapSamples = 1000

// heapOfEach returns the live heap that one result of build takes.
func heapOfEach[T any](build func() T) float64 {
	kept := make([]T, heapSamples)
	before := heaptest.Live()
	for i := range kept {
		kept[i] = build()
	}
	grown := heaptest.Live() - before
	runtime.KeepAlive(kept)
	return float64(grown) / float64(len(kept))
}

func TestOneStringKeepsLittleElseAlive(t *testing.T) {
	const noise = 64
	c := codec.Msgpack[[]string]()
	long := strings.Repeat("x", 8*sharedBytes)
	for name, tc := range map[string]struct {
		texts []string
		most  float64
	}{
		"among short ones":  {slices.Repeat([]string{"sixteen bytes ok"}, 256), sharedBytes},
		"between long ones": {[]string{long, "sixteen bytes ok", long}, 16},
		"empty":             {[]string{long[:200], "", long[:200]}, 0},
	} {
		data := encoded(t, c, tc.texts)
		got := heapOfEach(func() string {
			texts, _ := c.Decode(data)
			return texts[1]
		})
		if got > tc.most+noise {
			t.Errorf("%s: it keeps %.0f bytes, want at most %.0f", name, got, tc.most)
		}
	}
}

func TestSizeOfDecodedStringsIsWithinATenthOfTheLiveHeap(t *testing.T) {
	c, size := codec.Msgpack[holders](), shape.Sizer[holders]()
	for _, length := range []int{17, 33, 100, 257, sharedBytes + 1} {
		s := strings.Repeat("x", length)
		for name, value := range map[string]holders{
			"slice": {Slices: [][]string{slices.Repeat([]string{s}, 40)}},
			"mixed": {pair: pair{s, s}, ByString: map[string]pair{s: {s, s}, s + "y": {s, s}}, Anys: []any{s, []string{s, s}}, Last: s},
		} {
			data := encoded(t, c, value)
			var estimate int64
			measured := heapOfEach(func() holders {
				decoded, _ := c.Decode(data)
				estimate += size(&decoded)
				return decoded
			})
			if ratio := float64(estimate) / heapSamples / measured; math.Abs(ratio-1) > 0.1 {
				t.Errorf("%s, strings of %d bytes: the estimate is %.2f of the heap", name, length, ratio)
			}
		}
	}
}
