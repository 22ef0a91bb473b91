package faults_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
)

// land releases held commands, and returns once Redis has run one.
func land(t *testing.T, w *network, gate *redistest.Gate) {
	t.Helper()
	// Heartbeats call neither of these.
	calls := func() int { c := commandCalls(t, w.direct); return c["mget"] + c["hset"] }
	before := calls()
	gate.Release()
	redistest.Eventually(t, "the held command to land", func() bool { return calls() > before })
}

// primed returns n once Redis knows every script, so that a held command does not meet NOSCRIPT.
func (w *network) primed(n *node) *node {
	n.change(-1, byDelete)
	warm(w.direct, []int{-1}, n)
	n.awaitConfirmed()
	return n
}

func TestAFillThatLandsLateBringsNothingBack(t *testing.T) {
	each(t, invalidations, func(t *testing.T, invalidate invalidation) {
		w := newNetwork(t)
		slow, writer := w.primed(w.behindProxy(t, patient, noSecondDelete)), w.beside(t, noSecondDelete)
		finish := slow.slowLoad(1)
		gate := w.HoldRequests(redistest.Sending(tagOf(1))) // only the fill has the tag
		done := background(finish)
		gate.Await()
		gate.Bypass()
		writer.change(1, invalidate)
		gate.Release()
		must(t, await(t, done))
		equal(t, "refused fills", slow.rows.Stats().RefusedFills, 1)
		slow.expectCurrent("on the slow node", 1)
		writer.expectCurrent("on the writer", 1)
		w.beside(t).expectCurrent("on a new node", 1)
	})
}

func TestAHitThatArrivesLateIsNotKept(t *testing.T) {
	each(t, invalidations, func(t *testing.T, invalidate invalidation) {
		w := newNetwork(t)
		reader, writer := w.behindProxy(t, patient), w.beside(t, noSecondDelete)
		warm(w.direct, []int{1}, writer)
		gate := w.HoldReplies(redistest.Sending(entryKey(1)))
		done := background(func() error { _, err := reader.rows.Get(ctx, 1, reader.load); return err })
		gate.Await()
		gate.Bypass()
		writer.change(1, invalidate)
		reader.awaitConfirmed()
		gate.Release()
		must(t, await(t, done))
		reader.expectCurrent("after the late reply", 1)
	})
}

func TestASetThatLandsLateBringsNothingBack(t *testing.T) {
	each(t, map[string]string{"its invalidation": "k6:rows:1", "its fill": tagOf(1)}, func(t *testing.T, held string) {
		w := newNetwork(t)
		setter, writer := w.primed(w.behindProxy(t, noSecondDelete)), w.beside(t, noSecondDelete)
		gate := w.HoldRequests(redistest.Sending(held))
		redistest.Eventually(t, "a Set to meet the gate", func() bool {
			setter.awaitConfirmed()
			return setter.rows.Set(ctx, 1, 1) != nil
		})
		gate.Await()
		gate.Bypass()
		setter.awaitDelivered()
		writer.change(1, invalidations["Set"])
		land(t, w, gate)
		time.Sleep(maxStaleness)
		for _, n := range []*node{setter, writer, w.beside(t)} {
			n.expectCurrent("after the late Set", 1)
		}
	})
}

func TestALeaseThatLandsLateHoldsUpNoReader(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	n, peer := w.primed(w.behindProxy(t, noSecondDelete)), w.beside(t)
	gate := w.HoldRequests(redistest.Sending(entryKey(1)))
	n.get(1)
	gate.Await()
	gate.Bypass()
	n.awaitConfirmed() // its first attempt to give the lease back comes too early
	land(t, w, gate)
	finishesWithin(t, recoveryTime, "a peer's read", func() error {
		_, err := peer.rows.Get(ctx, 1, peer.load)
		return err
	})
}

func TestLostRepliesAndResentCommandsBringNothingBack(t *testing.T) {
	each(t, map[string]func(*network){
		"one reply":   func(w *network) { w.DropNextReply(redistest.Sending("rows")) },
		"every reply": func(w *network) { w.DropReplies(redistest.Sending("rows")) },
	}, func(t *testing.T, drop func(*network)) {
		w := newNetwork(t)
		n, peer := w.primed(w.behindProxy(t, noSecondDelete)), w.beside(t, noLocalTier)
		id := 0
		for how, invalidate := range invalidations {
			id++
			warm(w.direct, []int{id}, n)
			drop(w)
			w.db.write(id)
			_ = invalidate(n, id) // deferred, if every reply is lost
			drop(w)
			n.expectCurrent("on the writer after "+how, id)
			w.Heal()
			n.awaitDelivered()
			if got := peer.cached(id); got == 1 {
				t.Fatalf("Redis has the old value after %s", how)
			}
		}
		equal(t, "new epochs", n.log.count(saysDropped), 0)
	})
}
