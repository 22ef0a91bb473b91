package protobuf_test

import (
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/gofeaturespb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/typepb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/shape"
)

func throughMsgpack[V any](t *testing.T, v V) V {
	t.Helper()
	c := codec.Msgpack[V]()
	data, err := c.Append(nil, v)
	if err != nil {
		t.Fatal(err)
	}
	got, err := c.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	clear(data)
	return got
}

func keptEverywhere[M proto.Message](t *testing.T, want M) {
	t.Helper()
	type places struct {
		Field M
		Slice []M
		Map   map[string]M
	}
	clone, ok := shape.Copier[places]()
	if !ok {
		t.Fatalf("%T has no plan for copying", want)
	}
	decoded := throughMsgpack(t, places{want, []M{want}, map[string]M{"k": want}})
	copied := clone(&decoded)
	for _, v := range []places{decoded, copied} {
		for _, got := range []M{v.Field, v.Slice[0], v.Map["k"]} {
			if !proto.Equal(got, want) { // which tells nil from empty
				t.Errorf("got %v, want %v", got, want)
			}
			if got.ProtoReflect().IsValid() {
				proto.Reset(got) // the copy must not notice
			}
		}
	}
}

func TestMessagesAreKeptAndCopiedInsideOtherTypes(t *testing.T) {
	newer := timestamppb.Now()
	newer.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 7))
	extended := &descriptorpb.FeatureSet{}
	proto.SetExtension(extended, gofeaturespb.E_Go, &gofeaturespb.GoFeatures{LegacyUnmarshalJsonEnum: new(true)})

	keptEverywhere(t, newer)
	keptEverywhere(t, &timestamppb.Timestamp{})
	keptEverywhere(t, (*timestamppb.Timestamp)(nil))
	keptEverywhere(t, extended)
	keptEverywhere(t, &descriptorpb.UninterpretedOption_NamePart{NamePart: new("lacks a required field")})
	keptEverywhere(t, structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{structpb.NewStringValue("oneof")}}))
}

func TestACopyOfAMessageHasItsOwnExtensions(t *testing.T) {
	original := []*descriptorpb.FeatureSet{{}}
	proto.SetExtension(original[0], gofeaturespb.E_Go, &gofeaturespb.GoFeatures{})
	clone, _ := shape.Copier[[]*descriptorpb.FeatureSet]()
	if proto.GetExtension(clone(&original)[0], gofeaturespb.E_Go) == proto.GetExtension(original[0], gofeaturespb.E_Go) {
		t.Error("the extension is shared")
	}
}

func TestAnEmbeddedMessageDoesNotStandForItsParent(t *testing.T) {
	type stamped struct {
		*timestamppb.Timestamp
		ByValue timestamppb.Timestamp
		Note    string
	}
	got := throughMsgpack(t, &stamped{&timestamppb.Timestamp{Seconds: 1}, timestamppb.Timestamp{Seconds: 2}, "kept"})
	if got.Seconds != 1 || got.ByValue.Seconds != 2 || got.Note != "kept" {
		t.Errorf("got %v, %v, %q", got.Timestamp, &got.ByValue, got.Note)
	}
	if _, ok := shape.Copier[[]timestamppb.Timestamp](); ok {
		t.Error("a message that is held by value is copied without protobuf")
	}
}

func TestACyclicMessageInAFieldIsAnError(t *testing.T) {
	list := &structpb.ListValue{}
	list.Values = append(list.Values, structpb.NewListValue(list))
	if _, err := codec.Msgpack[[]*structpb.ListValue]().Append(nil, []*structpb.ListValue{list}); err == nil || !strings.Contains(err.Error(), "cyclic") {
		t.Errorf("got %v", err)
	}
}

func TestADamagedMessageInAFieldIsAnError(t *testing.T) {
	if got, err := codec.Msgpack[[]*timestamppb.Timestamp]().Decode([]byte("\x91\xc4\x01\x08")); err == nil {
		t.Errorf("got %v", got)
	}
}

// The Go type of a Field does not show the values of its enums.
func TestTheCodecsNameFollowsTheSchemasInside(t *testing.T) {
	plain, withEnums := codec.Msgpack[[]*timestamppb.Timestamp]().Name(), codec.Msgpack[[]*typepb.Field]().Name()
	if plain == withEnums || withEnums == codec.Msgpack[[]*typepb.Enum]().Name() {
		t.Errorf("two schemas share the name %s", withEnums)
	}
}

func TestTheSizeOfMessagesMatchesTheHeap(t *testing.T) {
	liveBytes := func() int64 {
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	original := []*structpb.Value{structpb.NewStringValue(strings.Repeat("a", 100)), structpb.NewNumberValue(1)}
	throughMsgpack(t, original) // builds protobuf's tables
	sizeOf, held := shape.Sizer[[]*structpb.Value](), make([][]*structpb.Value, 2000)
	before, counted := liveBytes(), int64(0)
	for i := range held {
		held[i] = throughMsgpack(t, original)
		counted += sizeOf(&held[i])
	}
	if live := liveBytes() - before; counted < live*8/10 || counted > live*12/10 {
		t.Errorf("counted %d bytes, and %d are live", counted, live)
	}
	runtime.KeepAlive(held)
}
