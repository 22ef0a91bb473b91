package consistency

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/invalidate"
	"github.com/tiercache/tiercache/remote"
)

// linkFault strikes one node's link to a server, until the proxy is healed.
type linkFault struct {
	name   string
	strike func(p *redistest.Proxy, span time.Duration)
}

func on(conns redistest.Conns, fault func(*redistest.Proxy, redistest.Conns)) func(*redistest.Proxy, time.Duration) {
	return func(p *redistest.Proxy, _ time.Duration) { fault(p, conns) }
}

var linkFaults = []linkFault{
	{"silent link", on(redistest.All, (*redistest.Proxy).Blackhole)},
	{"silent subscription", on(redistest.Subscribers, (*redistest.Proxy).Blackhole)},
	{"half-open link", on(redistest.All, (*redistest.Proxy).HalfOpen)},
	{"half-open subscription", on(redistest.Subscribers, (*redistest.Proxy).HalfOpen)},
	{"reset link", on(redistest.All, (*redistest.Proxy).Reset)},
	{"reset subscription", on(redistest.Subscribers, (*redistest.Proxy).Reset)},
	{"refused link", on(redistest.All, (*redistest.Proxy).Refuse)},
	{"refused commands", on(redistest.Commands, (*redistest.Proxy).Refuse)},
	{"lost replies", on(redistest.Commands, (*redistest.Proxy).DropReplies)},
	{"one lost reply", on(redistest.Commands, (*redistest.Proxy).DropNextReply)},
	{"slow link", func(p *redistest.Proxy, span time.Duration) { p.Delay(redistest.All, span/2) }},
	{"late messages", func(p *redistest.Proxy, span time.Duration) { p.Delay(redistest.Subscribers, 2*span) }},
	{"late commands", func(p *redistest.Proxy, span time.Duration) {
		time.AfterFunc(span/2, p.HoldRequests(redistest.Commands).Bypass)
	}},
	{"late replies", func(p *redistest.Proxy, span time.Duration) {
		time.AfterFunc(span/2, p.HoldReplies(redistest.Commands).Bypass)
	}},
}

// serverFault strikes, lasts and ends within its function.
type serverFault struct {
	name string
	run  func(*run)
}

// outageFaults keep a server from answering or from writing, on any topology.
var outageFaults = []serverFault{
	{"SCRIPT FLUSH", func(r *run) { r.command(r.someMaster(), "SCRIPT", "FLUSH") }},
	{"frozen server", func(r *run) {
		master := r.someMaster()
		master.Freeze()
		defer master.Thaw()
		r.outage()
	}},
	{"crowd of subscribers", (*run).crowdFeed},
	{"full server", func(r *run) { r.limitMemory("noeviction") }},
	{"writes refused", func(r *run) {
		master := r.someMaster()
		r.command(master, "CONFIG", "SET", "min-replicas-to-write", 9)
		r.outage()
		r.command(master, "CONFIG", "SET", "min-replicas-to-write", 0)
	}},
}

// lossFaults take away keys or a writer, on any topology.
var lossFaults = []serverFault{
	{"FLUSHALL", func(r *run) { r.lose(func() { r.command(r.someMaster(), "FLUSHALL") }) }},
	{"damaged keys", func(r *run) { r.lose(r.damageKeys) }},
	{"eviction", func(r *run) { r.lose(func() { r.limitMemory(r.policies.draw(r.rng)) }) }},
	{"writer dies after its commit", (*run).killWriter},
}

// faultEffects names the count that shows a fault took effect, for those that may not.
var faultEffects = map[string]string{
	"damaged keys":                 "keys damaged",
	"crowd of subscribers":         "messages with several records",
	"writer dies after its commit": "commits of a writer that died",
}

var evictionPolicies = []string{
	"allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl",
}

