package tiered_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/compress"
	"github.com/tiercache/tiercache/internal/heaptest"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote"
	"github.com/tiercache/tiercache/tiered"
)

// A value that is decoded in place keeps its whole entry alive, and a few bytes
// more can put that in the allocator's next size class.
func TestValuesDecodedInPlaceTakeTheHeapThatIsCounted(t *testing.T) {
	const total = 8 << 20
	type options = tiered.Options[int, string]
	server := redistest.StartReal(t) // whose memory is not ours
	loader, reader := newNode(t, server.Client(t), calm()), newNode(t, server.Client(t), calm())
	tags := func(int, string) []string { return []string{strings.Repeat("t", 1000)} }
	for i, c := range []struct {
		name string
		size int
		opts options
	}{
		{"msgpack", 4 << 10, options{}},
		{"msgpack", 32 << 10, options{}},
		{"msgpack", 100 << 10, options{}},
		{"raw", 32 << 10, options{Codec: codec.Raw[string]()}},
		{"raw", 32<<10 - remote.HeaderBytes, options{Codec: codec.Raw[string]()}},
		{"tagged", 32000, options{Tags: tags}},
		{"compressed", 32 << 10, options{Codec: compress.New(codec.Msgpack[string](), compress.Options{})}},
	} {
		for source, node := range []*tiered.Node{loader, reader} {
			cache, load := newCache(t, node, fmt.Sprint("pages", i), c.opts), constant[int](strings.Repeat("x", c.size))
			before := heaptest.Live()
			for id := range total / c.size {
				_, err := cache.Get(ctx, id, load)
				must(t, err)
			}
			if heap, counted := heaptest.Live()-before, cache.Stats().LocalBytes; heap > counted+counted/10 {
				t.Errorf("%s, %d bytes, from %s: the heap is %.2f times what is counted",
					c.name, c.size, []string{"the loader", "Redis"}[source], float64(heap)/float64(counted))
			}
		}
	}
}
