package remote

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// Invalidation is one operation for Store.Invalidate, and its outcome.
type Invalidation struct {
	Item
	// Delay is how long the write takes to settle.
	Delay time.Duration
	// Settle is when it does, by the server's clock. A second delete is given what the first one got, or zero.
	Settle int64
	// WantsAck asks for Receipt. IfStrict asks for it only if Redis lists that
	// name among the caches that wait for peers, and then sets WantsAck.
	WantsAck bool
	IfStrict string
	// Replaced leaves the key's entry in Redis, which is new, and only tells the nodes.
	Replaced bool
	// ForSet asks for a Lease on the key in that table. The value will end with a write
	// that is still settling, unless OwnWrite says that the write was this node's.
	ForSet   *Table
	OwnWrite func(target Target, settle int64) bool

	// Err is why Redis did not answer. It may have taken the invalidation all the same.
	Err     error
	Receipt *Receipt
	Lease   *Lease

	task  redisx.Task
	alone bool // Redis has refused a command that it shared with others
	// unstorable is set if no node can have the key's entry in Redis. It is then only announced.
	unstorable bool
	offer      []byte // the header of the lease
}

// Receipt says whom a writer has to wait for.
type Receipt struct {
	Partition *Partition
	Position
	// Peers has the end of each registration.
	Peers map[string]mono.Time
	// Registering is since when peers have registered. One that was confirmed
	// before then may be missing from Peers.
	Registering mono.Time
	// Sent is when the invalidation was. An earlier acknowledgement of its number is for a record that Redis has lost.
	Sent mono.Time
}

// invalidations is the part of a share that invalidate.lua does, as one record of the log.
type invalidations struct {
	invs           []*Invalidation
	invalidateCall logCall
	replays        bool // they were lost in a rollback
}

// run is how the script is told of an invalidation. Keys with equal runs go together.
type run struct {
	kind   string
	millis int64
	table  *Table
}

func (inv *Invalidation) run() run {
	switch {
	case inv.Kind != OneKey && inv.Second:
		return run{kind: "F", millis: inv.Settle}
	case inv.Kind != OneKey:
		return run{kind: "f", millis: ceilMillis(inv.Delay)}
	case inv.Second:
		return run{kind: "K", millis: inv.Settle}
	case inv.ForSet != nil:
		return run{"l", ceilMillis(inv.Delay), inv.ForSet}
	}
	return run{kind: "k", millis: ceilMillis(inv.Delay)}
}

func (sh *share) invalidateCommand(cmds []redis.Cmder) []redis.Cmder {
	if len(sh.invs) == 0 {
		return cmds
	}
	var keys []any
	var items, offer []byte
	var last run
	var ifStrict []string
	nonce, flag := sh.store.namespace.Node+strconv.FormatUint(sh.store.nonces.Add(1), 36), "-"
	if sh.replays {
		nonce = "r" + nonce // so that this node applies it too, as another's
	}
	args := append(make([]any, 0, 7), nonce, nil, nil)
	for _, inv := range sh.invs {
		if items = appendItem(items, inv.Item); inv.WantsAck {
			flag = "a"
		} else if inv.IfStrict != "" && !slices.Contains(ifStrict, inv.IfStrict) {
			ifStrict = append(ifStrict, inv.IfStrict)
		}
		switch r := inv.run(); {
		case inv.Kind != OneKey:
			args, last = append(args, r.kind, string(inv.Kind)+":"+inv.Name, r.millis, ""), r
		case inv.unstorable || inv.Replaced:
		case r == last:
			keys, inv.offer = append(keys, sh.prefix+inv.Name), offer
			args[len(args)-3] = args[len(args)-3].(int) + 1
		default:
			if offer = nil; r.table != nil {
				offer = newLeaseHeader(r.table, sh.head, sh.now)
				putUint48(offer[atSince:], Forever)
			}
			keys, inv.offer = append(keys, sh.prefix+inv.Name), offer
			args, last = append(args, r.kind, 1, r.millis, offer), r
		}
	}
	args[1], args[2] = strings.Join(append([]string{flag}, ifStrict...), " "), items
	sh.invalidateCall = sh.store.newLogCall(sh.trip, invalidateScript, sh.Partition, sh.claims, keys, args)
	return append(cmds, sh.invalidateCall.Cmd)
}

