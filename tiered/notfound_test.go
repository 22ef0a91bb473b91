package tiered_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestMissingRowMatchesTheLoadersOwnErrorEverywhere(t *testing.T) {
	t.Parallel()
	errDriver, errNoUser := fmt.Errorf("driver: %w", sql.ErrNoRows), errors.New("no user")
	errOther := fmt.Errorf("no team: %w", sql.ErrNoRows)
	a, b := newPair(t, rowOptions{})
	load := func(_ context.Context, id int) (row, error) {
		return row{}, fmt.Errorf("row %d: %w", id, errors.Join(errNoUser, errDriver))
	}
	for i, c := range []*rowCache{a, a, b} {
		err := errorOf(c.Get(ctx, 1, load))
		for target, want := range map[error]bool{tiered.ErrNotFound: true, sql.ErrNoRows: true, errDriver: true, errNoUser: true, errOther: false} {
			equal(t, fmt.Sprintf("read %d matches %q", i, target), errors.Is(err, target), want)
		}
	}
	equal(t, "loads", a.Stats().Loads+b.Stats().Loads, 1)

	must(t, errorOf(a.GetMany(ctx, []int{-1}, (&database{}).loadMany)))
	equal(t, "a row that a batch left out matches the driver's error", errors.Is(errorOf(b.Get(ctx, -1, load)), errDriver), true)
}

func TestAnyErrorOfABatchLoaderIsAFailureOfItsCallerAlone(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		var db database
		c := newCache(t, node, "rows", rowOptions{})
		g := newGate(t)
		batch := start(func() (map[int]row, error) {
			return c.GetMany(ctx, []int{1, 2, -1}, func(ctx context.Context, _ []int) (map[int]row, error) {
				g.pass()
				return nil, errorOf(c.Get(ctx, -2, db.load))
			})
		})
		g.await(t)
		joiner := joinGet(t, c, 1, db.load)
		g.open()
		equal(t, "the batch's error", errors.Is(receive(t, batch).err, sql.ErrNoRows), true)
		equal(t, "the read that had joined", versionFrom(t, joiner), 1)
		equal(t, "a later read", version(t, c, &db, 2), 1)
	})
}

func TestBatchLoaderMaySpellAKeyInItsOwnWay(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, node *tiered.Node) {
		c := newCache(t, node, "days", tiered.Options[time.Time, int]{})
		day := time.Date(2024, 2, 29, 0, 0, 0, 0, time.FixedZone("", 9*3600))
		found, err := c.GetMany(ctx, []time.Time{day, day.Add(time.Hour)}, func(context.Context, []time.Time) (map[time.Time]int, error) {
			return map[time.Time]int{day.UTC(): 7}, nil
		})
		must(t, err)
		equal(t, "rows", len(found), 1)
		equal(t, "the row", found[day], 7)
		equal(t, "the other is cached as missing", errors.Is(errorOf(c.Get(ctx, day.Add(time.Hour), constant[time.Time](1))), tiered.ErrNotFound), true)
	})
}

func TestNoAbsenceIsCachedFromABatchWithKeysThatWereNotAskedFor(t *testing.T) {
	t.Parallel()
	var log logBuffer
	c := newCache(t, newNode(t, redistest.Start(t).Client(t), log.options()), "codes", tiered.Options[string, int]{})
	found, err := c.GetMany(ctx, []string{"AB", "CD", "ef"}, func(_ context.Context, codes []string) (map[string]int, error) {
		return map[string]int{strings.ToLower("AB"): 1, "ef": 3}, nil
	})
	must(t, err)
	equal(t, "rows", fmt.Sprint(found), "map[ef:3]")
	got, err := c.Get(ctx, "AB", constant[string](1))
	must(t, err)
	equal(t, "the row in another spelling", got, 1)
	got, _, _ = c.GetIfPresent(ctx, "ef")
	equal(t, "the row that was found is cached", got, 3)
	equal(t, "log lines", log.count("not asked for"), 1)
}

func TestValueThatTheCodecRefusesIsReturnedUncachedAndUnshared(t *testing.T) {
	t.Parallel()
	type link struct{ Next *link }
	var log logBuffer
	c := newCache(t, newNode(t, redistest.Start(t).Client(t), log.options()), "links", tiered.Options[int, *link]{})
	load := func(context.Context, int) (*link, error) {
		cycle := &link{}
		cycle.Next = cycle
		return cycle, nil
	}
	g := newGate(t)
	leader := start(func() (*link, error) { return c.Get(ctx, 1, gated(g, load)) })
	g.await(t)
	w := &waiting{Context: ctx, begun: make(chan struct{})}
	joiner := start(func() (*link, error) { return c.Get(w, 1, load) })
	receive(t, w.begun)
	g.open()
	first, second := receive(t, leader), receive(t, joiner)
	must(t, errors.Join(first.err, second.err))
	equal(t, "each has a cycle of its own", first.value.Next == first.value && second.value.Next == second.value && first.value != second.value, true)
	_, present, _ := c.GetIfPresent(ctx, 1)
	equal(t, "is cached", present, false)
	equal(t, "count", c.Stats().Uncacheable, 2)
	equal(t, "log lines", log.count("cyclic"), 1)
}

func TestBatchFailureInsideALoaderIsNotCachedAsMissing(t *testing.T) {
	t.Parallel()
	var db database
	node := newNode(t, redistest.Start(t).Client(t), calm())
	outer, inner := newCache(t, node, "outer", pageOptions{}), newCache(t, node, "inner", rowOptions{})
	_, err := outer.Get(ctx, 1, func(ctx context.Context, _ int) (string, error) {
		return "page", errorOf(inner.GetMany(ctx, []int{1, -1}, func(context.Context, []int) (map[int]row, error) {
			return nil, errorOf(db.read(-1))
		}))
	})
	equal(t, "the batch's failure is cached as not found", errors.Is(err, tiered.ErrNotFound), false)
}

type noSuchRowError struct{ table string }

func (e *noSuchRowError) Error() string { return "no row in " + e.table }

func isNoSuchRow(err error) bool {
	_, ok := errors.AsType[*noSuchRowError](err)
	return ok
}

func TestIsNotFoundHoldsForTheCallersErrorOnEveryNode(t *testing.T) {
	t.Parallel()
	a, b := newPair(t, rowOptions{IsNotFound: isNoSuchRow})
	loads := 0
	for _, c := range []*rowCache{a, a, b} {
		_, err := c.Get(ctx, 1, func(context.Context, int) (row, error) {
			loads++
			return row{}, fmt.Errorf("query: %w", &noSuchRowError{"rows"})
		})
		equal(t, "its text", err.Error(), "tiercache: not found")
		_, isOther := errors.AsType[*tiered.PanicError](err)
		equal(t, "what the error is", [3]bool{isNoSuchRow(err), errors.Is(err, tiered.ErrNotFound), isOther}, [3]bool{true, true, false})
	}
	equal(t, "loads", loads, 1)
}
