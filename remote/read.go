package remote

import (
	"cmp"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisx"
)

// fieldsPerCommand keeps a read of many tags' fences under the limit that some servers put on arguments.
const fieldsPerCommand = 2048

// reads is the part of a share that reads entries and takes leases.
type reads struct {
	readers   []*Op
	tables    []*Table
	keys      []any
	tagFields []any // of the fences asked for

	offers  []offerCommand
	entries *redis.StringSliceCmd
	fences  []*redis.StringSliceCmd
	state   *redis.StringSliceCmd // the head, three fields that change with any tag, each claim's nonce, each table's fence
}

func (sh *share) planRead(op *Op, batch int) {
	t := op.Key.table
	if sh.readers == nil {
		sh.readers, sh.keys = make([]*Op, 0, len(sh.tasks)), append(make([]any, 0, 1+len(sh.tasks)), "mget")
	}
	if sh.readers = append(sh.readers, op); !slices.Contains(sh.tables, t) {
		sh.tables = append(sh.tables, t)
	}
	switch op.step {
	case readFences:
		sh.tagFields = append(sh.tagFields, everyTagField)
		for _, tag := range op.tagsToCheck() {
			sh.tagFields = append(sh.tagFields, tagField(tag))
		}
		return
	case markWaited:
		sh.addSwap(swap{op: op, action: atWaited, expected: headerOf(op.stored), data: "\x01"})
	case takeLease:
		sh.planLease(op)
	case readEntry:
		if op.Action == Acquire && op.offer == "" && op.Rejected == 0 && sh.head.Epoch != "" && t.forecast.expectsAbsence(batch) {
			op.stored, op.Value = "", Found{}
			sh.planLease(op)
		}
	}
	sh.keys = append(sh.keys, &op.place().redisKey)
}

func (sh *share) readCommands(cmds []redis.Cmder) []redis.Cmder {
	if len(sh.readers) == 0 {
		return cmds
	}
	for _, offer := range sh.offers {
		cmds = append(cmds, offer.StatusCmd)
	}
	if len(sh.keys) > 1 {
		sh.entries = redis.NewStringSliceCmd(background, sh.keys...)
		cmds = append(cmds, sh.entries)
	}
	for fields := range slices.Chunk(sh.tagFields, fieldsPerCommand) {
		sh.fences = append(sh.fences, redis.NewStringSliceCmd(background, append([]any{"hmget", sh.stateKey}, fields...)...))
		cmds = append(cmds, sh.fences[len(sh.fences)-1])
	}
	return cmds
}

// stateFields is how many fields of the state come before the claims' nonces.
const stateFields = 4

func (sh *share) stateCommand(cmds []redis.Cmder) []redis.Cmder {
	if len(sh.readers) == 0 {
		return cmds
	}
	fields := append(make([]any, 0, 2+stateFields+len(sh.claims)+len(sh.tables)), "hmget", &sh.stateKey, "head", "tags", "tagged", everyTagField)
	for _, c := range sh.claims {
		fields = append(fields, c.field)
	}
	for _, t := range sh.tables {
		fields = append(fields, &t.fenceField)
	}
	sh.state = redis.NewStringSliceCmd(background, fields...)
	return append(cmds, sh.state)
}

// clockLife is how long hits rely on the last reading of the server's clock. Heartbeats renew it sooner.
const clockLife = 300 // milliseconds

// needsTime reports whether the round trip has to read the server's clock. A lease always does.
func (sh *share) needsTime() bool {
	return len(sh.readers) > 0 && (sh.clock.now == 0 || sh.now-sh.clock.now > clockLife ||
		slices.ContainsFunc(sh.readers, func(op *Op) bool { return op.offer != "" || !op.reads() }))
}

// answer is what a round trip has shown of a partition.
type answer struct {
	head      Position
	clock     serverClock
	now       int64 // by the server, erring on the late side
	entries   []string
	tagFences []fence
	cleared   []fence // of each table
	tagCount  string
	// tagsCurrent is whether the node has followed all tag invalidations, once that has been asked.
	tagsCurrent *bool
}

func (sh *share) concludeReads(clockErr error, clock serverClock) {
	for _, offer := range sh.offers {
		if err := offer.Err(); !errors.Is(err, redis.Nil) {
			offer.op.offerErr = err
		}
	}
	a, err := sh.readAnswer(clock)
	if err = cmp.Or(clockErr, err); errors.Is(err, errUnvouched) {
		err = cmp.Or(sh.store.reconcile(sh.trip, sh.Partition), err)
	}
	if err != nil {
		sh.store.faults.failed(sh.Partition, err)
	}
	for _, op := range sh.readers {
		switch {
		case err == nil && sh.advance(op, &a):
		case err == nil:
			sh.repeat(&op.task)
		default:
			op.restart(!redisx.Refused(err) && !errors.Is(err, errUnvouched))
			sh.fail(&op.task, err)
		}
	}
}

