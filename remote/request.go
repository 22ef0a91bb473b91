package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// request is one script call on one partition, or one glance at it.
type request struct {
	partition *Partition
	claims    []claim
	// done receives the outcome, once.
	done func(reply, error)

	script *redisx.Script
	redisx.Call

	glance *glance
}

// reply is a script's answer, after the items that every script starts with.
type reply struct {
	at    Position
	clock serverClock
	items []any
}

var errBadReply = errors.New("unexpected reply from Redis")

// newRequest starts a call with the partition's state as its first key. The
// caller adds the other keys, then calls endKeys, then adds its arguments.
func newRequest(sc *redisx.Script, p *Partition, keys, args int) *request {
	r := &request{script: sc, partition: p, Call: sc.Call(1+keys, 2+args)}
	r.Add(p.stateKey)
	return r
}

func (r *request) endKeys(s *Store) {
	claims, positions, numbers := r.partition.witness.testify(s.writerSlot, s.leaseDeadline())
	r.claims = claims
	r.Add(positions, numbers)
}

// send makes one round trip to each master concerned, and another if a master
// has lost its scripts. It changes nothing but the requests' commands, so it
// can be given up on.
func (s *Store) send(ctx context.Context, requests []*request) {
	redisx.SendCalls(requests, func(requests []*request) { s.process(ctx, requests) })
}

// process leaves each error in its command.
func (s *Store) process(ctx context.Context, requests []*request) {
	if r := requests[0]; len(requests) == 1 && r.glance == nil {
		_ = s.rdb.Process(ctx, r.Command(ctx))
		return
	}
	pipe := s.rdb.Pipeline()
	for _, r := range requests {
		if r.glance != nil {
			_ = pipe.BatchProcess(ctx, r.glance.entries, r.glance.state)
		} else {
			_ = pipe.Process(ctx, r.Command(ctx))
		}
	}
	_, _ = pipe.Exec(ctx)
}

// deliver passes on the outcome of a request that was sent.
func (s *Store) deliver(r *request, sent, received mono.Time) {
	r.partition.noteRoundTrip(received.Sub(sent), r.script == heartbeatScript)
	if r.glance != nil {
		s.deliverGlance(r, received)
		return
	}
	items, err := r.Cmd.Slice()
	if err == nil && len(items) < 3 {
		err = errBadReply
	}
	if err != nil {
		r.done(reply{}, s.explain(r.script, err))
		return
	}
	head, _ := items[0].(string)
	now, _ := items[1].(int64)
	at, err := parsePosition(head)
	if err != nil {
		r.done(reply{}, err)
		return
	}
	rep := reply{at, serverClock{now, sent, received}, items[3:]}
	r.partition.witness.answered(r, head, &rep, received)
	if failure, _ := items[2].(string); failure != "" && deniedPattern.MatchString(failure) {
		command, reason, _ := strings.Cut(failure, " ")
		s.opts.Denied(command, reason)
	}
	r.done(rep, nil)
}

// explain adds to a script's error which command an ACL has refused it.
func (s *Store) explain(sc *redisx.Script, err error) error {
	if !deniedPattern.MatchString(err.Error()) {
		return err
	}
	command := failedCommand(sc, err.Error())
	if command == "" {
		return err
	}
	if sc != heartbeatScript { // whose failure is reported anyway
		s.opts.Denied(command, err.Error())
	}
	return fmt.Errorf("denied %s: %w", command, err)
}
