package main

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func playDemo(t *testing.T, redisURL string) {
	t.Setenv("REDIS_URL", redisURL)
	must(t, runDemo(t.Context(), t.Output()))
}

func TestTheDemoNeedsNoSetUp(t *testing.T) { playDemo(t, "") }

func TestTheDemoLeavesARealRedisAsItFoundIt(t *testing.T) {
	server := redistest.StartReal(t)
	rdb, ctx := server.Client(t).Conn(), t.Context()
	must(t, rdb.Set(ctx, "tc:shop:{0}:mine", "kept", 0).Err())
	connection := rdb.ClientID(ctx).Val()
	for range 2 {
		playDemo(t, "redis://"+server.Addr)
		if keys := rdb.Keys(ctx, "*").Val(); !slices.Equal(keys, []string{"tc:shop:{0}:mine"}) {
			t.Fatalf("Redis holds %q", keys)
		}
	}
	if rdb.ClientID(ctx).Val() != connection {
		t.Error("another client's connection was cut")
	}
}

func TestAWrongCountFailsTheDemo(t *testing.T) {
	d := &demo{out: io.Discard}
	err := d.play(t.Context(), []scene{{"Two queries", func(d *demo, _ context.Context) error {
		d.queries.Add(2)
		d.expectQueries("queries", 1)
		return nil
	}}})
	if err == nil {
		t.Error("the demo passed")
	}
}

func TestABadRedisURLIsNamedWithoutItsPassword(t *testing.T) {
	t.Setenv("REDIS_URL", "redis://:hunter2@127.0.0.1:port")
	err := runDemo(t.Context(), io.Discard)
	if err == nil || !strings.Contains(err.Error(), "REDIS_URL") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("error = %v", err)
	}
}
