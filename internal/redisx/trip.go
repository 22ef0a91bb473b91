package redisx

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
)

// Trip is the use of one connection for one batch.
type Trip struct {
	// Sent and Received enclose the last Send.
	Sent, Received mono.Time

	server  *server
	conn    *connection
	failure error // of the connection
}

// Script returns the start of a script's command, to which the caller appends
// that many keys and its other arguments, which room is the number of.
func (t *Trip) Script(s *Script, keys, room int) []any {
	args := make([]any, 0, 3+keys+room)
	if t.conn.scripts[s] {
		return append(args, "evalsha", s.hash, keys)
	}
	t.conn.scripts[s] = true
	return append(args, "eval", s.source, keys)
}

// Send makes one round trip. If the connection fails, every command gets that
// error, and any of them may have taken effect or may yet.
func (t *Trip) Send(cmds ...redis.Cmder) {
	if t.failure == nil {
		ctx := context.Background()
		t.Sent = mono.Now()
		if len(cmds) == 1 {
			_ = t.conn.client.Process(ctx, cmds[0]) // the command has the error
		} else {
			_ = t.conn.pipeline.BatchProcess(ctx, cmds...) // it only queues them
			_, _ = t.conn.pipeline.Exec(ctx)               // each command has its error
		}
		t.Received = mono.Now()
		if err := cmds[len(cmds)-1].Err(); err != nil && !Refused(err) {
			t.failure = t.conn.socket.explain(err)
		}
	}
	if t.failure == nil {
		t.server.noteRoundTrip(t.Received.Sub(t.Sent))
		return
	}
	for _, cmd := range cmds {
		cmd.SetErr(t.failure)
	}
}

// Retry takes the error of a command. It reports whether sending the command
// again at once is likely to work: the key has moved, Redis has lost its scripts,
// or the connection had been closed while idle or was interrupted. In the last
// two cases the first copy may have taken effect, and Refused(err) is false.
func (t *Trip) Retry(route *Route, err error) bool {
	switch {
	case route.follow(err, t.server):
		return true
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		clear(t.conn.scripts)
		return true
	case Refused(err) && strings.Contains(err.Error(), "READONLY"):
		t.server.dropConnections()
		route.doubt()
		return false
	case redis.IsClusterDownError(err):
		route.doubt()
	}
	return t.failure != nil && !errors.Is(err, ErrTimeout) && (t.conn.used || errors.Is(err, errInterrupted))
}

// end gives the connection back, or closes it if it has failed.
func (t *Trip) end() {
	if t.conn.socket.stop = nil; t.failure == nil {
		t.server.put(t.conn)
		return
	}
	_ = t.conn.client.Close() // it has failed already
	if !errors.Is(t.failure, errInterrupted) {
		t.server.dropConnections()
	}
	t.server.put(nil)
}

// Refused reports whether err is Redis's own answer, rather than a failure to get one.
func Refused(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}
