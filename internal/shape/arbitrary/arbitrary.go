// Package arbitrary makes seeded random values for property tests.
package arbitrary

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"time"
	"unsafe"
)

// Value returns the V for a seed, with unexported fields filled too. It
// favours edges: nil, empty, extreme numbers and awkward text. Strings are
// UTF-8, times are in UTC, and an any holds only what JSON decodes to.
func Value[V any](seed uint64) V {
	var v V
	filler{rand.New(rand.NewPCG(seed, 0))}.fill(reflect.ValueOf(&v).Elem(), 4)
	return v
}

type filler struct{ *rand.Rand }

var (
	pieces   = []string{"", "a", "1", ":", `\`, "\x00", `"`, "{}", "*", "é", "鍵", strings.Repeat("long", 10)}
	anyTypes = []any{false, "", 0.0, []any{}, map[string]any{}}
)

func (f filler) fill(v reflect.Value, depth int) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(f.Int64N(1<<36)-1<<35, f.Int64N(2)*f.Int64N(1e9)).UTC()))
	case v.CanInt():
		v.SetInt(int64(f.Uint64()) >> f.IntN(64))
	case v.CanUint():
		v.SetUint(f.Uint64() >> f.IntN(64))
	case v.CanFloat():
		v.SetFloat(f.NormFloat64() * 1e6)
	case v.Kind() == reflect.Bool:
		v.SetBool(f.IntN(2) == 0)
	case v.Kind() == reflect.String:
		for range f.IntN(4) {
			v.SetString(v.String() + pieces[f.IntN(len(pieces))])
		}
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			f.fill(reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem(), depth)
		}
	case v.Kind() == reflect.Array:
		f.fillElements(v, depth)
	case depth > 0 && f.IntN(4) > 0:
		f.fillReference(v, depth-1)
	}
}

func (f filler) fillElements(v reflect.Value, depth int) {
	for i := range v.Len() {
		f.fill(v.Index(i), depth)
	}
}

func (f filler) fillReference(v reflect.Value, depth int) {
	switch t, n := v.Type(), f.IntN(4); t.Kind() {
	case reflect.Pointer:
		v.Set(f.make(t.Elem(), depth).Addr())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(t, n, n))
		f.fillElements(v, depth)
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range n {
			v.SetMapIndex(f.make(t.Key(), depth), f.make(t.Elem(), depth))
		}
	case reflect.Interface:
		if held := f.make(reflect.TypeOf(anyTypes[f.IntN(len(anyTypes))]), depth); !held.IsZero() {
			v.Set(held)
		}
	}
}

func (f filler) make(t reflect.Type, depth int) reflect.Value {
	v := reflect.New(t).Elem()
	f.fill(v, depth)
	return v
}
