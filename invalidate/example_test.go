package invalidate_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidate"
)

// An import job changes rows that other services cache.
func ExamplePublisher() {
	server, err := miniredis.Run() // stands in for the shared Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	publisher, err := invalidate.NewPublisher(rdb, "shop", invalidate.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	defer publisher.Close()

	commit := func(context.Context) error {
		fmt.Println("the transaction runs")
		return nil
	}
	fmt.Println(publisher.Update(context.Background(), commit,
		invalidate.Keys("products", 42, 43), invalidate.Tags("brand:7"), invalidate.All("listings")))
	// Output:
	// the transaction runs
	// <nil>
}
