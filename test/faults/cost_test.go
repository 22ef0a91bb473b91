package faults_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

var commandStat = regexp.MustCompile(`cmdstat_(\S+):calls=(\d+),usec=(\d+)`)

// commandCalls returns how often the servers have run each command, inside scripts too.
func commandCalls(t *testing.T, servers ...*redis.Client) map[string]int {
	t.Helper()
	calls := map[string]int{}
	for _, server := range servers {
		info, err := server.Info(ctx, "commandstats").Result()
		must(t, err)
		for _, stat := range commandStat.FindAllStringSubmatch(info, -1) {
			n, err := strconv.Atoi(stat[2])
			must(t, err)
			calls[stat[1]] += n
		}
	}
	delete(calls, "info")
	return calls
}

// idleCost returns the scripts a second that the servers run, and the commands in all for each script.
func idleCost(t *testing.T, servers []*redis.Client) (scriptRate, commandsPerScript float64) {
	began, before := time.Now(), commandCalls(t, servers...)
	time.Sleep(3 * time.Second)
	after := commandCalls(t, servers...)
	commands, scripts := 0, float64(after["evalsha"]-before["evalsha"])
	for name, calls := range after {
		commands += calls - before[name]
	}
	return scripts / time.Since(began).Seconds(), float64(commands) / scripts
}

func TestIdleCostDoesNotGrowWithTheNumberOfCaches(t *testing.T) {
	type scenario struct{ cluster, waitForPeers bool }
	each(t, map[string]scenario{
		"single": {}, "single with WaitForPeers": {false, true},
		"cluster": {true, false}, "cluster with WaitForPeers": {true, true},
	}, func(t *testing.T, c scenario) {
		var client redis.UniversalClient
		var servers []*redis.Client
		if c.cluster {
			cluster := redistest.StartCluster(t, 0)
			client, servers = cluster.Client(t), mastersOf(t, cluster)
		} else {
			server := redistest.StartReal(t)
			client, servers = server.Client(t), []*redis.Client{server.Client(t)}
		}
		n := join(t, client, &database{}, patient, func(_ *tiered.NodeOptions, o *options) { o.WaitForPeers = c.waitForPeers })
		rateOfOne, sizeOfOne := idleCost(t, servers)
		for i := range 99 {
			cache, err := tiered.New(n.Node, fmt.Sprint("cache", i), options{WaitForPeers: c.waitForPeers, LocalMaxEntries: 100})
			must(t, err)
			_, err = cache.Get(ctx, i, n.load)
			must(t, err)
		}
		n.awaitConfirmed()
		rate, size := idleCost(t, servers)
		t.Logf("a second: 1 cache %.1f scripts, %.1f commands in all; 100 caches %.1f scripts, %.1f commands in all",
			rateOfOne, rateOfOne*sizeOfOne, rate, rate*size)

		// A stalled machine sends fewer heartbeats, so the rate is held to the schedule:
		// four a second for each partition, and one more at the edge of the window.
		if limit := (4 + 1.0/3) * float64(n.Stats().Partitions); rate == 0 || rate > limit {
			t.Errorf("%.1f scripts a second, want at most %.1f", rate, limit)
		}
		if size > sizeOfOne+0.5 {
			t.Errorf("%.1f commands for each script with 100 caches, and %.1f with one", size, sizeOfOne)
		}
	})
}

func mastersOf(t *testing.T, cluster *redistest.Cluster) (clients []*redis.Client) {
	for _, master := range cluster.Masters() {
		clients = append(clients, master.Client(t))
	}
	return clients
}

func TestAWriteCostsAFixedNumberOfMessages(t *testing.T) {
	type write struct {
		invalidate invalidation
		messages   int
	}
	each(t, map[string]write{
		"Delete": {byDelete, 2}, "Set": {invalidations["Set"], 2}, "tag": {invalidations["tag"], 2}, "Update": {invalidations["Update"], 3},
	}, func(t *testing.T, c write) {
		w := newNetwork(t)
		n := w.beside(t, patient)
		feed := w.direct.Subscribe(ctx, feedChannel)
		defer feed.Close()
		_, err := feed.Receive(ctx)
		must(t, err)
		must(t, c.invalidate(n, 1234567))
		for range c.messages {
			message, err := feed.ReceiveTimeout(ctx, 30*time.Second)
			must(t, err)
			t.Logf("a message of %d bytes", len(message.(*redis.Message).Payload))
		}
		time.Sleep(settlingTime)
		equal(t, "messages, with the one that began the epoch", commandCalls(t, w.direct)["publish"], c.messages+1)
	})
}

// One master would otherwise send every message to every node.
func TestSubscribersSpreadOverTheMasters(t *testing.T) {
	t.Parallel()
	const nodes = 60
	c := redistest.StartCluster(t, 0)
	client, masters := c.Client(t), mastersOf(t, c)
	subscribers := make([]int64, len(masters))
	for range nodes {
		n := join(t, client, &database{}, patient)
		for i, master := range masters {
			subscribers[i] += master.PubSubNumSub(ctx, feedChannel).Val()[feedChannel]
		}
		must(t, n.Close())
		if !slices.Contains(subscribers, 0) {
			return
		}
	}
	t.Fatalf("%d nodes left a master without a subscriber: %v", nodes, subscribers)
}
