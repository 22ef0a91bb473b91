package hitratio

import (
	"fmt"
	"math"
)

// Random draws n workloads from a seed: their shapes, proportions and cache
// sizes as well as their requests. Nobody picks the cases, so a new seed gives
// a set that no policy was tuned on.
func Random(seed uint64, n int) []Workload {
	g := newGenerator(seed)
	workloads := make([]Workload, n)
	for i := range workloads {
		size := g.between(200, 6000)
		name, s := g.anyShape(size)
		for range g.random.IntN(3) {
			otherName, other := g.anyShape(size)
			if g.random.IntN(6) == 0 {
				otherName, other = "scan", g.scan()
			}
			if g.random.IntN(2) == 0 {
				name, s = name+"+"+otherName, g.mix(0.3+0.5*g.random.Float64(), s, other)
			} else {
				name, s = name+"-then-"+otherName, turns(int(size*g.between(2, 20)), s, other)
			}
		}
		workloads[i] = Workload{fmt.Sprintf("%d-%s", i, name), s.take(int(size * g.between(30, 150))), []int{int(size)}}
	}
	return workloads
}

// anyShape draws a source that strains a cache of that size.
func (g *generator) anyShape(size float64) (name string, s source) {
	switch g.random.IntN(6) {
	case 0, 1:
		name, s = "zipf", g.zipf(int(size*g.between(3, 60)), g.between(0.6, 1.2))
	case 2:
		name, s = "loop", g.loop(uint64(size*g.between(0.5, 5)))
	case 3:
		name, s = "uniform", g.zipf(int(size*g.between(0.5, 5)), 0)
	case 4:
		name, s = "files", g.files(g.zipf(int(g.between(30, 500)), g.between(0.5, 1)), uint64(size*g.between(0.05, 0.5)))
	default:
		return "recent", g.recent(uint64(g.between(2, 8)), size*g.between(0.1, 1))
	}
	if g.random.IntN(4) == 0 {
		return "shifting-" + name, shifting(uint64(size*g.between(5, 40)), uint64(g.between(1, 8)), s)
	}
	return name, s
}

// between draws a number whose logarithm is uniform.
func (g *generator) between(low, high float64) float64 {
	return low * math.Pow(high/low, g.random.Float64())
}
