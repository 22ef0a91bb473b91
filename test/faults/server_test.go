package faults_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestFlushAllLosesNoInvalidation(t *testing.T) {
	t.Parallel()
	w := newNetwork(t)
	writer, reader := w.beside(t, noSecondDelete), w.behindProxy(t, patient)
	warm(w.direct, []int{1}, reader)
	finish := reader.slowLoad(2)

	// The flush takes the log with it before the reader has heard of the writes.
	gate := w.HoldRequests(redistest.All)
	w.Blackhole(redistest.Subscribers)
	writer.change(1, byDelete)
	writer.change(2, byDelete)
	must(t, w.direct.FlushAll(ctx).Err())
	gate.Release()
	must(t, finish())
	reader.awaitConfirmed()
	reader.expectCurrent("after the flush", 1, 2)
	writer.expectCurrent("on the writer", 1, 2)
	equal(t, "lines about dropped entries", reader.log.count(saysDropped), 1)
	warm(w.direct, []int{3}, reader)
}

func TestScriptFlushGoesUnnoticed(t *testing.T) {
	each(t, map[string]func(*testing.T) (func() redis.UniversalClient, []*redis.Client){
		"single": func(t *testing.T) (func() redis.UniversalClient, []*redis.Client) {
			s := redistest.StartReal(t)
			return func() redis.UniversalClient { return s.Client(t) }, []*redis.Client{s.Client(t)}
		},
		"cluster": func(t *testing.T) (func() redis.UniversalClient, []*redis.Client) {
			c := redistest.StartCluster(t, 0)
			return func() redis.UniversalClient { return c.Client(t) }, mastersOf(t, c)
		},
	}, func(t *testing.T, start func(*testing.T) (func() redis.UniversalClient, []*redis.Client)) {
		client, servers := start(t)
		db := &database{}
		n, peer := join(t, client(), db, patient, noSecondDelete), join(t, client(), db, patient, noLocalTier)
		flush := func() {
			for _, server := range servers {
				must(t, server.ScriptFlush(ctx).Err())
			}
		}
		for how, invalidate := range invalidations {
			flush()
			db.write(1)
			must(t, invalidate(n, 1))
			flush()
			_, err := n.rows.GetMany(ctx, span(0, 50), n.loadMany)
			must(t, err)
			flush()
			equal(t, "the row in Redis after "+how, peer.cached(1), db.version(1))
		}
		equal(t, "the log", n.log.String(), "")
	})
}

func TestAKeyOfTheWrongTypeIsReplaced(t *testing.T) {
	state := "tc:" + namespace + ":{0}:state"
	each(t, map[string][]any{
		"a list as an entry":    {"RPUSH", entryKey(1), "x"},
		"a hash as an entry":    {"HSET", entryKey(1), "x", "y"},
		"text as an entry":      {"SET", entryKey(1), "tc1" + strings.Repeat("x", 200)},
		"a string as the state": {"SET", state, "x"},
		"a hash as the state":   {"HSET", state, "head", "x"},
	}, func(t *testing.T, command []any) {
		w := newNetwork(t)
		n, peer := w.beside(t, patient), w.beside(t, patient, noLocalTier)
		spoil := func() {
			_, err := w.direct.TxPipelined(ctx, func(tx redis.Pipeliner) error {
				tx.Del(ctx, command[1].(string))
				return tx.Do(ctx, command...).Err()
			})
			must(t, err)
		}
		spoil()
		equal(t, "the spoiled row", peer.cached(1), 0)
		n.expectCurrent("over the spoiled key", 1)
		equal(t, "the row in Redis", peer.cached(1), 1)
		for how, invalidate := range invalidations {
			spoil()
			w.db.write(1)
			must(t, invalidate(n, 1))
			n.expectCurrent("after "+how, 1)
			peer.expectCurrent("on a peer after "+how, 1)
		}
		equal(t, "lines about an outage", n.log.count(saysDown), 0)
	})
}

// press writes other keys, half of them with a TTL, at a server with a memory limit.
func press(server *redis.Client, round int) {
	_, _ = server.Pipelined(ctx, func(pipe redis.Pipeliner) error { // a full server refuses some
		for i := range 100 {
			pipe.Set(ctx, fmt.Sprint("other:", round, ":", i), strings.Repeat("x", 8<<10), time.Duration(i%2)*time.Hour)
		}
		return nil
	})
}

