package remote

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// longestLife is how long Redis keeps a value that never expires. Every key has
// a TTL, since a Clear or a tag leaves entries that nobody reads again.
const longestLife = int64(30 * 24 * time.Hour / time.Millisecond)

// What a swap does, beside writing at an offset. swap.lua knows them by these numbers.
const (
	replace = -1 - iota // unless Redis is full
	shrink              // replace, even if Redis is full
	remove
	compare // change nothing, and let the next swap go ahead only if the header is as expected
)

// swap changes an entry if it still starts as expected.
type swap struct {
	op       *Op
	action   int
	expected string
	data     string
	life     int64  // the key's new TTL, or 0
	guard    string // a time, and the fences that must have settled before it
	anchored bool   // it depends on the anchor of its side key
}

// What became of a swap.
const (
	mismatched = iota
	swapped
	fenced
	full
	unanchored
)

// swaps is the part of a share that swap.lua does.
type swaps struct {
	// Once a script has written, a full Redis lets all its writes through. So those that add data go first.
	growing, others []swap
	swapCmd         *redis.Cmd
}

func (sh *share) addSwap(s swap) {
	if sh.growing == nil {
		sh.growing = make([]swap, 0, len(sh.tasks))
	}
	if s.action == replace {
		sh.growing = append(sh.growing, s)
	} else {
		sh.others = append(sh.others, s)
	}
}

// planFinish renews or ends a lease.
func (sh *share) planFinish(op *Op) {
	l := op.Lease
	s := swap{op: op, expected: l.id, anchored: op.anchor != nil && op.Action != Renew && op.step != dropEntry}
	switch {
	case op.Action == Renew:
		s.action, s.data = atLeaseUntil, stringOf(appendUint48(nil, sh.now+leaseMillis))
		if kept, _ := parseHeader(l.kept); max(kept.KeepUntil, l.settle) < sh.now+leaseKeyMillis {
			s.life = leaseKeyMillis
		}
	case op.Action == disown:
		s.action, s.data = atToken, stringOf(make([]byte, atFailures-atToken))
	case op.Action == Release && op.step != dropEntry && l.kept != "":
		op.stored = l.released(op.Lifetime.Refresh, sh.clock)
		kept, _ := ParseEntry(*op.place(), op.stored)
		s.action, s.data, op.Value.Tags = atToken, op.stored[atToken:atSettle], kept.Tags
	case op.Action == Fill && op.step != dropEntry && op.Entry != nil && sh.seal(op) > sh.now:
		s.action, s.data, s.life = replace, stringOf(op.Entry), max(uint48(op.Entry[atKeep:]), l.settle)-sh.now
		if uint48(op.Entry[atKeep:]) == Forever {
			s.life = longestLife
		}
		if op.anchor != nil {
			s.life = min(s.life, max(op.anchor.until-sh.now, 1))
		}
	case op.Failed:
		note := marker(l.epoch(), l.settle)
		note[atFailures] = 1
		s.action, s.data, s.life = shrink, stringOf(note), max(l.settle-sh.now, failureMillis)
	case l.settle > sh.now:
		s.action, s.data, s.life = shrink, stringOf(marker(l.epoch(), l.settle)), l.settle-sh.now
	default:
		s.action = remove
	}
	if op.step == finishGuarded {
		guard := appendField(appendUint48(make([]byte, 0, 32), l.since), op.Key.table.fenceField)
		if tags := op.tagsToCheck(); len(tags) > 0 {
			guard = appendField(guard, everyTagField)
			for _, tag := range tags {
				guard = appendField(guard, tagField(tag))
			}
		}
		s.guard = stringOf(guard)
	}
	sh.addSwap(s)
}

func appendField(b []byte, field string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(field))), field...)
}

// seal finishes the header of a Fill's entry, and returns when the entry ends.
func (sh *share) seal(op *Op) (ends int64) {
	l, life := op.Lease, op.Lifetime
	ends = min(l.ends, op.settles)
	e := Entry{
		Stamp: l.stamp, Since: l.since, SettleAt: l.settle,
		FreshUntil: min(sh.clock.toServer(life.Fresh), ends), KeepUntil: min(sh.clock.toServer(life.Keep), ends),
	}
	// With no refresh of its own it is due at once, for a build that does refresh.
	if refresh := sh.clock.toServer(life.Refresh); refresh != Forever {
		e.RefreshAt = min(refresh, e.FreshUntil)
	}
	if l.forSet && ends == Forever {
		e.Since = Forever // which no second delete ends
	} else {
		// A settle time that has passed means nothing, so the field can date the entry.
		e.SettleAt = max(l.settle, sh.now)
	}
	op.Key.table.forecast.noteSize(len(op.Entry))
	putHeader(op.Entry, *op.place(), l.epoch(), &e)
	return e.KeepUntil
}

