package bench

import (
	"sync/atomic"
	"testing"
	"time"
)

// hold reads a row until the local tier answers for it.
func hold(tb testing.TB, c cache[int64, product], id int64) {
	for began := time.Now(); time.Since(began) < patience; {
		misses := c.localMisses()
		_, err := c.get(id)
		must(tb, err)
		if c.localMisses() == misses {
			return
		}
	}
	tb.Fatalf("row %d never became a local hit", id)
}

// BenchmarkPropagation times from the start of a delete on one node until another
// has dealt with its message, and no longer returns the old value.
// For "plain" it is the round trip of a PUBLISH that nobody subscribes to.
func BenchmarkPropagation(b *testing.B) {
	compare(b, "nodes=2", []library{ours, plainRedis, rueidisDefault}, func(b *testing.B, lib library) {
		s := setup{addrs: startRedis(b), localBytes: roomyTier, doubleDeleteDelay: time.Hour}
		if lib == plainRedis {
			rdb := s.client(b)
			sampleLatencies(b, func(int64) time.Duration {
				began := time.Now()
				must(b, rdb.Publish(ctx, "invalidations", "products:1").Err())
				return time.Since(began)
			})
			return
		}
		var version atomic.Int64
		db := newDatabase(changingProducts(&version))
		writer := open(b, lib, s, db)
		s.tap = make(tap, 1)
		reader := open(b, lib, s, db)
		sampleLatencies(b, func(id int64) time.Duration {
			hold(b, reader, id)
			for len(s.tap) > 0 {
				<-s.tap // rueidis is told of its own fills too
			}
			want, limit, began := version.Add(1), time.After(patience), time.Now()
			must(b, writer.del(id))
			for {
				select {
				case handled := <-s.tap:
					p, err := reader.get(id)
					if must(b, err); p.Version == want && handled.After(began) {
						return handled.Sub(began)
					}
				case <-limit:
					b.Fatal("the invalidation never arrived")
				}
			}
		})
	})
}

// BenchmarkWaitForPeers times a Delete of a row that all 8 nodes hold, after
// which none may return the old value.
func BenchmarkWaitForPeers(b *testing.B) {
	compare(b, "nodes=8", []library{oursWaiting}, func(b *testing.B, lib library) {
		s := setup{addrs: startRedis(b), localBytes: roomyTier}
		var version atomic.Int64
		db := newDatabase(changingProducts(&version))
		nodes := make([]cache[int64, product], 8)
		for i := range nodes {
			nodes[i] = open(b, lib, s, db)
		}
		sampleLatencies(b, func(id int64) time.Duration {
			for _, c := range nodes {
				hold(b, c, id)
			}
			want, began := version.Add(1), time.Now()
			must(b, nodes[id%8].del(id))
			took := time.Since(began)
			for i, c := range nodes {
				if p, err := c.get(id); err != nil || p.Version != want {
					b.Fatalf("node %d read version %d, %v; want %d", i, p.Version, err, want)
				}
			}
			return took
		})
	})
}

// sampleLatencies takes each sample on a new row. The first one only warms up.
func sampleLatencies(b *testing.B, sample func(id int64) time.Duration) {
	sample(0)
	var samples []time.Duration
	for b.Loop() {
		samples = append(samples, sample(int64(len(samples)+1)))
	}
	b.ReportMetric(0, "ns/op")
	reportLatencies(b, samples)
}
