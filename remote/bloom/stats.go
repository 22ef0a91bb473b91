package bloom

import (
	"context"
	"errors"
	"strconv"
)

// Stats describes the filter that is in Redis, whichever node built it.
type Stats struct {
	// Ready is false while any part of the filter is unbuilt or lost, and so
	// answers "maybe" for all its keys. Rebuild mends that.
	Ready bool
	// Rebuilding is true while some node is running Rebuild.
	Rebuilding bool
	// Bits is the size of the parts that are intact.
	Bits int64
	// Fill is the share of those bits that are set: about half at capacity.
	Fill float64
	// Keys estimates the number of distinct keys in those parts.
	Keys int64
	// FalsePositiveRate estimates the share of absent keys that now get "maybe".
	// It is 1 for a filter that is unbuilt.
	FalsePositiveRate float64
}

// Stats reports how full the filter is, in one round trip. Filters above 1.5 MiB
// are sampled. It also checks the whole filter for a rollback.
func (f *Filter[K]) Stats(ctx context.Context) (Stats, error) {
	out, err := f.store.run(ctx, f.store.timeout, statsScript, everyShard())
	if err != nil || out.rolledBack {
		return Stats{FalsePositiveRate: 1}, f.failed("read statistics", err)
	}
	stats := Stats{Ready: true}
	var setBits, keys, rates float64
	for _, result := range out.results {
		stats.Rebuilding = stats.Rebuilding || result[3] != ""
		l, ok := parseLayout(result[0])
		set, setErr := strconv.ParseFloat(result[1], 64)
		sampled, sampledErr := strconv.ParseFloat(result[2], 64)
		if !ok || errors.Join(setErr, sampledErr) != nil {
			stats.Ready = false
			rates++
			continue
		}
		bits := int64(l.blocks) * blockBits
		load := l.loadAt(min(set, sampled-1) / sampled) // a full bitmap would give infinity
		stats.Bits += bits
		setBits += set / sampled * float64(bits)
		keys += load * float64(l.blocks)
		rates += expectedRate(load, l.hashes)
	}
	stats.Fill = setBits / float64(max(stats.Bits, 1))
	stats.Keys = int64(keys + 0.5)
	stats.FalsePositiveRate = rates / shardCount
	return stats, nil
}
