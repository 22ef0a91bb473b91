package codec_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tiercache/tiercache/codec"
)

func TestARefusalListsEveryBadFieldOnce(t *testing.T) {
	type line struct {
		Name         string
		cents, units int
	}
	type invoice struct {
		Lines, Returns []line
		Err, Cause     error
		Before, After  []func()
		Hash           string `json:"-"`
		Waiting        map[*int]chan int
		Next           *invoice
		Total          int
	}
	_ = line{cents: 1, units: 1}
	for _, c := range both[invoice]() {
		err := c.Check()
		wantError(t, err, "codec.Via")
		for field, want := range map[string]int{
			"Lines[].cents": 1, "Lines[].units": 1, "Err": 1, "Cause": 1, "Before[]": 1, "After[]": 1, "Hash": 1, "Waiting:": 1, "Waiting[]": 1,
			"Returns": 0, "Next": 0, "Total": 0, "Lines[].Name": 0,
		} {
			if got := strings.Count(fmt.Sprint(err), "invoice."+field); got != want {
				t.Errorf("%s names %s %d times in:\n%v", c.Name(), field, got, err)
			}
		}
	}
}

func TestJSONListsAClashInAnEmbeddedStructOnce(t *testing.T) {
	type Names struct {
		Name  string
		Title string `json:"Name"`
	}
	type page struct{ Names }
	if err := codec.JSON[page]().Check(); strings.Count(fmt.Sprint(err), "page.Names.Title") != 1 {
		t.Errorf("got %v", err)
	}
}

func TestARefusalOfAHugeTypeIsShort(t *testing.T) {
	type huge = struct {
		A0, A1, A2, A3, A4, A5, A6, A7, A8, A9 func(int8)
		B0, B1, B2, B3, B4, B5, B6, B7, B8, B9 func(int16)
		C0, C1, C2, C3, C4, C5, C6, C7, C8, C9 func(int32)
		D0, D1, D2, D3, D4, D5, D6, D7, D8, D9 func(int64)
	}
	for _, c := range both[huge]() {
		err := c.Check()
		wantError(t, err, ".D1:", "and 8 more", "codec.Via")
		if text := fmt.Sprint(err); strings.Contains(text, ".D2") || strings.Contains(text, reflect.TypeFor[huge]().String()) {
			t.Errorf("%s: %s", c.Name(), text)
		}
	}
}

// No file of this test may import codec/protobuf.
func TestAMessageIsRefusedWithTheImportThatItNeeds(t *testing.T) {
	type event struct{ Start, End *timestamppb.Timestamp }
	wantError(t, codec.Msgpack[event]().Check(), "event.Start, ", "event.End: ", `import _ "github.com/tiercache/tiercache/codec/protobuf"`)
	wantError(t, codec.JSON[event]().Check(), "event.Start, ", "event.End: ", "use Msgpack")
}
