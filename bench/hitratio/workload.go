package hitratio

import "slices"

// Workload is a trace, and the numbers of entries to replay it with.
type Workload struct {
	Name  string
	Trace Trace
	Sizes []int
}

// Synthetic returns the seeded workloads that the policy is developed on.
func Synthetic() []Workload { return slices.Concat(shortRuns(), longRuns(), unevenReuse()) }

func shortRuns() []Workload {
	const requests = 300_000
	g := newGenerator(1)
	return []Workload{
		{"zipf", g.zipf(100_000, 1).take(requests), []int{1000, 10_000}},
		{"flat-zipf", g.zipf(50_000, 0.7).take(requests), []int{500, 5000}},
		{"scans", turns(5000, g.zipf(50_000, 0.9), g.scan()).take(requests), []int{2000}},
		{"shifts", shifting(40_000, 1, g.zipf(50_000, 0.9)).take(requests), []int{2000}},
		{"drift", shifting(5000, 10, g.zipf(50_000, 0.9)).take(requests), []int{1000}},
		{"recent", g.recent(4, 400).take(requests), []int{1000}},
		{"recent-zipf", g.mix(0.5, g.recent(3, 200), g.zipf(50_000, 0.9)).take(requests), []int{600, 3000}},
		{"phases", turns(requests/3, g.recent(4, 400), g.loop(3000)).take(requests), []int{1500}},
		{"loop", g.loop(10_000).take(requests), []int{1000, 3000, 6000, 9500}},
		{"few-loops", g.loop(2000).take(10_000), []int{500, 1500}},
		{"late-loop", turns(requests/2, g.zipf(50_000, 0.9), g.loop(8000)).take(requests), []int{1500, 5000}},
		{"two-loops", g.mix(0.5, g.loop(1500), g.loop(12_000)).take(requests), []int{1000, 2000, 8000}},
		{"loop-turns", turns(6000, g.loop(2000), g.loop(3000), g.loop(600)).take(requests / 5), []int{1000, 2500}},
		{"loop-zipf", g.mix(0.5, g.loop(6000), g.zipf(50_000, 0.9)).take(requests), []int{2000, 5000, 8000}},
		{"short-mix", g.mix(0.5, g.loop(1200), g.mix(0.5, g.zipf(3000, 0.9), g.recent(4, 50))).take(25_000), []int{600, 1500}},
		{"files", g.files(g.zipf(500, 0.8), 200).take(requests), []int{2000, 10_000}},
		{"tight-loop", g.loop(2000).take(requests / 3), []int{1600, 1800, 1950}},
		{"late-tight-loop", turns(requests/3, g.recent(4, 800), g.loop(2200), g.loop(2100)).take(requests), []int{2000}},
		{"noisy-loop", g.mix(0.9, g.loop(3000), g.scan()).take(requests / 3), []int{1000, 2500, 3200}},
		{"new-loops", shifting(40_000, 1, g.loop(3000)).take(requests / 2), []int{1000, 2500}},
		{"small", g.mix(0.7, g.zipf(2000, 0.9), g.loop(150)).take(requests / 3), []int{50, 120, 200, 350}},
	}
}

func longRuns() []Workload {
	const requests = 400_000
	g := newGenerator(2)
	return []Workload{
		{"steep-zipf", g.zipf(200_000, 1.15).take(requests), []int{300, 4000}},
		{"wide-zipf", g.zipf(300_000, 0.8).take(2 * requests), []int{2500, 25_000}},
		{"hot-set", g.mix(0.7, g.zipf(3000, 0), g.zipf(100_000, 0)).take(requests), []int{1800, 3500}},
		{"steady-scan", g.mix(0.4, g.scan(), g.zipf(20_000, 0.85)).take(requests), []int{700, 7000}},
		{"fast-shifts", shifting(15_000, 1, g.zipf(10_000, 1)).take(requests), []int{1200}},
		{"slow-drift", shifting(20_000, 5, g.zipf(80_000, 0.8)).take(requests), []int{4500}},
		{"recent-scan", g.mix(0.8, g.recent(6, 900), g.scan()).take(requests), []int{1300, 4000}},
		{"long-loop", g.loop(35_000).take(requests), []int{5000, 14_000, 28_000}},
		{"short-run", g.mix(0.85, g.loop(1400), g.scan()).take(8000), []int{400, 900, 1300}},
		{"three-loops", g.mix(0.3, g.loop(800), g.mix(0.5, g.loop(4500), g.loop(20_000))).take(requests), []int{1600, 4200, 12_000}},
		{"moving-loop", shifting(70_000, 1, g.loop(7000)).take(requests), []int{2800, 5600}},
		{"loop-recent", g.mix(0.6, g.loop(9000), g.recent(5, 150)).take(requests), []int{3300, 7500}},
		{"night-job", turns(25_000, g.zipf(40_000, 1), g.loop(12_500)).take(requests), []int{3000, 11_000}},
		{"large-files", g.mix(0.7, g.files(g.zipf(40, 0.6), 1500), g.zipf(5000, 1)).take(requests), []int{3500, 15_000}},
	}
}

func unevenReuse() []Workload {
	const requests = 300_000
	g := newGenerator(3)
	return []Workload{
		{"zigzag", g.zigzag(6000).take(requests), []int{1500, 4500}},
		{"zigzag-zipf", g.mix(0.4, g.zigzag(5000), g.zipf(60_000, 0.95)).take(requests), []int{2200, 6500}},
		{"echo-zipf", g.echoing(0.4, 300, g.zipf(120_000, 0.75)).take(requests), []int{800, 9000}},
		{"echo-loop", g.echoing(0.3, 1000, g.loop(7000)).take(requests), []int{2600, 5500}},
		{"echo-scan", g.echoing(0.6, 4000, g.scan()).take(requests), []int{1700}},
		{"tenants", turns(9000, g.zipf(9000, 1), g.zipf(9000, 0.7), g.zipf(2500, 0), g.loop(1900)).take(requests), []int{2300, 7000}},
		{"report", turns(40_000, g.zipf(30_000, 0.9), g.mix(0.7, g.loop(9000), g.zipf(2000, 1))).take(requests), []int{4000, 10_500}},
	}
}

// HeldOut returns other combinations, and random workloads from a seed of their own.
// They check a finished policy, and are worth nothing once it has been tuned to them.
func HeldOut() []Workload {
	const requests, seed = 300_000, 4
	g := newGenerator(seed)
	return append([]Workload{
		{"zigzag-scan", g.mix(0.8, g.zigzag(9000), g.scan()).take(requests), []int{3100, 7700}},
		{"echo-files", g.echoing(0.25, 500, g.files(g.zipf(300, 0.7), 250)).take(requests), []int{1900, 8200}},
		{"echo-drift", g.echoing(0.5, 2000, shifting(10_000, 6, g.zipf(40_000, 0.85))).take(requests), []int{1100, 4400}},
		{"feed", g.mix(0.35, g.recent(10, 600), g.mix(0.6, g.zipf(90_000, 1.05), g.loop(2400))).take(requests), []int{1400, 5200}},
		{"backup", turns(30_000, g.zipf(25_000, 0.95), g.zipf(25_000, 0.95), g.zigzag(15_000)).take(requests), []int{2900, 12_000}},
	}, Random(seed, 80)...)
}
