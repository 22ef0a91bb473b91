package bench

import (
	"flag"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/redistest"
)

var faultCap = flag.Duration("cap", 15*time.Second, "how long each fault scenario waits for a library")

// BenchmarkFaults plays each scenario once. A library that does badly gets a bad
// figure, not a failure. "capped" is 1 where the time ran out, so that the true
// figure is higher. All have default timeouts, and no call has a deadline.
func BenchmarkFaults(b *testing.B) {
	libraries := []library{ours, redisCacheS2, rueidisDefault, rueidisAside}
	compare(b, "stale-fill", libraries, once(staleFill))
	compare(b, "stampede", libraries, once(stampede))
	compare(b, "half-open", libraries, once(halfOpen))
	compare(b, "frozen", libraries, once(frozen))
}

// staleFill has a loader read a row, then another node change and delete it, and
// only then the loader return. It counts which of three nodes serve the old row.
func staleFill(b *testing.B, lib library) figures {
	s := setup{addrs: startRedis(b), localBytes: roomyTier}
	var version atomic.Int64
	loaded, written := make(chan struct{}), make(chan struct{})
	announce, release := sync.OnceFunc(func() { close(loaded) }), sync.OnceFunc(func() { close(written) })
	defer release()
	db := newDatabase(changingProducts(&version))
	slow, writer, third := open(b, lib, s, db), open(b, lib, s, db), open(b, lib, s, db)
	read := db.value
	db.value = func(id int64) product {
		p := read(id)
		announce()
		<-written
		return p
	}

	answered := inBackground(func() error { return ignoreValue(slow.get(1)) })
	if _, ok := within(loaded); !ok {
		b.Fatal("the loader never ran")
	}
	version.Add(1)
	must(b, writer.del(1))
	release()
	expectDone(b, answered)

	stale := 0.0
	for _, c := range []cache[int64, product]{third, writer, slow} {
		var p product
		expectDone(b, inBackground(func() (err error) {
			p, err = c.get(1)
			return err
		}))
		if p.Version == 0 {
			stale++
		}
	}
	return figures{"stale-nodes": stale}
}

// stampede has 100 callers on 4 nodes ask for one cold row, which takes 200 ms to load.
func stampede(b *testing.B, lib library) figures {
	const nodes, callers = 4, 100
	s := setup{addrs: startRedis(b), localBytes: roomyTier}
	db := newDatabase(products)
	var caches []cache[int64, product]
	for range nodes {
		caches = append(caches, open(b, lib, s, db))
	}
	spread(b, callers, callers, func(i int) error { return ignoreValue(caches[i%nodes].get(int64(i))) }) // connects
	db.value = func(id int64) product {
		time.Sleep(200 * time.Millisecond)
		return products.value(id)
	}

	before := db.loads.Load()
	var group errgroup.Group
	for i := range callers {
		group.Go(func() error { return ignoreValue(caches[i%nodes].get(callers)) })
	}
	expectDone(b, inBackground(group.Wait))
	return figures{"loads": float64(db.loads.Load() - before)}
}

// halfOpen silences a node's connections without closing them, and has another
// node delete a row that it holds. It times how long the old row is still served.
func halfOpen(b *testing.B, lib library) figures {
	direct := setup{addrs: startRedis(b), localBytes: roomyTier}
	proxy := redistest.NewProxy(b, direct.addrs[0])
	var version atomic.Int64
	db := newDatabase(changingProducts(&version))
	writer, reader := open(b, lib, direct, db), open(b, lib, setup{addrs: []string{proxy.Addr}, localBytes: roomyTier}, db)
	defer proxy.Reset(redistest.All) // or closing would wait for the silent connections
	hold(b, reader, 1)

	proxy.HalfOpen(redistest.All)
	version.Add(1)
	must(b, writer.del(1))
	deleted := time.Now()
	var staleFor time.Duration
	for ; staleFor < *faultCap; time.Sleep(tick) {
		var p product
		err, ok := within(inBackground(func() (err error) {
			p, err = reader.get(1)
			return err
		}))
		if !ok || err != nil || p.Version > 0 {
			return figures{"s": staleFor.Seconds(), "failed": truth(!ok || err != nil)}
		}
		staleFor = time.Since(deleted)
	}
	return figures{"s": faultCap.Seconds(), "capped": 1}
}

// frozen stops the Redis process, and times a read of a row that is not cached.
func frozen(b *testing.B, lib library) figures {
	server := redistest.StartReal(b)
	c := open(b, lib, setup{addrs: []string{server.Addr}, localBytes: roomyTier}, newDatabase(products))
	hold(b, c, 1)

	server.Freeze()
	defer server.Thaw()
	began := time.Now()
	err, ok := within(inBackground(func() error { return ignoreValue(c.get(2)) }))
	return figures{"s": min(time.Since(began), *faultCap).Seconds(), "capped": truth(!ok), "failed": truth(err != nil)}
}

func inBackground(do func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	return done
}

// within receives from a channel, unless the cap passes first.
func within[T any](ch <-chan T) (value T, ok bool) {
	select {
	case value = <-ch:
		return value, true
	case <-time.After(*faultCap):
		return value, false
	}
}

func expectDone(b *testing.B, done <-chan error) {
	b.Helper()
	err, ok := within(done)
	if !ok {
		b.Fatalf("no answer from a healthy Redis in %v", *faultCap)
	}
	must(b, err)
}

func ignoreValue[V any](_ V, err error) error { return err }

func truth(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
