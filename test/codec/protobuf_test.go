package codec_test

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/protobuf"
	"github.com/tiercache/tiercache/tiered"
)

func TestMessagesInAStructAreCachedByDefault(t *testing.T) {
	type shipment struct {
		Sent, Arrived *timestamppb.Timestamp
		Scans         []*timestamppb.Timestamp
		Notes         map[string]*structpb.Value
	}
	at, note := timestamppb.New(noon), structpb.NewStringValue("fragile")
	loaded := shipment{Sent: at, Scans: []*timestamppb.Timestamp{at}, Notes: map[string]*structpb.Value{"box": note}}
	a, _ := onEveryPath(t, tiered.Options[int, shipment]{}, giving(loaded), func(s shipment) {
		if !proto.Equal(s.Sent, at) || s.Arrived != nil || !proto.Equal(s.Scans[0], at) || !proto.Equal(s.Notes["box"], note) {
			t.Errorf("got %v", s)
		}
		s.Sent.Seconds, s.Scans[0].Nanos, s.Notes["box"].Kind.(*structpb.Value_StringValue).StringValue = 0, 0, ""
	})
	wantSmall(t, a)
}

func TestAMessageIsNotChargedForItsTypesTables(t *testing.T) {
	opts := tiered.Options[int, *timestamppb.Timestamp]{Codec: protobuf.New[*timestamppb.Timestamp]()}
	a, _ := onEveryPath(t, opts, giving(timestamppb.New(noon)), func(*timestamppb.Timestamp) {})
	wantSmall(t, a)
}

func wantSmall[V any](t *testing.T, cache *tiered.Cache[int, V]) {
	t.Helper()
	if stats := cache.Stats(); stats.LocalEntries != 1 || stats.LocalBytes > 2<<10 {
		t.Errorf("%d entries count as %d bytes", stats.LocalEntries, stats.LocalBytes)
	}
}

func TestReleasedEntriesWithMessagesInsideStillOpen(t *testing.T) {
	at := timestamppb.New(noon)
	stillOpens(t, "textStamp", textStamp{timestamppb.New(noon)}, codec.Msgpack[textStamp]())
	stillOpens(t, "binaryStamp", binaryStamp{at}, codec.Msgpack[binaryStamp]())
	stillOpens(t, "skippedStamp", skippedStamp{ID: 1}, codec.Msgpack[skippedStamp]())
	stillOpens(t, "message", at, protobuf.New[*timestamppb.Timestamp]())
}
