package tiered_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/tiered"
)

func uncommitted(_ context.Context, id int) (row, error) { return row{ID: id, Version: 99}, nil }

func TestReadsInATransactionAreNeitherSharedNorStored(t *testing.T) {
	t.Parallel()
	for name, target := range map[string]func(*rowCache) tiered.Target{
		"key":   func(c *rowCache) tiered.Target { return c.Keys(1) },
		"cache": (*rowCache).All,
		"tag":   func(*rowCache) tiered.Target { return tiered.Tags(byParity(1, row{})...) },
	} {
		for _, writer := range []string{"node", "publisher"} {
			t.Run(name+" by a "+writer, func(t *testing.T) {
				t.Parallel()
				var db database
				server := redistest.Start(t)
				opts := rowOptions{Tags: byParity, DoubleDeleteDelay: time.Hour, StaleIfError: time.Hour}
				node := newNode(t, server.Client(t), calm())
				c, peer := newCache(t, node, "rows", opts), newRows(t, server.Client(t), opts)
				update := node.Update
				if writer == "publisher" {
					publisher, err := invalidate.NewPublisher(server.Client(t), "test", invalidate.Options{RedisTimeout: patience})
					must(t, err)
					defer publisher.Close()
					update = publisher.Update
				}
				rolledBack := errors.New("rolled back")
				equal(t, "Update's error", update(ctx, func(tx context.Context) error {
					equal(t, "another request's read", version(t, c, &db, 1), 1)
					for _, id := range []int{1, 2} { // 2 is not cached, and only the cache's target names it
						got, err := c.Get(tx, id, uncommitted)
						must(t, err)
						equal(t, "the transaction's read", got.Version, 99)
						equal(t, "a peer's read", version(t, peer, &db, id), 1)
						equal(t, "another request's read", version(t, c, &db, id), 1)
					}
					rows, err := c.GetMany(tx, []int{1, 3}, func(context.Context, []int) (map[int]row, error) {
						return map[int]row{1: {Version: 98}}, nil
					})
					must(t, err)
					equal(t, "the batch's row", rows[1].Version, 98)
					equal(t, "the row that the transaction has deleted", version(t, peer, &db, 3), 1)

					_, present, err := c.GetIfPresent(tx, 1)
					must(t, err)
					equal(t, "the named key is present", present, false)
					_, err = c.Get(tx, 1, func(context.Context, int) (row, error) { return row{}, rolledBack })
					return err
				}, target(c)), rolledBack)
			})
		}
	}
}

func TestTransactionReadsWhatItDoesNotNameFromTheCache(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{})
		version(t, c, &db, 2)
		var ended context.Context
		must(t, c.Update(ctx, 1, func(tx context.Context) error {
			ended = tx
			return errorOf(c.Get(tx, 2, db.load))
		}))
		equal(t, "queries", db.queries.Load(), 1)
		must(t, errorOf(c.Get(ended, 3, db.load)))
		equal(t, "a read after the transaction is stored", cached(t, c, 3), 1)
	})
}

// The other loader stands for one that waits for the transaction's row lock.
func TestTransactionWaitsForNoOtherLoad(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{MaxLoads: 1})
		g := newGate(t)
		other := startGet(c, 2, gated(g, db.load))
		g.await(t)
		must(t, c.Update(ctx, 1, func(tx context.Context) error {
			got, err := c.Get(tx, 2, uncommitted)
			equal(t, "the transaction's read", got.Version, 99)
			return err
		}))
		g.open()
		equal(t, "the other read", versionFrom(t, other), 1)
		equal(t, "what it stored", cached(t, c, 2), 1)
	})
}

func TestTransactionReadsWhatANestedWriteNamesFromTheLoader(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"Update", "Delete"} {
		t.Run(how, func(t *testing.T) {
			var db database
			c := newCache(t, newNode(t, redistest.Start(t).Client(t), calm()), "rows", rowOptions{})
			must(t, c.Update(ctx, 1, func(tx context.Context) error {
				if how == "Update" {
					must(t, c.Update(tx, 2, func(context.Context) error { return nil })) // writes version 99, uncommitted
				} else {
					must(t, c.Delete(tx, 2))
				}
				version(t, c, &db, 2) // another request
				got, err := c.Get(tx, 2, uncommitted)
				equal(t, "the transaction's read of its own write", got.Version, 99)
				return err
			}))
		})
	}
}

type secretive struct {
	Version   int
	Tenant    string        `msgpack:"-"`
	ExpiresIn time.Duration `msgpack:"-"`
}

func TestTransactionNamesATagFromAFieldThatIsNotStored(t *testing.T) {
	t.Parallel()
	node := newNode(t, redistest.Start(t).Client(t), calm())
	c := newCache(t, node, "rows", tiered.Options[int, secretive]{Tags: func(_ int, v secretive) []string { return []string{"tenant:" + v.Tenant} }})
	at := func(version int) func(context.Context, int) (secretive, error) {
		return func(context.Context, int) (secretive, error) { return secretive{Version: version, Tenant: "ann"}, nil }
	}
	must(t, node.Update(ctx, func(tx context.Context) error {
		must(t, errorOf(c.Get(ctx, 1, at(1)))) // another request
		got, err := c.Get(tx, 1, at(99))
		equal(t, "the transaction's read", got.Version, 99)
		return err
	}, tiered.Tags("tenant:ann")))
}

