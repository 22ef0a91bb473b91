package remote

import (
	"encoding/hex"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

var update = flag.Bool("update", false, "rewrite the golden file; a released build must be able to skip what is new")

// The whole of what one short history leaves in Redis, under a fixed clock.
func TestRedisFormatNeverChanges(t *testing.T) {
	t.Parallel()
	server := miniredis.RunT(t)
	server.SetTime(time.UnixMilli(1800000000000))
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	s := open(t, rdb)
	n := s.Namespace()
	n.Node, n.writerSlot = "0123456789ab", "7"
	p := n.Main

	store(t, s, "value", "brand:7", "")
	tokens := []string{hex.EncodeToString([]byte(read(t, s, "leased", Acquire).Granted.id[atToken:])), strings.Repeat("tt", 8)}
	s.Invalidate(
		&Invalidation{Item: Item{Target: keyOf(s, "deleted").Target()}, Delay: time.Second, WantsAck: true},
		&Invalidation{Item: Item{keyOf(s, "settled").Target(), true}},
		&Invalidation{Item: Item{Target: Target{OneTag, p, "brand:8"}}, Delay: time.Second},
		&Invalidation{Item: Item{Target: Target{OneCache, p, "listings"}}, Delay: time.Second},
	)
	s.Heartbeat(nil, &Beat{Partition: p, Own: Registration{time.Second, []string{"carts", "products"}, []string{"carts"}}})

	var dump strings.Builder
	for _, key := range server.Keys() {
		fmt.Fprintf(&dump, "%s, TTL %v\n", key, server.TTL(key))
		if key != p.stateKey {
			fmt.Fprintf(&dump, "\t%x\n", wholeSeconds(rdb.Get(ctx, key).Val()))
			continue
		}
		fields, _ := server.HKeys(key)
		for _, field := range fields {
			fmt.Fprintf(&dump, "\t%s = %+q\n", field, server.HGet(key, field))
		}
	}
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.Addr()}})
	defer cluster.Close()
	spread := open(t, cluster).Namespace()
	for _, text := range []string{"", "42", "{a}:b"} {
		fmt.Fprintf(&dump, "on Cluster: %s\n", spread.Table("my cache:{1}", Reader{}).Key(text))
	}
	for _, p := range spread.partitions {
		fmt.Fprint(&dump, p.hashTag, ",")
	}

	got := strings.NewReplacer(tokens...).Replace(dump.String()) + "\n"
	if *update {
		must(t, os.WriteFile("testdata/format.golden", []byte(got), 0o644))
	}
	want, err := os.ReadFile("testdata/format.golden")
	must(t, err)
	if got != string(want) {
		t.Fatalf("the format has changed to:\n%s", got)
	}
}

// wholeSeconds rounds down the times that a node estimates from its own clock, which does run.
func wholeSeconds(stored string) []byte {
	entry := []byte(stored)
	for _, at := range []int{atLeaseUntil, atSince, atSettle} {
		putUint48(entry[at:], uint48(entry[at:])/1000*1000)
	}
	return entry
}

func TestEntryOfTheFirstReleaseStillReads(t *testing.T) {
	t.Parallel()
	stored, err := hex.DecodeString("746331010203040506070831383030303030303030303030303030000000000001000000000000000000000000000000007600000000000101a3185c5000" +
		"ffffffffffffffffffffffff00000000000000000000000000000000000b4f1ca3b800076272616e643a3700007061796c6f6164")
	must(t, err)
	got, err := ParseEntry(keyOf(open(t, nil), "value"), string(stored))
	must(t, err)
	want := Entry{
		Content: Value, Fingerprint: 0x0102030405060708, Epoch: "1800000000000000", Stamp: 1, Since: 1800000000000,
		FreshUntil: Forever, KeepUntil: Forever, Tags: []string{"brand:7", ""}, Payload: []byte("payload"),
		leaseStamp: 1, token: string(make([]byte, 8)), checksum: 0x4f1ca3b8,
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v", got)
	}
}

func FuzzParseEntry(f *testing.F) {
	key := keyOf(open(f, nil), "1")
	f.Add([]byte(nil), "tag", []byte("payload"))
	f.Add([]byte(magic+strings.Repeat("v", HeaderBytes)), "", []byte(nil))
	f.Fuzz(func(t *testing.T, foreign []byte, tag string, payload []byte) {
		if e, err := ParseEntry(key, string(foreign)); err == nil && len(e.Payload) > len(foreign)-HeaderBytes {
			t.Fatalf("a payload of %d bytes in %d", len(e.Payload), len(foreign))
		}
		entry, err := StartEntry(Value, []string{tag}, 0)
		if err != nil {
			equal(t, "the tag is too long", len(tag) > MaxTagBytes, true)
			return
		}
		entry = append(entry, payload...)
		putHeader(entry, key, "", &Entry{})
		e, err := ParseEntry(key, string(entry))
		must(t, err)
		equal(t, "payload", string(e.Payload), string(payload))
		equal(t, "tags", slices.Equal(e.Tags, []string{tag}), true)

		// With a checksum that fits, nonsense in the place of the tags reaches their parser.
		copy(entry[HeaderBytes:], foreign)
		putHeader(entry, key, "", &Entry{})
		if e, err = ParseEntry(key, string(entry)); err == nil {
			equal(t, "the payload's length", len(e.Payload), len(payload))
		}
	})
}

func FuzzParseMessage(f *testing.F) {
	s := open(f, nil).Namespace()
	const header = "i1 0 1800000000000000 2 0123456789ab1 e1 a\n"
	for _, seed := range []string{"", header + "k10:products:1T1:xc0:", "w1\nk3:a:b", "a1 0 1800000000000000 2 peer", header + "k99:short", header + "k-1:"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := s.ParseMessage(text); err == nil && m.Records == nil && m.Ack == nil && m.Freed == nil {
			t.Fatal("a message that says nothing")
		}
		items := []Item{{Target{OneKey, s.Main, text}, false}, {Target{OneTag, s.Main, text}, true}}
		m, err := s.ParseMessage(string(appendItem(appendItem([]byte(header), items[0]), items[1])))
		must(t, err)
		equal(t, "the items come back", slices.Equal(m.Records[0].Items, items), true)
	})
}
