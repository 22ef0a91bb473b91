package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// This file has each part's tables, which follow the summary.

func localTables(r results) (tables []table) {
	for cpus := 1; cpus <= 2; cpus++ {
		product, flat := fmt.Sprint("LocalHit/value=product/cpus=", cpus), fmt.Sprint("LocalHit/value=flat/cpus=", cpus)
		targets := []target{
			faster("Copying", product, us, atLeast(8), redisCache...),
			faster("Copying", product, us, noTarget, "rueidis"),
			faster("Copying", product, us, noTarget, "go-redis-csc"),
			faster("Copying, tagged, every feature", product, "tiercache-features", atLeast(8), redisCache...),
			faster("Copying, WaitForPeers (as fast, within noise)", product, "tiercache-waitforpeers", atLeast(0.95), us),
		}
		uncopied := func(work, benchCase, ours string, redisCache ...string) {
			targets = append(targets,
				faster(work, benchCase, ours, atLeast(12), redisCache...),
				faster(work, benchCase, ours, atLeast(2), "ristretto"),
				faster(work, benchCase, ours, atLeast(0.9), "otter"),
				limit(work+": allocations", benchCase+"/"+ours, "allocs/op", atMost(0)))
		}
		uncopied("ShareValues", product, "tiercache-shared", redisCache...)
		uncopied("ShareValues, tagged, every feature", product, "tiercache-features-shared", redisCache...)
		uncopied("No mutable references", flat, us, "go-redis-cache")
		tables = append(tables, targetTable(r, fmt.Sprintf("Local hit, GOMAXPROCS=%d (times as fast)", cpus), targets...))
	}
	return tables
}

func redisTables(r results) []table {
	return []table{targetTable(r, "Through Redis (times as fast)", slices.Concat(redisTargets, []target{
		faster("Redis hit, 64 callers", hit64, us, noTarget, redisCache...),
		faster("Redis hit, 64 callers", hit64, us, noTarget, clientCache...),
		faster("Redis hit, 64 callers", hit64, us, noTarget, "rueidis-ourcodec"),
		faster("Redis hit, 64 callers, no local tier", hit64, "tiercache-nolocal", noTarget, redisCache...),
		faster("Redis hit, 1 caller", hit1, us, noTarget, rueidis...),
		faster("Redis hit, 1 caller", hit1, us, noTarget, clientCache...),
		faster("Redis hit, 1 caller, no local tier", hit1, "tiercache-nolocal", noTarget, redisCache...),
		faster("Miss and fill, 64 callers", miss64, us, noTarget, redisCache...),
		faster("Miss and fill, 64 callers", miss64, us, noTarget, rueidis...),
		faster("Miss and fill, 64 callers", miss64, us, noTarget, "go-redis-csc"),
		faster("Miss and fill, 1 caller", miss1, us, noTarget, rueidis...),
		faster("Miss and fill, 1 caller", miss1, us, noTarget, "go-redis-csc"),
		faster("Both deletes against DEL, PUBLISH; 64 callers", "Delete/callers=64", us, atLeast(2), "plain"),
		faster("Both deletes against DEL, PUBLISH; 1 caller", "Delete/callers=1", us, noTarget, "plain"),
		faster("GetMany of 100 against MGET and decoding; 1 caller", "GetMany/callers=1", us, atLeast(0.5), "plain", "plain-ourcodec"),
		faster("GetMany of 100 against MGET and decoding; 8 callers", "GetMany/callers=8", us, atLeast(0.5), "plain", "plain-ourcodec"),
	})...)}
}

func cpuTables(r results) []table {
	return []table{measures(r, "A lone caller: Redis's CPU time, and the time for the call", "RedisCPU/(.*)", "redis-cpu-ns", "ns/op")}
}

func peerTables(r results) []table {
	const nodes = "Propagation/nodes=2/"
	wait := limit("Delete with WaitForPeers, 8 nodes, median", "WaitForPeers/nodes=8/tiercache-waitforpeers", "p50-ns", under(3e6))
	wait.want.text = "< 3 ms"
	return []table{
		targetTable(r, "Invalidation",
			target{"Reaching a peer, p99, in median PUBLISH round trips", figure{nodes + us, "p99-ns"}, []figure{{nodes + "plain", "p50-ns"}}, timesAsMuch, under(10)},
			wait),
		measures(r, "Invalidation reaching a peer (plain: a PUBLISH round trip)", nodes+"(.*)", "p50-ns", "p99-ns"),
	}
}

var serviceUnits = []string{"reads/s", "p50-ns", "p99-ns", "local-hit%", "loads/1000-reads", "stale/1000-reads"}

func serviceTables(r results) []table {
	return []table{measures(r, "Whole service", service+"/(.*)", serviceUnits...)}
}

func postgresTables(r results) []table {
	return []table{measures(r, "Whole service on PostgreSQL", "ServiceOnPostgres/rows=1M/(.*)", append([]string{"queries/s"}, serviceUnits...)...)}
}

func memoryTables(r results) []table {
	var targets []target
	for _, value := range []string{"small", "product", "large", "maps"} {
		targets = append(targets, limit("Live heap over LocalMaxBytes: "+value, "Memory/value="+value+"/"+us, "heap/bound", between(0.75, 1.25)))
	}
	return []table{
		targetTable(r, "Memory", append(targets,
			limit("Overhead of an entry, bytes", "Memory/entry/"+us, "B/entry", atMost(300)),
			limit("Overhead of an entry in a full cache, bytes", "Memory/entry-full/"+us, "B/entry", atMost(300)),
			limit("Empty cache, bytes", "Memory/empty/"+us, "B/cache", under(256<<10)),
			limit("Expired and unread: entries left", "Memory/expired/"+us, "entries-left", atMost(0)),
			limit("Expired and unread: heap left, %", "Memory/expired/"+us, "heap-left%", noTarget))...),
		measures(r, "Live heap over the memory that each library was given", "Memory/value=product/(.*)", "heap/bound"),
	}
}

