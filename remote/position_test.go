package remote

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

// snapshot returns a function that puts the server's data back as it is now.
func snapshot(t *testing.T, rdb *redis.Client) (rollBack func()) {
	dumps := map[string]string{}
	for _, key := range rdb.Keys(ctx, "*").Val() {
		dumps[key] = rdb.Dump(ctx, key).Val()
	}
	return func() {
		must(t, rdb.FlushAll(ctx).Err())
		for key, dump := range dumps {
			must(t, rdb.Restore(ctx, key, 0, dump).Err())
		}
	}
}

func overflowLog(t *testing.T, s Store) {
	for i := range 30 {
		invalidate(t, s, fmt.Sprint(i, strings.Repeat("x", 100<<10)))
	}
}

func TestWitnessOfALostInvalidationSendsItAgain(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		meanwhile func(*testing.T, Store)
		others    Status
	}{
		"the master is behind":          {func(*testing.T, Store) {}, Hit},
		"the master has another record": {func(t *testing.T, s Store) { invalidate(t, s, "other") }, Hit},
		"the master has moved far on":   {overflowLog, Absent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := redistest.StartReal(t).Client(t)
			writer, follower, newcomer := open(t, rdb), open(t, rdb), open(t, rdb)
			store(t, writer, "1")
			store(t, writer, "2")
			rollBack := snapshot(t, rdb)
			invalidate(t, writer, "1")
			epoch(t, follower)
			time.Sleep(100 * time.Millisecond) // so that a new epoch is clearly later than what it covers
			rollBack()
			test.meanwhile(t, newcomer)

			equal(t, "before a witness arrives", read(t, newcomer, "1", Peek).Status, Hit)
			equal(t, "the witness's first read", read(t, writer, "1", Peek).Status, Absent)
			repaired := beat(t, newcomer, Position{}).Head
			equal(t, "the position after a second witness", beat(t, follower, Position{}).Head, repaired)
			equal(t, "an entry that nobody invalidated", read(t, follower, "2", Peek).Status, test.others)
		})
	}
}

func TestLongLossIsRepairedOnceAndHeartbeatsGoOnFromTheFork(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	writer, listener := open(t, rdb), open(t, rdb)
	store(t, writer, "0")
	store(t, writer, "kept")
	fork, rollBack := beat(t, listener, Position{}).Head, snapshot(t, rdb)
	for i := range 3 * firstDepth {
		invalidate(t, writer, fmt.Sprint(i))
	}
	lost := beat(t, listener, fork)
	for _, r := range lost.Records {
		r.Partition.Follow(r)
	}
	rollBack()

	b := beat(t, listener, lost.Head)
	equal(t, "the beat", [2]bool{b.Rewound, b.Lost}, [2]bool{true, false})
	equal(t, "where it went on from", b.Applied, fork)
	equal(t, "the position after the writer's return", beat(t, writer, Position{}).Head, b.Head)
	equal(t, "the first entry that was invalidated", read(t, writer, "0", Peek).Status, Absent)
	equal(t, "another", read(t, writer, "kept", Peek).Status, Hit)
}

func TestWritersThatEachKnowAPartRepairALossTogether(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	first, second, reader := open(t, rdb), open(t, rdb), open(t, rdb)
	for _, text := range []string{"1", "2", "kept"} {
		store(t, reader, text)
	}
	rollBack := snapshot(t, rdb)
	invalidate(t, first, "1")
	invalidate(t, second, "2")
	rollBack()

	early := &Op{Request: Request{Key: keyOf(second, "1")}}
	second.Do(nil, early)
	equal(t, "the read of a node that knows of a loss which it cannot name", early.Err, errUnrepaired)
	equal(t, "what that node can name", read(t, reader, "2", Peek).Status, Absent)
	equal(t, "what the other can", read(t, first, "1", Peek).Status, Absent)
	equal(t, "an entry that nobody invalidated", read(t, second, "kept", Peek).Status, Hit)
}

func TestLossThatNobodyRemembersBeginsAnEpoch(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	writer, reader := open(t, rdb), open(t, rdb)
	store(t, reader, "1")
	rollBack := snapshot(t, rdb)
	invalidate(t, writer, "1")
	before := epoch(t, reader)
	rollBack()
	redistest.Eventually(t, "an answer", func() bool {
		op := &Op{Request: Request{Key: keyOf(reader, "1")}}
		reader.Do(nil, op)
		equal(t, "the old entry is served", op.Status == Hit, false)
		return op.Status == Absent
	})
	equal(t, "the epoch has grown", epoch(t, reader) > before, true)
}

func TestLossThatWasFoundStaysFoundWhenTheLogMovesOn(t *testing.T) {
	t.Parallel()
	for name, replayFails := range map[string]bool{"the node waits for others": false, "its own replay fails": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.StartReal(t)
			rdb, proxy := server.Client(t), redistest.NewProxy(t, server.Addr)
			node, other := open(t, proxy.Client(t)), open(t, rdb)
			store(t, other, "lost")
			rollBack := snapshot(t, rdb)
			invalidate(t, map[bool]Store{false: open(t, rdb), true: node}[replayFails], "lost")
			epoch(t, node)
			rollBack()

			proxy.Refuse(redistest.Sending("products:lost"))
			first := &Op{Request: Request{Key: keyOf(node, "2")}}
			node.Do(nil, first)
			equal(t, "the first read is answered", first.Err == nil, false)
			overflowLog(t, other)
			proxy.Heal()
			equal(t, "the entry", read(t, node, "lost", Peek).Status, Absent)
		})
	}
}