func (sh *share) concludeInvalidations() {
	if len(sh.invs) == 0 {
		return
	}
	err := sh.readInvalidations()
	if err == nil {
		return
	}
	if errors.Is(err, errUnvouched) {
		err = cmp.Or(sh.store.reconcile(sh.trip, sh.Partition), err)
	}
	sh.store.faults.failed(sh.Partition, err)
	for _, inv := range sh.invs {
		if len(sh.tasks) == 1 && isCrossSlot(err) && !inv.unstorable {
			_ = sh.store.faults.refusedKey(err) // the other nodes' local tiers are all that is left to tell
			inv.unstorable, inv.offer = true, nil
			sh.repeat(&inv.task)
			continue
		}
		if inv.offer != nil && !redisx.Refused(err) {
			sh.orphans.add(Key{inv.ForSet, sh.Partition, sh.prefix + inv.Name}, string(inv.offer[:atLeaseUntil]))
		}
		sh.fail(&inv.task, err)
	}
}

func (sh *share) readInvalidations() error {
	r, err := sh.store.readLogReply(sh.invalidateCall, 1, sh.sent, sh.received)
	if err != nil {
		return err
	}
	list := r.List(r.items[0], 1)
	sh.remember(r.head, r.Text(list[0]))

	var receipt *Receipt
	var strict []string
	if len(r.items) > 1 {
		items := r.List(r.items[1:], 2)
		strict = strings.Fields(r.Text(items[0]))
		receipt = &Receipt{sh.Partition, r.head, map[string]mono.Time{}, r.clock.noSoonerThan(min(r.Number(items[1]), r.clock.now)), sh.sent}
		for i := 2; i+1 < len(items); i += 2 {
			receipt.Peers[r.Text(items[i])] = r.clock.noSoonerThan(r.Number(items[i+1]))
		}
	}
	overtaken := list[1:]
	for _, inv := range sh.invs {
		if inv.Second {
			continue
		}
		if inv.WantsAck && receipt == nil || inv.offer != nil && len(overtaken) == 0 {
			return redisx.ErrBadReply
		}
		inv.Receipt, inv.Settle = receipt, r.clock.now+ceilMillis(inv.Delay)
		if inv.WantsAck = inv.WantsAck || slices.Contains(strict, inv.IfStrict); inv.offer != nil {
			inv.Lease, overtaken = inv.newLease(r, r.Number(overtaken[0])), overtaken[1:]
		}
	}
	return r.Err
}

// remember notes the node's own record, whose message may be lost with the master.
func (sh *share) remember(at Position, previous string) {
	r := Record{Partition: sh.Partition, Position: at, Previous: previous, Items: make([]Item, len(sh.invs))}
	for i, inv := range sh.invs {
		r.Items[i] = inv.Item
	}
	r.text = r.format()
	sh.history.remember(&r)
	sh.witness.wrote(at)
}

// newLease takes the settle time that the key had before.
func (inv *Invalidation) newLease(r *logReply, overtaken int64) *Lease {
	id := string(inv.offer[:atEpoch]) + r.head.Epoch + string(inv.offer[atLeaseStamp:atLeaseUntil])
	l := &Lease{id: id, stamp: r.head.Seq, since: r.clock.now, settle: max(inv.Settle, overtaken), ends: Forever, forSet: true}
	// The value may have been read before another node's write.
	if overtaken > r.clock.now && !inv.OwnWrite(inv.Target, overtaken) {
		l.ends = overtaken
	}
	l.Settles = r.clock.toLocal(l.ends)
	return l
}
