package remote

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisx"
)

// FeedChannel returns the channel on which the namespace's records are published.
func (s *Store) FeedChannel() string { return s.prefix + "feed" }

func (s *Store) ackChannel(writer string) string { return s.prefix + "ack:" + writer }

// Subscribe passes on the namespace's messages and this node's acknowledgements.
// State is told nil when the subscription stands, and the error when it fails.
// A message that cannot be read is skipped: the log makes up for it.
func (s *Store) Subscribe(receive func(Message), state func(error)) *redisx.Subscription {
	return redisx.Subscribe(s.rdb, redisx.Listener{
		State: state,
		Message: func(_, payload string) {
			if m, err := s.ParseMessage(payload); err == nil {
				receive(m)
			}
		},
	}, s.ackChannel(s.id), s.FeedChannel()) // on Cluster the first picks the server, so nodes spread out
}

// Acknowledge tells the writers of these records that this node has applied them.
func (s *Store) Acknowledge(ctx context.Context, records []*Record) error {
	_, err := redisx.Within(ctx, s.opts.Timeout, func(ctx context.Context) ([]redis.Cmder, error) {
		pipe := s.rdb.Pipeline()
		for _, r := range records {
			pipe.Publish(ctx, s.ackChannel(r.Writer()), fmt.Sprintf("a1 %s %s %d %s", r.Partition.hashTag, r.Epoch, r.Seq, s.id))
		}
		return pipe.Exec(ctx)
	})
	return err
}