func wideTables(r results) []table {
	const legend = ": time for a call (and over tiercache's; below 1, the peer wins)"
	return []table{
		times(r, "Local hit"+legend, "Wide/(.*)/local/(.*)"),
		times(r, "Redis hit"+legend, "Wide/(.*)/redis/(.*)"),
		times(r, "Miss and fill"+legend, "Wide/(.*)/miss/(.*)"),
		targetTable(r, "A lone caller on a link with 1 ms of delay (times as fast)",
			faster("Redis hit", "Wide/link=1ms,callers=1/redis", us, atLeast(0.8), "go-redis-cache"),
			faster("Miss and fill", "Wide/link=1ms,callers=1/miss", us, atLeast(0.8), "go-redis-cache")),
	}
}

func rowTables(r results) []table {
	return []table{
		measures(r, "Whole service by number of rows", "Rows/(.*/service/.*)", serviceUnits...),
		times(r, "Local hit by number of rows held", "Rows/(.*)/local/(.*)"),
	}
}

func callTables(r results) []table {
	return []table{times(r, "Other calls: time for a call", "Calls/(.*)/(.*)")}
}

func faultTables(r results) []table {
	return []table{grid(r, "Faults", "Faults/(.*)/(.*)", func(name string) string {
		get := func(unit string) float64 { return r.median(figure{name, unit}) }
		if stale := get("stale-nodes"); !math.IsNaN(stale) {
			return "old value on " + number(stale) + " of 3 nodes"
		}
		if loads := get("loads"); !math.IsNaN(loads) {
			return "loads: " + number(loads)
		}
		took, stale := number(get("s"))+" s", strings.HasPrefix(name, "Faults/half-open/")
		switch capped, failed := get("capped") > 0, get("failed") > 0; {
		case stale && capped:
			return "still stale after " + took
		case stale && failed:
			return "stale for " + took + ", then a read fails"
		case stale:
			return "stale for " + took
		case capped:
			return "no answer in " + took
		case failed:
			return "error after " + took
		}
		return "answer after " + took
	})}
}

const outage = `Outage/reads=\d+/(.*)`

func outageTables(r results) []table {
	return []table{measures(r, "An outage and a failover: reads answered in time, loads and stale answers", outage,
		"frozen-answered%", "frozen-loads", "thawed-answered%", "thawed-loads", "failover-answered%", "failover-loads", "failover-stale")}
}

func fleetTables(r results) []table {
	const fleet = "Fleet/(.*)/" + us
	return []table{
		measures(r, "A fleet on one Redis: the cost of a write", fleet, "writes/s", "failed-writes",
			"deliveries/write", "socket-writes/write", "scripts/write", "out-B/write", "redis-cpu-ns/write", "redis-cpu%", "idle-redis-cpu%", "nodes-cpu%"),
		measures(r, "A fleet on one Redis: from a write's return until a peer has dropped the row", fleet, "p50-ns", "p99-ns", "from-call-p50-ns", "timed%"),
	}
}

var hitUnits = []string{"local-hit%", "otter-hit%", "lru-hit%", "ristretto-hit%"}

func hitRatioTables(r results) []table {
	return []table{
		measures(r, "Hit ratio by workload and size (local is tiercache's tier)", "((?:Traces|Synthetic|HeldOut)/.*)", hitUnits...),
		targetTable(r, "Hit ratio on the public traces", hitRatioTargets(r)...),
	}
}

func lockTables(r results) []table {
	return []table{targetTable(r, "Lock (times as fast)", slices.Concat(lockTargets, []target{
		lockAgainst("Lock, uncontended", "Uncontended", "redislock", noTarget),
		lockAgainst("Lock, 64 callers on different names", "ManyNames", "redislock", noTarget),
		lockAgainst("Hand-off; peer retries after 50 to 250 ms", "Handoff", "redsync", atLeast(10)),
		lockAgainst("Hand-off; peer retries after 100 ms", "Handoff", "redislock", atLeast(10)),
		lockAgainst("Hand-off; peer retries after 10 ms", "Handoff", "redsync10ms", noTarget),
		lockAgainst("Hand-off; peer retries after 10 ms", "Handoff", "redislock10ms", noTarget),
	})...)}
}

func filterTables(r results) []table {
	against := func(work, name string, want bound) target {
		return target{work, figure{name, "ns/key"}, []figure{{name, "plain-ns/key"}}, timesFaster, want}
	}
	targets := []target{against("Lookup of one key", "Lookup/batch=1", noTarget)}
	for _, size := range []string{"10", "100", "1000", "10000"} {
		targets = append(targets, against("Lookup of "+size, "Lookup/batch="+size, atLeast(3)))
	}
	return []table{targetTable(r, "Bloom filter, for each key, against pipelined GETBIT and SETBIT (times as fast)", append(targets,
		against("Rebuild", "Rebuild", atLeast(20)),
		limit("False positives over the configured rate, 10 million keys", "Rate", "of-configured", atMost(1.1)))...)}
}
