package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"
)

// Product is a row of the catalog. Its brand never changes.
type Product struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	Brand string `json:"brand"`
	Cents int64  `json:"cents"`
	Stock int64  `json:"stock"`
}

// Category is a tree.
type Category struct {
	Name     string      `json:"name"`
	Children []*Category `json:"children,omitempty"`
}

// Listing names one page, counted from 0, of a brand's products in stock, cheapest first.
type Listing struct {
	Brand string
	Page  int
}

const pageSize = 20

var (
	errOutOfStock = errors.New("out of stock")
	errExists     = errors.New("a product has that id already")
)

//go:embed schema.sql
var schema string

// Database is plain SQL. It knows nothing of the cache.
type Database struct {
	pool *sql.DB
	// beforeQuery lets the demo count, stall and fail queries.
	beforeQuery func() error
}

func openSQLite(ctx context.Context, path string) (*Database, error) {
	pool, err := sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(10000)")
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(1)
	return createTables(ctx, pool, schema)
}

func openPostgres(ctx context.Context, url string) (*Database, error) {
	pool, err := sql.Open("pgx", url)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(16)
	pool.SetMaxIdleConns(16)
	// Processes that start together take turns.
	return createTables(ctx, pool, "SELECT pg_advisory_xact_lock(hashtext('catalog'));\n"+schema)
}

func createTables(ctx context.Context, pool *sql.DB, script string) (*Database, error) {
	db := &Database{pool: pool, beforeQuery: func() error { return nil }}
	err := db.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, script)
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("creating the tables: %w", err), pool.Close())
	}
	return db, nil
}

func (db *Database) Close() error { return db.pool.Close() }

func (db *Database) Products(ctx context.Context, ids []int64) ([]Product, error) {
	marks, args := make([]string, len(ids)), make([]any, len(ids))
	for i, id := range ids {
		marks[i], args[i] = fmt.Sprintf("$%d", i+1), id
	}
	fields := func(p *Product) []any { return []any{&p.ID, &p.Name, &p.Brand, &p.Cents, &p.Stock} }
	return collect(query(ctx, db, fields,
		"SELECT id, name, brand, cents, stock FROM catalog_products WHERE id IN ("+strings.Join(marks, ", ")+")", args...))
}

func (db *Database) AllIDs(ctx context.Context) iter.Seq2[int64, error] {
	return query(ctx, db, oneID, "SELECT id FROM catalog_products")
}

func (db *Database) Listing(ctx context.Context, l Listing) ([]int64, error) {
	return collect(query(ctx, db, oneID,
		"SELECT id FROM catalog_products WHERE brand = $1 AND stock > 0 ORDER BY cents, id LIMIT $2 OFFSET $3",
		l.Brand, pageSize, l.Page*pageSize))
}

func (db *Database) Bestsellers(ctx context.Context, count int) ([]int64, error) {
	return collect(query(ctx, db, oneID, "SELECT id FROM catalog_products ORDER BY sold DESC, id LIMIT $1", count))
}

func (db *Database) Cart(ctx context.Context, customer int64) ([]int64, error) {
	return collect(query(ctx, db, oneID, "SELECT product FROM catalog_carts WHERE customer = $1 ORDER BY product", customer))
}

// CategoryTree returns a category with everything below it.
func (db *Database) CategoryTree(ctx context.Context, root int64) (*Category, error) {
	type row struct {
		id, parent int64
		name       string
	}
	rows, err := collect(query(ctx, db, func(r *row) []any { return []any{&r.id, &r.parent, &r.name} },
		"SELECT id, coalesce(parent, 0), name FROM catalog_categories ORDER BY id"))
	if err != nil {
		return nil, err
	}
	byID := map[int64]*Category{}
	for _, r := range rows {
		byID[r.id] = &Category{Name: r.name}
	}
	for _, r := range rows {
		if parent := byID[r.parent]; parent != nil {
			parent.Children = append(parent.Children, byID[r.id])
		}
	}
	if byID[root] == nil {
		return nil, sql.ErrNoRows
	}
	return byID[root], nil
}

func (db *Database) AddProduct(ctx context.Context, p Product) error {
	result, err := db.pool.ExecContext(ctx,
		"INSERT INTO catalog_products (id, name, brand, cents, stock) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
		p.ID, p.Name, p.Brand, p.Cents, p.Stock)
	if err != nil {
		return err
	}
	if added, err := result.RowsAffected(); err != nil || added > 0 {
		return err
	}
	return errExists
}

// onChange is called inside a transaction, for each product that it changes.
type onChange = func(ctx context.Context, id int64, brand string) error

func (db *Database) SetPrice(ctx context.Context, id, cents int64, changed onChange) error {
	return db.transact(ctx, func(tx *sql.Tx) error {
		var brand string
		if err := tx.QueryRowContext(ctx, "UPDATE catalog_products SET cents = $1 WHERE id = $2 RETURNING brand", cents, id).Scan(&brand); err != nil {
			return err
		}
		return changed(ctx, id, brand)
	})
}

// Order sells one of each product, or none of them.
func (db *Database) Order(ctx context.Context, ids []int64, changed onChange) error {
	return db.transact(ctx, func(tx *sql.Tx) error {
		// Orders that lock their rows in one order cannot deadlock.
		for _, id := range slices.Sorted(slices.Values(ids)) {
			var p Product
			err := tx.QueryRowContext(ctx, "UPDATE catalog_products SET stock = stock - 1, sold = sold + 1 WHERE id = $1 RETURNING brand, stock", id).Scan(&p.Brand, &p.Stock)
			if err == nil && p.Stock < 0 {
				err = errOutOfStock
			}
			if err == nil {
				err = changed(ctx, id, p.Brand)
			}
			if err != nil {
				return fmt.Errorf("product %d: %w", id, err)
			}
		}
		return nil
	})
}

func (db *Database) AddToCart(ctx context.Context, customer, product int64) error {
	_, err := db.pool.ExecContext(ctx, "INSERT INTO catalog_carts VALUES ($1, $2) ON CONFLICT DO NOTHING", customer, product)
	return err
}

// WriteReport records the sales so far. Running it twice does no harm.
func (db *Database) WriteReport(ctx context.Context, day string) error {
	_, err := db.pool.ExecContext(ctx,
		"INSERT INTO catalog_reports SELECT $1, sum(sold) FROM catalog_products WHERE true ON CONFLICT DO NOTHING", day)
	return err
}

func (db *Database) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := db.pool.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// query runs when it is iterated, and scans each row into the fields of a T.
func query[T any](ctx context.Context, db *Database, fields func(*T) []any, statement string, args ...any) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var row T
		if err := db.beforeQuery(); err != nil {
			yield(row, err)
			return
		}
		rows, err := db.pool.QueryContext(ctx, statement, args...)
		if err != nil {
			yield(row, err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			if err := rows.Scan(fields(&row)...); !yield(row, err) || err != nil {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(row, err)
		}
	}
}

func oneID(id *int64) []any { return []any{id} }

func collect[T any](rows iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for row, err := range rows {
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, nil
}
