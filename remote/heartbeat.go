package remote

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// logBytes is how much of the log one heartbeat asks for.
const logBytes = 256 << 10

// Beat asks one partition what has happened since Applied. A partition has one at a time.
type Beat struct {
	Partition *Partition
	Applied   Position
	Own       Registration

	Err error
	// Sent is a moment at which the partition had not gone past the record Needed.
	// That is Head, unless Redis holds the last few for its next message.
	Sent   mono.Time
	Needed int64
	Head   Position
	// Rewound is set if Redis had lost Applied, and that has been repaired. Applied is then the last record that it kept.
	Rewound bool
	// Lost is set if the log does not lead from Applied to Head.
	Lost bool
	// Records follow Applied. They stop short of Needed if there are many.
	Records []*Record
	// Strict names the caches of the namespace that wait for peers. If there
	// are any, the beat has registered this node.
	Strict []string

	call logCall
}

// Registration is what a node says of itself in a heartbeat.
type Registration struct {
	// Lifetime is how long writers wait for the node. Zero ends the registration.
	Lifetime time.Duration
	// Caches names the node's caches in order, and Strict those that wait for peers.
	Caches, Strict []string
}

func (s *redisStore) Heartbeat(stop <-chan struct{}, b *Beat) bool {
	p := b.Partition
	task, call := &redisx.Task{Route: p.route, Work: b}, s.beats.NewCall()
	if call.Add(task); !call.Do(stop) {
		return false
	}
	if b.Err = task.Err; p == s.namespace.Main {
		b.Err = s.noteLayout(b.Err)
	}
	if b.Err != nil {
		// The cause is only text, since a call that was not sent has not timed out.
		p.down.Store(new(fmt.Errorf("%w: %v", ErrUnavailable, b.Err)))
		s.faults.known(p, b.Err)
		return true
	}
	p.down.Store(nil)
	if releases := p.orphans.releases(); len(releases) > 0 {
		go s.Do(nil, releases...)
	}
	return true
}

func (s *redisStore) Acknowledge(records ...*Record) {
	call := s.beats.NewCall()
	for _, r := range records {
		call.Add(&redisx.Task{Route: r.Partition.route, Work: r})
	}
	call.Do(nil) // a lost one only makes its writer wait for our registration to end
}

// exchangeBeats makes one round trip for heartbeats and acknowledgements.
func (s *redisStore) exchangeBeats(trip *redisx.Trip, tasks []*redisx.Task) (again []*redisx.Task) {
	cmds := make([]redis.Cmder, len(tasks))
	for i, t := range tasks {
		switch work := t.Work.(type) {
		case *Beat:
			claims := work.Partition.witness.known().claims // first, since a repair notes the fork before it drops them
			if fork, lost := work.Partition.history.forkBefore(work.Applied); lost {
				work.Applied, work.Rewound = fork, true
			}
			work.call = s.newLogCall(trip, heartbeatScript, work.Partition, claims, nil, s.beatArguments(work))
			cmds[i] = work.call.Cmd
		case *Record:
			ack := fmt.Sprintf("a1 %s %s %d %s", work.Partition.hashTag, work.Epoch, work.Seq, s.namespace.Node)
			cmds[i] = redis.NewCmd(background, "publish", s.namespace.ackChannel(work.Writer), ack)
		}
	}
	trip.Send(cmds...)
	sent, received := trip.Sent, trip.Received
	for i, t := range tasks {
		t.Err = cmds[i].Err()
		if beat, ok := t.Work.(*Beat); ok {
			if t.Err = s.readBeat(beat, sent, received); errors.Is(t.Err, errUnvouched) {
				t.Err = cmp.Or(s.reconcile(trip, beat.Partition), t.Err)
			}
		}
		if t.Err != nil && (errors.Is(t.Err, errUnvouched) || trip.Retry(t.Route, t.Err)) {
			again = append(again, t)
		}
	}
	return again
}

func (s *redisStore) beatArguments(b *Beat) []any {
	p := b.Partition
	var layout, caches, damaged string
	var grace time.Duration
	if p == s.namespace.Main {
		layout, caches = string(s.namespace.layout), p.listing.due(b.Own.Caches, b.Applied.Epoch)
	}
	if p.damaged.Swap(false) {
		damaged = cmp.Or(p.witness.known().head.Epoch, strings.Repeat("9", 16))
	}
	if s.refusal.Load() != nil {
		grace = layoutGrace
	}
	return []any{
		b.Applied.String(), s.namespace.Node, ceilMillis(b.Own.Lifetime), strings.Join(b.Own.Strict, " "),
		layout, logBytes, caches, damaged, grace.Milliseconds(),
	}
}

func (s *redisStore) readBeat(b *Beat, sent, received mono.Time) error {
	p := b.Partition
	r, err := s.readLogReply(b.call, 4, sent, received)
	if err != nil {
		return err
	}
	b.Sent, b.Head, b.Strict, b.Lost = sent, r.head, strings.Fields(r.Text(r.items[0])), r.Number(r.items[1]) != 1
	if b.Needed = r.Number(r.items[3]); b.Needed < b.Head.Seq {
		b.Sent = sent.Add(-2 * messagePause)
	}
	if r.Number(r.items[2]) == 1 {
		s.namespace.forgetLastLayout(r.head.Epoch)
	}
	if len(b.Strict) > 0 {
		p.witness.registered(r.clock, ceilMillis(b.Own.Lifetime))
	}
	if p.listing.due(b.Own.Caches, b.Applied.Epoch) != "" {
		p.listing = listing{b.Own.Caches, r.head.Epoch, mono.Now()}
	}
	if b.Lost {
		fields := r.List(r.items[4:], 3)
		p.tags.skipTo(r.head, r.Text(fields[0]), r.Text(fields[1]), r.Text(fields[2]))
		return r.Err
	}
	for _, item := range r.items[4:] {
		m, _ := s.namespace.ParseMessage(r.Text(item))
		if m.Records == nil {
			// Nobody knows what a record that cannot be read has invalidated.
			b.Lost, b.Records = true, nil
			break
		}
		b.Records = append(b.Records, m.Records...)
	}
	return r.Err
}

// listing is the caches that a heartbeat last listed in Redis.
type listing struct {
	caches []string
	epoch  string
	at     mono.Time
}

// due returns the argument that lists the caches, if Redis may lack one of them.
// A failover can lose the list unnoticed, so it is sent again now and then.
func (l *listing) due(caches []string, epoch string) string {
	if len(caches) == 0 || slices.Equal(caches, l.caches) && epoch == l.epoch && mono.Now().Sub(l.at) < time.Minute {
		return ""
	}
	return " " + strings.Join(caches, " ")
}
