package bloom

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

var (
	//go:embed lua/prelude.lua
	preludeSource string
	//go:embed lua/lookup.lua
	lookupSource string
	//go:embed lua/add.lua
	addSource string
	//go:embed lua/stats.lua
	statsSource string
	//go:embed lua/rebuild.lua
	rebuildSource string

	lookupScript  = script{redis.NewScript(preludeSource + lookupSource), 2, 2}
	addScript     = script{redis.NewScript(preludeSource + addSource), 3, 0}
	statsScript   = script{redis.NewScript(preludeSource + statsSource), 3, 4}
	rebuildScript = script{redis.NewScript(preludeSource + rebuildSource), 5, 1}
)

// auditPeriod is how often a filter in use checks all its shards for a rollback.
const auditPeriod = time.Second

type script struct {
	*redis.Script
	keys    int // how many of the shard's keys it uses
	results int // the fewest strings that it returns after the prelude's two
}

// request is one run of a script on one shard.
type request struct {
	shard int
	args  []any
}

// everyShard makes the same request of all shards.
func everyShard(args ...any) []request {
	requests := make([]request, shardCount)
	for i := range requests {
		requests[i] = request{i, args}
	}
	return requests
}

// store runs scripts on a filter's shards, and discards them all when one has
// gone back in time.
type store struct {
	rdb     redis.UniversalClient
	timeout time.Duration
	shards  [shardCount]shard

	auditDue atomic.Int64 // a mono.Time
	auditing sync.Mutex
}

// outcome is what one round trip brought back.
type outcome struct {
	results    [][]string // one for each request
	rolledBack bool
}

// run makes the requests in one round trip. After a rollback it makes another,
// to discard the other shards: they have probably lost writes too.
func (s *store) run(ctx context.Context, timeout time.Duration, sc script, requests []request) (outcome, error) {
	if ctx.Err() != nil {
		return outcome{}, context.Cause(ctx)
	}
	out, err := redisx.Within(ctx, timeout, func(ctx context.Context) (outcome, error) {
		return s.roundTrip(ctx, sc, requests)
	})
	if out.rolledBack && err == nil {
		err = s.check(ctx, timeout)
	}
	return out, err
}

// roundTrip learns from every reply, also when others fail or its caller has left.
func (s *store) roundTrip(ctx context.Context, sc script, requests []request) (outcome, error) {
	sent := make([]knowledge, len(requests))
	cmds := make([]*redis.Cmd, len(requests))
	var failure error
	for _, eval := range []func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd{sc.EvalSha, sc.Eval} {
		pipe := s.rdb.Pipeline()
		for i, r := range requests {
			if cmds[i] == nil || redis.HasErrorPrefix(cmds[i].Err(), "NOSCRIPT") {
				shard := &s.shards[r.shard]
				sent[i] = shard.knowledge()
				args := append([]any{strings.Join(sent[i].positions, ","), sent[i].discard}, r.args...)
				cmds[i] = eval(ctx, pipe, shard.keys[:sc.keys], args...)
			}
		}
		if _, failure = pipe.Exec(ctx); !redis.HasErrorPrefix(failure, "NOSCRIPT") {
			break
		}
	}

	out := outcome{results: make([][]string, len(requests))}
	for i, r := range requests {
		reply, err := cmds[i].StringSlice()
		if err != nil || len(reply) < 2+sc.results || len(reply[0]) < epochDigits {
			failure = cmp.Or(failure, err, fmt.Errorf("unexpected reply for %s", s.shards[r.shard].keys[0]))
			continue
		}
		if reply[1] != "" && !out.rolledBack {
			out.rolledBack = true
			s.oweDiscard()
		}
		s.shards[r.shard].learn(sent[i], reply[0])
		out.results[i] = reply[2:]
	}
	return out, failure
}

func (s *store) oweDiscard() {
	id := rand.Text()
	for i := range s.shards {
		s.shards[i].oweDiscard(id)
	}
}

// check tells every shard what this process knows, by looking up no keys.
func (s *store) check(ctx context.Context, timeout time.Duration) error {
	_, err := s.run(ctx, timeout, lookupScript, everyShard(""))
	return err
}

// auditIfDue checks all shards in the background. A call visits only the shards
// of its keys, and this process may alone know that another was rolled back.
func (s *store) auditIfDue() {
	now, due := mono.Now(), s.auditDue.Load()
	if now < mono.Time(due) || !s.auditDue.CompareAndSwap(due, int64(now.Add(auditPeriod))) || !s.auditing.TryLock() {
		return
	}
	go func() {
		defer s.auditing.Unlock()
		_ = s.check(context.Background(), s.timeout) // nothing is forgotten, and the next audit tries again
	}()
}
