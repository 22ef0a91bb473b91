package local_test

import (
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/local"
)

func Example() {
	prices, err := local.New[string, int](local.Options{MaxBytes: 8 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close()

	prices.Set("tea", 250, time.Minute)
	fmt.Println(prices.Get("tea"))

	prices.Delete("tea")
	fmt.Println(prices.Get("tea"))
	// Output:
	// 250 true
	// 0 false
}