func TestWritesUnderATransactionStoreNothingAndAreRepeatedAfterIt(t *testing.T) {
	t.Parallel()
	var db database
	c, peer := newPair(t, rowOptions{DoubleDeleteDelay: tiered.Off})
	must(t, c.Update(ctx, 1, func(tx context.Context) error {
		must(t, errors.Join(c.Set(tx, 2, row{Version: 99}), c.Delete(tx, 3)))
		equal(t, "a peer's reads before the commit", version(t, peer, &db, 2)+version(t, peer, &db, 3), 2)
		db.write(2, 3)
		return nil
	}))
	equal(t, "the writer's reads", version(t, c, &db, 2)+version(t, c, &db, 3), 4)
	eventuallyVersion(t, peer, &db, 2, 2)
}

func TestWriteThatJoinsIsHeldForAsLongAsTheTransactionRuns(t *testing.T) {
	for name, join := range map[string]func(context.Context, *rowCache) error{
		"Delete": func(ctx context.Context, c *rowCache) error { return c.Delete(ctx, 1) },
		"Clear":  func(ctx context.Context, c *rowCache) error { return c.Clear(ctx) },
		"Set":    func(ctx context.Context, c *rowCache) error { return c.Set(ctx, 1, row{Version: 9}) },
		"Update": func(ctx context.Context, c *rowCache) error {
			return c.Update(ctx, 1, func(context.Context) error { return nil })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var db database
			node := newNode(t, nil, calm())
			c := newCache(t, node, "rows", rowOptions{})
			must(t, node.Update(ctx, func(inside context.Context) error {
				must(t, join(inside, c))
				time.Sleep(time.Minute + time.Millisecond)
				equal(t, "another request's read", version(t, c, &db, 1), 1)
				db.write(1)
				time.Sleep(time.Second) // as after a commit whose writer stalls
				equal(t, "a delay after the commit, with "+name, version(t, c, &db, 1), 2)
				db.write(1)
				return nil
			}))
			equal(t, "after the transaction", version(t, c, &db, 1), 3)
		})
	}
}

func TestOutageAbortsNoTransactionAndItsEndReportsThePeers(t *testing.T) {
	t.Parallel()
	node, proxy := impatient(t, redistest.Start(t), nil)
	plain, strict := newCache(t, node, "plain", rowOptions{}), newCache(t, node, "strict", rowOptions{WaitForPeers: true})
	proxy.Refuse(redistest.All)
	for c, deferred := range map[*rowCache]bool{plain: false, strict: true} {
		err := node.Update(ctx, func(ctx context.Context) error {
			must(t, c.Delete(ctx, 1))
			return nil
		})
		equal(t, "the Update is deferred", errors.Is(err, tiered.ErrDeferred), deferred)
	}
}

func TestNestedUpdateThatOutlivesTheOuterOneIsStillATransaction(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c, g := newCache(t, node, "rows", rowOptions{DoubleDeleteDelay: tiered.Off}), newGate(t)
		var inner <-chan outcome[int]
		must(t, node.Update(ctx, func(outer context.Context) error {
			inner = start(func() (seen int, err error) {
				err = node.Update(outer, func(inside context.Context) error {
					g.pass()
					err := errors.Join(c.Set(inside, 1, row{Version: 9}), c.Delete(inside, 2))
					seen = cached(t, c, 1)
					_, _ = c.Get(ctx, 2, db.load)
					db.write(2)
					return err
				})
				return seen, err
			})
			g.await(t)
			return nil
		}))
		g.open()
		equal(t, "the uncommitted row, and the error", receive(t, inner), outcome[int]{})
		equal(t, "the row that joined", version(t, c, &db, 2), 2)
	})
}

func TestShutdownTakesTheWritesThatJoinAnUpdateWhichItWaitsFor(t *testing.T) {
	t.Parallel()
	var db database
	server := redistest.Start(t)
	node, peer := newNode(t, server.Client(t), calm()), newRows(t, server.Client(t), rowOptions{})
	c := newCache(t, node, "rows", rowOptions{})
	version(t, peer, &db, 1)
	var shutdown <-chan outcome[bool]
	must(t, node.Update(ctx, func(inside context.Context) error {
		shutdown = start(func() (bool, error) { return true, node.Shutdown(ctx) })
		redistest.Eventually(t, "other writes to be refused", func() bool { return errors.Is(node.Delete(ctx), tiered.ErrClosed) })
		db.write(1)
		return c.Delete(inside, 1)
	}))
	must(t, receive(t, shutdown).err)
	eventuallyVersion(t, peer, &db, 1, 2)
}
