package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/plot/plotter"
)

// Three rounds with one outlier, and a case that failed.
const sample = `cpu: Test CPU
BenchmarkRedisHit/callers=64/tiercache-2         	10	1000 ns/op	0 allocs/op
BenchmarkRedisHit/callers=64/go-redis-cache-2    	10	4000 ns/op
BenchmarkRedisHit/callers=64/go-redis-cache-s2-2 	10	3000 ns/op
BenchmarkRedisHit/callers=64/rueidis-2           	10	1500 ns/op
BenchmarkRedisHit/callers=64/rueidis-batched-2   	--- FAIL: BenchmarkRedisHit/callers=64/rueidis-batched-2
# a line that a library logged
BenchmarkRedisHit/callers=64/tiercache-2         	10	90000 ns/op
BenchmarkRedisHit/callers=64/tiercache-2         	10	900 ns/op
BenchmarkWide/callers=1/redis/tiercache-2        	10	40000 ns/op
BenchmarkWide/callers=8/redis/tiercache-2        	10	10000 ns/op
BenchmarkWide/callers=8/redis/rueidis-2          	10	5000 ns/op
BenchmarkFaults/half-open/tiercache-2            	1	0.9 s	0 failed
BenchmarkFaults/half-open/rueidis-2              	1	15 s	1 capped
BenchmarkFaults/frozen/tiercache-2               	1	0.25 s	0 capped	0 failed
BenchmarkFaults/frozen/rueidis-2                 	1	11 s	0 capped	1 failed
`

func parsed(t *testing.T, output string) results {
	t.Helper()
	r, err := parse(strings.NewReader(output))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func expectLines(t *testing.T, got table, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(got.String(), line+"\n") {
			t.Errorf("no line %q in\n%s", line, got)
		}
	}
}

func TestTargetsJudgeMediansAgainstThePeersBestSetting(t *testing.T) {
	const hit = "RedisHit/callers=64"
	expectLines(t, targetTable(parsed(t, sample), "Title",
		faster("a", hit, us, atLeast(3), redisCache...),
		faster("b", hit, us, atLeast(2), "rueidis"),
		faster("c", hit, us, atLeast(1), rueidis...),
		limit("d", hit+"/"+us, "allocs/op", atMost(0)),
		limit("e", hit+"/"+us, "ns/op", under(1000))),
		"| a | 1 µs | go-redis-cache-s2 | 3 µs | 3 | ≥ 3 | met |",
		"| b | 1 µs | rueidis | 1.50 µs | 1.50 | ≥ 2 | **missed** |",
		"| c | 1 µs | rueidis-batched | not measured | not measured | ≥ 1 | not measured |",
		"| d | 0 |  |  |  | ≤ 0 | met |",
		"| e | 1 µs |  |  |  | < 1000 | **missed** |")
}

func TestNoTargetIsMetWithoutFigures(t *testing.T) {
	for _, p := range parts {
		for _, got := range p.tables(parsed(t, "")) {
			if strings.Contains(got.String(), "| met |") {
				t.Errorf("%s:\n%s", p.name, got)
			}
		}
	}
}

func TestTheSummaryJudgesRedisTimeAndTheWorstTrace(t *testing.T) {
	expectLines(t, summary(parsed(t, `
BenchmarkRedisCPU/misses=0/tiercache-2         10 30000 redis-cpu-ns
BenchmarkRedisCPU/misses=0/tiercache-tagged-2  10 26000 redis-cpu-ns
BenchmarkRedisCPU/misses=0/plain-2             10 20000 redis-cpu-ns
BenchmarkTraces/web/500-2                      1  30 local-hit% 20 otter-hit%
BenchmarkTraces/loop/500-2                     1  40 local-hit% 44 otter-hit%
BenchmarkTraces/mean-2                         1  35 local-hit% 32 otter-hit%
`))[0],
		"hit | 30 µs | plain | 20 µs | 1.50 | ≤ 1.4 | **missed** |",
		"tagged hit | 26 µs | plain | 20 µs | 1.30 | ≤ 1.4 | met |",
		"mean of the traces | 35 | otter | 32 | 3 | > 0 | met |",
		"worst trace | 40 | otter | 44 | -4 | > -4 | **missed** |")
}

