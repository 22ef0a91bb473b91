package avalanche_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
)

const (
	// stall is the least silence that can turn a healthy call into a timeout: RedisTimeout less the longest round trip here.
	stall     = 100 * time.Millisecond
	maxTrials = 8
)

// reporter is a test or a trial.
type reporter interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
}

func atMost[N int | int64](r reporter, what string, got, limit N) {
	r.Helper()
	report(r, got <= limit, fmt.Sprintf("%s: %d, want at most %d", what, got, limit))
}

func atLeast[N int | int64](r reporter, what string, got, limit N) {
	r.Helper()
	report(r, got >= limit, fmt.Sprintf("%s: %d, want at least %d", what, got, limit))
}

func underOnePercent[N int | int64](r reporter, what string, got, of N) {
	r.Helper()
	report(r, got*100 < of, fmt.Sprintf("%s: %d of %d, want under 1%%", what, got, of))
}

func report(r reporter, met bool, line string) {
	r.Helper()
	if met {
		r.Logf("%s", line)
	} else {
		r.Errorf("MISSED %s", line)
	}
}

// trial is one run of a scenario, on a server of its own.
type trial struct {
	*testing.T
	server *redistest.Server
	missed bool
	// excused counts freezes and thaws, so it is odd while the scenario itself silences the server.
	excused atomic.Int64
}

// Errorf leaves the verdict to runTrials.
func (tr *trial) Errorf(format string, args ...any) {
	tr.Helper()
	tr.Logf(format, args...)
	tr.missed = true
}

func (tr *trial) table(opts options) *table { return tableOn(tr.T, tr.server, opts) }

// whileFrozen runs during with the server stopped, which does not count as a stall.
func (tr *trial) whileFrozen(during func()) {
	tr.excused.Add(1)
	defer tr.excused.Add(1)
	tr.server.Freeze()
	defer tr.server.Thaw()
	during()
}

// runTrials runs a scenario whose premise is that Redis answers. A shared
// machine can break that premise, and the cache is then right to load. So a
// plain client pings Redis throughout, and a trial that misses a bound is
// repeated if that client was kept waiting too. The last trial always counts.
func runTrials(t *testing.T, scenario func(*trial)) {
	t.Helper()
	for count := 1; ; count++ {
		tr := &trial{T: t, server: redistest.StartReal(t)}
		longestSilence := tr.watch()
		scenario(tr)
		silence := longestSilence()
		if !tr.missed {
			return
		}
		if silence < stall || count == maxTrials {
			t.Fatalf("trial %d missed a bound; a plain client waited at most %v for Redis", count, silence)
		}
		t.Logf("trial %d is void: a plain client waited %v for Redis", count, silence)
	}
}

// watch pings the server until the returned function is called.
func (tr *trial) watch() (longestSilence func() time.Duration) {
	client, result := tr.server.Client(tr.T), make(chan time.Duration, 1)
	watching, stop := context.WithCancel(tr.Context())
	go func() {
		var longest time.Duration
		for watching.Err() == nil {
			began, excused := time.Now(), tr.excused.Load()
			time.Sleep(10 * time.Millisecond)
			client.Ping(watching)
			if excused%2 == 0 && excused == tr.excused.Load() {
				longest = max(longest, time.Since(began))
			}
		}
		result <- longest
	}()
	return func() time.Duration {
		stop()
		return (<-result).Round(time.Millisecond)
	}
}
