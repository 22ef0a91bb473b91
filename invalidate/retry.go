package invalidate

import (
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/remote"
)

const retryPause = 50 * time.Millisecond

func (b *Bus) startBacklog() {
	l := &b.backlog
	l.wake, l.notesOnly = newSignal(), b.localOnly
	l.debts, l.tagDebts, l.guards = map[remote.Subject]debt{}, map[*remote.Partition]int{}, map[Guard]*guardDebt{}
	b.background.Go(func() {
		for {
			select {
			case <-b.ctx.Done():
				return
			case <-l.wake:
			}
			if b.retry(); l.pending() == 0 {
				continue
			}
			l.wake.send()
			select {
			case <-b.ctx.Done():
				return
			case <-time.After(retryPause):
			}
		}
	})
}

// retry makes one attempt at everything in the backlog that can reach Redis.
func (b *Bus) retry() {
	if b.localOnly {
		b.retryGuards()
	} else if b.openBreakers() < len(b.views) {
		b.retryGuards()
		b.retryInvalidations()
	}
}

func (b *Bus) retryInvalidations() {
	l := &b.backlog
	var invalidations []*remote.Invalidation
	l.mu.RLock()
	now, sentAt := mono.Now(), l.version
	for subject, d := range l.debts {
		if !subject.Partition.Down() {
			invalidations = append(invalidations, &remote.Invalidation{
				Subject: subject, Second: d.second, Delay: max(0, d.settles.Sub(now)),
			})
		}
	}
	l.mu.RUnlock()

	b.store.Invalidate(invalidations).Wait(nil)
	b.delayed.schedule(invalidations)

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, inv := range invalidations {
		if d, ok := l.debts[inv.Subject]; ok && inv.Err == nil && d.version <= sentAt {
			l.remove(inv.Subject)
		}
	}
}
