package remote

import (
	"embed"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

//go:embed scripts/*.lua
var scriptFiles embed.FS

var (
	swapScript       = newScript("swap")
	repairScript     = newScript("repair")
	invalidateScript = newScript("invalidate")
	heartbeatScript  = newScript("heartbeat")
)

// ExternalScript returns the Lua script with which programs in other languages
// invalidate. Its first lines describe its keys and arguments.
func ExternalScript() string { return newScript("external").Source() }

const messagePause = 25 * time.Millisecond

// constants are written into the scripts in place of their names.
var constants = map[string]any{
	// Lua counts from 1.
	"EPOCH": atEpoch + 1, "WAITED": atWaited + 1, "KIND": atKind + 1, "SINCE": atSince + 1, "SETTLE": atSettle + 1,

	"HEADER":       HeaderBytes,
	"LEASE_BYTES":  atLeaseUntil,
	"RENEWAL":      fmt.Sprintf("'%d'", atLeaseUntil),
	"LEASE_KEY_MS": leaseKeyMillis,

	"LOG_BYTES":       2 << 20,
	"RECORD_OVERHEAD": 160,   // what Redis needs for a record beside its text
	"TAG_FENCES":      32768, // how many tag invalidations a partition remembers
	"BEAT_RECORDS":    2048,
	"REPAIRED_MS":     10 * 60 * 1000, // how long it is noted that a lost record has been sent again
	"MARK_MS":         60000,          // how long a mark outlasts the nodes that set it
	"NAMES_BYTES":     64 << 10,       // past which the caches in use are not listed

	// A message keeps a partition busy for DELIVERY_US for each subscriber past the first FEW,
	// and at most for PAUSE_US; twice that if it carries MANY records. Records are held once BURST_US has piled up.
	"FEW": 16, "MANY": 32, "DELIVERY_US": 125, "PAUSE_US": messagePause.Microseconds(), "BURST_US": 100000,
	"PARTITIONS": len(redisx.SpreadTags),
}

var constantPattern = regexp.MustCompile(`\b[A-Z][A-Z0-9_]+\b`)

func newScript(name string) *redisx.Script {
	source := redisx.ReadLua(scriptFiles, "scripts/"+name+".lua")
	return redisx.NewScript(constantPattern.ReplaceAllStringFunc(source, func(word string) string {
		if value, ok := constants[word]; ok {
			return fmt.Sprint(value)
		}
		return word
	}))
}

// logCall is a call of a script that starts with state.lua.
type logCall struct {
	*redis.Cmd
	partition *Partition
	claims    []claim
}

func (s *redisStore) newLogCall(trip *redisx.Trip, script *redisx.Script, p *Partition, claims []claim, keys, args []any) logCall {
	numbers := strconv.AppendInt(append([]byte(s.namespace.writerSlot), ' '), p.witness.registration(), 10)
	all := append(append(trip.Script(script, 1+len(keys), 2+len(args)), p.stateKey), keys...)
	return logCall{redis.NewCmd(background, append(append(all, positionsOf(claims), numbers), args...)...), p, claims}
}

// logReply is a script's answer. Items are those after the three that every reply starts with.
type logReply struct {
	redisx.Reader
	head  Position
	clock serverClock
	items []any
}

func (s *redisStore) readLogReply(c logCall, items int, sent, received mono.Time) (*logReply, error) {
	result, err := c.Result()
	if err != nil {
		return nil, err
	}
	if list, ok := result.([]any); ok && len(list) == 0 {
		return nil, errUnvouched
	}
	r := &logReply{}
	list := r.List(result, 3+items)
	head, now, warning := r.Text(list[0]), r.Number(list[1]), r.Text(list[2])
	if r.Err != nil {
		return nil, r.Err
	}
	if r.head, err = parsePosition(head); err != nil {
		return nil, fmt.Errorf("%w: %w", errDamagedState, err)
	}
	r.clock, r.items = serverClock{now, sent, received}, list[3:]
	c.partition.witness.answered(c.claims, r.head, r.clock, received)
	s.faults.warned(warning)
	return r, nil
}
