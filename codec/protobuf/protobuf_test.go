package protobuf_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/protobuf"
)

func Example() {
	names := protobuf.New[*wrapperspb.StringValue]()

	data, _ := names.Append(nil, wrapperspb.String("kettle"))
	name, _ := names.Decode(data)
	fmt.Println(name.GetValue())
	// Output: kettle
}

var values = protobuf.New[*structpb.Value]()

func roundTrip(t *testing.T, v *structpb.Value) *structpb.Value {
	t.Helper()
	data, err := values.Append([]byte("head"), v)
	if err != nil {
		t.Fatal(err)
	}
	got, err := values.Decode(bytes.TrimPrefix(data, []byte("head")))
	if err != nil {
		t.Fatal(err)
	}
	clear(data)
	return got
}

func TestOneofsAndUnknownFieldsSurviveStoringAndCloning(t *testing.T) {
	want, err := structpb.NewValue(map[string]any{"list": []any{0.0, "", false, nil}, "name": "kettle"})
	if err != nil {
		t.Fatal(err)
	}
	want.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "newer"))

	got := roundTrip(t, want)
	clone := values.(codec.Cloner[*structpb.Value]).Clone(got)
	if !proto.Equal(got, want) {
		t.Fatalf("decoded %v", got)
	}
	clear(got.GetStructValue().GetFields())
	if !proto.Equal(clone, want) {
		t.Fatalf("cloned %v", clone)
	}
}

func TestNilStaysApartFromEmpty(t *testing.T) {
	if roundTrip(t, nil) != nil || values.(codec.Cloner[*structpb.Value]).Clone(nil) != nil {
		t.Error("nil became a message")
	}
	if roundTrip(t, &structpb.Value{}) == nil {
		t.Error("an empty message became nil")
	}
}

func TestCyclesAreErrors(t *testing.T) {
	list, object := &structpb.ListValue{}, &structpb.Struct{}
	list.Values = []*structpb.Value{structpb.NewListValue(list)}
	object.Fields = map[string]*structpb.Value{"self": structpb.NewStructValue(object)}
	for _, v := range []*structpb.Value{list.Values[0], object.Fields["self"]} {
		if _, err := values.Append(nil, v); !strings.Contains(fmt.Sprint(err), "cyclic") {
			t.Errorf("got %v", err)
		}
	}
}

func TestDeepestAcceptedMessageDecodes(t *testing.T) {
	v := structpb.NewBoolValue(true)
	for range 2499 {
		v = structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{"": v}})
	}
	if !proto.Equal(roundTrip(t, v), v) {
		t.Error("the message changed")
	}
}

func TestBadInputIsAnError(t *testing.T) {
	if protobuf.New[proto.Message]().Check() == nil || protobuf.New[*dynamicpb.Message]().Check() == nil {
		t.Error("a type that names no message passed Check")
	}
	if _, err := values.Decode([]byte{0x1a, 0x7f}); err == nil {
		t.Error("truncated data decoded")
	}
}
