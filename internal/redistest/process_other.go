//go:build !unix

package redistest

import (
	"os"
	"testing"
)

// tieToThisProcess has no pipe trick here: children end with the test's cleanup.
func tieToThisProcess(*os.Process) (untie func(), err error) { return func() {}, nil }

func signalPause(t testing.TB, _ *os.Process, _ bool) {
	t.Helper()
	Unavailable(t, "this system has no SIGSTOP")
}