// released returns the kept entry with no lease. Given the time of the next attempt, it has one more failure too.
func (l *Lease) released(retry mono.Time, clock serverClock) string {
	entry := []byte(l.kept)
	clear(entry[atToken:atFailures])
	if retry != 0 {
		entry[atFailures] = byte(min(l.Failures+1, 255))
		putUint48(entry[atRefresh:], clock.toServer(retry))
	}
	return stringOf(entry)
}

func (sh *share) swapCommand(cmds []redis.Cmder) []redis.Cmder {
	sh.growing = append(sh.growing, sh.others...)
	all := sh.growing
	if len(all) == 0 {
		return cmds
	}
	keys := len(all)
	for i := range all {
		if all[i].anchored {
			keys++
		}
	}
	args := append(sh.trip.Script(swapScript, 1+keys, 1+5*keys), &sh.stateKey)
	for i := range all {
		if all[i].anchored {
			args = append(args, &all[i].op.Key.redisKey)
		}
		args = append(args, &all[i].op.place().redisKey)
	}
	args = append(args, positionsOf(sh.claims))
	for i := range all {
		s := &all[i]
		if s.anchored {
			args = append(args, compare, s.op.anchor.header, "", 0, "")
		}
		args = append(args, &s.action, &s.expected, &s.data, &s.life, &s.guard) // a pointer needs no allocation to become an any
	}
	sh.swapCmd = redis.NewCmd(background, args...)
	return append(cmds, sh.swapCmd)
}

func (sh *share) concludeSwaps() {
	if sh.swapCmd == nil {
		return
	}
	var r redisx.Reader
	reply, err := sh.swapCmd.Result()
	outcomes := r.Text(reply)
	if err == nil && outcomes == "" && r.Err == nil {
		// A rollback may have brought back a lease that an invalidation had destroyed.
		err = cmp.Or(sh.store.reconcile(sh.trip, sh.Partition), errUnvouched)
	} else if err == nil && len(outcomes) < len(sh.growing) {
		err = redisx.ErrBadReply
	}
	if err != nil {
		sh.store.faults.failed(sh.Partition, err)
	} else {
		sh.store.faults.warned(outcomes[len(sh.growing):])
	}
	for i := range sh.growing {
		switch s := &sh.growing[i]; {
		case s.op.reads() && err != nil: // its read shows whether that matters
			s.op.offerErr = err
		case s.op.reads() && outcomes[i]-'0' == full:
			s.op.offerErr = errFull
		case s.op.reads():
		case err != nil:
			sh.fail(&s.op.task, err)
		case !sh.finished(s, outcomes[i]-'0'):
			sh.repeat(&s.op.task)
		}
	}
}

// finished takes what became of the swap that renews or ends a lease, and
// reports whether its operation has ended.
func (sh *share) finished(s *swap, outcome byte) bool {
	op := s.op
	if op.Action == Fill {
		op.Life = op.Life.SettlingAt(op.Lease.Settles)
	}
	switch {
	case outcome == fenced:
		op.step = readFences
		return false
	case outcome == unanchored:
		op.step, op.Status = dropEntry, Refused
		return false
	case outcome == full:
		sh.store.faults.outOfMemory(errFull)
		op.step, op.Status = dropEntry, Unavailable
		return false
	case op.step == dropEntry: // its status says why
	case outcome == mismatched || op.Entry != nil && s.action != replace:
		op.Status = Refused
	case op.Action == Release && s.action == atToken:
		op.Status = Accepted
		e, _ := ParseEntry(*op.place(), op.stored)
		q := question{action: Acquire, reader: &op.Key.table.reader, epoch: e.Epoch, now: sh.now, tags: op.fences}
		if v := decide(&e, &q); v.status == Hit {
			op.Status = Hit
			op.setValue(&e, &v, &q, sh.clock)
		}
	default:
		op.Status = Accepted
	}
	return true
}

// checkFences goes on with a Fill or a Release, one of whose fences has moved or is still settling.
func (op *Op) checkFences(q *question, clock serverClock) {
	l := op.Lease
	op.step, op.fences = finishRegardless, append([]fence{q.cleared}, q.tags...)
	stamp, since := l.stamp, l.since
	if op.Action == Release {
		kept, _ := parseHeader(l.kept)
		stamp, since = kept.Stamp, kept.Since
	}
	if l.forSet && l.ends == Forever {
		op.ignoreOwnWrites(q)
	}
	op.settles = q.firstSettle(since)
	op.Life = op.Life.SettlingAt(clock.toLocal(op.settles))
	if !q.passes(stamp) || op.settles <= q.now || q.epoch != l.epoch() {
		op.step, op.Status = dropEntry, Refused
	}
}

// ignoreOwnWrites takes away the settle times that a Set outlasts: those of its own node, which knows of them.
func (op *Op) ignoreOwnWrites(q *question) {
	p := op.Key.partition
	if op.OwnWrite(Target{OneCache, p, op.Key.table.Name}, q.cleared.settle) {
		q.cleared.settle = 0
	}
	for i, tag := range op.Tags {
		if f := &q.tags[1+i]; op.OwnWrite(Target{OneTag, p, tag}, f.settle) {
			f.settle = 0
		}
	}
}
