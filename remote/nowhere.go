package remote

import "github.com/tiercache/tiercache/internal/mono"

// nowhere is the store of a node without Redis. It has no other nodes to tell
// or to wait for, so it grants every lease and confirms the local tier for good.
type nowhere struct{ namespace *Namespace }

var leaseOfNowhere = &Lease{Settles: mono.Never, Blind: true}

func (n nowhere) Namespace() *Namespace { return n.namespace }

func (nowhere) Do(_ <-chan struct{}, ops ...*Op) func() {
	for _, op := range ops {
		switch op.Action {
		case Peek:
			op.Result = Result{Status: Absent}
		case Acquire, Reload, Refresh:
			op.Result = Result{Status: Granted, Granted: leaseOfNowhere}
		case Release:
			op.Result = Result{Status: Unavailable} // it has no say on what may stand in
		default:
			op.Result = Result{Status: Accepted, Life: op.Lifetime}
		}
	}
	return nil
}

func (nowhere) Invalidate(invs ...*Invalidation) {
	for _, inv := range invs {
		inv.Lease, inv.Receipt = leaseOfNowhere, &Receipt{}
	}
}

func (nowhere) Heartbeat(_ <-chan struct{}, beat *Beat) bool {
	beat.Sent, beat.Strict = mono.Never, beat.Own.Strict
	return true
}

func (n nowhere) Subscribe(_ func(Message), state func(error)) Subscription {
	state(nil)
	return n
}

func (nowhere) Acknowledge(...*Record) {}
func (nowhere) Health() Health         { return Health{} }
func (nowhere) Reset()                 {}
func (nowhere) Close()                 {}
