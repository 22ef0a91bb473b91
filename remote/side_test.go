package remote

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redistest"
)

// readAsNext reads as a build with another value type.
func readAsNext(t *testing.T, s Store, action Action) *Op {
	t.Helper()
	next := testReader
	next.Fingerprint++
	return do(t, s, Request{Key: s.Namespace().Table("products", next).Key("1"), Action: action})
}

func TestTwoBuildsKeepAValueEachAndAWriteReachesBoth(t *testing.T) {
	t.Parallel()
	s := open(t, redistest.Start(t).Client(t))
	for range 2 {
		store(t, s, "1")
		equal(t, "the next build's fill", fill(t, s, readAsNext(t, s, Acquire), "next"), Accepted)
		equal(t, "the first build's value", string(read(t, s, "1", Peek).Value.Payload), "payload")
		equal(t, "the next build's value", string(readAsNext(t, s, Peek).Value.Payload), "next")
		invalidate(t, s, "1")
		equal(t, "the next build's entry after a write", readAsNext(t, s, Peek).Status, Absent)
	}
}

func TestLoadThatAWriteOvertakesIsNotStoredUnderASideKey(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	s := open(t, rdb)
	store(t, s, "1")
	slow := readAsNext(t, s, Acquire)
	equal(t, "a second reader", readAsNext(t, s, Acquire).Status, HeldByOther)
	invalidate(t, s, "1")
	equal(t, "the fill", fill(t, s, slow, "old"), Refused)
	equal(t, "entries", len(rdb.Keys(ctx, "*products*").Val()), 0)
}

func TestWakeUpForASideKeyNamesItsEntry(t *testing.T) {
	t.Parallel()
	s := open(t, nil)
	key := keyOf(s, "a@b:c")
	side := newAnchor(key, "", &Entry{}, 0).side
	m, err := s.Namespace().ParseMessage(string(appendItem([]byte("w1\n"), Item{Target: side.Target()})))
	must(t, err)
	equal(t, "the name", m.Freed[0], key.Target().Name)
}

// The schedule:
//
//	reader: reads the anchor, whose write settles after a Clear does
//	        the Clear settles
//	reader: takes the lease on the side key
func TestAnchorsSettleTimeOutlastsAnEarlierOne(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	s, reader := open(t, server.Client(t)), open(t, proxy.Client(t))
	raise(t, s, OneCache, "products", 500*time.Millisecond)
	set := &Invalidation{Item: Item{Target: keyOf(s, "1").Target()}, Delay: time.Hour, ForSet: keyOf(s, "1").table}
	s.Invalidate(set)
	entry, err := StartEntry(Value, nil, 0)
	must(t, err)
	never := Lifetime{mono.Never, mono.Never, mono.Never, mono.Never}
	own := func(Target, int64) bool { return true }
	equal(t, "the Set", do(t, s, Request{Key: keyOf(s, "1"), Action: Fill, Lease: set.Lease, Entry: entry, Lifetime: never, OwnWrite: own}).Status, Accepted)

	gate := proxy.HoldRequests(redistest.Sending("products" + sideMark))
	go func() {
		gate.Await()
		time.Sleep(500 * time.Millisecond)
		gate.Release()
	}()
	equal(t, "the load ends with the Set's write", readAsNext(t, reader, Acquire).Granted.Settles != mono.Never, true)
}
