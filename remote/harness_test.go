package remote

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
)

var ctx = context.Background()

func open(t testing.TB, rdb redis.UniversalClient) *Store {
	t.Helper()
	s, err := Open(rdb, "shop", Options{Timeout: 30 * time.Second})
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func keyOf(s *Store, text string) Key { return s.Table("products", 0x0102030405060708).Key(text) }

func do(t testing.TB, s *Store, op *Op) Status {
	t.Helper()
	s.Do([]*Op{op}).Wait(nil)
	must(t, op.Err)
	return op.Status
}

func read(t testing.TB, s *Store, text string, action Action) *Op {
	t.Helper()
	op := &Op{Key: keyOf(s, text)}
	op.Read(action)
	do(t, s, op)
	return op
}

func prepareFill(t testing.TB, op *Op, payload string, tags ...string) *Op {
	t.Helper()
	entry, err := StartEntry(Value, tags, 0)
	must(t, err)
	op.Fill(append(entry, payload...), Lifetime{Fresh: mono.Never, Keep: mono.Never})
	return op
}

func store(t testing.TB, s *Store, text string) {
	t.Helper()
	equal(t, "fill", do(t, s, prepareFill(t, read(t, s, text, Acquire), "payload")), Accepted)
}

func invalidate(t testing.TB, s *Store, texts ...string) {
	t.Helper()
	var invs []*Invalidation
	for _, text := range texts {
		invs = append(invs, &Invalidation{Subject: keyOf(s, text).Subject()})
	}
	s.Invalidate(invs).Wait(nil)
	for _, inv := range invs {
		must(t, inv.Err)
	}
}

func beat(t testing.TB, s *Store, applied Position) *Beat {
	t.Helper()
	b := &Beat{Partition: s.partitions[0], Applied: applied}
	s.Heartbeat(ctx, []*Beat{b}, Registration{})
	must(t, b.Err)
	return b
}

func epoch(t testing.TB, s *Store) string {
	t.Helper()
	return beat(t, s, Position{}).Head.Epoch
}
