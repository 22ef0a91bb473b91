package remote

import "sync"

// maxOrphans bounds the list. A lease left out of it ends by itself after LeaseTime.
const maxOrphans = 4096

// orphans are leases that this node may have in Redis but will not fill, since
// the call that took or ended them went unanswered. Giving them back as soon as
// Redis answers again spares their keys' readers the wait.
type orphans struct {
	mu  sync.Mutex
	ops []*Op
}

// add notes the leases of a failed request. Token is what it would have leased with.
func (o *orphans) add(failed []*Op, token string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, op := range failed {
		if op.action != Peek && op.action != renew && op.action != disown && len(o.ops) < maxOrphans {
			o.ops = append(o.ops, op.orphan(token))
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

func (s *Store) releaseOrphans(p *Partition) {
	p.orphans.mu.Lock()
	ops := p.orphans.ops
	p.orphans.ops = nil
	p.orphans.mu.Unlock()
	if len(ops) > 0 {
		s.Do(ops)
	}
}
