package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
)

// request is one script call on one partition, or one glance at it.
type request struct {
	partition *Partition
	claims    []claim
	// done receives the outcome, once.
	done func(reply, error)

	script *script
	args   []any
	cmd    *redis.Cmd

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
func newRequest(sc *script, p *Partition, keys, args int) *request {
	r := &request{script: sc, partition: p, args: make([]any, 0, 6+keys+args)}
	r.add("evalsha", sc.sha, 1+keys, p.stateKey)
	return r
}

func (r *request) add(args ...any) { r.args = append(r.args, args...) }

func (r *request) endKeys(s *Store) {
	claims, positions, numbers := r.partition.witness.testify(s.writerSlot, s.leaseDeadline())
	r.claims = claims
	r.add(positions, numbers)
}

// send makes one round trip to each master concerned, and another if a master
// has lost its scripts. It changes nothing but the requests' commands, so it
// can be given up on.
func (s *Store) send(ctx context.Context, requests []*request) {
	s.process(ctx, requests)
	var unknown []*request
	for _, r := range requests {
		if r.glance == nil && r.cmd.Err() != nil && redis.HasErrorPrefix(r.cmd.Err(), "NOSCRIPT") {
			r.args = append([]any{"eval", r.script.source}, r.args[2:]...)
			unknown = append(unknown, r)
		}
	}
	if len(unknown) > 0 {
		s.process(ctx, unknown)
	}
}

// process leaves each error in its command.
func (s *Store) process(ctx context.Context, requests []*request) {
	if r := requests[0]; len(requests) == 1 && r.glance == nil {
		_ = s.rdb.Process(ctx, r.command(ctx))
		return
	}
	pipe := s.rdb.Pipeline()
	for _, r := range requests {
		if r.glance != nil {
			_ = pipe.BatchProcess(ctx, r.glance.entries, r.glance.state)
		} else {
			_ = pipe.Process(ctx, r.command(ctx))
		}
	}
	_, _ = pipe.Exec(ctx)
}

func (r *request) command(ctx context.Context) *redis.Cmd {
	r.cmd = redis.NewCmd(ctx, r.args...)
	r.cmd.SetFirstKeyPos(3)
	return r.cmd
}

// deliver passes on the outcome of a request that was sent.
func (s *Store) deliver(r *request, sent, received mono.Time) {
	r.partition.noteRoundTrip(received.Sub(sent), r.script == heartbeatScript)
	if r.glance != nil {
		s.deliverGlance(r, received)
		return
	}
	items, err := r.cmd.Slice()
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
func (s *Store) explain(sc *script, err error) error {
	if !deniedPattern.MatchString(err.Error()) {
		return err
	}
	command := sc.failedCommand(err.Error())
	if command == "" {
		return err
	}
	if sc != heartbeatScript { // whose failure is reported anyway
		s.opts.Denied(command, err.Error())
	}
	return fmt.Errorf("denied %s: %w", command, err)
}
