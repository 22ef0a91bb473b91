package invalidate

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tiercache/tiercache/remote"
)

const (
	beatsPerStaleness = 4
	// The breaker depends on heartbeats too, so a long MaxStaleness does not slow them.
	longestBeatPause = 250 * time.Millisecond
	lastBeatWait     = 250 * time.Millisecond
)

func (b *Bus) beatPause() time.Duration {
	return min(b.opts.MaxStaleness/beatsPerStaleness, longestBeatPause)
}

// beatForever keeps one partition confirmed. Each has a goroutine of its own,
// so that a frozen master holds up no heartbeat to the others.
func (b *Bus) beatForever(v *view) {
	// Nodes that start together must not beat together: their heartbeats publish the records that Redis has held.
	ticker, staggered := time.NewTicker(1+rand.N(b.beatPause())), false
	defer ticker.Stop()
	for b.ctx.Err() == nil {
		select {
		case <-b.ctx.Done():
			return
		case <-ticker.C:
			if !staggered {
				ticker.Reset(b.beatPause())
				staggered = true
			}
		case <-v.beatWanted:
		}
		b.beat(b.beatsGivenUp, v, b.registration)
	}
}

// beatAll sends a heartbeat to every partition and waits for the outcome.
func (b *Bus) beatAll(stop <-chan struct{}, own func() remote.Registration) {
	var beats sync.WaitGroup
	for _, v := range b.views {
		beats.Go(func() { b.beat(stop, v, own) })
	}
	beats.Wait()
	b.logBreaker(nil)
}

func (b *Bus) beat(stop <-chan struct{}, v *view, own func() remote.Registration) {
	v.beating.Lock()
	defer v.beating.Unlock()
	v.mu.Lock()
	beat := &remote.Beat{Partition: v.partition, Applied: v.applied, Own: own()}
	v.mu.Unlock()
	if !b.store.Heartbeat(stop, beat) {
		return
	}
	if beat.Err == nil {
		b.adoptStrict(beat.Strict)
		b.catchUp(v, beat)
	}
	b.logBreaker(beat.Err)
	b.checkSubscribed()
}

// catchUp applies what a heartbeat found. Once the view has all that the beat
// needs, the local tier is confirmed as of the moment that the beat was sent.
func (b *Bus) catchUp(v *view, beat *remote.Beat) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if beat.Rewound {
		// The local tier stays: it has had the lost records, and Redis has them again.
		v.applied, v.delivery = beat.Applied, delivery{}
		b.verifyGuards()
	}
	for _, r := range beat.Records {
		if r.Seq > v.applied.Seq {
			b.applyRecord(r)
			beat.Lost = beat.Lost || !b.advance(v, r)
		} else if r.Seq == v.applied.Seq && r.Nonce != v.applied.Nonce {
			beat.Lost = true // the messages came from another master
		}
	}
	if beat.Lost {
		b.startOver(v, beat.Head)
	}
	for _, r := range v.ahead {
		b.advance(v, r)
	}
	v.ahead = nil
	b.checkDelivery(&v.delivery, beat)
	if v.applied.Seq < beat.Needed {
		v.beatWanted.send()
		return
	}
	until := beat.Sent.Add(b.opts.MaxStaleness)
	v.confirmed.extend(until)
	if beat.Own.Lifetime > 0 && len(beat.Strict) > 0 {
		// A failover can lose the last renewal unnoticed, so we do not rely on it.
		v.registered.extend(until.Add(-b.beatPause()))
	}
}

// startOver gives up the partition's local entries, since nobody can say which were invalidated.
func (b *Bus) startOver(v *view, head remote.Position) {
	b.fences.raise(&v.resetAt)
	if v.applied.Epoch != "" && !b.opts.writeOnly {
		b.opts.Logger.Warn("tiercache: dropped local entries, because Redis lost data or its log did not reach back far enough",
			"partition", v.partition.Index, "newEpoch", head.Epoch != v.applied.Epoch)
		b.verifyGuards()
	}
	v.applied = head
}

// verifyGuards follows a rollback, in which a guard may have lost keys that only this node knows of.
func (b *Bus) verifyGuards() {
	for _, s := range *b.scopes.Load() {
		if s.opts.Guard != nil {
			b.backlog.addToGuard(s.opts.Guard, nil)
		}
	}
}

func (b *Bus) logBreaker(failure error) {
	if failure != nil && !b.feed.outage.Swap(true) {
		b.opts.Logger.Warn("tiercache: Redis is unavailable; reads go to the loaders and invalidations are kept for later", "error", failure)
	} else if failure == nil && b.openBreakers() == 0 && b.feed.outage.Swap(false) {
		b.opts.Logger.Info("tiercache: Redis is back")
	}
}
