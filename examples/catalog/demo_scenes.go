package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// What is loaded just after a write is dropped again a second later. So a scene
// counts queries only for products and brands that no earlier scene has written.
var scenes = []scene{
	{"100 concurrent readers of a cold product", (*demo).stampede},
	{"300 lookups of a product that does not exist", (*demo).missingProduct},
	{"A flood of 1,000 unknown ids, with the guard built", (*demo).flood},
	{"A page of 20 products by id, 5 of them cached", (*demo).page},
	{"A category tree under one key, and then a database that fails", (*demo).categoryTree},
	{"Bestsellers are refreshed ahead, while the database stalls", (*demo).refreshAhead},
	{"A daily job that all nodes start at once", (*demo).dailyJob},
	{"A cart is written on one node and read at once on all", (*demo).cart},
	{"A price changes on node 1", (*demo).priceChange},
	{"A new product joins the listings of its brand", (*demo).listings},
	{"One order changes three products", (*demo).order},
	{"Outage drill: the link to Redis is cut", (*demo).outage},
	{"Where reads were answered", (*demo).hitsPerTier},
}

func costs(ctx context.Context, id, cents int64) func(*Shop) (bool, error) {
	return func(s *Shop) (bool, error) {
		p, err := s.Product(ctx, id)
		return p.Cents == cents, err
	}
}

func isMissing(ctx context.Context, s *Shop, id int64) (bool, error) {
	_, err := s.Product(ctx, id)
	if errors.Is(err, tiered.ErrNotFound) {
		return true, nil
	}
	return false, err
}

func (d *demo) stampede(ctx context.Context) error {
	defer d.inject(func() error { time.Sleep(50 * time.Millisecond); return nil })() // so that the readers overlap
	answers, err := d.together(100, func(_ int, s *Shop) (bool, error) { return costs(ctx, 42, 1042)(s) })
	d.expect("right answers", answers, 100)
	d.expectQueries("database queries", 1)
	return err
}

// The guard is not built yet, so it lets this id through.
func (d *demo) missingProduct(ctx context.Context) error {
	var answers int64
	for range 100 {
		missing, err := d.together(nodes, func(_ int, s *Shop) (bool, error) { return isMissing(ctx, s, 5000) })
		if err != nil {
			return err
		}
		answers += missing
	}
	d.expect("answered \"not found\"", answers, 100*nodes)
	d.expectQueries("database queries", 1)
	return nil
}

func (d *demo) flood(ctx context.Context) error {
	if err := d.shops[0].ids.Rebuild(ctx, d.shops[0].db.AllIDs(ctx)); err != nil {
		return err
	}
	d.queries.Store(0)
	var answers int64
	for first := int64(1_000_000); first < 1_001_000; first += 10 {
		missing, err := d.together(10, func(i int, s *Shop) (bool, error) { return isMissing(ctx, s, first+int64(i)) })
		if err != nil {
			return err
		}
		answers += missing
	}
	d.expect("answered \"not found\"", answers, 1000)
	d.expectBetween("database queries (1% may pass the guard)", d.queries.Load(), 0, 10)
	return nil
}

func (d *demo) page(ctx context.Context) error {
	var ids []int64
	for id := range int64(20) {
		ids = append(ids, 101+id)
	}
	if _, err := d.shops[0].Products(ctx, ids[:5]); err != nil {
		return err
	}
	d.queries.Store(0)
	page, err := d.shops[1].Products(ctx, ids)
	if err != nil {
		return err
	}
	d.expect("products on the page", int64(len(page)), 20)
	d.expectQueries("database queries for the other 15", 1)
	err = d.expectOnAllNodes("nodes that then have the same page", func(s *Shop) (bool, error) {
		again, err := s.Products(ctx, ids)
		return slices.Equal(again, page), err
	})
	d.expectQueries("further queries", 0)
	return err
}

func (c *Category) size() int64 {
	size := int64(1)
	for _, child := range c.Children {
		size += child.size()
	}
	return size
}

func (d *demo) categoryTree(ctx context.Context) error {
	tree, err := d.shops[0].Categories(ctx)
	if err != nil {
		return err
	}
	d.expect("categories in the tree", tree.size(), 6)
	d.expectQueries("database queries", 1)

	defer d.inject(func() error { return errors.New("the database is down") })()
	time.Sleep(2 * summaryAge)
	err = d.expectOnAllNodes("nodes that still have it after it expired", func(s *Shop) (bool, error) {
		stale, err := s.Categories(ctx)
		return err == nil && stale.size() == tree.size() && s.categories.Stats().StaleServed > 0, err
	})
	d.expectBetween("failed queries", d.queries.Load(), 1, nodes)
	return err
}

func (d *demo) refreshAhead(ctx context.Context) error {
	leads := func(id int64) func(*Shop) (bool, error) {
		return func(s *Shop) (bool, error) {
			ids, err := s.Bestsellers(ctx)
			return err == nil && ids[0] == id, err
		}
	}
	if _, err := d.shops[0].Bestsellers(ctx); err != nil {
		return err
	}
	// A sale of which the cache is not told.
	if err := d.shops[0].db.Order(ctx, []int64{900}, func(context.Context, int64, string) error { return nil }); err != nil {
		return err
	}
	stalled := make(chan struct{})
	resume := sync.OnceFunc(func() { close(stalled) })
	defer resume()
	defer d.inject(func() error { <-stalled; return nil })()
	d.queries.Store(0)

	_, err := d.awaitAllNodes(ctx, func(s *Shop) (bool, error) {
		_, err := s.Bestsellers(ctx)
		return d.queries.Load() > 0, err
	})
	if err != nil {
		return err
	}
	answers, err := d.together(100, func(_ int, s *Shop) (bool, error) { return leads(1)(s) })
	if err != nil {
		return err
	}
	d.expect("of 100 readers, answered during the refresh", answers, 100)
	d.expectQueries("refreshes running on all nodes", 1)
	resume()
	took, err := d.awaitAllNodes(ctx, leads(900))
	d.show("all nodes had the new list after", slices.Max(took[:]))
	return err
}

