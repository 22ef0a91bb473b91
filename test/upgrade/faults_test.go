package upgrade

import (
	"fmt"

	"github.com/redis/go-redis/v9"
)

// Only the first build knows of the loss. The second joins afterwards, and reads what was put back.
func aLostDeleteIsEnforcedOnTheOtherBuild(w *world) {
	first := w.start(w.first, config{})
	first.hold("old", "k")
	keys, dumps := []string{w.stateKey(w.partitionOf("k")), w.entryKey("k")}, []string{"", ""}
	for i, key := range keys {
		dumps[i] = w.rdb.Dump(w.Context(), key).Val()
	}
	first.call("Delete", request{Keys: []string{"k"}})
	_, err := w.rdb.TxPipelined(w.Context(), func(tx redis.Pipeliner) error {
		for i, key := range keys {
			tx.RestoreReplace(w.Context(), key, 0, dumps[i])
		}
		return nil
	})
	must(w.T, err)
	second := w.start(w.second, config{})
	second.hold("new", "k")
	first.hold("new", "k")
	second.call("Delete", request{Keys: []string{"k"}})
	first.hold("newer", "k")
}

func recordsThatTravelTogetherReachBothBuilds(w *world) {
	first, second := w.pair(config{})
	for range 100 {
		w.listen("feed")
	}
	var keys []string
	for i := 0; len(keys) < 100; i++ {
		if key := fmt.Sprint(i); w.partitionOf(key) == w.partitionOf("0") {
			keys = append(keys, key)
		}
	}
	for writer, reader := range map[*node]*node{first: second, second: first} {
		before, after := "before "+writer.build.name, "after "+writer.build.name
		writer.call("Delete", request{Keys: keys})
		reader.hold(before, keys...)
		for _, key := range keys {
			writer.call("Delete", request{Keys: []string{key}})
		}
		reader.hold(after, keys...)
	}
}

// The released build overwrites an entry of another version, and the current one keeps its own beside it.
func valuesOfTwoVersionsSettleDown(w *world) {
	first, second := w.start(w.first, config{Version: "1"}), w.start(w.second, config{Version: "2"})
	for _, text := range []string{"old", "new"} {
		first.hold(text+" 1", "k")
		second.hold(text+" 2", "k")
		loads := 0
		for range 2 {
			for _, n := range []*node{first, second} {
				got := w.start(n.build, n.config).get("k", text+" "+n.config.Version)
				if got.Text != text+" "+n.config.Version {
					w.Fatalf("a new node of the %s build read %q", n.build.name, got.Text)
				} else if got.Loaded {
					loads++
				}
			}
		}
		if loads > 1 {
			w.Fatalf("new nodes loaded %d times", loads)
		}
		first.call("Delete", request{Keys: []string{"k"}})
	}
}
