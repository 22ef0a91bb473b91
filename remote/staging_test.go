package remote

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redistest"
)

func large(text string) string { return strings.Repeat(text, stagedBytes) }

// payloadOf returns "" for a key that has no value.
func payloadOf(t *testing.T, s *Store, text string) string {
	t.Helper()
	op := read(t, s, text, Peek)
	if op.Status == Absent {
		return ""
	}
	entry, _, _, err := op.Found()
	must(t, err)
	return string(entry.Payload)
}

func expectNothingStaged(t *testing.T, rdb *redis.Client) {
	t.Helper()
	keys, err := rdb.Keys(ctx, "*#staged:*").Result()
	must(t, err)
	equal(t, "staged keys", len(keys), 0)
}

func TestStagedEntriesOfOneCallGoEachToItsKeyOrNowhere(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	s := open(t, rdb)
	cases := []struct {
		payload, tag string
		deleted      bool
		want         Status
	}{
		{large("a"), "kept", true, Refused},
		{large("b"), "kept", false, Accepted},
		{"small", "kept", false, Accepted},
		{large("c"), "gone", false, Refused},
		{large("d"), "kept", false, Accepted},
	}
	var ops []*Op
	for i, c := range cases {
		ops = append(ops, prepareFill(t, read(t, s, fmt.Sprint(i), Acquire), c.payload, c.tag))
		if c.deleted {
			invalidate(t, s, fmt.Sprint(i))
		}
	}
	tag := &Invalidation{Subject: Subject{OneTag, s.partitions[0], "gone"}}
	s.Invalidate([]*Invalidation{tag}).Wait(nil)
	must(t, tag.Err)

	s.Do(ops).Wait(nil)
	for i, c := range cases {
		must(t, ops[i].Err)
		equal(t, fmt.Sprint("fill ", i), ops[i].Status, c.want)
		if c.want == Refused {
			c.payload = ""
		}
		equal(t, fmt.Sprint("key ", i, " has its payload"), payloadOf(t, s, fmt.Sprint(i)) == c.payload, true)
	}
	expectNothingStaged(t, rdb)
}

func TestStagedEntryGetsItsOwnLifetime(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	s := open(t, rdb)
	lifeInRedis := func(text string, end mono.Time) time.Duration {
		op := read(t, s, text, Acquire)
		entry, err := StartEntry(Value, nil, 0)
		must(t, err)
		op.Fill(append(entry, large("x")...), Lifetime{Fresh: end, Keep: end})
		equal(t, "fill", do(t, s, op), Accepted)
		life, err := rdb.PTTL(ctx, op.Key.String()).Result()
		must(t, err)
		return life
	}
	equal(t, "an hour", lifeInRedis("1", mono.Now().Add(time.Hour)).Round(10*time.Minute), time.Hour)
	equal(t, "for ever", lifeInRedis("2", mono.Never), -1)
}

func TestStagedEntryNeverPassesThroughLua(t *testing.T) {
	t.Parallel()
	s := open(t, redistest.Start(t).Client(t))
	r := s.opsRequest([]*Op{prepareFill(t, read(t, s, "1", Acquire), large("x"))})
	if size := len(fmt.Sprintf("%s", r.Command(ctx).Args())); size > stagedBytes/8 {
		t.Fatalf("the script's arguments take %d bytes", size)
	}
}

func TestFullServerStagesNothingAndEndsTheLease(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	s := open(t, rdb)
	op := prepareFill(t, read(t, s, "1", Acquire), large("x"))
	must(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
	equal(t, "fill", do(t, s, op), Unavailable)
	must(t, rdb.ConfigSet(ctx, "maxmemory", "0").Err())
	expectNothingStaged(t, rdb)
	equal(t, "the next read", read(t, s, "1", Acquire).Status, Granted)
}

func TestRefusedRenameIsReported(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	must(t, rdb.Do(ctx, "ACL", "SETUSER", "default", "-rename").Err())
	var denied string
	s, err := Open(rdb, "shop", Options{Timeout: 30 * time.Second, Denied: func(command, _ string) { denied = command }})
	must(t, err)
	defer s.Close()
	equal(t, "fill", do(t, s, prepareFill(t, read(t, s, "1", Acquire), large("x"))), Unavailable)
	equal(t, "the command", denied, "RENAME")
	expectNothingStaged(t, rdb)
}
