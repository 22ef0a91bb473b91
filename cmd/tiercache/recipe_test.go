package main

import (
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/redistest"
)

// recipe follows docs/writers.md with redis-cli, and uses nothing of the library.
type recipe struct {
	t                 *testing.T
	cli, script, addr string
	partitions        []string
}

func newRecipe(t *testing.T, addr string) recipe {
	cli, err := exec.LookPath("redis-cli")
	if err != nil {
		if cli, err = exec.LookPath("valkey-cli"); err != nil {
			redistest.Unavailable(t, "this test needs redis-cli or valkey-cli on the PATH")
		}
	}
	script := filepath.Join(t.TempDir(), "invalidate.lua")
	must(t, os.WriteFile(script, []byte(tool{t: t}.run(0, words("script")).stdout), 0o600))
	return recipe{t, cli, script, addr, []string{"0"}}
}

func (r recipe) call(args ...string) string {
	host, port, err := net.SplitHostPort(r.addr)
	must(r.t, err)
	script, err := os.ReadFile(r.script)
	must(r.t, err)
	out, _ := exec.Command(r.cli, append([]string{"-c", "-h", host, "-p", port, "EVAL", string(script)}, args...)...).CombinedOutput()
	return string(out)
}

func (r recipe) mustCall(args ...string) {
	r.t.Helper()
	if out := r.call(args...); !regexp.MustCompile(`(?m)^\d{16} \d+ `).MatchString(out) {
		r.t.Fatalf("%q: %s", args, out)
	}
}

func (r recipe) deleteKey(key string) {
	prefix := fmt.Sprintf("tc:my+shop:{%s}:", r.partitions[crc32.ChecksumIEEE([]byte(key))%uint32(len(r.partitions))])
	r.mustCall("2", prefix+"state", prefix+"items%3Av2:"+key, "1000")
}

func (r recipe) deleteEverywhere(target string) {
	for _, partition := range r.partitions {
		r.mustCall("1", "tc:my+shop:{"+partition+"}:state", "1000", target)
	}
}

// check needs both nodes to follow: one that loads the values, and one that finds them in Redis.
func (r recipe) check(first, second *service) {
	expect := func(gone, kept []string, write func()) {
		r.t.Helper()
		first.expectInvalidated(gone, kept, func() { second.expectInvalidated(gone, kept, write) })
	}
	keys := []string{"42", "", "a b", "}{:*", "ключ", `eu\:west:2`}
	expect(keys, words("kept"), func() {
		for _, key := range keys {
			r.deleteKey(key)
		}
	})
	expect(words("t:1"), words("kept"), func() { r.deleteEverywhere("t:tag t:1") })
	expect(words("kept a b c d e f"), nil, func() { r.deleteEverywhere("c:items%3Av2") })
}

func TestTheRecipeForOtherLanguagesReachesLiveNodes(t *testing.T) {
	t.Run("single", func(t *testing.T) {
		server := redistest.StartReal(t)
		r := newRecipe(t, server.Addr)
		r.check(startService(t, server.Client(t), itemOptions{}), startService(t, server.Client(t), itemOptions{}))
		for _, args := range []string{"1 state 1000 t:x", "1 tc:s:{0}:state soon", "1 tc:s:{0}:state 1000 brand", "2 tc:s:{0}:state products:1 1000"} {
			if out := r.call(words(args)...); !strings.Contains(out, "ERR tiercache: ") {
				t.Errorf("%s: %s", args, out)
			}
		}
	})
	t.Run("Cluster", func(t *testing.T) {
		cluster := redistest.StartCluster(t, 0)
		r := newRecipe(t, cluster.Addrs[0])
		manual, err := os.ReadFile("../../docs/writers.md")
		must(t, err)
		list := regexp.MustCompile(`PARTITIONS = "([\d ]+)"`).FindSubmatch(manual)
		if list == nil {
			t.Fatal("the manual lists no partitions")
		}
		r.partitions = words(string(list[1]))
		r.check(startService(t, cluster.Client(t), itemOptions{}), startService(t, cluster.Client(t), itemOptions{}))
	})
}

func TestTheManualsShellCommandsReachALiveNode(t *testing.T) {
	server := redistest.StartReal(t)
	r, s := newRecipe(t, server.Addr), startService(t, server.Client(t), itemOptions{})
	manual, err := os.ReadFile("../../docs/writers.md")
	must(t, err)
	commands := regexp.MustCompile(`(?m)^redis-cli .*`).FindAllString(string(manual), -1)
	if len(commands) != 3 {
		t.Fatalf("the manual has %d commands, want one each for keys, a tag and a cache", len(commands))
	}
	ourNames := strings.NewReplacer("redis-cli", r.cli, "shop", "my+shop", "products", "items%3Av2", "brand:7", "tag 7")
	for i, gone := range []string{"42 43", "7", "any"} {
		s.expectInvalidated(words(gone), nil, func() {
			cmd := exec.Command("sh", "-c", ourNames.Replace(commands[i]))
			cmd.Dir, cmd.Env = filepath.Dir(r.script), append(os.Environ(), "REDIS_URL=redis://"+server.Addr)
			must(t, cmd.Run())
		})
	}
}
