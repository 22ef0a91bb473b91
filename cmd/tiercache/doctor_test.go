package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

// doctor returns the last finding of each check.
func (c tool) doctor(code int) map[string]finding {
	c.t.Helper()
	findings := map[string]finding{}
	for line := range strings.Lines(c.run(code, words("doctor --json")).stdout) {
		var f finding
		must(c.t, json.Unmarshal([]byte(line), &f))
		if (f.Status == passed) != (f.Fix == "") {
			c.t.Errorf("a fix goes with each problem and nothing else: %+v", f)
		}
		findings[f.Check] = f
	}
	return findings
}

func do(t *testing.T, server *redistest.Server, command string) {
	t.Helper()
	var args []any
	for _, word := range words(command) {
		args = append(args, word)
	}
	must(t, server.Client(t).Do(t.Context(), args...).Err())
}

func TestDoctorsACLIsAllThatANodeNeeds(t *testing.T) {
	checkACL := func(t *testing.T, servers []*redistest.Server, grants string, cluster bool) {
		setUser := func(command string) {
			for _, server := range servers {
				do(t, server, strings.Replace(command, "<user>", "app", 1))
			}
		}
		setUser("ACL SETUSER <user> on >secret resetchannels " + grants)
		c := tool{t: t, url: "redis://app:secret@" + servers[0].Addr}
		findings := c.doctor(exitFailure)
		if findings["commands"].Status != failed || findings["pub/sub"].Status != failed {
			t.Fatalf("without rights: %v", findings)
		}
		c.run(exitFailure, words("watch"), "NOPERM")
		setUser(findings["commands"].Fix)
		rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{servers[0].Addr}, Username: "app", Password: "secret", IsClusterMode: cluster})
		t.Cleanup(func() { _ = rdb.Close() })
		setUser("ACL SETUSER <user> +info")
		checkEveryCommand(t, c, rdb)
	}
	t.Run("single", func(t *testing.T) { checkACL(t, []*redistest.Server{redistest.StartReal(t)}, "", false) })
	t.Run("Cluster", func(t *testing.T) { checkACL(t, redistest.StartCluster(t, 0).Masters(), "+cluster|slots", true) })
}

func TestDoctorMissesNoForbiddenCommandAndLeavesNoKey(t *testing.T) {
	scripts, err := filepath.Glob("../../remote/scripts/*.lua")
	must(t, err)
	if len(scripts) == 0 {
		t.Fatal("found no scripts")
	}
	for _, path := range scripts {
		source, err := os.ReadFile(path)
		must(t, err)
		for _, call := range regexp.MustCompile(`(?:call|try)\('([A-Z]+)'`).FindAllStringSubmatch(string(source), -1) {
			if !slices.Contains(words(neededCommands), "+"+strings.ToLower(call[1])) {
				t.Errorf("%s runs %s, which doctor does not ask for", path, call[1])
			}
		}
	}

	server := redistest.StartReal(t)
	c := tool{t: t, url: "redis://app:secret@" + server.Addr}
	for _, command := range words(neededCommands) {
		do(t, server, "ACL SETUSER app reset on >secret ~* &* +@all -"+command[1:])
		c.doctor(exitFailure)
	}
	do(t, server, "ACL SETUSER app +@all")
	if f := c.doctor(0)["namespace"]; f.Status != warned {
		t.Errorf("an unused namespace: %v", f)
	}
	if keys := server.Client(t).Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("doctor left %q", keys)
	}
	do(t, server, "ACL SETUSER app -select")
	tool{t: t, url: c.url + "/1"}.run(exitFailure, words("doctor"), "fix: allow +select")
	tool{t: t, url: "redis://app:wrong@" + server.Addr}.run(exitFailure, words("doctor"), "fix: check the user and the password")
}

func TestDoctorJudgesTheEvictionPolicy(t *testing.T) {
	server := redistest.StartReal(t)
	c := tool{t: t, url: "redis://" + server.Addr}
	c.run(0, words("doctor"), "warn  eviction    no memory limit")
	do(t, server, "CONFIG SET maxmemory 100mb")
	for policy, want := range map[string]string{
		"noeviction": warned, "allkeys-lfu": warned, "volatile-ttl": warned, "volatile-random": warned,
		"volatile-lru": passed, "volatile-lfu": passed,
	} {
		do(t, server, "CONFIG SET maxmemory-policy "+policy)
		if f := c.doctor(0)["eviction"]; f.Status != want || !strings.Contains(f.Detail, policy) {
			t.Errorf("%s: %v", policy, f)
		}
	}
	do(t, server, "CONFIG SET maxmemory 1")
	c.run(exitFailure, words("doctor"), "the server is full")
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	for version, want := range map[string]string{"5.9.0": failed, "6.0.20": failed, "6.2.0": passed, "6.10.1": passed, "10.0.0": passed, "": warned} {
		if got := checkVersion(version).Status; got != want {
			t.Errorf("%q: %s, want %s", version, got, want)
		}
	}
}
