package redisx

import "slices"

// Vouch is how a process notices that a master has gone back in time. It keeps the
// positions that replies have shown, and sends them with each request, for the master
// to check. Vouch returns those to keep once a request that carried some has been answered.
//
// The reply's position stands in only for those that Redis checked. Keeping just the
// highest would lose this race:
//
//	request A is sent with write 5
//	request B returns write 6, and a failover undoes it
//	request A is sent again to the new master, and returns its write 7
//
// It changes neither slice, since requests share them.
func Vouch[P comparable](known, carried []P, reply P) []P {
	if len(known) == 1 && known[0] == reply {
		return known
	}
	kept := slices.DeleteFunc(slices.Clone(known), func(p P) bool { return p == reply || slices.Contains(carried, p) })
	return append(kept, reply)
}