func (d *demo) dailyJob(ctx context.Context) error {
	now := time.Now()
	runs, err := d.together(nodes, func(_ int, s *Shop) (bool, error) { return s.WriteDailyReport(ctx, now) })
	d.expect("nodes that ran it", runs, 1)
	return err
}

func (d *demo) cart(ctx context.Context) error {
	const customer, writes = 7, 20
	var old int64
	for i := range writes {
		if err := d.shops[i%nodes].AddToCart(ctx, customer, int64(101+i)); err != nil {
			return err
		}
		behind, err := d.together(nodes, func(_ int, s *Shop) (bool, error) {
			cart, err := s.Cart(ctx, customer)
			return len(cart) != i+1, err
		})
		if err != nil {
			return err
		}
		old += behind
	}
	d.expect(fmt.Sprintf("old carts in %d reads, under WaitForPeers", writes*nodes), old, 0)
	return nil
}

func (d *demo) priceChange(ctx context.Context) error {
	if err := d.expectOnAllNodes("nodes that have the old price", costs(ctx, 42, 1042)); err != nil {
		return err
	}
	if err := d.shops[0].SetPrice(ctx, 42, 999); err != nil {
		return err
	}
	took, err := d.awaitAllNodes(ctx, costs(ctx, 42, 999))
	if err != nil {
		return err
	}
	for i, after := range took {
		d.show(fmt.Sprintf("node %d had read the new price after", i+1), after)
	}
	return nil
}

func (d *demo) listings(ctx context.Context) error {
	changed, other := []Listing{{"brand-3", 0}, {"brand-3", 1}}, Listing{"brand-4", 0}
	firstIDs := map[Listing]int64{}
	for _, l := range append(changed, other) {
		page, err := d.shops[1].Listing(ctx, l)
		if err != nil {
			return err
		}
		firstIDs[l] = page[0].ID
	}
	if err := d.shops[1].AddProduct(ctx, Product{ID: 2000, Name: "Bargain", Brand: "brand-3", Cents: 1, Stock: 1}); err != nil {
		return err
	}
	moved, err := d.together(len(changed), func(i int, _ *Shop) (bool, error) {
		page, err := d.shops[1].Listing(ctx, changed[i])
		return err == nil && page[0].ID != firstIDs[changed[i]], err
	})
	if err != nil {
		return err
	}
	d.expect("of the brand's 2 cached pages, renewed by one tag", moved, 2)
	d.queries.Store(0)
	_, err = d.shops[1].Listing(ctx, other)
	d.expectQueries("queries for another brand's page", 0)
	return err
}

func (d *demo) order(ctx context.Context) error {
	ids := []int64{205, 206, 207}
	haveStock := func(stock int64) func(*Shop) (bool, error) {
		return func(s *Shop) (bool, error) {
			products, err := s.Products(ctx, ids)
			return len(products) == len(ids) && !slices.ContainsFunc(products, func(p Product) bool { return p.Stock != stock }), err
		}
	}
	if err := d.expectOnAllNodes("nodes that have 100 of each in stock", haveStock(100)); err != nil {
		return err
	}
	if err := d.shops[2].Order(ctx, ids); err != nil {
		return err
	}
	took, err := d.awaitAllNodes(ctx, haveStock(99))
	d.show("all nodes had 99 of each after", slices.Max(took[:]))
	return err
}

func (d *demo) outage(ctx context.Context) error {
	const id, newPrice = 308, 555
	if err := d.expectOnAllNodes("nodes that have a product's old price", costs(ctx, id, 1308)); err != nil {
		return err
	}
	readOthers := func(what string) {
		answers, _ := d.together(150, func(i int, s *Shop) (bool, error) { return costs(ctx, int64(500+i), int64(1500+i))(s) })
		d.expect(what, 150-answers, 0)
	}
	d.relay.cut()
	readOthers("of 150 reads as it is cut, failed")
	if _, err := d.awaitAllNodes(ctx, func(s *Shop) (bool, error) { return s.node.Stats().OpenBreakers > 0, nil }); err != nil {
		return err
	}
	readOthers("of 150 reads with the breakers open, failed")
	if err := d.shops[0].SetPrice(ctx, id, newPrice); err != nil {
		return err
	}
	d.show("invalidations that a price change left pending", d.shops[0].node.Stats().PendingInvalidations)

	d.relay.restore()
	took, err := d.awaitAllNodes(ctx, func(s *Shop) (bool, error) {
		stats := s.node.Stats()
		return stats.OpenBreakers == 0 && stats.PendingInvalidations == 0, nil
	})
	if err != nil {
		return err
	}
	d.show("with the link restored, all had recovered after", slices.Max(took[:]))
	took, err = d.awaitAllNodes(ctx, costs(ctx, id, newPrice))
	d.show("and had the new price after a further", slices.Max(took[:]))
	return err
}

func (d *demo) hitsPerTier(context.Context) error {
	for i, s := range d.shops {
		stats := s.products.Stats()
		fmt.Fprintf(d.out, "  products on node %d: %d local hits, %d Redis hits, %d misses, of which the guard stopped %d\n",
			i+1, stats.LocalHits, stats.RedisHits, stats.Misses, stats.GuardRejections)
	}
	return nil
}
