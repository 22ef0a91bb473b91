package bloom

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

// Nodes of different versions share a filter, so a change here would make them
// deny each other's keys. The offsets were worked out apart from this package,
// by the rules in docs/bloom.md with the reference XXH64.
func TestHashAndRedisFormatNeverChange(t *testing.T) {
	t.Parallel()
	golden := []struct {
		id      int
		tag     string
		offsets []int
	}{
		{42, "100", []int{10784, 10825, 10931, 10965, 11068, 11072, 11074, 11134, 11183}},
		{46, "216", []int{7216, 7310, 7329, 7336, 7371, 7403, 7501, 7538, 7551}},
		{44, "6", []int{23627, 23730, 23763, 23825, 23886, 23957, 23967, 23971, 24031}},
		{49, "276", []int{17412, 17519, 17528, 17573, 17594, 17604, 17664, 17784, 17817}},
		{48, "160", []int{21646, 21665, 21677, 21698, 21730, 21734, 21761, 21876, 21974}},
		{54, "0", []int{13856, 13883, 13888, 13927, 13967, 13987, 14005, 14010, 14330}},
	}
	var ids []int
	for _, g := range golden {
		ids = append(ids, g.id)
	}
	ctx, rdb := t.Context(), redistest.Start(t).Client(t)
	f, err := New[int](rdb, "shop:ids {1}", Options{Timeout: time.Minute})
	must(t, err)
	f.layout = layout{blocks: 52, hashes: 9}

	for _, split := range []int{0, len(ids)} { // Add and Rebuild each set the bits themselves
		must(t, f.Rebuild(ctx, stream(ids[:split])))
		must(t, f.Add(ctx, ids[split:]...))
		for _, g := range golden {
			prefix := "tc:#bloom:shop%3Aids+%7B1%7D:{" + g.tag + "}:"
			bitmap, state := rdb.Get(ctx, prefix+"bits").Val(), rdb.HGetAll(ctx, prefix+"state").Val()
			var offsets []int
			for i := range 8 * len(bitmap) {
				if bitmap[i/8]>>(7-i%8)&1 == 1 {
					offsets = append(offsets, i)
				}
			}
			if len(bitmap) != 52*64 || !slices.Equal(offsets, g.offsets) {
				t.Errorf("%sbits has %d bytes and the bits %v, want %v", prefix, len(bitmap), offsets, g.offsets)
			}
			position := regexp.MustCompile(`^\d{16}-\d{16}-\d{8}(\d{8})$`).FindStringSubmatch(state["position"])
			if len(state) != 4 || state["live"] != "52 9" || state["built"] == "" || position == nil || !strings.HasSuffix(state["0"], position[1]) {
				t.Errorf("%sstate is %v", prefix, state)
			}
		}
	}
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/bloom.md")
	must(t, err)
	var command []any
	for word := range strings.FieldsSeq(string(regexp.MustCompile("ACL SETUSER[^`]+").Find(page))) {
		command = append(command, word)
	}
	server := redistest.StartReal(t)
	must(t, server.Client(t).Do(t.Context(), command...).Err())
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "shop", Password: "secret"})
	defer func() { must(t, rdb.Close()) }()

	f := built(t, rdb)
	must(t, f.Add(t.Context(), inserted...))
	wantDenied(t, f, absent)
	statsOf(t, f)
	must(t, f.Discard(t.Context()))
	for _, denial := range server.Client(t).ACLLog(t.Context(), 100).Val() {
		if denial.Context == "lua" {
			t.Errorf("a script was denied %s", denial.Object)
		}
	}
}

func TestClientSideCacheIsNotUsed(t *testing.T) {
	t.Parallel()
	server := redistest.StartReal(t)
	admin := server.Client(t)
	writer := built(t, admin)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}})
	defer func() { must(t, rdb.Close()) }()
	reader := open(t, rdb)
	lookUp := func() {
		wantDenied(t, reader, slices.Repeat(inserted, 10)) // reads six whole shards
		wantDenied(t, reader, inserted[:1])                // reads one block
	}
	for range 3 {
		lookUp()
	}
	must(t, admin.ConfigResetStat(t.Context()).Err())
	lookUp()
	if !strings.Contains(admin.Info(t.Context(), "commandstats").Val(), "cmdstat_getrange:calls=7,") {
		t.Error("a repeated lookup did not read every block from Redis")
	}
	must(t, writer.Add(t.Context(), inserted...))
	wantMaybe(t, reader, inserted)
}
