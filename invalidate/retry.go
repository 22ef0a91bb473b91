package invalidate

import (
	"maps"
	"slices"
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

	<-b.store.Invalidate(invalidations).Done()
	b.delayed.schedule(invalidations)

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, inv := range invalidations {
		if d, ok := l.debts[inv.Subject]; ok && inv.Err == nil && d.version <= sentAt {
			l.remove(inv.Subject)
		}
	}
}

func (b *Bus) retryGuards() {
	l := &b.backlog
	l.mu.RLock()
	guards := maps.Clone(l.guards)
	l.mu.RUnlock()
	for guard, d := range guards {
		l.mu.RLock()
		texts, discard, sentAt := slices.Collect(maps.Keys(d.texts)), d.discard != 0, l.version
		l.mu.RUnlock()
		check := guard.Verify
		if discard {
			check = guard.Discard
		}
		if b.askGuard(check) != nil || b.addToGuard(guard, texts) != nil {
			continue
		}
		if discard {
			b.opts.Logger.Warn("tiercache: too many additions to a guard failed, so it lets every key through until it is rebuilt")
		}
		l.guardTook(guard, d, sentAt)
	}
}

// guardTook forgets what was owed to a guard up to a version.
func (l *backlog) guardTook(guard Guard, d *guardDebt, version uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for text, v := range d.texts {
		if v <= version {
			delete(d.texts, text)
			d.bytes -= len(text) + debtOverhead
		}
	}
	if d.discard <= version {
		d.discard = 0
	}
	if d.version <= version && l.guards[guard] == d {
		delete(l.guards, guard)
		l.size.Add(-1)
	}
}
