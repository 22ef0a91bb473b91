package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/compress"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/remote/bloom"
	"github.com/tiercache/tiercache/tiered"
)

type itemOptions = tiered.Options[string, item]

func startSingle(t *testing.T, opts itemOptions) (tool, *service, *redistest.Server) {
	server := redistest.StartReal(t)
	return tool{t: t, url: "redis://" + server.Addr}, startService(t, server.Client(t), opts), server
}

func checkEveryCommand(t *testing.T, c tool, rdb redis.UniversalClient, flags ...string) {
	with := func(args ...string) []string { return slices.Concat(flags, args) }
	s := startService(t, rdb, itemOptions{})
	_, await := c.watch(flags...)
	await(" subscribed")

	keys := []string{"42", "-7", "", "a b", "{}:*", "ключ"}
	s.expectInvalidated(keys, words("kept"), func() { c.run(0, append(with("delete", itemsCache, "--"), keys...), "keys: 6") })
	await(` key items:v2 "a b"`)
	s.expectInvalidated(words("t1 t2,3"), words("kept"), func() { c.run(0, with("delete", "--tag", "tag t1", "--tag", "tag t2,3"), "tags: 2") })
	await(` tag "tag t2,3"`)
	c.run(0, with("inspect", itemsCache, "kept", "--json"), `"served":true`, `"tags":["tag kept"]`, `"value":{"Key":"kept","Version":0}`)
	c.run(exitNotFound, with("inspect", itemsCache, "never"), "no entry")
	s.versionOf("unread")
	s.expectInvalidated(words("kept c1 c2 c3"), nil, func() { c.run(0, with("clear", itemsCache, "--json"), `{"caches":1,"keys":0,"tags":0}`) })
	await(" clear items:v2")
	c.run(0, with("inspect", itemsCache, "unread"), `"served": false`, `"Key": "unread"`)
	c.run(0, with("doctor"), "ok    version", "ok    commands", "ok    pub/sub", "ok    namespace")
}

func TestEveryCommandWorksOnEveryKindOfURL(t *testing.T) {
	t.Run("single", func(t *testing.T) {
		server := redistest.StartReal(t, "--requirepass", "p@ss/word")
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Password: "p@ss/word", DB: 3})
		t.Cleanup(func() { _ = rdb.Close() })
		checkEveryCommand(t, tool{t: t}, rdb, "--redis", "redis://:p%40ss%2Fword@"+server.Addr+"/3")
	})
	t.Run("TLS", func(t *testing.T) {
		cert, key := writeCertificate(t)
		port := fmt.Sprint(redistest.FreePort(t))
		server := redistest.StartReal(t, "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
		c := tool{t: t, url: "rediss://127.0.0.1:" + port}
		c.run(exitFailure, words("doctor"), "fail  connection", "--tls-ca")
		checkEveryCommand(t, c, server.Client(t), "--tls-ca", cert, "--tls-cert", cert, "--tls-key", key)
	})
	t.Run("Sentinel", func(t *testing.T) {
		sentinel := redistest.StartSentinel(t)
		url := "redis://" + sentinel.Addrs[0]
		tool{t: t, url: url}.run(exitUsage, words("doctor"), "master_name")
		tool{t: t, url: "redis://" + sentinel.Replica().Addr}.run(exitFailure, words("doctor"), "read-only replica")
		checkEveryCommand(t, tool{t: t, url: url + "?master_name=" + redistest.MasterName + "&addr=" + sentinel.Addrs[1]}, sentinel.Client(t))
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := redistest.StartCluster(t, 0)
		checkEveryCommand(t, tool{t: t, url: "redis://" + cluster.Addrs[0]}, cluster.Client(t))
		tool{t: t, url: "redis://" + cluster.Addrs[0] + "?addr=" + cluster.Addrs[1]}.run(0, words("doctor"), cluster.Addrs...)
	})
}

func TestKeysReadTheSameHoweverTheFileWasSaved(t *testing.T) {
	c, s, _ := startSingle(t, itemOptions{})
	for _, c.input = range []string{
		"1\né\n3\n", "1\né\n3", "1\r\né\r\n3\r\n", "\ufeff1\r\né\r\n3", "\n1\n\r\né\n  \n3\n\n",
		"\xff\xfe1\x00\r\x00\n\x00\xe9\x00\r\x00\n\x003\x00", // UTF-16, as Windows PowerShell writes
	} {
		s.expectInvalidated(words("1 é 3"), []string{""}, func() { c.run(0, words("delete --stdin --delay 0 "+itemsCache), "keys: 3,") })
	}
	c.input = "plain\n\" a\\x00\\xff\\n\"\n\"\"\n"
	s.expectInvalidated([]string{"plain", " a\x00\xff\n", ""}, nil, func() { c.run(0, words("delete --stdin --quoted "+itemsCache), "keys: 3,") })
}

