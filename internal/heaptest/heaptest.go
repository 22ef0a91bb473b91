// Package heaptest measures memory for tests and benchmarks.
package heaptest

import "runtime"

// Live returns the bytes of heap that are reachable.
func Live() int64 {
	runtime.GC()
	runtime.GC() // empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
