package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/remote/lock"
	"github.com/tiercache/tiercache/tiered"
)

// Config has what differs between the service and the demo.
type Config struct {
	Namespace string
	Node      tiered.NodeOptions
	// SummaryAge is how old the category tree and the bestsellers get before they are reloaded.
	SummaryAge time.Duration
}

// Shop is one node of the catalog: the database behind five caches.
type Shop struct {
	db     *Database
	node   *tiered.Node
	locker *lock.Locker
	ids    *bloom.Filter[int64]

	products    *tiered.Cache[int64, Product]
	productByID *tiered.Batcher[int64, Product]
	listings    *tiered.Cache[Listing, []int64]
	categories  *tiered.Cache[int64, *Category]
	bestsellers *tiered.Cache[int, []int64]
	carts       *tiered.Cache[int64, []int64]
}

// NewShop succeeds even while Redis is down.
func NewShop(db *Database, rdb redis.UniversalClient, config Config) (*Shop, error) {
	s := &Shop{db: db}
	var err error
	s.ids, err = bloom.New[int64](rdb, config.Namespace+"-product-ids", bloom.Options{Capacity: 10_000, Timeout: config.Node.RedisTimeout})
	if err != nil {
		return nil, err
	}
	if s.node, err = tiered.NewNode(rdb, config.Namespace, config.Node); err != nil {
		return nil, err
	}
	if err = s.addCaches(config); err == nil {
		s.locker, err = lock.New(rdb, config.Namespace, lock.Options{})
	}
	if err != nil {
		return nil, errors.Join(err, s.node.Close())
	}
	return s, nil
}

func (s *Shop) addCaches(config Config) error {
	var errs [5]error
	s.products, errs[0] = tiered.New(s.node, "products", tiered.Options[int64, Product]{
		Guard: s.ids, // ids that never existed do not reach the database
	})
	s.listings, errs[1] = tiered.New(s.node, "listings", tiered.Options[Listing, []int64]{
		Tags: func(l Listing, _ []int64) []string { return []string{brandTag(l.Brand)} },
	})
	s.categories, errs[2] = tiered.New(s.node, "categories", tiered.Options[int64, *Category]{
		TTL:          config.SummaryAge,
		StaleIfError: time.Hour, // an old menu is better than none
	})
	s.bestsellers, errs[3] = tiered.New(s.node, "bestsellers", tiered.Options[int, []int64]{
		TTL:          tiered.Off,
		RefreshAfter: config.SummaryAge, // nobody waits for the slow query twice
	})
	s.carts, errs[4] = tiered.New(s.node, "carts", tiered.Options[int64, []int64]{
		WaitForPeers: true, // a customer's next request may go to any node
	})
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	s.productByID = s.products.Batched(s.loadProducts())
	return nil
}

func (s *Shop) loadProducts() func(context.Context, []int64) (map[int64]Product, error) {
	return tiered.Rows(s.db.Products, func(p Product) int64 { return p.ID })
}

// Shutdown gives invalidations that Redis has yet to take until ctx ends.
func (s *Shop) Shutdown(ctx context.Context) error {
	return errors.Join(s.locker.Close(), s.node.Shutdown(ctx))
}

// Product shares its query with the other requests that miss at the same time.
func (s *Shop) Product(ctx context.Context, id int64) (Product, error) {
	return s.productByID.Get(ctx, id)
}

// Products returns those that exist, in the order of ids, from one query at most.
func (s *Shop) Products(ctx context.Context, ids []int64) ([]Product, error) {
	found, err := s.products.GetMany(ctx, ids, s.loadProducts())
	if err != nil {
		return nil, err
	}
	page := make([]Product, 0, len(ids))
	for _, id := range ids {
		if p, ok := found[id]; ok {
			page = append(page, p)
		}
	}
	return page, nil
}

// Listing caches ids only, so each product is stored and invalidated in one place.
func (s *Shop) Listing(ctx context.Context, l Listing) ([]Product, error) {
	ids, err := s.listings.Get(ctx, l, s.db.Listing)
	if err != nil {
		return nil, err
	}
	return s.Products(ctx, ids)
}

func (s *Shop) Categories(ctx context.Context) (*Category, error) {
	const root = 1
	return s.categories.Get(ctx, root, s.db.CategoryTree)
}

func (s *Shop) Bestsellers(ctx context.Context) ([]int64, error) {
	const count = 10
	return s.bestsellers.Get(ctx, count, s.db.Bestsellers)
}

func (s *Shop) Cart(ctx context.Context, customer int64) ([]Product, error) {
	ids, err := s.carts.Get(ctx, customer, s.db.Cart)
	if err != nil {
		return nil, err
	}
	return s.Products(ctx, ids)
}

// AddProduct also drops a cached "not found", and tells the guard of the new id.
func (s *Shop) AddProduct(ctx context.Context, p Product) error {
	commit := func(ctx context.Context) error { return s.db.AddProduct(ctx, p) }
	return s.node.Update(ctx, commit, s.products.Keys(p.ID), tiered.Tags(brandTag(p.Brand)))
}

func (s *Shop) SetPrice(ctx context.Context, id, cents int64) error {
	return s.node.Update(ctx, func(ctx context.Context) error { return s.db.SetPrice(ctx, id, cents, s.invalidate) })
}

func (s *Shop) Order(ctx context.Context, ids []int64) error {
	return s.node.Update(ctx, func(ctx context.Context) error { return s.db.Order(ctx, ids, s.invalidate) })
}

// invalidate joins a product, and every page of its brand, to the write that ctx belongs to.
func (s *Shop) invalidate(ctx context.Context, id int64, brand string) error {
	return s.node.Delete(ctx, s.products.Keys(id), tiered.Tags(brandTag(brand)))
}

func (s *Shop) AddToCart(ctx context.Context, customer, product int64) error {
	if _, err := s.Product(ctx, product); err != nil {
		return err
	}
	err := s.carts.Update(ctx, customer, func(ctx context.Context) error { return s.db.AddToCart(ctx, customer, product) })
	if errors.Is(err, tiered.ErrDeferred) {
		return nil // the row is written, and the node keeps trying to tell the others
	}
	return err
}

// KeepGuardBuilt rebuilds the filter of ids whenever that is needed, until ctx ends. Every node runs it.
func (s *Shop) KeepGuardBuilt(ctx context.Context) { s.ids.KeepBuilt(ctx, s.db.AllIDs) }

// WriteDailyReport is called by every node, and reports whether this one did the work.
func (s *Shop) WriteDailyReport(ctx context.Context, now time.Time) (ran bool, err error) {
	day := now.UTC().Format(time.DateOnly)
	return s.locker.Once(ctx, "report:"+day, 48*time.Hour, func(ctx context.Context) error { return s.db.WriteReport(ctx, day) })
}

func brandTag(brand string) string { return "brand:" + brand }
