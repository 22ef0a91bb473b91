// Command report runs the benchmarks in rounds, and prints Markdown tables of
// their medians beside the targets. "make bench" runs it from the repository's root.
package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

var (
	only      = flag.String("only", "", "parts to run, separated by commas (default all): "+strings.Join(partNames(), ", "))
	rounds    = flag.Int("rounds", 0, "rounds of each benchmark (default: its own)")
	benchtime = flag.String("benchtime", "", "time for each case (default: its own)")
	traces    = flag.String("traces", "", "directory of the hit-ratio traces (default: synthetic ones only)")
	charts    = flag.String("charts", "docs/charts", "directory for the charts")
	format    = flag.String("format", "svg", "format of the charts: svg or png")
	raw       = flag.String("raw", "bench/results.out", "file for the benchmarks' own output, which benchstat reads too")
	replay    = flag.Bool("replay", false, "run nothing, and report from the -raw file")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := report(); err != nil {
		log.Fatal(err)
	}
}

func report() error {
	chosen, err := choose(*only)
	if err != nil {
		return err
	}
	var failures error
	if !*replay {
		failures = runAll(chosen)
	}
	output, err := os.ReadFile(*raw)
	if err != nil {
		return errors.Join(failures, err)
	}
	r, err := parse(bytes.NewReader(output))
	if err != nil {
		return errors.Join(failures, err)
	}
	fmt.Printf("%s, %d CPUs, %s/%s, %s. Each figure is the median of its rounds.\n",
		r.cpu, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	for _, p := range chosen {
		for _, t := range p.tables(r) {
			fmt.Print("\n", t)
		}
		for _, c := range p.charts {
			failures = errors.Join(failures, c.save(r, *charts, *format))
		}
	}
	return failures
}

// runAll goes on after a failed benchmark, whose figures are then left out.
func runAll(chosen []part) error {
	out, err := os.Create(*raw)
	if err != nil {
		return err
	}
	defer out.Close()
	dir, err := os.MkdirTemp("", "tiercache-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	var failures error
	binaries := map[string]string{}
	for _, p := range chosen {
		for _, r := range p.runs {
			if binaries[r.pkg] == "" {
				binaries[r.pkg] = filepath.Join(dir, filepath.Base(r.pkg)+".exe")
				if output, err := exec.Command("go", "test", "-c", "-o", binaries[r.pkg], r.pkg).CombinedOutput(); err != nil {
					return fmt.Errorf("building %s: %w\n%s", r.pkg, err, output)
				}
			}
			failures = errors.Join(failures, r.execute(p.name, binaries[r.pkg], out))
		}
	}
	return failures
}

// execute gives each round a process of its own. Within it the libraries take
// turns case by case, so a slow spell of the machine falls on all of them.
func (r run) execute(part, binary string, out io.Writer) (failures error) {
	total := cmp.Or(*rounds, r.rounds)
	for round := 1; round <= total; round++ {
		cmd := exec.Command(binary, "-test.run=^$", "-test.bench="+r.pattern, "-test.benchtime="+cmp.Or(*benchtime, r.benchtime))
		cmd.Env = append(os.Environ(), "TIERCACHE_REQUIRE_SERVERS=1", "TIERCACHE_TRACES="+cmp.Or(*traces, os.Getenv("TIERCACHE_TRACES")))
		// Libraries log to standard error, which must not split a line of results.
		var logged bytes.Buffer
		cmd.Stdout, cmd.Stderr = out, &logged
		began := time.Now()
		if err := cmd.Run(); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s, round %d: %w; see %s", part, round, err, *raw))
		}
		for line := range strings.Lines(logged.String()) {
			fmt.Fprint(out, "# ", line)
		}
		log.Printf("%s: round %d of %d took %.0f s", part, round, total, time.Since(began).Seconds())
	}
	return failures
}
