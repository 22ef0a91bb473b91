package remote

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisx"
)

const (
	// taskBytes is what an operation costs beside its key and its value.
	taskBytes = 128
	// A script spends far more time on a tag than on its bytes, so it counts for more in a batch:
	// guardBytes if a fill checks its fence, and fenceBytes if an invalidation raises it.
	guardBytes, fenceBytes = 512, 2048
	// A call with a value of this size travels apart, so that it holds up no small one.
	largeValue = 64 << 10
)

// redisStore is the Store on Redis.
type redisStore struct {
	namespace *Namespace
	link      *redisx.Link
	delay     func(Target) time.Duration
	faults    faults
	nonces    atomic.Uint64
	refusal   atomic.Pointer[error] // of its layout

	// Reads, fills and invalidations share round trips. The reads of a table that has had
	// no value yet are unsized: they must neither hold small ones up nor wait for large ones.
	small, unsized, large, beats *redisx.Batcher
}

func openRedis(rdb redis.UniversalClient, namespace string, opts Options) (Store, error) {
	link, err := redisx.NewLink(rdb, opts.Timeout)
	if err != nil {
		return nil, err
	}
	s := &redisStore{namespace: newNamespace(namespace, layoutOf(rdb)), link: link, delay: opts.Delay}
	if s.delay == nil {
		s.delay = func(Target) time.Duration { return 0 }
	}
	s.faults.logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	s.small, s.unsized, s.large = redisx.NewBatcher(s.exchange), redisx.NewBatcher(s.exchange), redisx.NewBatcher(s.exchange)
	s.beats = redisx.NewBatcher(s.exchangeBeats)
	for _, p := range s.namespace.partitions {
		p.route, p.refusal = link.Route(p.stateKey), &s.refusal
	}
	return s, nil
}

func (s *redisStore) Namespace() *Namespace { return s.namespace }

func (s *redisStore) Do(stop <-chan struct{}, ops ...*Op) (wait func()) {
	batcher := s.small
	for _, op := range ops {
		op.begin()
		if largest := op.Key.table.forecast.largest.Load(); op.task.Bytes > largeValue || op.reads() && largest > largeValue {
			batcher = s.large
		} else if op.reads() && largest == 0 {
			batcher = s.unsized
		}
	}
	call := batcher.NewCall()
	for _, op := range ops {
		if op.Action == Abandon {
			op.task.Err = ErrUnavailable // which makes its lease an orphan
		} else if op.task.Err = op.Key.partition.unavailable(); op.task.Err == nil {
			call.Add(&op.task)
		}
	}
	if call.Do(stop) {
		endAll(ops)
		return nil
	}
	later := append([]*Op(nil), ops...)
	return func() {
		call.Wait(nil)
		endAll(later)
	}
}

func (s *redisStore) Invalidate(invs ...*Invalidation) {
	call := s.small.NewCall()
	for _, inv := range invs {
		inv.task = redisx.Task{Route: inv.Partition.route, Bytes: taskBytes + 2*len(inv.Name), Work: inv}
		if inv.Kind != OneKey {
			inv.task.Bytes += fenceBytes
		}
		if inv.task.Err = inv.Partition.unavailable(); inv.task.Err == nil {
			call.Add(&inv.task)
		}
	}
	call.Do(nil)
	for _, inv := range invs {
		inv.Err = inv.task.Err
	}
}

func (s *redisStore) Subscribe(receive func(Message), state func(error)) Subscription {
	n := s.namespace
	return s.link.Subscribe(redisx.Listener{
		State: state,
		Message: func(_, payload string) {
			// One that cannot be read is skipped: the log makes up for it.
			if m, err := n.ParseMessage(payload); err == nil {
				receive(m)
			}
		},
	}, n.ackChannel(n.Node), n.FeedChannel) // on Cluster the first picks the server, so nodes spread out
}

func (s *redisStore) Health() Health {
	h := Health{Partitions: len(s.namespace.partitions), Queued: s.small.Queued() + s.unsized.Queued() + s.large.Queued(), Faults: s.faults.totals()}
	if err := s.refusal.Load(); err != nil {
		h.Refusal = *err
	}
	return h
}

func (s *redisStore) Close() {
	s.small.Close()
	s.unsized.Close()
	s.large.Close()
	s.beats.Close()
	s.link.Close()
}