func TestEveryEvictionPolicyGivesRightAnswersUnderPressure(t *testing.T) {
	policies := map[string]string{}
	for policy := range strings.FieldsSeq("noeviction allkeys-lru allkeys-lfu allkeys-random volatile-lru volatile-lfu volatile-random volatile-ttl") {
		policies[policy] = policy
	}
	each(t, policies, func(t *testing.T, policy string) {
		w := newNetwork(t, "--maxmemory", "4mb", "--maxmemory-policy", policy)
		writer, reader := w.beside(t, patient, noSecondDelete), w.beside(t, patient)
		ids, round := span(0, 20), 0
		for range 3 {
			for how, invalidate := range invalidations {
				reader.expectCurrent("before "+how, ids...)
				finish := reader.slowLoad(-round - 1)
				for _, id := range []int{round, -round - 1} {
					w.db.write(id)
					must(t, invalidate(writer, id))
				}
				press(w.direct, round)
				reader.awaitConfirmed()
				must(t, finish())
				for _, n := range []*node{writer, reader} {
					n.expectCurrent("after "+how, round, -round-1)
				}
				round++
			}
		}
		info := w.direct.Info(ctx).Val()
		if !strings.Contains(info, "errorstat_OOM") && strings.Contains(info, "evicted_keys:0\r") {
			t.Fatal("the server was never short of memory")
		}
	})
}

func TestDeletesWorkOnAFullServer(t *testing.T) {
	each(t, invalidations, func(t *testing.T, invalidate invalidation) {
		w := newNetwork(t)
		writer, reader := w.beside(t, patient), w.beside(t, patient)
		warm(w.direct, []int{1}, writer, reader)
		must(t, w.direct.ConfigSet(ctx, "maxmemory", "1").Err())
		if err := w.direct.Set(ctx, "other", 1, 0).Err(); !redis.HasErrorPrefix(err, "OOM") {
			t.Fatalf("a write to the full server gave %v", err)
		}
		w.db.write(1)
		must(t, invalidate(writer, 1))
		reader.awaitConfirmed()
		fresh := startNode(t, w.server.Client(t), w.db, patient) // a full Redis 8 takes no new subscriber
		fresh.awaitConfirmed()
		for _, n := range []*node{writer, reader, fresh} {
			n.expectCurrent("on the full server", 1, 2)
		}
		equal(t, "lines about an outage", writer.log.count(saysDown), 0)
		must(t, w.direct.ConfigSet(ctx, "maxmemory", "0").Err())
		fresh.awaitHealthy()
		warm(w.direct, []int{3}, reader)
	})
}

func TestAReadOnlyServerIsAnOutage(t *testing.T) {
	type commands struct{ begin, end []any }
	each(t, map[string]func(*testing.T) commands{
		"a replica": func(t *testing.T) commands {
			return commands{[]any{"REPLICAOF", "127.0.0.1", redistest.FreePort(t)}, []any{"REPLICAOF", "NO", "ONE"}}
		},
		"min-replicas-to-write": func(*testing.T) commands {
			return commands{[]any{"CONFIG", "SET", "min-replicas-to-write", 1}, []any{"CONFIG", "SET", "min-replicas-to-write", 0}}
		},
	}, func(t *testing.T, commandsFor func(*testing.T) commands) {
		w, c := newNetwork(t), commandsFor(t)
		writer, reader := w.beside(t), w.beside(t)
		warm(w.direct, []int{1}, writer, reader)
		must(t, w.direct.Do(ctx, c.begin...).Err())
		if w.direct.Eval(ctx, "return redis.call('DEL', KEYS[1])", []string{"probe"}).Err() == nil {
			t.Skip("this server lets scripts write all the same, as Redis 6.2 does under min-replicas-to-write")
		}

		reader.expectCurrent("an uncached row", 2)
		w.db.write(1)
		expectError(t, writer.rows.Delete(ctx, 1), tiered.ErrDeferred)
		writer.expectCurrent("on the writer", 1)
		reader.awaitBreaker()
		time.Sleep(maxStaleness)
		reader.expectCurrent("on a peer", 1)

		must(t, w.direct.Do(ctx, c.end...).Err())
		writer.expectRecovery()
		writer.awaitDelivered()
		w.beside(t).expectCurrent("on a new node", 1)
	})
}
