// This is a new user's first program. Two nodes share the Redis at the address
// in its argument.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tiered"
)

type Product struct{ Cents int64 }

func main() {
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	defer rdb.Close()

	var products [2]*tiered.Cache[int64, Product]
	for i := range products {
		node, err := tiered.NewNode(rdb, "shop", tiered.NodeOptions{RedisTimeout: 30 * time.Second})
		check(err)
		defer node.Close()
		products[i], err = tiered.New(node, "products", tiered.Options[int64, Product]{})
		check(err)
	}

	row, queries := Product{Cents: 1000}, 0
	show := func(cache *tiered.Cache[int64, Product], id int64) {
		p, err := cache.Get(ctx, id, func(context.Context, int64) (Product, error) {
			queries++
			return row, nil
		})
		check(err)
		fmt.Printf("product %d: cents %d, queries %d\n", id, p.Cents, queries)
	}
	show(products[0], 42)
	show(products[1], 42)
	check(products[0].Update(ctx, 42, func(context.Context) error {
		row.Cents = 999
		return nil
	}))
	show(products[0], 42)
	show(products[1], 43)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
