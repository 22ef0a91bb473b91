package otelcache

import (
	"go.opentelemetry.io/otel/attribute"

	"github.com/tiercache/tiercache/tiered"
)

type kind int

const (
	counter kind = iota
	gauge
)

// series is one number of a snapshot S. Neighbours with one name are one metric.
type series[S any] struct {
	name        string
	kind        kind
	unit        string
	description string
	labels      []attribute.KeyValue
	read        func(S) float64
}

var cacheSeries = []series[tiered.Stats]{
	{"hits", counter, "{key}", "Keys answered by a tier.", tier("local"),
		func(s tiered.Stats) float64 { return float64(s.LocalHits) }},
	{"hits", counter, "{key}", "Keys answered by a tier.", tier("redis"),
		func(s tiered.Stats) float64 { return float64(s.RedisHits) }},
	{"misses", counter, "{key}", "Keys that neither tier answered.", nil,
		func(s tiered.Stats) float64 { return float64(s.Misses) }},
	{"not_found", counter, "{key}", "Keys answered with a loaded or cached not-found.", nil,
		func(s tiered.Stats) float64 { return float64(s.NotFound) }},
	{"guard.rejections", counter, "{key}", "Loads that the guard prevented.", nil,
		func(s tiered.Stats) float64 { return float64(s.GuardRejections) }},
	{"stale_served", counter, "{key}", "Keys answered with an expired value while the loader failed or was slow.", nil,
		func(s tiered.Stats) float64 { return float64(s.StaleServed) }},
	{"uncacheable", counter, "{key}", "Loaded results that were returned but could not be cached.", nil,
		func(s tiered.Stats) float64 { return float64(s.Uncacheable) }},
	{"unreadable", counter, "{key}", "Entries in Redis that could not be read.", nil,
		func(s tiered.Stats) float64 { return float64(s.Unreadable) }},
	{"loads", counter, "{load}", "Calls of a loader, refreshes and audits included.", nil,
		func(s tiered.Stats) float64 { return float64(s.Loads) }},
	{"refreshes", counter, "{load}", "Loads that ran in the background.", nil,
		func(s tiered.Stats) float64 { return float64(s.Refreshes) }},
	{"load.errors", counter, "{load}", "Loads that failed, panicked, timed out or found the queue full.", nil,
		func(s tiered.Stats) float64 { return float64(s.LoadErrors) }},
	{"load.timeouts", counter, "{load}", "Loads that outlasted LoadTimeout.", nil,
		func(s tiered.Stats) float64 { return float64(s.LoadTimeouts) }},
	{"load.discarded", counter, "{load}", "Loads that needed something of a call that had returned.", nil,
		func(s tiered.Stats) float64 { return float64(s.DiscardedLoads) }},
	{"load.time", counter, "s", "Total time that loads have run.", nil,
		func(s tiered.Stats) float64 { return s.LoadTime.Seconds() }},
	{"load.queued", gauge, "{load}", "Loads that wait for one of MaxLoads places.", nil,
		func(s tiered.Stats) float64 { return float64(s.QueuedLoads) }},
	{"refused_fills", counter, "{key}", "Values not stored because a write overtook them.", nil,
		func(s tiered.Stats) float64 { return float64(s.RefusedFills) }},
	{"audits", counter, "{key}", "Hits that were checked against their loader.", nil,
		func(s tiered.Stats) float64 { return float64(s.Audits) }},
	{"audit.mismatches", counter, "{key}", "Audited hits that were old, with no invalidation to explain it.", nil,
		func(s tiered.Stats) float64 { return float64(s.AuditMismatches) }},
	{"local.evictions", counter, "{entry}", "Local entries dropped for lack of room.", nil,
		func(s tiered.Stats) float64 { return float64(s.Evictions) }},
	{"local.entries", gauge, "{entry}", "Entries in the local tier.", nil,
		func(s tiered.Stats) float64 { return float64(s.LocalEntries) }},
	{"local.size", gauge, "By", "Memory of the local tier.", nil,
		func(s tiered.Stats) float64 { return float64(s.LocalBytes) }},
}

var nodeSeries = []series[tiered.NodeStats]{
	{"partitions", gauge, "{partition}", "Partitions of the namespace.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.Partitions) }},
	{"breakers.open", gauge, "{partition}", "Partitions whose last heartbeat failed.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.OpenBreakers) }},
	{"subscribed", gauge, "{subscription}", "1 while invalidations arrive by pub/sub, 0 while by heartbeat alone.", nil,
		func(s tiered.NodeStats) float64 { return oneIf(s.Subscribed) }},
	{"confirmation.age", gauge, "s", "Time since the local tier was last known to be up to date.", nil,
		func(s tiered.NodeStats) float64 { return s.ConfirmationAge.Seconds() }},
	{"invalidations.pending", gauge, "{invalidation}", "Invalidations that Redis has yet to take.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.PendingInvalidations) }},
	{"operations.queued", gauge, "{operation}", "Reads and writes that wait for a round trip.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.QueuedOperations) }},
	{"invalidations.failed", counter, "{invalidation}", "Attempts at an invalidation that Redis did not take.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.FailedInvalidations) }},
	{"subscriptions.failed", counter, "{subscription}", "Times that the subscription broke or could not be made.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.FailedSubscriptions) }},
	{"redis.out_of_memory", counter, "{call}", "Calls in which a full Redis refused a lease or a value.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.OutOfMemory) }},
	{"redis.refused_keys", counter, "{key}", "Operations that Redis refused because of their key.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.RefusedKeys) }},
	{"redis.damaged_states", counter, "{call}", "Calls that found a partition's state damaged.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.DamagedStates) }},
	{"redis.failed_calls", counter, "{call}", "Other calls that got an error or an unexpected reply.", nil,
		func(s tiered.NodeStats) float64 { return float64(s.FailedCalls) }},
}

func tier(name string) []attribute.KeyValue { return []attribute.KeyValue{tierKey.String(name)} }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
