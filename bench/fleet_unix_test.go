//go:build unix

package bench

import (
	"syscall"
	"testing"
	"time"
)

// ownCPU is this process's CPU time so far, in user and kernel mode.
func ownCPU(tb testing.TB) time.Duration {
	var own syscall.Rusage
	must(tb, syscall.Getrusage(syscall.RUSAGE_SELF, &own))
	return time.Duration(own.Utime.Nano() + own.Stime.Nano())
}
