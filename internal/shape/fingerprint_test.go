package shape

import (
	"testing"
	"time"
)

type optional[T any] struct{ value T }

func (o *optional[T]) UnmarshalJSON([]byte) error { o.value = *new(T); return nil }

func TestFingerprintChangesWithAnythingThatChangesTheData(t *testing.T) {
	type list struct{ Next *list }
	type grove struct{ Next []grove }
	type loop []loop
	type inner struct{ A int }
	seen := map[uint64]int{}
	for i, fingerprint := range []uint64{
		Fingerprint[struct{ A, B int }](),
		Fingerprint[struct{ A, B int }]("v2"),
		Fingerprint[struct{ A, B int }]("v", "2"),
		Fingerprint[struct{ B, A int }](),
		Fingerprint[struct{ A, C int }](),
		Fingerprint[struct{ A, B int64 }](),
		Fingerprint[struct{ A, B *int }](),
		Fingerprint[struct {
			A, B int `msgpack:"-"`
		}](),
		Fingerprint[struct{ inner }](),
		Fingerprint[struct{ inner inner }](),
		Fingerprint[[2]int](), Fingerprint[[3]int](), Fingerprint[[]int](),
		Fingerprint[map[int]string](), Fingerprint[map[string]int](),
		Fingerprint[list](), Fingerprint[grove](), Fingerprint[loop](),
		Fingerprint[time.Time](), Fingerprint[struct{}](),
		Fingerprint[optional[int]](), Fingerprint[optional[string]](), Fingerprint[struct{ value int }](),
	} {
		if earlier, ok := seen[fingerprint]; ok {
			t.Errorf("types %d and %d share a fingerprint", earlier, i)
		}
		seen[fingerprint] = i
	}
}

func TestFingerprintIgnoresAPlainTypesName(t *testing.T) {
	type renamed product
	if Fingerprint[renamed]() != Fingerprint[product]() {
		t.Error("the name counts")
	}
}

// A change here turns every stored value into a miss.
func TestFingerprintIsPinned(t *testing.T) {
	const want uint64 = 0x8ae24c0a411b1d1b
	if got := Fingerprint[tree]("msgpack", ""); got != want {
		t.Errorf("got %#x", got)
	}
}