func singleServerFaults(server *redistest.Server, unusedPort int) []serverFault {
	return []serverFault{
		{"restart from an old snapshot", func(r *run) {
			r.rollBack(func() { r.command(server, "SAVE") }, server.Restart)
		}},
		{"old snapshot, and the writer is gone", func(r *run) { r.loseWriter(server, true) }},
		{"old snapshot from before what nodes remember", func(r *run) { r.loseWriter(server, false) }},
		{"server down", func(r *run) {
			r.rollBack(func() { r.command(server, "SAVE") }, func() {
				server.Stop()
				r.outage()
				server.Restart()
			})
		}},
		{"read-only replica", func(r *run) {
			r.command(server, "REPLICAOF", "127.0.0.1", unusedPort)
			r.outage()
			r.command(server, "REPLICAOF", "NO", "ONE")
		}},
		{"channels forbidden", func(r *run) {
			r.command(server, "ACL", "SETUSER", "default", "resetchannels")
			r.linger()
			r.command(server, "ACL", "SETUSER", "default", "allchannels")
		}},
	}
}

func (r *run) someMaster() *redistest.Server { return pick(r.rng, r.topology.masters()) }

// withAdmin lends out a client that no proxy and no earlier restart affects.
func withAdmin(server *redistest.Server, use func(*redis.Client)) {
	admin := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: patience})
	defer admin.Close()
	use(admin)
}

func (r *run) command(server *redistest.Server, args ...any) {
	withAdmin(server, func(admin *redis.Client) {
		if err := admin.Do(context.Background(), args...).Err(); err != nil {
			r.must(fmt.Errorf("%v: %w", args, err))
		}
	})
}

// linger lets traffic run, for less or more than the bounds in the promises.
func (r *run) linger() { time.Sleep(r.timing.staleness/2 + upTo(r.rng, 3*r.timing.staleness/2)) }

func (r *run) outage() {
	r.readThroughOutage(pick(r.rng, r.nodes[:workers]))
	r.linger()
}

// lose runs a fault in which Redis forgets keys.
func (r *run) lose(fault func()) {
	defer r.judge.losses.add(now(), false).over.set()
	fault()
}

// rollBack runs a fault that takes Redis back to its state at snapshot, or with
// none, to some moment during the fault.
func (r *run) rollBack(snapshot, fault func()) {
	since := now()
	if snapshot != nil {
		snapshot()
		r.linger()
	}
	r.journal.note("Redis goes back to %v", since)
	defer r.judge.losses.add(since, true).over.set()
	fault()
}

// crowdFeed has so many subscribe that Redis holds records back.
func (r *run) crowdFeed() {
	withAdmin(r.someMaster(), func(admin *redis.Client) {
		var sub *redis.PubSub
		for range 150 {
			sub = admin.Subscribe(context.Background(), "tc:"+namespace+":feed")
			defer sub.Close()
		}
		for end := now() + 2*r.timing.staleness; now() < end; {
			event, _ := sub.ReceiveTimeout(context.Background(), r.timing.staleness) // a quiet feed leaves the fault unexercised
			if m, ok := event.(*redis.Message); ok && strings.Contains(m.Payload, "::i1 ") {
				r.count("messages with several records")
			}
		}
	})
}

// loseWriter has a new node write and leave, and then takes Redis back to before that.
// The other nodes remember the write, unless it is followed by more than they can.
func (r *run) loseWriter(server *redistest.Server, remembered bool) {
	r.writing.Lock() // or later writes would hide a lost one
	defer r.writing.Unlock()
	client := r.topology.connect(nil)
	defer client.Close()
	n := r.newNode(doomed, client, r.tables[:1])
	defer n.Close()
	r.rollBack(func() { r.command(server, "SAVE") }, func() {
		c, keys := n.caches[0], append(pickKeys(r.rng), pickKeys(r.rng)...)
		var ch change
		ch.addKeys(c, r.rng, keys...)
		ch.commit()
		r.invalidate(n, "Delete", &ch, func() error { return n.Delete(context.Background(), ch.targets...) })
		for i := 0; !remembered && i < 30; i++ {
			_ = n.Delete(context.Background(), invalidate.Keys("filler", slices.Repeat([]string{strings.Repeat("x", 4000)}, 25)...))
		}
		_ = n.Shutdown(context.Background()) // it fails only if its context ends
		n.pollBacklog()
		// The observer is the one node whose link never fails.
		left := now()
		r.await(noLostInvalidation, func() string {
			if !r.nodes[observer].reachedRedisAfter(left) {
				return "the observer has not heard the writer"
			}
			return ""
		})
		server.Restart()
	})
}

