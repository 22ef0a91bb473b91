//go:build unix

package services

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"
	"gorm.io/gorm"

	"github.com/tiercache/tiercache/internal/redistest"
)

// renamer changes a row whose key only the database knows. It calls changed inside
// its transaction, and rolls back if that fails.
type renamer func(ctx context.Context, n *node, changed func(ctx context.Context, id string) error) error

const renameKettle = "UPDATE products SET name = 'urn' WHERE name = 'kettle' RETURNING id"

// hookedProduct is a GORM model with a hook.
type hookedProduct struct {
	ID, Name string
	changed  func(context.Context, string) error
}

func (*hookedProduct) TableName() string { return "products" }

func (p *hookedProduct) AfterSave(tx *gorm.DB) error { return p.changed(tx.Statement.Context, p.ID) }

var renamers = map[string]renamer{
	"sql": func(ctx context.Context, n *node, changed func(context.Context, string) error) error {
		pool, err := n.orm.DB()
		var tx *sql.Tx
		if err == nil {
			tx, err = pool.BeginTx(ctx, nil)
		}
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
		var id string
		if err := errors.Join(tx.QueryRowContext(ctx, renameKettle).Scan(&id), changed(ctx, id)); err != nil {
			return err
		}
		return tx.Commit()
	},
	"pgx": func(ctx context.Context, n *node, changed func(context.Context, string) error) error {
		return pgx.BeginFunc(ctx, n.db, func(tx pgx.Tx) error {
			var id string
			if err := tx.QueryRow(ctx, renameKettle).Scan(&id); err != nil {
				return err
			}
			return changed(ctx, id)
		})
	},
	"GORM": func(ctx context.Context, n *node, changed func(context.Context, string) error) error {
		var p hookedProduct
		if err := n.orm.WithContext(ctx).First(&p, "name = 'kettle'").Error; err != nil {
			return err
		}
		p.Name, p.changed = "urn", changed
		return n.orm.WithContext(ctx).Save(&p).Error
	},
}

const joinedDelay = 200 * time.Millisecond

func joiningService(rename renamer) func(*node) {
	return func(n *node) {
		repo, products := pgxRepository{n.db}, newCache(n, "products", productOptions{DoubleDeleteDelay: joinedDelay})
		n.serveGin(ginRoutes{
			"GET /products/:id": func(c *gin.Context) (any, error) { return products.Get(c, c.Param("id"), repo.name) },
			"POST /rename/:end": func(c *gin.Context) (any, error) {
				// database/sql watches a context from a goroutine of its own, so it must not be given Gin's pooled one.
				err := n.Update(c.Request.Context(), func(ctx context.Context) error {
					err := rename(ctx, n, func(ctx context.Context, id string) error {
						err := products.Set(ctx, id, "uncommitted")
						if n.gate.pass(); c.Param("end") == "rollback" {
							return errRollback
						}
						return err
					})
					if c.Param("end") == "death" {
						n.link.Refuse(redistest.All)
					}
					return err
				})
				if errors.Is(err, errRollback) {
					err = nil
				}
				return "done", err
			},
		})
	}
}

func TestAKeyThatOnlyTheTransactionKnowsIsHeldUntilItEnds(t *testing.T) {
	t.Parallel()
	for driver, rename := range renamers {
		for end, final := range map[string]string{"commit": "urn", "rollback": "kettle", "death": "urn"} {
			t.Run(driver+"/"+end, func(t *testing.T) {
				a, b := newWorld(t).startTwo(joiningService(rename))
				b.expect("GET /products/k1", "kettle")
				a.gate.shut()
				wait := a.expectLater("POST /rename/"+end, "done")
				redistest.Eventually(t, "the transaction to change its row", a.gate.caught)

				// The row is loaded over and over, so the last load comes long after the first delete has settled.
				loads := b.stats("products").Loads
				redistest.Eventually(t, "the transaction to outlast its delay", func() bool {
					b.expect("GET /products/k1", "kettle")
					return b.stats("products").Loads > loads+3*4
				})
				a.gate.open()
				wait()
				a.expect("GET /products/k1", final)
				b.expectChange("GET /products/k1", "kettle", final)
			})
		}
	}
}
