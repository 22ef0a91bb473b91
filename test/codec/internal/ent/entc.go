//go:build ignore

// This program runs ent's generator. The generator's own requirements stay out of go.mod:
//
//	GOWORK=off go run -mod=mod entc.go && GOWORK=off go mod tidy
package main

import (
	"log"
	"os"

	"entgo.io/ent/entc"
	"entgo.io/ent/entc/gen"
)

func main() {
	storage, err := gen.NewStorage("sql")
	if err != nil {
		log.Fatal(err)
	}
	storage.SchemaMode &^= gen.Migrate // migrations would bring in Atlas
	if err := entc.Generate("./schema", &gen.Config{Storage: storage}); err != nil {
		log.Fatal(err)
	}
	for _, unused := range []string{"enttest", "hook", "runtime"} {
		if err := os.RemoveAll(unused); err != nil {
			log.Fatal(err)
		}
	}
}
