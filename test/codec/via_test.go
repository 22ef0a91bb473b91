package codec_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/compress"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// A record stands for an ORM's entity. Nothing in its type tells that the client must not be copied.
type record struct {
	counts map[string]int
	client any
}

type recordOptions = tiered.Options[int, *record]

var (
	largeClient = new([1 << 20]byte)
	oneRecord   = giving(&record{counts: map[string]int{"a": 1}})
	errBroken   = errors.New("broken")
)

func countsOf(r *record) (map[string]int, error)      { return r.counts, nil }
func recordOf(counts map[string]int) (*record, error) { return &record{counts, largeClient}, nil }

func recordCodec() codec.Codec[*record] {
	return codec.Via(codec.Msgpack[map[string]int](), countsOf, recordOf)
}

func TestViaNeitherCopiesNorCountsAClient(t *testing.T) {
	for name, opts := range map[string]recordOptions{
		"plain":      {Codec: recordCodec()},
		"compressed": {Codec: compress.New(recordCodec(), compress.Options{})},
		"shared":     {Codec: recordCodec(), ShareValues: true},
	} {
		t.Run(name, func(t *testing.T) {
			var last, previous *record
			a, b := onEveryPath(t, opts, oneRecord, func(r *record) {
				if r.counts["a"] != 1 || r.client != any(largeClient) {
					t.Errorf("got %v with client %p", r.counts, r.client)
				}
				if previous, last = last, r; !opts.ShareValues {
					clear(r.counts)
				}
			})
			if shared := last == previous; shared != opts.ShareValues {
				t.Errorf("two hits share a value: %t", shared)
			}
			wantSmall(t, a)
			wantSmall(t, b)
		})
	}
}

func TestViaCountsWhatIsStored(t *testing.T) {
	large := &record{counts: map[string]int{string(make([]byte, 100_000)): 1}}
	a, _ := onEveryPath(t, recordOptions{Codec: recordCodec()}, giving(large), func(*record) {})
	if bytes := a.Stats().LocalBytes; bytes < 100_000 || bytes > 110_000 {
		t.Errorf("counted %d bytes", bytes)
	}
}

func TestViaConvertsEachValueOnceEachWay(t *testing.T) {
	mark := func(suffix string) func(string) (string, error) {
		return func(s string) (string, error) { return s + suffix, nil }
	}
	opts := tiered.Options[int, string]{Codec: codec.Via(codec.Raw[string](), mark(" to"), mark(" from"))}
	onEveryPath(t, opts, giving("loaded"), func(s string) {
		if s != "loaded to from" {
			t.Errorf("got %q", s)
		}
	})
}

// loadsUnder reads key 1 on a new node that stores a V as an S.
func loadsUnder[V, S any](t *testing.T, server *redistest.Server) uint64 {
	t.Helper()
	var v V
	var s S
	c := codec.Via(codec.Msgpack[S](), func(V) (S, error) { return s, nil }, func(S) (V, error) { return v, nil })
	cache := newCache(t, server, tiered.Options[int, V]{Codec: c})
	_, err := cache.Get(t.Context(), 1, giving(v))
	must(t, err)
	return cache.Stats().Loads
}

func TestViaFingerprintsTheStoredTypeAlone(t *testing.T) {
	server := redistest.StartReal(t)
	loadsUnder[record, struct{ ID int }](t, server)
	if loadsUnder[struct{ log func() }, struct{ ID int }](t, server) != 0 {
		t.Error("a change to the foreign type is a miss")
	}
	// The bytes are the same, so only the fingerprint can tell.
	if loadsUnder[record, struct{ ID int64 }](t, server) != 1 {
		t.Error("a change to the stored type is a hit")
	}
}

