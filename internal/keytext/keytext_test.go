package keytext

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/tiercache/tiercache/internal/shape/arbitrary"
)

func format[K comparable](tb testing.TB) *Format[K] {
	tb.Helper()
	f, err := For[K]()
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

func wantText[K comparable](t *testing.T, key K, want string, parses bool) {
	t.Helper()
	f := format[K](t)
	text, err := f.Text(key)
	appended, _ := f.Append([]byte("head"), key)
	if err != nil || text != want || string(appended) != "head"+want {
		t.Errorf("%#v: got %q and %q, %v; want %q", key, text, appended, err, want)
	}
	got, ok := f.Parse(want)
	if f.Parses() != parses || ok != parses || f.Exact(key, want) != parses || ok && got != key {
		t.Errorf("%q parsed as %#v, %t", want, got, ok)
	}
}

type redacted string

func (redacted) MarshalText() ([]byte, error) { return []byte("***"), nil }

type version struct {
	uuid.UUID
	number uint8
}

func TestTextIsAsDocumented(t *testing.T) {
	type listing struct {
		Tenant string
		Page   int
		_      int
		Drafts bool
	}
	id := uuid.UUID{0: 0xab, 15: 1}
	wantText(t, "", "", true)
	wantText(t, "a:\\{*}\xff", "a:\\{*}\xff", true)
	wantText(t, int8(-128), "-128", true)
	wantText(t, int64(math.MinInt64), "-9223372036854775808", true)
	wantText(t, uint64(math.MaxUint64), "18446744073709551615", true)
	wantText(t, [2]byte{0xab, 1}, "ab01", true)
	wantText(t, struct{}{}, "", true)
	wantText(t, redacted("secret"), "secret", true)
	wantText(t, listing{Tenant: `eu:a\b`, Page: 2}, `eu\:a\\b:2:false`, true)
	wantText(t, id, "ab000000-0000-0000-0000-000000000001", true)
	wantText(t, version{id, 3}, "ab000000-0000-0000-0000-000000000001:3", true)
	wantText(t, netip.IPv6Loopback(), "::1", false)
	wantText(t, struct{ Addr netip.Addr }{netip.IPv6Loopback()}, `\:\:1`, false)
	wantText(t, big.NewInt(-5), "-5", false)
	wantText(t, time.Unix(0, 5).In(time.FixedZone("east", 3600)), "1970-01-01T00:00:00.000000005Z", false)
	wantText(t, new(time.Unix(0, 0).In(time.FixedZone("east", 3600))), "1970-01-01T00:00:00Z", false)
}

func refusal[K comparable]() error {
	_, err := For[K]()
	return err
}

func TestUnsupportedTypesAreRefusedByName(t *testing.T) {
	for want, err := range map[string]error{
		"float64":        refusal[float64](),
		"interface {}":   refusal[any](),
		"*int":           refusal[*int](),
		"[2]int":         refusal[[2]int](),
		".Inner.Lat":     refusal[struct{ Inner struct{ Lat float64 } }](),
		"embedded field": refusal[*version](),
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLongKeysAreRefusedWithoutBeingEchoed(t *testing.T) {
	plain, pair := format[string](t), format[struct{ A, B string }](t)
	longest := strings.Repeat("x", MaxBytes)
	if _, err := plain.Append([]byte("head"), longest); err != nil {
		t.Error(err)
	}
	out, appendErr := plain.Append([]byte("head"), longest+"x")
	_, textErr := plain.Text(longest + "x")
	_, escapedErr := pair.Text(struct{ A, B string }{A: strings.Repeat(":", MaxBytes/2)})
	for _, err := range []error{appendErr, textErr, escapedErr} {
		if !errors.Is(err, ErrTooLong) || len(err.Error()) > 200 || string(out) != "head" {
			t.Errorf("got %.300v", err)
		}
	}
}

// folded has a text that several keys share.
type folded struct{ name string }

func (f folded) MarshalText() ([]byte, error) {
	if f.name == "" {
		return nil, errors.New("no name")
	}
	return []byte(strings.ToLower(f.name)), nil
}

func (f *folded) UnmarshalText(text []byte) error {
	f.name = string(text[0]) + string(text[1:]) // panics on empty text
	return nil
}

func TestExactNoticesALossyMarshaler(t *testing.T) {
	f := format[folded](t)
	if !f.Exact(folded{"ann"}, "ann") || f.Exact(folded{"Ann"}, "ann") {
		t.Error("Exact does not tell the two spellings apart")
	}
}

func TestFailingMarshalersAreErrors(t *testing.T) {
	if _, err := format[folded](t).Text(folded{}); !strings.Contains(fmt.Sprint(err), "no name") {
		t.Errorf("got %v", err)
	}
	if _, err := format[*big.Int](t).Text(nil); !strings.Contains(fmt.Sprint(err), "nil *big.Int") {
		t.Errorf("got %v", err)
	}
	if key, ok := format[folded](t).Parse(""); ok {
		t.Errorf("parsed %v", key)
	}
}

func TestOnlyTheExactTextParses(t *testing.T) {
	f := format[struct {
		N int8
		S string
	}](t)
	for _, text := range []string{"", "1", "01:a", "+1:a", "-0:a", "128:a", "1:a:", `1:\a`, `1:a\`} {
		if key, ok := f.Parse(text); ok {
			t.Errorf("%q parsed as %v", text, key)
		}
	}
}

type mixed struct {
	A, b  string
	Small int16
	Inner struct {
		On   bool
		size uint32
		Hash [3]byte
		Name string
	}
	version
}

// If every key parses back from its text, no two keys share one.
func TestRandomKeysParseBack(t *testing.T) {
	f := format[mixed](t)
	for seed := range uint64(3000) {
		key := arbitrary.Value[mixed](seed)
		text, err := f.Text(key)
		if got, ok := f.Parse(text); err != nil || !ok || got != key {
			t.Fatalf("seed %d: %q gave %#v, %v", seed, text, got, err)
		}
	}
}

func TestPlainKeysAppendWithoutAllocating(t *testing.T) {
	type key struct {
		Tenant string
		ID     int64
	}
	f, buf := format[key](t), make([]byte, 0, 64)
	if n := testing.AllocsPerRun(100, func() { buf, _ = f.Append(buf[:0], key{"eu", 123456}) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzParse(f *testing.F) {
	keys := format[mixed](f)
	for seed := range uint64(5) {
		text, _ := keys.Text(arbitrary.Value[mixed](seed))
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if key, ok := keys.Parse(text); ok {
			if again, err := keys.Text(key); again != text {
				t.Fatalf("%q parsed as the key of %q, %v", text, again, err)
			}
		}
		key := mixed{A: text[:len(text)/2], b: text[len(text)/2:]}
		if written, err := keys.Text(key); err == nil && !keys.Exact(key, written) {
			t.Fatalf("%q does not parse back", written)
		}
	})
}

func benchmarkText[K comparable](b *testing.B, name string, key K) {
	b.Run(name, func(b *testing.B) {
		f := format[K](b)
		for b.Loop() {
			_, _ = f.Text(key)
		}
	})
}

func BenchmarkText(b *testing.B) {
	benchmarkText(b, "string", "product-42")
	benchmarkText(b, "integer", 123456)
	benchmarkText(b, "uuid", uuid.UUID{1})
	benchmarkText(b, "struct", struct {
		Tenant string
		ID     int
	}{"eu", 123456})
}
