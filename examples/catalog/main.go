// Catalog is a shop's product catalog on tiercache.
//
//	catalog        runs three nodes and prints what it measures
//	catalog serve  runs one node as an HTTP service
//
// Both use the Redis server at REDIS_URL, or else an embedded miniredis.
// Start reading at shop.go, which holds all use of the cache.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "catalog:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	logging.Disable() // go-redis logs each failed dial, and the node logs an outage once
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	switch {
	case len(args) == 0:
		return runDemo(ctx, os.Stdout)
	case args[0] == "serve":
		return serve(ctx, args[1:])
	default:
		return errors.New("usage: catalog [serve [flags]]")
	}
}

// findRedis returns the server at REDIS_URL, or starts miniredis until stop is called.
func findRedis() (opts *redis.Options, stop func(), err error) {
	if address := os.Getenv("REDIS_URL"); address != "" {
		if opts, err = redis.ParseURL(address); errors.As(err, new(*url.Error)) {
			err = errors.New("not a URL") // the error would quote the password
		}
		if err != nil {
			return nil, nil, fmt.Errorf("REDIS_URL: %w", err)
		}
		return opts, func() {}, nil
	}
	mini, err := miniredis.Run()
	if err != nil {
		return nil, nil, err
	}
	// Keys in miniredis expire only when it is told that time has passed.
	const tick = 20 * time.Millisecond
	ctx, stopClock := context.WithCancel(context.Background())
	go every(ctx, tick, func() { mini.FastForward(tick) })
	return &redis.Options{Network: "tcp", Addr: mini.Addr()}, func() { stopClock(); mini.Close() }, nil
}

// every runs job now, and then once a period until ctx ends.
func every(ctx context.Context, period time.Duration, job func()) {
	for ticks := time.Tick(period); ; {
		job()
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}
