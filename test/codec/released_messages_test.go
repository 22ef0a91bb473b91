package codec_test

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// The ways in which the released build could store a type that holds a message.
type (
	textStamp    struct{ At *timestamppb.Timestamp }
	binaryStamp  struct{ At *timestamppb.Timestamp }
	skippedStamp struct {
		ID int
		At *timestamppb.Timestamp `msgpack:"-"`
	}
)

func (s textStamp) MarshalText() ([]byte, error) { return s.At.AsTime().MarshalText() }

func (s *textStamp) UnmarshalText(text []byte) error {
	var at time.Time
	err := at.UnmarshalText(text)
	s.At = timestamppb.New(at)
	return err
}

func (s binaryStamp) MarshalBinary() ([]byte, error) { return proto.Marshal(s.At) }

func (s *binaryStamp) UnmarshalBinary(data []byte) error {
	s.At = new(timestamppb.Timestamp)
	return proto.Unmarshal(data, s.At)
}