func (r *run) limitMemory(policy string) {
	master := r.someMaster()
	r.journal.note("maxmemory-policy %s", policy)
	withAdmin(master, func(admin *redis.Client) {
		stats, err := admin.InfoMap(context.Background(), "memory").Result()
		r.must(err)
		var used int64
		_, err = fmt.Sscan(stats["Memory"]["used_memory"], &used)
		r.must(err)
		r.command(master, "CONFIG", "SET", "maxmemory-policy", policy)
		r.command(master, "CONFIG", "SET", "maxmemory", used-r.rng.Int64N(used/4))
	})
	r.outage()
	r.command(master, "CONFIG", "SET", "maxmemory", 0)
}

// damage spoils KEYS[1] in the way that ARGV[1] picks. ARGV[2] is another key's entry.
const damage = `
local key, way = KEYS[1], tonumber(ARGV[1])
local old = redis.pcall('GET', key)
if type(old) ~= 'string' or way == 0 then
  redis.call('DEL', key)
  return redis.call('RPUSH', key, 'foreign')
end
local spoiled = {
  'foreign',
  string.sub(old, 1, -2),
  string.sub(old, 1, -2) .. string.char((string.byte(old, -1) + 1) % 256),
  ARGV[2],
}
return redis.call('SET', key, spoiled[way], 'KEEPTTL')`

// damageKeys gives entries the wrong type, wrong bytes or another key's bytes,
// and sometimes gives a partition's state the wrong type.
func (r *run) damageKeys() {
	ctx := context.Background()
	store, err := remote.Open(r.direct, namespace, remote.Options{Timeout: patience})
	r.must(err)
	defer store.Close()
	someKey := func(t *table) string {
		return store.Namespace().Table(t.name, remote.Reader{}).Key(fmt.Sprint(pickKey(r.rng))).String()
	}
	keys := make([][2]string, 40)
	for i := range keys {
		t := pick(r.rng, r.tables)
		keys[i] = [2]string{someKey(t), someKey(t)}
	}
	if r.rng.IntN(3) == 0 {
		keys[0][0] = store.Namespace().Main.StateKey()
	}
	for i, pair := range keys {
		other, err := r.direct.Get(ctx, pair[1]).Result()
		if err != nil || pair[0] == pair[1] {
			other = "foreign" // a key's own bytes would be a rollback that nothing can notice
		}
		// This client may still be looking for a master that an earlier fault moved.
		if r.direct.Eval(ctx, damage, pair[:1], i%5, other).Err() == nil {
			r.count("keys damaged")
		}
	}
}

// killWriter has a new node commit inside an Update and never reach Redis again.
// All that Redis has is the delete before the commit, so that is what is recorded.
func (r *run) killWriter() {
	var dead atomic.Bool
	client := r.topology.connect(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return mortalConn{conn, &dead}, nil
	})
	defer client.Close()
	n := r.newNode(doomed, client, r.tables[:1])
	defer n.Close()
	c, keys := n.caches[0], append(pickKeys(r.rng), pickKeys(r.rng)...)
	var ch change
	ch.addKeys(c, r.rng, keys...)

	r.await(noLostInvalidation, func() string {
		w := &write{call: "Update that died", node: doomed, start: now()}
		// Its result is of no use: a dead writer returns none.
		_ = n.Update(context.Background(), func(context.Context) error {
			if n.Stats().PendingInvalidations > 0 {
				return errDatabase
			}
			dead.Store(true)
			w.taken.set()
			r.record(w, &ch, w.start)
			for _, changed := range ch.rows {
				if changed.commitCoveredBy(w.start) {
					r.count("commits of a writer that died")
				}
			}
			return nil
		}, ch.targets...)
		if !dead.Load() {
			return "a new node cannot write to Redis"
		}
		return ""
	})
	time.Sleep(r.timing.staleness) // no later fault may take the settle time away
}

// mortalConn sends nothing once its process is dead.
type mortalConn struct {
	net.Conn
	dead *atomic.Bool
}

func (c mortalConn) Write(data []byte) (int, error) {
	if c.dead.Load() {
		return 0, errors.New("the process is dead")
	}
	return c.Conn.Write(data)
}