func (sh *share) readAnswer(clock serverClock) (a answer, err error) {
	if a.clock, a.now = clock, clock.now; clock.sent != sh.sent {
		a.now += ceilMillis(sh.received.Sub(clock.sent))
	}
	if sh.entries != nil {
		if a.entries, err = sh.entries.Result(); err != nil {
			return a, err
		}
	}
	state, err := sh.state.Result()
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		return a, errUnvouched
	} else if err != nil {
		return a, err
	}
	var tagFences []string
	for _, cmd := range sh.fences {
		if tagFences = append(tagFences, cmd.Val()...); cmd.Err() != nil {
			return a, cmd.Err()
		}
	}
	if len(a.entries) != len(sh.keys)-1 || len(tagFences) != len(sh.tagFields) || len(state) != stateFields+len(sh.claims)+len(sh.tables) {
		return a, redisx.ErrBadReply
	}
	nonces, cleared := state[stateFields:stateFields+len(sh.claims)], state[stateFields+len(sh.claims):]
	if a.head, err = parsePosition(state[0]); err != nil || !slices.EqualFunc(sh.claims, nonces, claim.hasNonce) {
		return a, errUnvouched
	}
	sh.witness.answered(sh.claims, a.head, clock, sh.received)
	a.tagCount = state[1] + state[2] + state[3] // which changes with every invalidation of a tag, or of all
	if a.cleared, err = parseFences(cleared); err == nil {
		a.tagFences, err = parseFences(tagFences)
	}
	return a, err
}

// advance takes an operation's part of the answer, and reports whether the operation has ended.
func (sh *share) advance(op *Op, a *answer) (ended bool) {
	t := op.Key.table
	q := question{
		action: op.Action, reader: &t.reader, rejected: op.Rejected,
		epoch: a.head.Epoch, now: a.now, cleared: a.cleared[slices.Index(sh.tables, t)],
	}
	if op.step == readFences {
		n := 1 + len(op.tagsToCheck())
		if q.tags, a.tagFences = a.tagFences[:n], a.tagFences[n:]; !op.reads() {
			op.checkFences(&q, a.clock)
			return false
		}
	} else {
		op.stored, a.entries = a.entries[0], a.entries[1:]
	}
	if op.anchor != nil {
		q.settle = op.anchor.settle
	}
	if op.offer != "" {
		q.token = op.offer[atToken:]
		op.stampOffer(a.head.Seq)
	}
	e, err := ParseEntry(*op.place(), op.stored)
	if err != nil && op.stored != "" {
		op.Unreadable = err
	}
	v := decide(&e, &q)
	if v.usable && len(e.Tags) > 0 && q.tags == nil && !sh.tagsUnchanged(&e, a) {
		op.step, op.Value.Tags = readFences, e.Tags
		return false
	}
	return sh.act(op, &e, &v, &q, a)
}

func (sh *share) tagsUnchanged(e *Entry, a *answer) bool {
	if a.tagCount == "" {
		return true // no tag has ever been invalidated
	}
	if a.tagsCurrent == nil {
		a.tagsCurrent = new(sh.tags.current(a.head, a.tagCount))
	}
	return *a.tagsCurrent && sh.tags.unchangedSince(e.Stamp, e.Tags)
}

// act does what the verdict on a read calls for.
func (sh *share) act(op *Op, e *Entry, v *verdict, q *question, a *answer) (ended bool) {
	if op.step == readEntry && op.Action == Acquire {
		op.Key.table.forecast.noteAbsence(op.stored == "" || v.status == Granted)
	}
	op.Key.table.forecast.noteSize(len(op.stored))
	if op.unanswered && v.status != Granted {
		sh.orphans.add(*op.place(), op.offer)
	}
	if op.unanswered, op.Value = false, (Found{}); op.settles <= q.now || v.settles < op.settles {
		op.settles = v.settles
	}
	if v.usable {
		op.setValue(e, v, q, a.clock) // also so that a lease leaves it in place
	}
	switch {
	case v.foreignUntil != 0 && op.Action == Reload:
		op.Status = Absent // its load has no lease, and ends in a delete, which reaches both builds
	case v.foreignUntil != 0 && op.anchor == nil:
		op.anchor, op.step, op.offer, op.offerErr = newAnchor(op.Key, op.stored, e, v.foreignUntil), readEntry, "", nil
		return false
	case v.status == Hit:
		op.Status = Hit
	case v.status == Granted:
		op.Status, op.Granted = Granted, op.newLease(e, v.usable, a)
	case v.status == HeldByOther && op.Action == Acquire && !e.waited && op.step != markWaited:
		op.step = markWaited
		return false
	case v.status == HeldByOther:
		op.Status, op.Holder, op.Retrying = HeldByOther, e.token, e.Failures > 0
	case op.Action == Peek:
		if op.Status = Absent; q.cleared.settle > 0 {
			op.Cleared = a.clock.noSoonerThan(q.cleared.settle)
		}
	case op.offerErr == nil:
		op.step = takeLease
		return false
	case !sh.store.faults.outOfMemory(op.offerErr):
		sh.store.faults.failed(sh.Partition, op.offerErr)
		op.step, op.offer = takeLease, ""
		sh.fail(&op.task, op.offerErr)
	}
	return true
}

func (op *Op) setValue(e *Entry, v *verdict, q *question, clock serverClock) {
	op.Value = Found{
		ID: e.id(), Payload: e.Payload, BufferBytes: len(op.stored) + len("\r\n"), Tags: e.Tags,
		Stored:  clock.toLocal(q.reader.storedAt(e, q.now)),
		Missing: e.Content == Missing, StandsIn: v.standsIn || v.fresh <= q.now, FromSet: e.Since == Forever,
	}
	op.Life = Lifetime{clock.toLocal(v.refresh), clock.toLocal(v.fresh), clock.toLocal(v.keep), clock.toLocal(Forever)}
}

func (op *Op) tagsToCheck() []string {
	if op.Action == Fill {
		return op.Tags
	}
	return op.Value.Tags
}
