package redisx_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/redisx"
)

// onPing is a hook that runs ahead of each PING.
type onPing func()

func (h onPing) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "ping" {
			h()
		}
		return next(ctx, cmd)
	}
}

func (onPing) DialHook(next redis.DialHook) redis.DialHook { return next }

func (onPing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestUsersOfAClusterClientShareOneHook(t *testing.T) {
	ctx := t.Context()
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: redistest.StartCluster(t, 0).Addrs})
	defer rdb.Close()
	master, err := rdb.MasterForKey(ctx, "key")
	if err != nil {
		t.Fatal(err)
	}
	// The hook added last runs below all the others.
	var depth atomic.Int64
	depthAfter := func(users int) int64 {
		for range users {
			redisx.NewMasters(rdb, time.Minute).Recover(redisx.ErrTimeout, "key")
		}
		master.AddHook(onPing(func() { depth.Store(int64(runtime.Callers(0, make([]uintptr, 1000)))) }))
		master.Ping(ctx)
		return depth.Load()
	}
	if first, later := depthAfter(1), depthAfter(50); later > first+10 {
		t.Fatalf("a command passes %d frames, and passed %d after the first timeout", later, first)
	}
}

func TestCallsThatTimeOutTogetherWeedThePoolOnce(t *testing.T) {
	rdb := redistest.Start(t).Client(t)
	rdb.Ping(t.Context()) // leaves one idle connection
	var pings atomic.Int64
	arrived, release, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	rdb.AddHook(onPing(func() {
		if pings.Add(1) == 1 {
			close(arrived)
			<-release
		}
	}))
	masters := redisx.NewMasters(rdb, time.Minute)
	go func() {
		defer close(done)
		masters.Recover(redisx.ErrTimeout, "key")
	}()
	<-arrived
	masters.Recover(redisx.ErrTimeout, "key")
	during := pings.Load()
	close(release)
	<-done
	masters.Recover(redisx.ErrTimeout, "key")
	if during != 1 || pings.Load() != 2 {
		t.Fatalf("%d pings while the first was under way, and %d in all; want 1 and 2", during, pings.Load())
	}
}