func TestTheSummaryComesFirstAndRunsOnlyWhenNamed(t *testing.T) {
	for list, runs := range map[string]bool{"": false, "core": false, "targets": true} {
		chosen, err := choose(list)
		if err != nil || chosen[0].name != targetsPart || (len(chosen[0].runs) > 0) != runs {
			t.Errorf("%q chose %v, %v", list, chosen, err)
		}
	}
}

func TestGridsShowGapsAndWhereAPeerWins(t *testing.T) {
	expectLines(t, wideTables(parsed(t, sample))[1],
		"|  | tiercache | rueidis |", "|---|---|---|", "| callers=1 | 40 µs | – |", "| callers=8 | 10 µs | 5 µs (0.500×) |")
}

func TestFaultsTellACapFromAResult(t *testing.T) {
	expectLines(t, faultTables(parsed(t, sample))[0],
		"| half-open | stale for 0.900 s | still stale after 15 s |", "| frozen | answer after 0.250 s | error after 11 s |")
}

func TestOnlyChartsWithFiguresAreDrawn(t *testing.T) {
	dir := t.TempDir()
	for _, p := range parts {
		for _, c := range p.charts {
			if err := c.save(parsed(t, sample), dir, "svg"); err != nil {
				t.Fatal(err)
			}
		}
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	if want := []string{filepath.Join(dir, "callers.svg"), filepath.Join(dir, "redis-hit.svg")}; !slices.Equal(files, want) {
		t.Fatalf("drew %v, want %v", files, want)
	}
	for _, file := range files {
		if svg, err := os.ReadFile(file); err != nil || !strings.Contains(string(svg), "rueidis") {
			t.Errorf("%s does not name the peer: %v", file, err)
		}
	}
}

func TestTheOutageChartFollowsTimeAndNamesEachLibrary(t *testing.T) {
	const events = " 1 freeze-s 2 thaw-s 3 deletes-s 4 failover-s"
	r := parsed(t, `
BenchmarkOutage/reads=8000/tiercache-2 1 30 answers/s@10.5 20 answers/s@2.5 7 loads/s@2.5 0 stale/s@2.5`+events+`
BenchmarkOutage/reads=8000/rueidis-2   1 10 answers/s@2.5 0 loads/s@2.5 3 stale/s@2.5`+events+"\n")
	if got, want := r.overTime("Outage/reads=8000/tiercache", "answers/s"), (plotter.XYs{{X: 2.5, Y: 20}, {X: 10.5, Y: 30}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	dir := t.TempDir()
	if err := (chart{"outage", "Title", "", outageTimeline}).save(r, dir, "svg"); err != nil {
		t.Fatal(err)
	}
	svg, err := os.ReadFile(filepath.Join(dir, "outage.svg"))
	for _, label := range []string{"tiercache", "rueidis", "Redis frozen", "database loads"} {
		if !strings.Contains(string(svg), label) {
			t.Errorf("the chart lacks %q: %v", label, err)
		}
	}
}

func TestPartsAreChosenByName(t *testing.T) {
	chosen, err := choose("faults,core")
	var names []string
	for _, p := range chosen {
		names = append(names, p.name)
	}
	if want := []string{"targets", "local", "redis", "cpu", "peers", "service", "memory", "faults"}; err != nil || !slices.Equal(names, want) {
		t.Errorf("chose %v, %v; want %v", names, err, want)
	}
	if _, err := choose("cor"); err == nil || !strings.Contains(err.Error(), `"cor"`) {
		t.Errorf("an unknown part gave %v", err)
	}
}