func TestALongListIsDeletedToItsEnd(t *testing.T) {
	c, s, _ := startSingle(t, itemOptions{})
	var list strings.Builder
	for i := range 2*keysPerCall + 1 {
		fmt.Fprintln(&list, i)
	}
	c.input = list.String()
	s.expectInvalidated(words("0 9999 10000 20000"), words("20001"), func() { c.run(0, words("delete --stdin "+itemsCache), "keys: 20001,") })
}

func TestBadUsageIsNamedAndSendsNothing(t *testing.T) {
	server := redistest.StartReal(t)
	c := tool{t: t, url: "redis://" + server.Addr}
	for args, cause := range map[string]string{
		"remove":                                "unknown command",
		"delete --force":                        "unknown flag",
		"delete":                                "give a cache and its keys",
		"delete items":                          "give a cache and its keys",
		"delete items --tag t":                  "reaches all caches",
		"delete --stdin --tag t":                "give a cache and its keys",
		"delete items 1 --delay -1s":            "--delay",
		`delete items "open --quoted`:           "not quoted",
		"delete i " + strings.Repeat("k", 5000): "4096",
		"clear":                                 "at least 1",
		"clear items --namespace=":              "--namespace",
		"inspect items":                         "2 arg",
		"inspect items 1 --codec xml":           "--codec",
		"doctor --tls-ca ca.pem":                "rediss://",
		"doctor --timeout 0":                    "--timeout",
	} {
		c.run(exitUsage, words(args), cause)
	}
	tool{t: t, url: strings.Replace(c.url, "127.0.0.1", "", 1)}.run(exitUsage, words("doctor"), "no host")
	for _, line := range []string{"caf\xe9", "2 ", "2\r3", "2\x00", `"2"`, "\ufeff2", strings.Repeat("k", 5000), strings.Repeat("k", 1<<20)} {
		c.input = "1\n" + line + "\n"
		c.run(exitUsage, words("delete items --stdin"), "line 2")
	}
	c.run(exitNotFound, words("clear items --json"), `{"error":"no node has used the namespace`)
	if keys := server.Client(t).Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("Redis holds %q", keys)
	}
	for _, args := range []string{"delete items 1", "clear items", "inspect items 1", "watch", "doctor"} {
		tool{t: t}.run(exitUsage, words(args), "REDIS_URL")
	}
}

func TestNoPasswordIsPrinted(t *testing.T) {
	addr := redistest.StartReal(t, "--requirepass", "right").Addr
	for url, code := range map[string]int{
		"redis://:hunter2@" + addr:                              exitFailure,
		"redis://user:hunter2@" + addr + "/db":                  exitUsage,
		"redis://:hunter2%@" + addr:                             exitUsage,
		"redis://" + addr + "/hunter2@" + addr:                  exitUsage,
		"redis://" + addr + "?hunter2@" + addr:                  exitUsage,
		"redis://" + addr + "#hunter2@" + addr:                  exitUsage,
		"hunter2:x@" + addr:                                     exitUsage,
		"redis://" + addr + "?master_name=m&password=a&hunter2": exitUsage,
	} {
		c := tool{t: t, url: url}
		results := []result{c.run(code, words("doctor")), c.run(code, words("clear items --json")), c.run(0, words("--help"), "doctor")}
		if strings.HasPrefix(url, "redis://") {
			results = append(results, c.run(exitUsage, []string{url}), c.run(exitUsage, []string{"doctor", "--timeout", url}))
		}
		if all := fmt.Sprint(results); strings.Contains(all, "hunter2") {
			t.Errorf("the password of %s is in %s", url, all)
		}
	}
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	c, s, _ := startSingle(t, itemOptions{})
	const key, binaryKey = "\x1b[2J\u009b\x7f\u202e\n\U000e0041", "\xff\x9b"
	s.versionOf(key)
	s.versionOf(binaryKey)
	_, await := c.watch()
	_, awaitJSON := c.watch("--json")
	await(" subscribed")
	awaitJSON(`"subscribed"}`)

	shown := c.run(0, []string{"inspect", itemsCache, key})
	var r struct{ Value item }
	if must(t, json.Unmarshal([]byte(shown.stdout), &r)); r.Value.Key != key {
		t.Errorf("the value reads back as %q", r.Value.Key)
	}
	all := fmt.Sprint(shown, c.run(0, []string{"inspect", itemsCache, binaryKey}, `"base64"`),
		c.run(exitNotFound, []string{"inspect", key, key}), c.run(exitUsage, []string{"--" + key}))
	if strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) || r == unicode.ReplacementChar }) {
		t.Errorf("printed %q", all)
	}
	must(t, s.items.Delete(t.Context(), key, binaryKey))
	await(` "\x1b[2J\u009b\x7f\u202e\n\U000e0041"`)
	await(` "\xff\x9b"`)
	awaitJSON(`"key":"\u001b[2J\u009b\u007f\u202e\n\udb40\udc41"}`)
	awaitJSON(`"key":{"base64":"/5s="}}`)
}

