// What fragments in the manual take for granted. It is type-checked, never run.
package preamble

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/compress"
	"github.com/tiercache/tiercache/codec/protobuf"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/local"
	"github.com/tiercache/tiercache/otelcache"
	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/remote/lock"
	"github.com/tiercache/tiercache/tiered"
)

type Product struct {
	ID, Cents, Stock int64
	Name, Brand      string
}

type Listing struct {
	Brand string
	Page  int
}

type Category struct {
	Name     string
	Children []*Category
}

type User struct {
	ID    int64
	Email string
}

type Database interface {
	User(ctx context.Context, id int64) (User, error)
	UserID(ctx context.Context, email string) (int64, error)
	Product(ctx context.Context, id int64) (Product, error)
	Products(ctx context.Context, ids []int64) ([]Product, error)
	AllIDs(ctx context.Context) iter.Seq2[int64, error]
	Listing(ctx context.Context, l Listing) ([]int64, error)
	CategoryTree(ctx context.Context, root int64) (*Category, error)
	Bestsellers(ctx context.Context, count int) ([]int64, error)
	SetPrice(ctx context.Context, id, cents int64) error
	Order(ctx context.Context, ids []int64) error
	AddToCart(ctx context.Context, customer, product int64) error
	WriteReport(ctx context.Context, day string) error
}

var (
	ctx context.Context
	err error

	db, primary, replica Database
	writeReport          func(ctx context.Context, fence uint64) error
	commit, sendMail     func(context.Context) error
	id, customer         int64
	email, newEmail      string
	databaseOf           func(tenant string) Database
	pool                 *sql.DB

	rdb       redis.UniversalClient
	node      *tiered.Node
	products  *tiered.Cache[int64, Product]
	listings  *tiered.Cache[Listing, []int64]
	locker    *lock.Locker
	publisher *invalidate.Publisher

	server *http.Server
	w      http.ResponseWriter
	r      *http.Request
)
