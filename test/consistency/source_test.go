package consistency

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

const (
	keysPerTable = 48
	tagGroups    = 12
)

// moment is a reading of the one monotonic clock by which everything is recorded.
type moment = time.Duration

const never = moment(1 << 62)

var clockStart = time.Now()

func now() moment { return time.Since(clockStart) }

// value is what the caches hold. It says where it came from, so that a read is
// judged without a log of loads.
type value struct {
	Table   string
	Key     int
	Version int
	Began   moment // of its load, or of its Set
	Node    int
	FromSet bool
	// Seal repeats the fields above, in memory that a caller can change.
	Seal []int64
	// Bulk makes some rows large enough to be decoded without a copy.
	Bulk []byte
}

func (v value) bulkBytes() int {
	if v.Key%16 == 2 {
		return 9 << 10
	}
	return 0
}

func (v value) filler() []byte { return []byte{byte(v.Version) | 0x80} }

func (v value) seal() []int64 {
	return []int64{int64(v.Key), int64(v.Version), int64(v.Began), int64(v.Node)}
}

func (v value) sealed() value {
	v.Seal, v.Bulk = v.seal(), bytes.Repeat(v.filler(), v.bulkBytes())
	return v
}

func (v value) belongsTo(r *row) bool {
	return v.Table == r.table.name && v.Key == r.key && slices.Equal(v.Seal, v.seal()) &&
		bytes.Count(v.Bulk, v.filler()) == v.bulkBytes()
}

func (v value) scribble() {
	clear(v.Seal)
	clear(v.Bulk)
}

func (v value) String() string {
	origin := "load"
	if v.FromSet {
		origin = "Set"
	}
	return fmt.Sprintf("%s/%d version %d, whose %s began at %v on node %d", v.Table, v.Key, v.Version, origin, v.Began, v.Node)
}

// table is part of the source of truth, and the options of its cache.
type table struct {
	name     string
	options  tiered.Options[int, value]
	lags     bool // its loaders read a replica
	guarded  bool
	failures float64 // the share of loads that fail
	rows     []*row
}

func tagOf(key int) string { return "group:" + strconv.Itoa(key%tagGroups) }

// newTables returns a table for each feature. Most lifetimes outlast the run,
// so that no expiry hides a lost invalidation.
func newTables(delay time.Duration) []*table {
	type options = tiered.Options[int, value]
	tags := func(key int, _ value) []string { return []string{tagOf(key)} }
	tables := []*table{
		{name: "plain", lags: true},
		{name: "undelayed", options: options{DoubleDeleteDelay: tiered.Off}},
		{name: "tagged", lags: true, options: options{Tags: tags, LocalMaxEntries: keysPerTable * 3 / 4, MaxLoads: 2}},
		{name: "strict", options: options{Tags: tags, WaitForPeers: true}},
		{name: "refreshed", lags: true, options: options{Tags: tags, TTL: tiered.Off, RefreshAfter: delay}},
		{name: "fallible", failures: 0.3, options: options{Tags: tags, TTL: delay, StaleIfError: time.Hour, SoftTimeout: 5 * time.Millisecond}},
		{name: "guarded", guarded: true},
	}
	for _, t := range tables {
		o := &t.options
		if o.TTL == 0 {
			o.TTL, o.NotFoundTTL = time.Hour, time.Hour
		}
		if o.DoubleDeleteDelay == 0 {
			o.DoubleDeleteDelay = delay
		}
		t.failures = max(t.failures, 0.01)
		for key := range keysPerTable {
			exists := key%8 != 7 && (!t.guarded || key%2 == 0)
			t.rows = append(t.rows, &row{table: t, key: key, states: []state{{version: 1, exists: exists}}})
		}
	}
	return tables
}

func (t *table) delay() time.Duration { return max(0, t.options.DoubleDeleteDelay) }

// lag is how far the replica is behind: nearly as far as P8 allows.
func (t *table) lag() time.Duration {
	if !t.lags {
		return 0
	}
	return t.delay() * 9 / 10
}

// row is one key's truth and its recent history.
type row struct {
	table *table
	key   int

	mu          sync.Mutex
	states      []state // the replica's, then those that it has yet to get
	inserted    moment
	lastMissing moment // the start of the latest load that found no row
	setting     moment // the start of the Set under way, or zero
	marks       []mark
}

type state struct {
	version    int
	exists     bool
	replicated moment
}

func (r *row) String() string { return fmt.Sprintf("%s/%d", r.table.name, r.key) }

func (r *row) primary() state {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.states[len(r.states)-1]
}

// commit writes a new version.
func (r *row) commit(exists func(existed bool) bool) state {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.states[len(r.states)-1]
	next := state{old.version + 1, exists(old.exists), now() + r.table.lag()}
	if next.exists && !old.exists {
		r.inserted = now()
	}
	r.states = append(r.states[r.onReplica(now()):], next)
	return next
}

// commitCoveredBy writes a new version that the replica gets within the delay of
// a delete sent at start. It writes nothing if it is too late for that.
func (r *row) commitCoveredBy(start moment) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, replicated := r.states[len(r.states)-1], start+r.table.lag()
	if now() >= replicated {
		return false
	}
	r.states = append(r.states, state{old.version + 1, old.exists, replicated})
	return true
}

func (r *row) onReplica(at moment) int {
	i := len(r.states) - 1
	for i > 0 && r.states[i].replicated > at {
		i--
	}
	return i
}

// query reads the row for a load, and reports whether the replica was behind.
func (r *row) query(node int, began moment) (v value, exists, behind bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := r.onReplica(now())
	s := r.states[i]
	if !s.exists {
		r.lastMissing = max(r.lastMissing, began)
	}
	return value{Table: r.table.name, Key: r.key, Version: s.version, Began: began, Node: node}.sealed(), s.exists, i < len(r.states)-1
}

// beginSet claims the row for one Set, and returns when that began.
func (r *row) beginSet() (began moment, claimed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.setting != 0 {
		return 0, false
	}
	r.setting = now()
	return r.setting, true
}

func (r *row) endSet() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setting = 0
}