func TestInspectShowsEveryKindOfEntry(t *testing.T) {
	c, s, server := startSingle(t, itemOptions{DoubleDeleteDelay: time.Hour})
	long := strings.Repeat("tea ", 200)
	for flags, with := range map[string]codec.Codec[string]{
		"--codec=json":             codec.JSON[string](),
		"--codec=raw":              codec.Raw[string](),
		"--compressed":             compress.New(codec.Msgpack[string](), compress.Options{}),
		"--compressed --codec=raw": compress.New(codec.Raw[string](), compress.Options{}),
	} {
		name := "by " + flags
		cache, err := tiered.New(s.node, name, tiered.Options[int, string]{Codec: with, TTL: tiered.Off})
		must(t, err)
		must(t, cache.Set(t.Context(), 1, long))
		c.run(0, append(words("inspect "+flags), name, "1"), `"value": "`+long+`"`, `"fresh_until": "forever"`)
		c.run(0, []string{"inspect", name, "1"}, "payload_base64", "check --codec")
	}

	_, err := s.items.Get(t.Context(), "missing", func(context.Context, string) (item, error) { return item{}, tiered.ErrNotFound })
	if !errors.Is(err, tiered.ErrNotFound) {
		t.Fatal(err)
	}
	c.run(0, words("inspect "+itemsCache+" missing"), `"content": "not found"`, `"served": true`)
	must(t, s.items.Delete(t.Context(), "missing"))
	c.run(0, words("inspect "+itemsCache+" missing"), `"content": "nothing"`, `"served": false`, "settle_at")
	must(t, server.Client(t).Set(t.Context(), "tc:my+shop:{0}:c:foreign", "bytes", 0).Err())
	c.run(exitFailure, words("inspect c foreign"), "for a miss")
}

func TestDeleteTellsTheGuardOfAnInsertedRow(t *testing.T) {
	server := redistest.StartReal(t)
	guard, err := bloom.New[string](server.Client(t), "ids", bloom.Options{Capacity: 100, Timeout: 20 * time.Second})
	must(t, err)
	must(t, guard.Rebuild(t.Context(), func(func(string, error) bool) {}))
	c, s := tool{t: t, url: "redis://" + server.Addr}, startService(t, server.Client(t), itemOptions{Guard: guard})

	c.run(0, words("delete --guard typo "+itemsCache+" new"), "no filter named typo")
	if _, err := s.get("new"); !errors.Is(err, tiered.ErrNotFound) {
		t.Fatalf("before the guard knew the key: %v", err)
	}
	if r := c.run(0, words("delete --guard ids "+itemsCache+" new")); r.stderr != "" {
		t.Error(r.stderr)
	}
	s.versionOf("new")
}

func TestAnErrorOfTheLibraryNamesTheToolOnce(t *testing.T) {
	server := redistest.StartReal(t)
	node, err := tiered.NewNode(server.Client(t), namespace, tiered.NodeOptions{RedisTimeout: time.Minute})
	must(t, err)
	defer node.Close()
	r := tool{t: t, url: "redis://" + server.Addr}.run(exitUsage, words("delete items 1 --delay 1us"), "at least 1ms")
	if strings.Count(r.stderr, "tiercache: ") != 1 {
		t.Errorf("got %q", r.stderr)
	}
}

func TestADeleteThatRedisDoesNotTakeFails(t *testing.T) {
	c, _, server := startSingle(t, itemOptions{})
	do(t, server, "ACL SETUSER default -set")
	c.run(exitFailure, words("delete items 1"), "run this again")
	server.Freeze()
	c.run(exitFailure, words("delete items 1 --timeout 100ms"), server.Addr)
}

func TestWatchSaysWhatItMissedAndEndsCleanly(t *testing.T) {
	c, s, server := startSingle(t, itemOptions{DoubleDeleteDelay: tiered.Off})
	proxy := redistest.NewProxy(t, server.Addr)
	c.url = "redis://" + proxy.Addr
	cmd, await := c.watch()
	await(" subscribed")
	must(t, s.items.Delete(t.Context(), "before"))
	await(" before")

	proxy.Refuse(redistest.Subscribers)
	await(" disconnected")
	must(t, s.items.Delete(t.Context(), "unseen"))
	proxy.Heal()
	await(" subscribed")
	must(t, s.items.Delete(t.Context(), "after"))
	await(" gap (messages missed: 1)")
	await(" after")
	must(t, server.Client(t).FlushAll(t.Context()).Err())
	await(" epoch")

	must(t, cmd.Process.Signal(os.Interrupt))
	must(t, cmd.Wait())
}
