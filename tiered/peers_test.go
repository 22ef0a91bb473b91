package tiered_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// strictNode has the default MaxStaleness, since writers may wait that long.
func strictNode(t *testing.T, rdb redis.UniversalClient, log *logBuffer) *tiered.Node {
	opts := log.options()
	opts.MaxStaleness = 0
	return newNode(t, rdb, opts)
}

func TestWaitForPeersLeavesNoOldValueOnAnyNode(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, newClient func() redis.UniversalClient) {
		var db database
		var nodes []*tiered.Node
		var caches []*rowCache
		for i := range 3 {
			nodes = append(nodes, strictNode(t, newClient(), &logBuffer{}))
			caches = append(caches, newCache(t, nodes[i], "rows", rowOptions{Tags: byParity, WaitForPeers: true}))
		}
		for round := range 12 {
			node, c := nodes[round%3], caches[round%3]
			target := []tiered.Target{c.Keys(1), c.Keys(1), c.All(), tiered.Tags("parity:1")}[round%4]
			must(t, node.Update(ctx, func(context.Context) error {
				for _, reader := range caches {
					version(t, reader, &db, 1)
				}
				db.write(1)
				return nil
			}, target))
			for _, reader := range caches {
				equal(t, "version", version(t, reader, &db, 1), round+2)
			}
		}
	})
}

// One of two nodes sets the option, and the reader hears no messages. Without
// the wait, it would serve the old value until its next heartbeat.
func TestWaitForPeersHoldsWhenNodesDisagreeOnIt(t *testing.T) {
	t.Parallel()
	for name, onWriter := range map[string]bool{"only the writer": true, "only the reader": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var db database
			var log logBuffer
			server := redistest.Start(t)
			link := redistest.NewProxy(t, server.Addr)
			link.Refuse(redistest.Subscribers)
			writer := newCache(t, strictNode(t, server.Client(t), &log), "rows", rowOptions{WaitForPeers: onWriter, DoubleDeleteDelay: tiered.Off})
			reader := newCache(t, strictNode(t, link.Client(t), &log), "rows", rowOptions{WaitForPeers: !onWriter})
			redistest.Eventually(t, "the disagreement is logged", func() bool { return log.count("WaitForPeers") == 1 })
			for want := 1; want < 5; want++ {
				equal(t, "version", version(t, reader, &db, 1), want)
				db.write(1)
				must(t, writer.Delete(ctx, 1))
			}
		})
	}
}

func TestWriterThatStopsWaitingForPeersGetsErrDeferred(t *testing.T) {
	t.Parallel()
	var db database
	c := newRows(t, redistest.Start(t).Client(t), rowOptions{WaitForPeers: true})
	ended, cancel := context.WithCancel(ctx)
	cancel()
	// A new namespace has writers wait out MaxStaleness, which is a minute here.
	err := c.Update(ended, 1, db.commit(1))
	equal(t, "is deferred", errors.Is(err, tiered.ErrDeferred), true)
	equal(t, "names the cause", errors.Is(err, context.Canceled), true)
	equal(t, "version", version(t, c, &db, 1), 2)
	equal(t, "version", version(t, c, &db, 1), 2)
	equal(t, "local hits", c.Stats().LocalHits, 1)
}

func TestClosedPeerDelaysNoWriter(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	opts := rowOptions{WaitForPeers: true}
	writer := newCache(t, strictNode(t, server.Client(t), &logBuffer{}), "rows", opts)
	lasting := calm()
	lasting.MaxStaleness = time.Hour
	peer := newNode(t, server.Client(t), lasting)
	newCache(t, peer, "rows", opts)
	must(t, peer.Close())

	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	must(t, writer.Delete(limited, 1))
}

func TestTagWriteWaitsForPeersOnlyIfATaggedCacheDoes(t *testing.T) {
	t.Parallel()
	node := newNode(t, redistest.Start(t).Client(t), calm())
	ended, cancel := context.WithCancel(ctx)
	cancel()
	newCache(t, node, "carts", rowOptions{WaitForPeers: true})
	newCache(t, node, "listings", rowOptions{Tags: byParity})
	must(t, node.Delete(ended, tiered.Tags("parity:1")))
	newCache(t, node, "stock", rowOptions{Tags: byParity, WaitForPeers: true})
	equal(t, "is deferred", errors.Is(node.Delete(ended, tiered.Tags("parity:1")), tiered.ErrDeferred), true)
}
