package remote

import (
	"context"
	"embed"
	"errors"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
)

//go:embed scripts/*.lua
var scriptFiles embed.FS

// Everything is a script, reads too: scripts go to the master and past any
// client-side cache, however the user's client is configured.
var (
	acquireScript    = newScript("state", "entry", "acquire")
	finishScript     = newScript("state", "entry", "finish")
	invalidateScript = newScript("state", "entry", "peers", "invalidate")
	heartbeatScript  = newScript("state", "peers", "heartbeat")
)

// ExternalScript returns the Lua script with which programs in other languages
// invalidate. Its first lines describe its keys and arguments.
func ExternalScript() string {
	return newScript("external", "state", "entry", "peers", "invalidate").source
}

type script struct{ source, sha string }

func newScript(parts ...string) *script {
	sources := make([]string, len(parts))
	for i, part := range parts {
		source, err := scriptFiles.ReadFile("scripts/" + part + ".lua")
		if err != nil {
			panic(err)
		}
		sources[i] = string(source)
	}
	source := strings.Join(sources, "\n")
	return &script{source, redis.NewScript(source).Hash()}
}

// request is one script call on one partition.
type request struct {
	script    *script
	partition *Partition
	args      []any
	claims    []claim
	cmd       *redis.Cmd
	// done receives the outcome, once.
	done func(reply, error)
}

// reply is a script's answer, after the items that every script starts with.
type reply struct {
	at    Position
	clock serverClock
	items []any
}

var errBadReply = errors.New("unexpected reply from Redis")

// newRequest starts a call with the partition's state as its first key. The
// caller adds the other keys, then calls endKeys, then adds its arguments.
func newRequest(sc *script, p *Partition, keys, args int) *request {
	r := &request{script: sc, partition: p, args: make([]any, 0, 6+keys+args)}
	r.add("evalsha", sc.sha, 1+keys, p.stateKey)
	return r
}

func (r *request) add(args ...any) { r.args = append(r.args, args...) }

func (r *request) endKeys(s *Store) {
	claims, positions, numbers := r.partition.witness.testify(s.writerSlot, 2*s.opts.Timeout)
	r.claims = claims
	r.add(positions, numbers)
}

// send makes one round trip to each master concerned, and another if a master
// has lost its scripts. It changes nothing but the requests' commands, so it
// can be given up on.
func (s *Store) send(ctx context.Context, requests []*request) {
	s.process(ctx, requests)
	var unknown []*request
	for _, r := range requests {
		if err := r.cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			r.args = append([]any{"eval", r.script.source}, r.args[2:]...)
			unknown = append(unknown, r)
		}
	}
	if len(unknown) > 0 {
		s.process(ctx, unknown)
	}
}

// process leaves each error in its command.
func (s *Store) process(ctx context.Context, requests []*request) {
	for _, r := range requests {
		r.cmd = redis.NewCmd(ctx, r.args...)
		r.cmd.SetFirstKeyPos(3)
	}
	if len(requests) == 1 {
		_ = s.rdb.Process(ctx, requests[0].cmd)
		return
	}
	pipe := s.rdb.Pipeline()
	for _, r := range requests {
		_ = pipe.Process(ctx, r.cmd)
	}
	_, _ = pipe.Exec(ctx)
}

// deliver passes on the outcome of a request that was sent.
func (s *Store) deliver(r *request, sent, received mono.Time) {
	items, err := r.cmd.Slice()
	if err == nil && len(items) < 3 {
		err = errBadReply
	}
	if err != nil {
		if r.script != heartbeatScript { // whose failure is reported anyway
			s.reportDenial(err.Error())
		}
		r.done(reply{}, err)
		return
	}
	head, _ := items[0].(string)
	now, _ := items[1].(int64)
	at, err := parsePosition(head)
	if err != nil {
		r.done(reply{}, err)
		return
	}
	rep := reply{at, serverClock{now, sent, received}, items[3:]}
	r.partition.witness.answered(r, head, &rep)
	if denial, _ := items[2].(string); denial != "" {
		s.reportDenial(denial)
	}
	r.done(rep, nil)
}

var denialPattern = regexp.MustCompile(`denied ([A-Z]+): (.*)`)

func (s *Store) reportDenial(text string) {
	if found := denialPattern.FindStringSubmatch(text); found != nil && s.opts.Denied != nil {
		s.opts.Denied(found[1], found[2])
	}
}
