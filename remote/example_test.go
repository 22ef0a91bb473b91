package remote_test

import (
	"fmt"
	"log"

	"github.com/tiercache/tiercache/remote"
)

// A tool finds an entry's key, and reads a message from the namespace's channel.
func Example() {
	store, err := remote.Open(nil, "shop", remote.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	namespace := store.Namespace()
	fmt.Println(namespace.Table("products", remote.Reader{}).Key("42"))
	fmt.Println(namespace.FeedChannel)

	message, err := namespace.ParseMessage("i1 0 1800000000000000 2 0123456789ab1 e1 -\nk11:products:42t7:brand:7")
	if err != nil {
		log.Print(err)
		return
	}
	for _, item := range message.Records[0].Items {
		fmt.Printf("%c %s\n", item.Kind, item.Name)
	}
	// Output:
	// tc:shop:{0}:products:42
	// tc:shop:feed
	// k products:42
	// t brand:7
}
