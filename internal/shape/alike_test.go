package shape

import (
	"math"
	"reflect"
	"testing"

	"github.com/tiercache/tiercache/internal/shape/arbitrary"
)

func TestAlikeAgreesWithDeepEqualOnPlainData(t *testing.T) {
	type data struct {
		counts map[string]int8
		flags  *[]bool
		held   any
	}
	for seed := range uint64(2500) {
		a, b := arbitrary.Value[data](seed/50), arbitrary.Value[data](seed%50)
		// One field at a time, so that no difference hides behind another.
		for _, b := range []data{{b.counts, a.flags, a.held}, {a.counts, b.flags, a.held}, {a.counts, a.flags, b.held}} {
			if got := Alike(a, b); got != reflect.DeepEqual(a, b) {
				t.Fatalf("seed %d: got %t for %v and %v", seed, got, a, b)
			}
		}
	}
}

func TestAlikeHoldsForTwoBuildsOfOneValue(t *testing.T) {
	type entity struct {
		log    func()
		score  float64
		self   *entity
		byName map[*string]int
	}
	build := func(score float64) *entity {
		e := &entity{log: func() {}, score: score, byName: map[*string]int{new("a"): 1}}
		e.self = e
		return e
	}
	if !Alike(build(math.NaN()), build(math.NaN())) || Alike(build(1), build(2)) {
		t.Error("only the scores should count")
	}
}
