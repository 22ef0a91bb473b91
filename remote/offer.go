package remote

import (
	"strings"

	"github.com/redis/go-redis/v9"
)

type offerCommand struct {
	*redis.StatusCmd
	op *Op
}

// planLease offers a lease in place of what was last read.
func (sh *share) planLease(op *Op) {
	old, _ := parseHeader(op.stored)
	header := newLeaseHeader(op.Key.table, sh.head, sh.now)
	if old.SettleAt > sh.now {
		putUint48(header[atSettle:], old.SettleAt)
	}
	if old.Content == Nothing {
		header[atFailures] = byte(old.Failures)
	}
	life := max(leaseKeyMillis, old.SettleAt-sh.now)
	switch {
	case op.Value.ID != 0: // the old value stays
		if old.KeepUntil > sh.now+life {
			life = 0
		}
		sh.addSwap(swap{op: op, action: atLeaseStamp, expected: headerOf(op.stored), data: stringOf(header[atLeaseStamp:atFailures]), life: life})
	case op.stored != "" || op.offer != "" || strings.Contains(op.Key.Text(), "{"):
		// SET NX fails on a key of another type, and would work on one that no script can reach.
		sh.addSwap(swap{op: op, action: replace, expected: headerOf(op.stored), data: stringOf(header), life: life})
	default:
		sh.offers = append(sh.offers, offerCommand{redis.NewStatusCmd(background, "set", &op.place().redisKey, header, "nx", "px", leaseKeyMillis), op})
	}
	op.offer, op.offerStamp, op.offerErr = stringOf(header[:atLeaseUntil]), unstamped, nil
}

const unstamped = -1

// stampOffer keeps a sequence number that the partition had before the offer landed. So a
// failover that keeps the lease keeps that record, and no later invalidation gets its number.
func (op *Op) stampOffer(seq int64) {
	if op.offerStamp == unstamped || seq < op.offerStamp {
		op.offerStamp = seq
	}
}

// restart has a read look at its entry again, which shows what became of its offer.
func (op *Op) restart(unanswered bool) {
	if op.reads() {
		op.step, op.offerErr, op.unanswered = readEntry, nil, op.unanswered || unanswered && op.offer != ""
	}
	if op.offer != "" {
		op.stampOffer(uint48(bytesOf(op.offer[atLeaseStamp:])))
	}
}

// newLease dates the load by this round trip, since it begins after the reply.
func (op *Op) newLease(e *Entry, keeps bool, a *answer) *Lease {
	l := &Lease{id: op.offer, anchor: op.anchor, stamp: op.offerStamp, since: a.clock.now, settle: e.SettleAt, ends: Forever}
	if op.settles > l.since {
		l.ends = op.settles
	}
	if l.Settles = a.clock.toLocal(l.ends); keeps {
		l.kept, l.Failures = op.stored, e.Failures
	}
	return l
}
