package codec_test

import (
	"fmt"
	"regexp"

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
		Done func()
	}
	fmt.Println(codec.Msgpack[User]().Check())
	// Output:
	// codec: cannot store codec_test.User:
	// - codec_test.User.Hash: a field tagged `json:"-"` may be a secret or may be needed; add `msgpack:"Hash"` to store it, or `msgpack:"-"` to leave it out
	// - codec_test.User.Done: func() cannot be encoded; use another type, or tag the field `msgpack:"-"` to leave it out
	// if a type is not yours to change, convert the value to one that is, with codec.Via
}

func ExampleVia() {
	patterns := codec.Via(codec.Raw[string](),
		func(re *regexp.Regexp) (string, error) { return re.String(), nil },
		regexp.Compile)

	data, _ := patterns.Append(nil, regexp.MustCompile("k.ttle"))
	re, _ := patterns.Decode(data)
	fmt.Println(re.MatchString("kettle"))
	// Output: true
}
