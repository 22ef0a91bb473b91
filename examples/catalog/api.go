package main

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tiercache/tiercache/tiered"
)

// Limits on a request.
const (
	maxIDs       = 200
	maxPage      = 100_000
	maxNameBytes = 200
	maxBodyBytes = 1 << 16
)

var errBadRequest = errors.New("bad request")

func badRequest(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errBadRequest, fmt.Sprintf(format, args...))
}

func routes(shop *Shop) *http.ServeMux {
	a, mux := api{shop}, http.NewServeMux()
	mux.Handle("GET /products/{id}", reader(a.product))
	mux.Handle("GET /products", reader(a.products))
	mux.Handle("GET /brands/{brand}/products", reader(a.listing))
	mux.Handle("GET /categories", reader(func(r *http.Request) (*Category, error) { return shop.Categories(r.Context()) }))
	mux.Handle("GET /bestsellers", reader(func(r *http.Request) ([]int64, error) { return shop.Bestsellers(r.Context()) }))
	mux.Handle("GET /carts/{id}", reader(a.cart))
	mux.Handle("POST /products", writer(a.addProduct))
	mux.Handle("PUT /products/{id}/price", writer(a.setPrice))
	mux.Handle("POST /orders", writer(a.order))
	mux.Handle("POST /carts/{id}", writer(a.addToCart))
	return mux
}

type api struct{ shop *Shop }

func (a api) product(r *http.Request) (Product, error) {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return Product{}, err
	}
	return a.shop.Product(r.Context(), id)
}

func (a api) products(r *http.Request) ([]Product, error) {
	var ids []int64
	for text := range strings.SplitSeq(r.URL.Query().Get("ids"), ",") {
		id, err := parseID(text)
		if err != nil {
			return nil, err
		}
		if ids = append(ids, id); len(ids) > maxIDs {
			return nil, badRequest("at most %d ids fit on a page", maxIDs)
		}
	}
	return a.shop.Products(r.Context(), ids)
}

func (a api) listing(r *http.Request) ([]Product, error) {
	page, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("page"), "0"))
	if err != nil || page < 0 || page > maxPage || !validName(r.PathValue("brand")) {
		return nil, badRequest("a listing needs a brand of at most %d bytes of text, and a page from 0 to %d", maxNameBytes, maxPage)
	}
	return a.shop.Listing(r.Context(), Listing{r.PathValue("brand"), page})
}

func (a api) cart(r *http.Request) ([]Product, error) {
	customer, err := parseID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return a.shop.Cart(r.Context(), customer)
}

func (a api) addProduct(r *http.Request, p Product) error {
	if p.ID <= 0 || p.Cents <= 0 || p.Stock < 0 || !validName(p.Name) || !validName(p.Brand) {
		return badRequest("a product needs an id and cents above 0, a stock of 0 or more, and a name and a brand of 1 to %d bytes of text", maxNameBytes)
	}
	return a.shop.AddProduct(r.Context(), p)
}

func (a api) setPrice(r *http.Request, body struct{ Cents int64 }) error {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return err
	}
	if body.Cents <= 0 {
		return badRequest("cents must be above 0")
	}
	return a.shop.SetPrice(r.Context(), id, body.Cents)
}

func (a api) order(r *http.Request, body struct{ Products []int64 }) error {
	if len(body.Products) == 0 || len(body.Products) > maxIDs {
		return badRequest("an order needs 1 to %d products", maxIDs)
	}
	return a.shop.Order(r.Context(), body.Products)
}

func (a api) addToCart(r *http.Request, body struct{ Product int64 }) error {
	customer, err := parseID(r.PathValue("id"))
	if err != nil {
		return err
	}
	return a.shop.AddToCart(r.Context(), customer, body.Product)
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, badRequest("%.40q is not an id", text)
	}
	return id, nil
}

func validName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// reader answers with read's result as JSON.
func reader[T any](read func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := read(r)
		if err != nil {
			fail(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // it fails only if the client has gone
	}
}

// writer passes a JSON body to write, and answers with no content.
func writer[T any](write func(*http.Request, T) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body T
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&body); err != nil {
			fail(w, r, badRequest("the body: %v", err))
		} else if err := write(r, body); err != nil {
			fail(w, r, err)
		} else {
			w.WriteHeader(http.StatusNoContent)
		}
	}
}

func fail(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.Is(err, errBadRequest):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, tiered.ErrNotFound), errors.Is(err, sql.ErrNoRows):
		http.Error(w, "not found", http.StatusNotFound)
	case errors.Is(err, errOutOfStock), errors.Is(err, errExists):
		http.Error(w, err.Error(), http.StatusConflict)
	case errors.Is(err, tiered.ErrOverloaded):
		http.Error(w, "overloaded", http.StatusServiceUnavailable)
	default:
		slog.Error("a request failed", "route", r.Pattern, "error", err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}
