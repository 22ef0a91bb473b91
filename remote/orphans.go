package remote

import (
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

// maxOrphans bounds the list. A lease left out of it ends by itself after LeaseTime.
const maxOrphans = 4096

// orphans are leases that this node may have in Redis but will not fill, since
// the call that took or ended them went unanswered. Giving them back as soon as
// Redis answers again spares their keys' readers the wait.
type orphans struct {
	mu   sync.Mutex
	list []orphan
}

type orphan struct {
	op    *Op
	noted mono.Time
}

// add notes the leases of a failed request. Token is what it would have leased with.
func (o *orphans) add(failed []*Op, token string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, op := range failed {
		if op.action != Peek && op.action != renew && op.action != disown && len(o.list) < maxOrphans {
			o.list = append(o.list, orphan{op.orphan(token), mono.Now()})
		}
	}
}

func (op *Op) orphan(token string) *Op {
	orphan := &Op{Key: op.Key, Lease: op.Lease}
	if !op.Lease.Held() {
		orphan.Lease.grant = &grant{token: token}
	}
	orphan.withLease(disown, 0)
	return orphan
}

// Forget gives back the leases of reads without waiting for Redis, and leaves
// the reads Unavailable.
func (s *Store) Forget(ops []*Op) {
	var orphans []*Op
	for _, op := range ops {
		if op.Lease.Held() {
			orphans = append(orphans, op.orphan(""))
		}
		op.Read(op.action)
	}
	s.Do(orphans)
}

// releaseOrphans runs after each heartbeat. The unanswered call may land after
// the release, so that is repeated until the call is too late to take a lease.
func (s *Store) releaseOrphans(p *Partition) {
	var ops []*Op
	o := &p.orphans
	o.mu.Lock()
	o.list = slices.DeleteFunc(o.list, func(old orphan) bool {
		ops = append(ops, old.op.orphan(""))
		return mono.Now().Sub(old.noted) > s.leaseDeadline()+s.opts.Timeout
	})
	o.mu.Unlock()
	if len(ops) > 0 {
		s.Do(ops)
	}
}

// leaseDeadline is how late a call may land and still take a lease.
func (s *Store) leaseDeadline() time.Duration { return 2 * s.opts.Timeout }
