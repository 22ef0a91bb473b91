package redisx

import (
	"context"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
)

// silence is a hook that keeps the Cluster client from asking a frozen master
// for the slot map. The client runs one reload at a time, on a node chosen at
// random, and would wait out its own ReadTimeout there after each attempt.
type silence struct{ until atomic.Int64 }

// silences has the hook of each master's client, for as long as the client lives.
// A hook cannot be removed, so all nodes and lockers of the process share one.
var silences sync.Map

func markSilent(master *redis.Client, period time.Duration) {
	var key any = weak.Make(master)
	known, hooked := silences.LoadOrStore(key, &silence{})
	hook := known.(*silence)
	hook.until.Store(max(hook.until.Load(), int64(mono.Now().Add(period))))
	if !hooked {
		master.AddHook(hook)
		runtime.AddCleanup(master, silences.Delete, key)
	}
}

func (h *silence) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "cluster" && int64(mono.Now()) < h.until.Load() {
			if name := strings.ToLower(cmd.FullName()); name == "cluster shards" || name == "cluster slots" {
				return &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
			}
		}
		return next(ctx, cmd)
	}
}

func (*silence) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*silence) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
