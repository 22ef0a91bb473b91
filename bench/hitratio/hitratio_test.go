package hitratio

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

var traceDir = flag.String("traces", os.Getenv("TIERCACHE_TRACES"),
	"directory of NAME.txt.gz access traces (default $TIERCACHE_TRACES)")

var seed = flag.Uint64("seed", 0, "seed of the workloads of BenchmarkRandom")

var policies = []struct {
	name   string
	replay Policy
}{{"local", Local}, {"lru", LRU}, {"otter", Otter}, {"ristretto", Ristretto}}

// BenchmarkTraces replays public traces: web07 and orm-busy (headissue GmbH,
// Jens Wilke; CC BY 4.0), oltp (Megiddo and Modha, "ARC", FAST 2003), and loop
// and multi2 (Jiang and Zhang, "LIRS", SIGMETRICS 2002).
func BenchmarkTraces(b *testing.B) {
	if *traceDir == "" {
		b.Skip("set -traces or TIERCACHE_TRACES to the directory of the traces")
	}
	workloads := []Workload{
		{Name: "web07", Sizes: []int{500, 2000}},
		{Name: "orm-busy", Sizes: []int{625, 2500}},
		{Name: "oltp", Sizes: []int{1000, 10_000}},
		{Name: "loop", Sizes: []int{500}},
		{Name: "multi2", Sizes: []int{1200}},
	}
	for i, w := range workloads {
		trace, err := Read(filepath.Join(*traceDir, w.Name+".txt.gz"))
		if err != nil {
			b.Fatal(err)
		}
		workloads[i].Trace = trace
	}
	compare(b, workloads)
}

func BenchmarkSynthetic(b *testing.B) { compare(b, Synthetic()) }

// BenchmarkRandom widens the set that the policy is developed on.
func BenchmarkRandom(b *testing.B) {
	if *seed == 0 {
		b.Skip("set -seed to draw random workloads")
	}
	compare(b, Random(*seed, 120))
}

func BenchmarkHeldOut(b *testing.B) { compare(b, HeldOut()) }

// compare reports each policy's percentage of hits on each workload, then the means.
func compare(b *testing.B, workloads []Workload) {
	var rows [][]float64
	for _, w := range workloads {
		for _, size := range w.Sizes {
			b.Run(fmt.Sprintf("%s/%d", w.Name, size), func(b *testing.B) {
				row := make([]float64, len(policies))
				for b.Loop() {
					for i, policy := range policies {
						var err error
						if row[i], err = policy.replay(w.Trace, size); err != nil {
							b.Fatal(err)
						}
					}
				}
				rows = append(rows, row)
				reportMeans(b, row)
			})
		}
	}
	b.Run("mean", func(b *testing.B) { reportMeans(b, rows...) })
}

func reportMeans(b *testing.B, rows ...[]float64) {
	b.ReportMetric(0, "ns/op") // leaves the column out
	for i, policy := range policies {
		var sum float64
		for _, row := range rows {
			sum += row[i]
		}
		b.ReportMetric(sum/float64(len(rows)), policy.name+"-hit%")
	}
}