func TestGapNearTheTopKeepsNoRecordBehindItFromBeingSent(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	writer, listener := open(t, rdb), open(t, rdb)
	store(t, writer, "0")
	fork, rollBack := beat(t, listener, Position{}).Head, snapshot(t, rdb)
	for i := range 3 * firstDepth {
		invalidate(t, writer, fmt.Sprint(i))
	}
	for _, r := range beat(t, listener, fork).Records {
		r.Partition.Follow(r)
	}
	invalidate(t, writer, "unheard")
	epoch(t, listener)
	rollBack()
	op := &Op{Request: Request{Key: keyOf(listener, "any")}}
	listener.Do(nil, op)
	equal(t, "the listener's read", op.Err, errUnrepaired)
	equal(t, "the first entry that it can name", read(t, open(t, rdb), "0", Peek).Status, Absent)
}

func TestRecordHeardAfterAGapIsWitnessedToo(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	writer, listener := open(t, rdb), open(t, rdb)
	store(t, listener, "1")
	applied := beat(t, writer, Position{}).Head
	invalidate(t, writer, "heard", "unheard")
	rollBack := snapshot(t, rdb)
	invalidate(t, writer, "1")
	records := beat(t, writer, applied).Records
	for _, r := range []*Record{records[0], records[2]} {
		m, err := listener.Namespace().ParseMessage(r.text)
		must(t, err)
		listener.Namespace().Main.Heard(m.Records[0])
	}
	rollBack()
	equal(t, "the entry", read(t, listener, "1", Peek).Status, Absent)
}

func TestLostTagAndSecondDeleteAreSentAgain(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	s := open(t, rdb)
	store(t, s, "tagged", "lost")
	store(t, s, "kept", "other")
	store(t, s, "settling")
	rollBack := snapshot(t, rdb)
	raise(t, s, OneTag, "lost", 0)
	time.Sleep(2 * time.Millisecond) // a second delete spares what was begun in its own millisecond
	s.Invalidate(&Invalidation{Item: Item{keyOf(s, "settling").Target(), true}})
	rollBack()
	for text, want := range map[string]Status{"tagged": Absent, "settling": Absent, "kept": Hit} {
		equal(t, text, read(t, s, text, Peek).Status, want)
	}
}

func TestNodeThatFellBehindTheLogTurnsNothing(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	sleeper := open(t, rdb)
	invalidate(t, sleeper, "0")
	store(t, sleeper, "1")
	applied := beat(t, sleeper, Position{}).Head
	overflowLog(t, open(t, rdb))

	b := beat(t, sleeper, applied)
	equal(t, "the log is too short", b.Lost, true)
	equal(t, "epoch", b.Head.Epoch, applied.Epoch)
	equal(t, "the entry", read(t, sleeper, "1", Peek).Status, Hit)
	equal(t, "the state is within its limit", rdb.MemoryUsage(ctx, "tc:shop:{0}:state", 0).Val() < 2600<<10, true)
}

// The schedule:
//
//	new master: turns the epoch, then stores the entry
//	old master: takes the entry's invalidation
//	the writer: reaches the new master
func TestInvalidationThatAFormerMasterTookAfterTheTurnTurnsItAgain(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	writer, reader := open(t, rdb), open(t, rdb)
	epoch(t, writer)
	oldMaster := snapshot(t, rdb)
	must(t, rdb.FlushAll(ctx).Err())
	store(t, reader, "1")
	newMaster := snapshot(t, rdb)
	time.Sleep(10 * time.Millisecond)

	oldMaster()
	invalidate(t, writer, "1")
	newMaster()
	equal(t, "the entry", read(t, writer, "1", Peek).Status, Absent)
}

func TestMessageMakesAWitnessToo(t *testing.T) {
	t.Parallel()
	rdb := redistest.StartReal(t).Client(t)
	writer, listener := open(t, rdb), open(t, rdb)
	store(t, listener, "1")
	applied := beat(t, writer, Position{}).Head
	rollBack := snapshot(t, rdb)
	invalidate(t, writer, "1")
	m, err := listener.Namespace().ParseMessage(beat(t, writer, applied).Records[0].text)
	must(t, err)
	listener.Namespace().Main.Heard(m.Records[0])
	rollBack()
	equal(t, "the entry", read(t, listener, "1", Peek).Status, Absent)
}

func TestDamagedStateStartsANewEpoch(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client(t)
	s := open(t, rdb)
	const state = "tc:shop:{0}:state"
	for _, damage := range [][]any{{"del", state}, {"set", state, "text"}, {"hset", state, "head", "text"}} {
		store(t, s, "1")
		must(t, rdb.Do(ctx, damage...).Err())
		equal(t, fmt.Sprint("the entry after ", damage), read(t, s, "1", Peek).Status, Absent)
	}
}
