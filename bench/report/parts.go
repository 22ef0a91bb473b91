package main

import (
	"fmt"
	"slices"
	"strings"
)

// part is some benchmarks, and what is shown of them.
type part struct {
	name string
	// core marks the parts that the name "core" chooses.
	core   bool
	runs   []run
	tables func(results) []table
	charts []chart
}

type run struct {
	pkg, pattern, benchtime string
	rounds                  int
}

func inBench(pattern, benchtime string, rounds int) run {
	return run{"./bench", "^Benchmark(" + pattern + ")$", benchtime, rounds}
}

const targetsPart = "targets"

var parts = []part{
	{targetsPart, true, targetRuns, summary, nil},
	{"local", true, []run{inBench("LocalHit", "200ms", 3)}, localTables, []chart{
		{"local-hit", "Local hit on one CPU", "million reads a second", bars(`LocalHit/value=product/cpus=1/(.*)`, "ns/op", perSecond(1e6))},
	}},
	{"redis", true, []run{inBench("RedisHit|MissAndFill|GetMany", "250ms", 3), inBench("Delete", "600ms", 3)}, redisTables, []chart{
		{"redis-hit", "Redis hit, 64 callers", "thousand reads a second", bars(`RedisHit/callers=64/(.*)`, "ns/op", perSecond(1e3))},
		{"miss-and-fill", "Miss and fill, 64 callers", "thousand reads a second", bars(`MissAndFill/callers=64/(.*)`, "ns/op", perSecond(1e3))},
	}},
	{"cpu", true, []run{inBench("RedisCPU", "400ms", 3)}, cpuTables, nil},
	{"peers", true, []run{inBench("Propagation|WaitForPeers", "400ms", 3)}, peerTables, nil},
	{"service", true, []run{inBench("Service", "2s", 2)}, serviceTables, []chart{
		{"service", "Whole service: 3 nodes, a million rows, 1% writes", "thousand reads a second",
			bars(`Service/rows=1M/(.*)`, "reads/s", func(x float64) float64 { return x / 1e3 })},
	}},
	{"memory", true, []run{inBench("Memory", "1x", 1)}, memoryTables, nil},
	{"postgres", false, []run{inBench("ServiceOnPostgres", "2s", 2)}, postgresTables, nil},
	{"wide", false, []run{inBench("Wide", "100ms", 3)}, wideTables, []chart{
		{"callers", "Redis hit by number of callers", "thousand reads a second", lines(`Wide/callers=(\d+)/redis/(.*)`, "callers", perSecond(1e3))},
	}},
	{"rows", false, []run{inBench("Rows", "1s", 1)}, rowTables, nil},
	{"calls", false, []run{inBench("Calls", "200ms", 3)}, callTables, nil},
	{"faults", false, []run{inBench("Faults", "1x", 1)}, faultTables, nil},
	{"outage", false, []run{inBench("Outage", "1x", 1)}, outageTables, []chart{
		{"outage", "An outage and a failover: 8,000 reads a second, a database that can do 3,200", "", outageTimeline},
	}},
	{"fleet", false, []run{inBench("Fleet", "1x", 1)}, fleetTables, nil},
	{"hitratio", false, []run{{"./bench/hitratio", ".", "1x", 1}}, hitRatioTables, []chart{
		{"hit-ratio", "Mean hit ratio on public traces", "hits, %", hitRatioBars},
	}},
	// These two alternate within each benchmark.
	{"locks", false, []run{{"./bench/locks", "Uncontended|ManyNames", "1s", 1}, {"./bench/locks", "Handoff", "15x", 1}}, lockTables, nil},
	{"filter", false, []run{{"./bench/filter", "Lookup|Rebuild|Rate", "500ms", 1}}, filterTables, nil},
}

func partNames() []string {
	names := []string{"core"}
	for _, p := range parts {
		names = append(names, p.name)
	}
	return names
}

func choose(list string) ([]part, error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, name := range names {
		if !slices.Contains(partNames(), name) {
			return nil, fmt.Errorf("no part is called %q; choose from %s", name, strings.Join(partNames(), ", "))
		}
	}
	all := slices.Clone(parts)
	if !slices.Contains(names, targetsPart) {
		all[0].runs = nil // the summary then shows what the other parts measure
	}
	return slices.DeleteFunc(all, func(p part) bool {
		chosen := len(names) == 0 || slices.Contains(names, p.name) || p.core && slices.Contains(names, "core")
		return !chosen
	}), nil
}
