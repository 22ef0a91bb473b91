package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func Example() {
	// With a go-redis client in place of nil, all nodes share values and invalidations.
	node, err := tiered.NewNode(nil, "shop", tiered.NodeOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	prices, err := tiered.New(node, "prices", tiered.Options[string, int]{TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}

	table := map[string]int{"tea": 450}
	query := func(_ context.Context, name string) (int, error) {
		fmt.Println("query", name)
		if price, ok := table[name]; ok {
			return price, nil
		}
		return 0, tiered.ErrNotFound
	}

	ctx := context.Background()
	fmt.Println(prices.Get(ctx, "tea", query))
	fmt.Println(prices.Get(ctx, "tea", query))

	err = prices.Update(ctx, "tea", func(context.Context) error {
		table["tea"] = 475
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	fmt.Println(prices.Get(ctx, "tea", query))

	_, err = prices.Get(ctx, "gin", query)
	fmt.Println(errors.Is(err, tiered.ErrNotFound))
	// Output:
	// query tea
	// 450 <nil>
	// 450 <nil>
	// query tea
	// 475 <nil>
	// query gin
	// true
}

func ExampleTags() {
	type product struct{ Name, Brand string }
	node, err := tiered.NewNode(nil, "shop", tiered.NodeOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	products, err := tiered.New(node, "products", tiered.Options[string, product]{
		Tags: func(_ string, p product) []string { return []string{"brand:" + p.Brand} },
	})
	if err != nil {
		log.Fatal(err)
	}

	brands := map[string]string{"kettle": "acme", "toaster": "acme", "teapot": "clay"}
	query := tiered.Rows(func(_ context.Context, names []string) (rows []product, _ error) {
		fmt.Println("query", names)
		for _, name := range names {
			rows = append(rows, product{name, brands[name]})
		}
		return rows, nil
	}, func(p product) string { return p.Name })

	ctx := context.Background()
	page := []string{"kettle", "teapot", "toaster"}
	fmt.Println(products.GetMany(ctx, page, query))
	fmt.Println(node.Delete(ctx, tiered.Tags("brand:acme")))
	fmt.Println(products.GetMany(ctx, page, query))
	// Output:
	// query [kettle teapot toaster]
	// map[kettle:{kettle acme} teapot:{teapot clay} toaster:{toaster acme}] <nil>
	// <nil>
	// query [kettle toaster]
	// map[kettle:{kettle acme} teapot:{teapot clay} toaster:{toaster acme}] <nil>
}
