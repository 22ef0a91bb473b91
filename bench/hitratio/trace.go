// Package hitratio replays access traces through the local tier and its peers.
package hitratio

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
)

// Trace is a sequence of requested keys.
type Trace []uint64

// Read loads a gzipped text file that has one decimal key on each line.
func Read(path string) (Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var trace Trace
	lines := bufio.NewScanner(text)
	for lines.Scan() {
		key, err := strconv.ParseInt(lines.Text(), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, len(trace)+1, err)
		}
		trace = append(trace, uint64(key))
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}

const (
	syntheticRequests = 400_000
	syntheticKeys     = 100_000
	// unrelated separates the key ranges of a trace's parts.
	unrelated = 1 << 32
)

// Zipf has a fixed popularity for each key, which rewards frequency.
func Zipf() Trace {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 4, syntheticKeys)
	trace := make(Trace, syntheticRequests)
	for i := range trace {
		trace[i] = zipf.Uint64()
	}
	return trace
}

// Scans is Zipf, interrupted by long runs of keys that never come again.
func Scans() Trace {
	trace := Zipf()
	for i := range trace {
		if i%20_000 >= 15_000 {
			trace[i] = unrelated + uint64(i)
		}
	}
	return trace
}

// Shifts is Zipf, with a new set of popular keys ten times over.
func Shifts() Trace {
	trace := Zipf()
	for i := range trace {
		trace[i] += uint64(i/(len(trace)/10)) * unrelated
	}
	return trace
}

// Recent mostly asks for keys that were created lately, which rewards recency.
func Recent() Trace {
	random := rand.New(rand.NewPCG(2, 2))
	trace := make(Trace, syntheticRequests)
	for i := range trace {
		trace[i] = unrelated + uint64(i/4) - uint64(random.ExpFloat64()*400)
	}
	return trace
}

// Phases goes from Recent to a loop over 3,000 keys and back, so that the best
// window is large, then small, then large.
func Phases() Trace {
	trace := Recent()
	for i := len(trace) / 3; i < 2*len(trace)/3; i++ {
		trace[i] = uint64(i % 3000)
	}
	return trace
}
