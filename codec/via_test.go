package codec_test

import (
	"errors"
	"net/mail"
	"testing"

	"github.com/tiercache/tiercache/codec"
)

func zeroOf[From, To any](From) (to To, _ error) { return to, nil }

func TestViaStoresTheConvertedValue(t *testing.T) {
	addresses := codec.Via(codec.Raw[string](), func(a *mail.Address) (string, error) { return a.String(), nil }, mail.ParseAddress)
	ann := &mail.Address{Name: "Ann", Address: "ann@example.com"}
	survives(t, addresses, ann)
	if data, _ := addresses.Append(nil, ann); string(data) != `"Ann" <ann@example.com>` {
		t.Errorf("stored %q", data)
	}
}

func TestViaReportsErrorsAndPanicsOfBothFunctions(t *testing.T) {
	errBroken := errors.New("broken")
	failing := func(s string) (string, error) { return s, errBroken }
	panicking := func(string) (string, error) { panic("broken") }
	for name, f := range map[string]func(string) (string, error){"error": failing, "panic": panicking} {
		c := codec.Via(codec.Raw[string](), f, f)
		out, appendErr := c.Append([]byte("head"), "a")
		v, decodeErr := c.Decode([]byte("a"))
		if string(out) != "head" || v != "" {
			t.Errorf("%s: got %q and %q", name, out, v)
		}
		for _, err := range []error{appendErr, decodeErr} {
			if wantError(t, err, "convert string", "broken"); errors.Is(err, errBroken) != (name == "error") {
				t.Errorf("%s: the chain of %v is wrong", name, err)
			}
		}
	}
}

func TestViaChecksItsArgumentsAndTheStoredType(t *testing.T) {
	same := zeroOf[int, int]
	for _, c := range []codec.Codec[int]{codec.Via(nil, same, same), codec.Via(codec.Msgpack[int](), nil, same), codec.Via(codec.Msgpack[int](), same, nil)} {
		_, decodeErr := c.Decode([]byte{1})
		for _, err := range []error{c.Check(), appendError(c, 1), decodeErr} {
			wantError(t, err, "one is nil")
		}
	}
	type row struct{ Err error }
	wantError(t, codec.Via(codec.Msgpack[row](), zeroOf[int, row], zeroOf[row, int]).Check(), "row.Err")
}

func via[V, S any](inner codec.Codec[S]) codec.Codec[V] {
	return codec.Via(inner, zeroOf[V, S], zeroOf[S, V])
}

func TestViaIsNamedAfterWhatIsStored(t *testing.T) {
	type row struct{ ID int }
	name := via[string](codec.Msgpack[row]()).Name()
	for what, other := range map[string]string{
		"another outer type":  via[func()](codec.Msgpack[row]()).Name(),
		"a conversion on top": via[string](via[bool](codec.Msgpack[row]())).Name(),
	} {
		if other != name {
			t.Errorf("%s changes the name", what)
		}
	}
	if name == via[string](codec.JSON[row]()).Name() || name == via[string](codec.Msgpack[struct{ Key int }]()).Name() {
		t.Error("another format or row type keeps the name")
	}
}