func TestAValueThatViaCannotConvertIsReturnedUncached(t *testing.T) {
	inner, server := codec.Msgpack[map[string]int](), redistest.StartReal(t)
	for name, c := range map[string]codec.Codec[*record]{
		"to fails":    codec.Via(inner, func(*record) (map[string]int, error) { return nil, errBroken }, recordOf),
		"to panics":   codec.Via(inner, func(*record) (map[string]int, error) { panic(errBroken) }, recordOf),
		"from fails":  codec.Via(inner, countsOf, func(map[string]int) (*record, error) { return nil, errBroken }),
		"from panics": codec.Via(inner, countsOf, func(map[string]int) (*record, error) { panic(errBroken) }),
	} {
		cache, loaded := newCache(t, server, recordOptions{Codec: c}), &record{}
		if got, err := cache.Get(t.Context(), 1, giving(loaded)); got != loaded || cache.Stats().Uncacheable != 1 {
			t.Errorf("%s: got %v, %v, %+v", name, got, err, cache.Stats())
		}
		wantError(t, cache.Set(t.Context(), 1, loaded), "broken")
	}
}

func TestAFromThatBeginsToFailIsAMissInRedisAndAnErrorLocally(t *testing.T) {
	var broken atomic.Bool
	opts := recordOptions{Codec: codec.Via(codec.Msgpack[map[string]int](), countsOf, func(counts map[string]int) (*record, error) {
		if broken.Load() {
			panic(errBroken)
		}
		return recordOf(counts)
	})}
	server := redistest.StartReal(t)
	a, b := newCache(t, server, opts), newCache(t, server, opts)
	redistest.Eventually(t, "a local hit", func() bool {
		_, err := a.Get(t.Context(), 1, oneRecord)
		return err == nil && a.Stats().LocalHits > 0
	})
	broken.Store(true)
	_, err := a.Get(t.Context(), 1, oneRecord)
	wantError(t, err, "broken")
	_, err = a.GetMany(t.Context(), []int{1}, func(context.Context, []int) (map[int]*record, error) { return nil, nil })
	wantError(t, err, "broken")
	if _, err := b.Get(t.Context(), 1, oneRecord); err != nil || b.Stats().Unreadable == 0 || b.Stats().Loads != 1 {
		t.Errorf("got %v, %+v", err, b.Stats())
	}
}

func TestViaServesAValueThatWasSetOrStandsIn(t *testing.T) {
	server := redistest.StartReal(t)
	opts := recordOptions{Codec: recordCodec(), TTL: 50 * time.Millisecond, StaleIfError: time.Minute, DoubleDeleteDelay: tiered.Off}
	a, b := newCache(t, server, opts), newCache(t, server, opts)
	must(t, a.Set(t.Context(), 1, &record{counts: map[string]int{"a": 1}}))
	standIn := func(cache *tiered.Cache[int, *record], loadErrors uint64) {
		redistest.Eventually(t, "a stand-in", func() bool {
			r, err := cache.Get(t.Context(), 1, func(context.Context, int) (*record, error) { return nil, errBroken })
			if err != nil || r.counts["a"] != 1 {
				t.Fatalf("got %v, %v", r, err)
			}
			return cache.Stats().StaleServed > 0 && cache.Stats().LoadErrors >= loadErrors
		})
	}
	standIn(a, 1)
	standIn(b, 0)
	server.Stop() // now only the local tier has it
	standIn(a, a.Stats().LoadErrors+1)
}

// The audit must find two loads alike, though their maps are encoded in different
// orders and their functions are not deeply equal.
func TestAnAuditUnderViaRepairsAnOldValue(t *testing.T) {
	t.Parallel()
	var version atomic.Int64
	load := func(context.Context, int) (*record, error) {
		counts := map[string]int{"version": int(version.Load())}
		for i := range 50 {
			counts[strconv.Itoa(i)] = i
		}
		return &record{counts: counts}, nil
	}
	c := codec.Via(codec.Msgpack[map[string]int](), countsOf, func(counts map[string]int) (*record, error) {
		return &record{counts, func() {}}, nil
	})
	cache := newCache(t, redistest.StartReal(t), recordOptions{Codec: c, AuditEvery: 50 * time.Millisecond, DoubleDeleteDelay: tiered.Off})
	readUntil := func(what string, done func(*record) bool) {
		redistest.Eventually(t, what, func() bool {
			r, err := cache.Get(t.Context(), 1, load)
			must(t, err)
			return done(r)
		})
	}
	readUntil("an audit", func(*record) bool { return cache.Stats().Audits > 0 })
	version.Store(1)
	readUntil("the repair", func(r *record) bool { return r.counts["version"] == 1 })
}
