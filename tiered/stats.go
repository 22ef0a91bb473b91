package tiered

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/incident"
	"github.com/tiercache/tiercache/invalidate"
)

// Stats is a snapshot of one cache on one node. Counters only grow. Each key
// that is read counts as one of LocalHits, RedisHits and Misses.
type Stats struct {
	// LocalHits counts keys answered by this process.
	LocalHits uint64
	// RedisHits counts keys answered by Redis, also after waiting for another node's load.
	RedisHits uint64
	// Misses counts keys that neither tier answered. Callers that share a load each count.
	Misses uint64
	// NotFound counts keys answered with a loaded or cached "not found".
	NotFound uint64
	// GuardRejections counts the loads that Options.Guard prevented.
	GuardRejections uint64
	// StaleServed counts keys answered with an expired value, under Options.StaleIfError or SoftTimeout.
	StaleServed uint64
	// Uncacheable counts loaded results that were returned but could not be
	// cached: too large, refused by the codec, or left in doubt by a batch loader.
	Uncacheable uint64
	// Unreadable counts entries in Redis that were damaged, foreign or refused by the codec.
	Unreadable uint64

	// Loads counts calls of a loader, refreshes and audits included.
	Loads uint64
	// Refreshes counts the loads that ran in the background, under Options.RefreshAfter.
	Refreshes uint64
	// LoadErrors counts loads that failed, panicked, timed out or found the queue full.
	LoadErrors uint64
	// LoadTimeouts counts those of them that outlasted Options.LoadTimeout.
	LoadTimeouts uint64
	// DiscardedLoads counts loads that were thrown away, because they needed a
	// value of a context whose call had returned.
	DiscardedLoads uint64
	// LoadTime is the total time that loads have run.
	LoadTime time.Duration
	// RefusedFills counts values that were not stored because a write overtook them.
	RefusedFills uint64
	// QueuedLoads is how many loads now wait for one of Options.MaxLoads places.
	QueuedLoads int64

	// Audits counts the hits that were checked against their loader, under Options.AuditEvery.
	Audits uint64
	// AuditMismatches counts those that were old, with no invalidation to explain it.
	AuditMismatches uint64

	// Evictions counts local entries dropped for lack of room.
	Evictions uint64
	// LocalEntries and LocalBytes are the present size of the local tier.
	LocalEntries, LocalBytes int64
}

// NodeStats is a snapshot of a node.
type NodeStats struct {
	// Namespace is the one given to NewNode.
	Namespace string
	// Health is the state of the link to Redis.
	invalidate.Health
	// Caches has the node's open caches by name.
	Caches map[string]Stats
}

// counters has what the local tier does not count itself.
type counters struct {
	redisHits, misses, notFound, guardRejections, staleServed               atomic.Uint64
	loads, refreshes, loadErrors, refusedFills, discardedLoads              atomic.Uint64
	uncacheable, unreadable, loadTimeouts, keepsDiscarding, failedRefreshes incident.Counter
	audits, auditMismatches                                                 atomic.Uint64
	skippedAudits                                                           incident.Counter
	loadTime                                                                atomic.Int64
}

func (n *counters) countRemote(hit bool) {
	if hit {
		n.redisHits.Add(1)
	} else {
		n.misses.Add(1)
	}
}

func (c *Cache[K, V]) warn(what string, err error) {
	c.node.opts.Logger.Warn("tiercache: "+what, "cache", c.name, "error", err)
}

// Stats returns the cache's counters on this node.
func (c *Cache[K, V]) Stats() Stats {
	local, n := c.local.stats(), &c.counters
	return Stats{
		LocalHits:       local.Hits,
		RedisHits:       n.redisHits.Load(),
		Misses:          n.misses.Load(),
		NotFound:        n.notFound.Load(),
		GuardRejections: n.guardRejections.Load(),
		StaleServed:     n.staleServed.Load(),
		Uncacheable:     n.uncacheable.Total(),
		Unreadable:      n.unreadable.Total(),
		LoadTimeouts:    n.loadTimeouts.Total(),
		DiscardedLoads:  n.discardedLoads.Load(),
		Loads:           n.loads.Load(),
		Refreshes:       n.refreshes.Load(),
		LoadErrors:      n.loadErrors.Load(),
		LoadTime:        time.Duration(n.loadTime.Load()),
		RefusedFills:    n.refusedFills.Load(),
		QueuedLoads:     int64(c.scheduler.length()),
		Audits:          n.audits.Load(),
		AuditMismatches: n.auditMismatches.Load(),
		Evictions:       local.Evictions,
		LocalEntries:    local.Entries,
		LocalBytes:      local.Bytes,
	}
}

// Stats returns the state of the node and the counters of its caches.
func (n *Node) Stats() NodeStats {
	stats := NodeStats{n.namespace, n.bus.Health(), map[string]Stats{}}
	for name, c := range n.members() {
		stats.Caches[name] = c.Stats()
	}
	return stats
}
