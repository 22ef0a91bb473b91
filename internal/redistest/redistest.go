// Package redistest gives tests real Redis servers, Sentinel and Cluster
// topologies, a proxy that injects network faults, and child processes.
// Everything listens on loopback and ends with the test that started it.
//
// TIERCACHE_REDIS_SERVER names the server binary; otherwise redis-server or
// valkey-server is taken from the PATH. With TIERCACHE_REQUIRE_SERVERS=1 a
// missing server fails the test instead of skipping it or using miniredis.
package redistest

import (
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// patience bounds every wait. It is long because only a failing test sits through it.
const patience = 30 * time.Second

// Each runs test as a subtest on a single server, Sentinel, Cluster and
// miniredis. Every call of newClient gives another client with default options.
func Each(t *testing.T, test func(t *testing.T, newClient func() redis.UniversalClient)) {
	t.Helper()
	t.Run("single", func(t *testing.T) {
		s := StartReal(t)
		test(t, func() redis.UniversalClient { return s.Client(t) })
	})
	t.Run("sentinel", func(t *testing.T) {
		s := StartSentinel(t)
		test(t, func() redis.UniversalClient { return s.Client(t) })
	})
	t.Run("cluster", func(t *testing.T) {
		c := StartCluster(t, 0)
		test(t, func() redis.UniversalClient { return c.Client(t) })
	})
	t.Run("miniredis", func(t *testing.T) {
		s := StartMini(t)
		test(t, func() redis.UniversalClient { return s.Client(t) })
	})
}

// Eventually waits until cond holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain for: %s", patience, what)
		}
	}
}

// Unavailable skips a test that lacks a server, or fails it if servers are required.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if serversRequired() {
		t.Fatalf("%s, and TIERCACHE_REQUIRE_SERVERS is set", reason)
	}
	t.Skip(reason)
}

func serversRequired() bool { return os.Getenv("TIERCACHE_REQUIRE_SERVERS") == "1" }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// closing closes client when the test ends, unless the test already has.
func closing[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}
