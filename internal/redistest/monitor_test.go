package redistest

import (
	"slices"
	"testing"
)

func TestMonitorCountsAScriptsCallsAsItsWork(t *testing.T) {
	t.Parallel()
	s := StartReal(t)
	commands := s.Monitor(func() {
		s.do("MGET", `a "quoted" key `, "b")
		s.do("EVAL", "for i = 1, 3 do redis.call('GET', 'a') end return 1", 0)
	})
	for _, want := range []Work{{Name: "mget", Words: 3}, {Name: "eval", Calls: 3, Words: 9}} {
		if !slices.Contains(commands, want) {
			t.Errorf("got %v, want %v among them", commands, want)
		}
	}
}
