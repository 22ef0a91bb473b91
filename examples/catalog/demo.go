package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/tiered"
)

const (
	nodes      = 3
	summaryAge = 500 * time.Millisecond
	// Only a scene that has gone wrong takes this long.
	sceneTimeout = 2 * time.Minute
)

// demo is three nodes on one database and one Redis.
type demo struct {
	out   io.Writer
	shops []*Shop
	relay *relay
	wrong int

	queries atomic.Int64
	fault   atomic.Pointer[func() error] // if set, it runs before each query
}

type scene struct {
	title string
	play  func(*demo, context.Context) error
}

func runDemo(ctx context.Context, out io.Writer) (err error) {
	d := &demo{out: out}
	dir, err := os.MkdirTemp("", "catalog")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := openSQLite(ctx, filepath.Join(dir, "catalog.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	db.beforeQuery = d.beforeQuery

	direct, stopRedis, err := findRedis()
	if err != nil {
		return err
	}
	defer stopRedis()
	if d.relay, err = startRelay(direct.Network, direct.Addr); err != nil {
		return err
	}
	defer d.relay.Close()
	relayed := *direct
	relayed.Network, relayed.Addr = "tcp", d.relay.Addr().String()

	config := Config{
		Namespace:  "catalog-demo-" + rand.Text(), // each run has a new database
		SummaryAge: summaryAge,
		// A node that takes a busy machine for a failed Redis asks the database,
		// which is safe but spoils the counts. So these are above the defaults.
		Node: tiered.NodeOptions{RedisTimeout: 10 * time.Second, MaxStaleness: 3 * time.Second, Logger: slog.New(slog.DiscardHandler)},
	}
	rdb := redis.NewClient(direct)
	defer rdb.Close()
	if err := rdb.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("no Redis at %s (unset REDIS_URL to use an embedded one): %w", direct.Addr, err)
	}
	defer func() { err = errors.Join(err, removeKeys(rdb, config.Namespace)) }()

	for range nodes {
		options := relayed
		rdb := redis.NewClient(&options)
		defer rdb.Close()
		shop, err := NewShop(db, rdb, config)
		if err != nil {
			return err
		}
		defer withinShutdownTime(shop.Shutdown) //nolint:errcheck // its keys are removed next
		d.shops = append(d.shops, shop)
	}
	fmt.Fprintf(out, "%d nodes, one SQLite database, Redis at %s\n", nodes, direct.Addr)
	return d.play(ctx, scenes)
}

func (d *demo) play(ctx context.Context, scenes []scene) error {
	for _, s := range scenes {
		fmt.Fprintf(d.out, "\n%s\n", s.title)
		d.queries.Store(0)
		ctx, cancel := context.WithTimeout(ctx, sceneTimeout)
		err := s.play(d, ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", s.title, err)
		}
	}
	if d.wrong > 0 {
		return fmt.Errorf("wrong counts: %d", d.wrong)
	}
	fmt.Fprintln(d.out, "\nEvery count is as promised.")
	return nil
}

// removeKeys deletes what this run has stored, and nothing else.
func removeKeys(rdb *redis.Client, namespace string) error {
	ctx := context.Background()
	keys := rdb.Scan(ctx, 0, "tc:*"+namespace+"*", 1000).Iterator()
	ours := slices.Collect(keys.Vals(ctx))
	if len(ours) == 0 {
		return keys.Err()
	}
	return errors.Join(keys.Err(), rdb.Del(ctx, ours...).Err())
}

func (d *demo) beforeQuery() error {
	d.queries.Add(1)
	if fault := d.fault.Load(); fault != nil {
		return (*fault)()
	}
	return nil
}

// inject makes each query call fault first, until the result is called.
func (d *demo) inject(fault func() error) (remove func()) {
	d.fault.Store(&fault)
	return func() { d.fault.Store(nil) }
}

func (d *demo) show(what string, value any) { fmt.Fprintf(d.out, "  %-52s %8v\n", what, value) }

func (d *demo) expect(what string, got, want int64) { d.expectBetween(what, got, want, want) }

func (d *demo) expectBetween(what string, got, least, most int64) {
	d.show(what, got)
	if got < least || got > most {
		d.wrong++
		fmt.Fprintf(d.out, "  WRONG: that should be from %d to %d\n", least, most)
	}
}

// expectQueries checks the number of queries since the scene began or it was last called.
func (d *demo) expectQueries(what string, want int64) { d.expect(what, d.queries.Swap(0), want) }

// together makes calls at once, dealt among the nodes, and counts those that return true.
func (d *demo) together(calls int, call func(i int, s *Shop) (bool, error)) (int64, error) {
	var group errgroup.Group
	var count atomic.Int64
	for i := range calls {
		group.Go(func() error {
			ok, err := call(i, d.shops[i%nodes])
			if ok {
				count.Add(1)
			}
			return err
		})
	}
	err := group.Wait()
	return count.Load(), err
}

// expectOnAllNodes asks each node once.
func (d *demo) expectOnAllNodes(what string, holds func(*Shop) (bool, error)) error {
	count, err := d.together(nodes, func(_ int, s *Shop) (bool, error) { return holds(s) })
	if err == nil {
		d.expect(what, count, nodes)
	}
	return err
}

// awaitAllNodes returns how long it took until the condition held on each node.
func (d *demo) awaitAllNodes(ctx context.Context, holds func(*Shop) (bool, error)) (took [nodes]time.Duration, err error) {
	began := time.Now()
	_, err = d.together(nodes, func(i int, s *Shop) (bool, error) {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Microsecond) {
			if ok, err := holds(s); ok || err != nil {
				took[i] = time.Since(began).Round(10 * time.Microsecond)
				return ok, err
			}
		}
		return false, fmt.Errorf("waiting for node %d: %w", i+1, ctx.Err())
	})
	return took, err
}
