package main

import (
	"io"
	"math"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
)

// figure names one measure of one benchmark, without the word Benchmark.
type figure struct{ name, unit string }

// results has every round's figures.
type results struct {
	cpu     string
	names   []string // in the order of their first run
	samples map[figure][]float64
}

var cpuSuffix = regexp.MustCompile(`-\d+$`)

func parse(output io.Reader) (results, error) {
	r := results{samples: map[figure][]float64{}}
	reader := benchfmt.NewReader(output, "results")
	for reader.Scan() {
		result, ok := reader.Result().(*benchfmt.Result)
		if !ok {
			continue // such as the name of a case that then failed
		}
		r.cpu = result.GetConfig("cpu")
		name := cpuSuffix.ReplaceAllString(result.Name.String(), "")
		if !slices.Contains(r.names, name) {
			r.names = append(r.names, name)
		}
		for _, v := range result.Values {
			if v.OrigUnit != "" {
				v.Value, v.Unit = v.OrigValue, v.OrigUnit
			}
			r.samples[figure{name, v.Unit}] = append(r.samples[figure{name, v.Unit}], v.Value)
		}
	}
	return r, reader.Err()
}

// median is NaN for a figure that was not measured.
func (r results) median(f figure) float64 {
	sorted := slices.Sorted(slices.Values(r.samples[f]))
	if len(sorted) == 0 {
		return math.NaN()
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// matching returns the names that fit a pattern, each with the text of the pattern's groups.
func (r results) matching(pattern string) (matches [][]string) {
	re := regexp.MustCompile("^" + pattern + "$")
	for _, name := range r.names {
		if match := re.FindStringSubmatch(name); match != nil {
			matches = append(matches, match)
		}
	}
	return matches
}

// library is the last part of a benchmark's name.
func library(name string) string { return name[strings.LastIndex(name, "/")+1:] }
