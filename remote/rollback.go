package remote

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// repairPatience is how long a node waits for others to send lost records that it does not have.
const repairPatience = time.Second

var (
	errUnvouched  = errors.New("the state does not have the node's positions")
	errUnrepaired = errors.New("it has lost invalidations that this node does not have, so it waits for the nodes that do")
	errBeyondHelp = errors.New("the loss cannot be repaired")
)

// rollback is one attempt to make good what a master lacks. It uses a single
// connection, so all that it reads and writes concerns that master.
type rollback struct {
	store *redisStore
	trip  *redisx.Trip
	*Partition

	head  Position
	first int64 // the oldest record of the log
	clock serverClock
}

// reconcile runs when the master lacks a position that the node knows of. It
// returns nil once the master can be trusted again: the record had only left the
// log, or what was lost has been sent again, or a new epoch has begun.
func (s *redisStore) reconcile(trip *redisx.Trip, p *Partition) error {
	r, claims := rollback{store: s, trip: trip, Partition: p}, p.witness.known().claims
	lost, err := r.findLost(claims)
	if err == nil && len(lost) > 0 {
		waited := p.witness.noteLoss()
		if err = r.repair(lost); errors.Is(err, errUnrepaired) && waited > repairPatience {
			err = errBeyondHelp
		}
	}
	if errors.Is(err, errBeyondHelp) {
		newest := cmp.Or(r.head.Epoch, "0")
		for _, c := range claims {
			newest = max(newest, c.Epoch)
		}
		err = r.conclude(newest)
	}
	if err == nil {
		p.witness.answered(claims, r.head, r.clock, mono.Now())
	}
	return err
}

// findLost returns the claims of this epoch that the master has lost.
func (r *rollback) findLost(claims []claim) (lost []claim, err error) {
	fields := []any{"hmget", r.stateKey, "head", "first", "born", "w:" + r.store.namespace.writerSlot}
	for _, c := range claims {
		fields = append(fields, c.field)
	}
	lastWrite, foundLoss := r.witness.evidence()
	read, clock := redis.NewStringSliceCmd(background, fields...), redis.NewTimeCmd(background, timeCommand...)
	r.trip.Send(read, clock)
	if redis.HasErrorPrefix(read.Err(), "WRONGTYPE") {
		return nil, errBeyondHelp
	} else if err := cmp.Or(read.Err(), clock.Err()); err != nil {
		return nil, err
	}
	state := read.Val()
	if len(state) != len(fields)-2 {
		return nil, redisx.ErrBadReply
	}
	if r.head, err = parsePosition(state[0]); err != nil {
		return nil, errBeyondHelp
	}
	r.first, r.clock = number(state[1]), serverClock{clock.Val().UnixMilli(), r.trip.Sent, r.trip.Received}
	for i, c := range claims {
		switch {
		case c.hasNonce(state[4+i]):
		case c.Epoch < r.head.Epoch:
			// An epoch covers what the node knew before it began, but not what a former master took afterwards.
			if r.clock.now-number(state[2]) > r.clock.received.Sub(c.learned).Milliseconds()+1 {
				return nil, errBeyondHelp
			}
		case c.Epoch > r.head.Epoch || c.Nonce == layoutNonce:
			return nil, errBeyondHelp
		case c.Seq >= r.first:
			lost = append(lost, c)
		case foundLoss || number(state[3]) < lastWrite:
			// The record has left the log. But the node has found it lost before, or one of its own writes is.
			return nil, errBeyondHelp
		}
	}
	return lost, nil
}

// number reads a field of the state, which is 0 if it is not there.
func number(field string) int64 {
	n, _ := strconv.ParseInt(field, 10, 64)
	return n
}

// conclude runs repair.lua, which begins an epoch after this one, or else notes records as sent again.
func (r *rollback) conclude(epoch string, notes ...any) error {
	var keys []any
	if len(notes) > 0 {
		keys = []any{r.repairedKey()}
	}
	call := r.store.newLogCall(r.trip, repairScript, r.Partition, nil, keys, slices.Concat([]any{epoch}, notes))
	r.trip.Send(call.Cmd)
	reply, err := r.store.readLogReply(call, 0, r.trip.Sent, r.trip.Received)
	if err == nil {
		r.head, r.clock = reply.head, reply.clock
	}
	return err
}
