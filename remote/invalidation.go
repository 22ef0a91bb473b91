package remote

import (
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

// Subject is what one invalidation reaches within one partition. It is comparable.
type Subject struct {
	Reach     Reach
	Partition *Partition
	// Name is as in Item.
	Name string
}

// Subject returns the subject that reaches this entry alone.
func (k Key) Subject() Subject { return Subject{OneKey, k.partition, k.Name()} }

// KeySubject returns the subject for a key of a cache, whose name is as Table.Name spells it.
func (s *Store) KeySubject(cache, keyText string) Subject {
	return Subject{OneKey, s.partitionOf(keyText), cache + ":" + keyText}
}

// Invalidation is one operation for Store.Invalidate.
type Invalidation struct {
	Subject
	// Delay is how long the write takes to settle.
	Delay time.Duration
	// Second makes this the delayed delete. Settle then is the value that the
	// first one left there, or zero.
	Second bool
	Settle int64
	// Then, if set, is given a lease on the entry, for a Set.
	Then *Op
	// WantsAck asks for Receipt.
	WantsAck bool
	Receipt  *Receipt

	task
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
}

func (inv *Invalidation) partition() *Partition { return inv.Partition }
func (inv *Invalidation) bytes() int            { return 2 * len(inv.Name) }

// Invalidate sends the invalidations, in round trips shared with other callers.
func (s *Store) Invalidate(invs []*Invalidation) *Call { return s.invalidations.submit(invs) }

func (s *Store) planInvalidations(batch []*Invalidation) (requests []*request) {
	slices.SortStableFunc(batch, func(a, b *Invalidation) int { return a.Partition.Index - b.Partition.Index })
	for invs := range runs(batch, func(a, b *Invalidation) bool { return a.Partition == b.Partition }) {
		requests = append(requests, s.invalidationRequest(invs))
	}
	return requests
}

// run is how the script is told of an invalidation. Keys with equal runs go together.
type run struct {
	kind        string
	millis      int64
	fingerprint string
}

func (inv *Invalidation) run() run {
	delay := (inv.Delay + time.Millisecond - 1).Milliseconds()
	switch {
	case inv.Reach != OneKey && inv.Second:
		return run{kind: "F", millis: inv.Settle}
	case inv.Reach != OneKey:
		return run{kind: "f", millis: delay}
	case inv.Second:
		return run{kind: "K", millis: inv.Settle}
	case inv.Then != nil:
		return run{"l", delay, inv.Then.Key.table.fingerprint}
	}
	return run{kind: "k", millis: delay}
}

func (s *Store) invalidationRequest(invs []*Invalidation) *request {
	p := invs[0].Partition
	keys, ackFlag := 0, "-"
	items := make([]byte, 0, len(invs)*(len(invs[0].Name)+8))
	for _, inv := range invs {
		items = appendItem(items, Item{inv.Reach, inv.Name, inv.Second})
		if inv.Reach == OneKey {
			keys++
		}
		if inv.WantsAck {
			ackFlag = "a"
		}
	}
	r := newRequest(invalidateScript, p, keys, 8)
	for _, inv := range invs {
		if inv.Reach == OneKey {
			r.Add(p.prefix + inv.Name)
		}
	}
	r.endKeys(s)
	token := newToken()
	r.Add(s.id+strconv.FormatUint(s.nonces.Add(1), 36), ackFlag, items, token)
	for alike := range runs(invs, func(a, b *Invalidation) bool { return a.Reach == OneKey && a.run() == b.run() }) {
		first, run := alike[0], alike[0].run()
		if first.Reach == OneKey {
			r.Add(run.kind, len(alike), run.millis, run.fingerprint)
		} else {
			r.Add(run.kind, string(first.Reach)+":"+first.Name, run.millis, "")
		}
	}
	r.done = func(rep reply, err error) {
		var receipt *Receipt
		granted := newGrant(rep, token)
		if err == nil && ackFlag == "a" {
			receipt, err = readReceipt(p, rep)
		}
		for _, inv := range invs {
			if err == nil && !inv.Second {
				inv.Receipt, inv.Settle = receipt, rep.clock.now+inv.run().millis
				if inv.Then != nil {
					inv.Then.Lease = Lease{granted, Forever, inv.Settle}
				}
			}
			inv.finish(err)
		}
	}
	return r
}

func readReceipt(p *Partition, rep reply) (*Receipt, error) {
	if len(rep.items)%2 != 1 {
		return nil, errBadReply
	}
	since, _ := rep.items[0].(int64)
	receipt := &Receipt{p, rep.at, map[string]mono.Time{}, rep.clock.noSoonerThan(min(since, rep.clock.now))}
	for pair := range slices.Chunk(rep.items[1:], 2) {
		peer, _ := pair[0].(string)
		ends, _ := pair[1].(int64)
		receipt.Peers[peer] = rep.clock.noSoonerThan(ends)
	}
	return receipt, nil
}
