//go:build !unix

package bench

import (
	"testing"
	"time"
)

// ownCPU is not measured here.
func ownCPU(testing.TB) time.Duration { return 0 }
