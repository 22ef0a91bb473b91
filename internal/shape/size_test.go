package shape

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/heaptest"
)

// matchesHeap builds a few megabytes of values, and compares their estimated
// size with the growth of the heap.
func matchesHeap[V any](t *testing.T, name string, build func() V) {
	t.Helper()
	size := Sizer[V]()
	values := make([]V, 1+2<<20/size(new(build())))
	before, estimate := heaptest.Live(), int64(0)
	for i := range values {
		values[i] = build()
		estimate += size(&values[i])
	}
	measured := heaptest.Live() - before
	runtime.KeepAlive(values)
	ratio := float64(estimate) / float64(measured)
	t.Logf("%s: %.3f of the heap", name, ratio)
	if math.Abs(ratio-1) > 0.1 {
		t.Errorf("%s: estimated %d bytes, measured %d", name, estimate, measured)
	}
}

func text(n int) string { return strings.Repeat("x", n) }

func filledMap[K comparable, V any](n int, entry func(int) (K, V)) func() map[K]V {
	return func() map[K]V {
		m := make(map[K]V, n)
		for i := range n {
			key, elem := entry(i)
			m[key] = elem
		}
		return m
	}
}

// Objects under 16 bytes are avoided: the race detector stops them sharing blocks.
func TestSizeIsWithinATenthOfTheLiveHeap(t *testing.T) {
	for _, n := range []int{16, 33, 1025, 33_000, 4 << 20} {
		matchesHeap(t, fmt.Sprint("bytes ", n), func() []byte { return make([]byte, n) })
	}
	matchesHeap(t, "struct", func() *product {
		return &product{Name: text(22), Description: text(70), Tags: []string{text(9), text(12), text(20)}}
	})
	matchesHeap(t, "header", func() []*int { return make([]*int, 128) })
	key := func(i int) string { return fmt.Sprintf("attribute-%07d", i) }
	for _, n := range []int{0, 3, 8, 9, 15, 100, 896, 897, 1750, 7000, 50_000} {
		matchesHeap(t, fmt.Sprint("numbers ", n), filledMap(n, func(i int) (int, int32) { return i, 0 }))
	}
	matchesHeap(t, "set", filledMap(500, func(i int) (int64, struct{}) { return int64(i), struct{}{} }))
	matchesHeap(t, "strings", filledMap(40, func(i int) (string, string) { return key(i), text(30) }))
	matchesHeap(t, "wide", filledMap(20, func(i int) (int, [200]byte) { return i, [200]byte{} }))
	matchesHeap(t, "document", filledMap(12, func(i int) (string, any) {
		return key(i), []any{text(20), map[string]any{key(i): text(40)}}
	}))
}

func BenchmarkSize(b *testing.B) {
	size := Sizer[product]()
	for b.Loop() {
		size(&kettle)
	}
}
