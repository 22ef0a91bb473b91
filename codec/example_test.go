package codec_test

import (
	"fmt"

	"github.com/tiercache/tiercache/codec"
)

func Example() {
	type Product struct {
		Name string
		Tags []string
	}
	products := codec.Msgpack[Product]()

	data, _ := products.Append(nil, Product{Name: "kettle", Tags: []string{"kitchen"}})
	product, _ := products.Decode(data)
	readable, _ := codec.ToJSON(data)
	fmt.Println(product, string(readable))
	// Output: {kettle [kitchen]} {"Name":"kettle","Tags":["kitchen"]}
}

func ExampleMsgpack_check() {
	type User struct {
		Name string
		Hash string `json:"-"`
	}
	fmt.Println(codec.Msgpack[User]().Check())
	// Output: codec: codec_test.User.Hash: a field tagged `json:"-"` may be a secret or may be needed; add `msgpack:"Hash"` to store it, or `msgpack:"-"` to leave it out
}
