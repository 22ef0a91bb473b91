package avalanche_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// rewindable is a Redis that loses, in crash, whatever was written after mark.
type rewindable struct {
	client      func() redis.UniversalClient
	mark, crash func()
}

func TestAnOldSnapshotCostsOnlyWhatWasLost(t *testing.T) {
	t.Parallel()
	s := redistest.StartReal(t)
	testRollback(t, rewindable{
		client: func() redis.UniversalClient { return s.Client(t) },
		mark:   func() { must(t, s.Client(t).Save(ctx).Err()) },
		crash:  s.Restart,
	})
}

func TestASentinelFailoverCostsOnlyWhatWasLost(t *testing.T) {
	long(t)
	t.Parallel()
	s := redistest.StartSentinel(t)
	testRollback(t, rewindable{func() redis.UniversalClient { return s.Client(t) }, s.DetachReplica, s.Failover})
}

func TestAClusterFailoverCostsOnlyWhatWasLost(t *testing.T) {
	long(t)
	t.Parallel()
	c := redistest.StartCluster(t, 1)
	master := c.Masters()[0]
	testRollback(t, rewindable{
		client: func() redis.UniversalClient { return c.Client(t) },
		mark:   func() { c.DetachReplicas(master) },
		crash:  func() { c.Failover(master) },
	})
}

// loss is one way to lose invalidations. Each has its own namespace, so that one crash serves all.
type loss struct {
	name                   string
	secondOnly, writerGone bool

	db             *table
	writer, reader *node
	readAtOnce     outcome
}

func testRollback(t *testing.T, r rewindable) {
	// Rows 0 to 39 are invalidated by key, and 40 to 79 by tag. A read replaces what
	// it finds old, so half of each kind is left for a node that knows of no write.
	changed, rest := span(0, 80), span(80, 680)
	early, late := slices.Concat(span(0, 20), span(40, 60)), slices.Concat(span(20, 40), span(60, 80))
	change := func(l *loss) {
		l.db.write(changed...)
		l.writer.invalidate(l.writer.rows.Keys(span(0, 20)...), tiered.Tags(tagOf(40), tagOf(60)))
		l.writer.invalidate(l.writer.rows.Keys(span(20, 40)...))
		l.writer.invalidate(tiered.Tags(tagOf(50), tagOf(70)))
	}
	losses := []*loss{
		{name: "keys and tags"},
		{name: "only second deletes", secondOnly: true},
		{name: "the writer is gone", writerGone: true},
	}
	// Each other row has a tag of its own. Now and then a tag shares its local slot with a lost one, which costs its rows a read of Redis.
	tags := options{Tags: func(id, _ int) []string {
		if id >= len(changed) {
			return []string{fmt.Sprint("row ", id)}
		}
		return []string{tagOf(id)}
	}}
	var nodes []*node
	for _, l := range losses {
		l.db = newTable(t, l.name, tags, r.client)
		l.writer, l.reader = l.db.join(), l.db.join()
		nodes = append(nodes, l.writer, l.reader)
		l.db.warm(slices.Concat(changed, rest), l.reader)
	}

	for _, l := range losses {
		if l.secondOnly {
			change(l)
		}
	}
	r.mark()
	for _, l := range losses {
		if !l.secondOnly {
			change(l)
		}
	}
	pause(settlingTime) // a second delete that came after the crash would hide the loss
	awaitHealthy(nodes...)
	for _, l := range losses {
		if l.writerGone {
			l.writer.leave()
		}
	}
	r.crash()

	for _, l := range losses {
		l.readAtOnce = l.reader.read(early) // without waiting for a heartbeat
	}
	for _, l := range losses {
		awaitHealthy(l.reader)
		local := l.reader.read(rest)
		newcomer := l.db.observer()
		lost, kept := newcomer.read(late), newcomer.read(rest)
		old := l.reader.read(changed).old
		if !l.writerGone {
			old += l.writer.read(changed).old
		}
		t.Run(l.name, func(t *testing.T) {
			atMost(t, "old rows on the reader, straight after the crash", l.readAtOnce.old, 0)
			atMost(t, "old rows on a new node", lost.old, 0)
			atMost(t, "old rows on the nodes that knew", old, 0)
			underOnePercent(t, "other rows gone from the local tier", len(rest)-local.local, len(rest))
			// The reader has put back those that it loaded.
			underOnePercent(t, "other rows gone from Redis", local.loaded+kept.loaded, len(rest))
		})
	}
}
