package main

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// binary is the tool, built as users build it.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "tiercache")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "tiercache.exe")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The names need escaping, in Redis keys and in messages.
const (
	namespace  = "my shop"
	itemsCache = "items:v2"
)

// tool runs the binary against one URL, never one from the environment.
type tool struct {
	t     *testing.T
	url   string
	input string
}

type result struct {
	code           int
	stdout, stderr string
}

func (c tool) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), binary, append([]string{"-n", namespace, "--timeout", "20s"}, args...)...)
	cmd.Env = append(os.Environ(), "REDIS_URL="+c.url)
	cmd.Stdin = strings.NewReader(c.input)
	return cmd
}

// run fails the test unless the tool exits with code and prints each of the texts.
func (c tool) run(code int, args []string, texts ...string) result {
	c.t.Helper()
	var stdout, stderr strings.Builder
	cmd := c.command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(c.t, cmd.Start())
	_ = cmd.Wait()
	r := result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	if r.code != code {
		c.t.Fatalf("%.80q: exit code %d, want %d\n%s%s", args, r.code, code, r.stdout, r.stderr)
	}
	for _, want := range texts {
		if !strings.Contains(r.stdout+r.stderr, want) {
			c.t.Errorf("%.80q: no %q in\n%s%s", args, want, r.stdout, r.stderr)
		}
	}
	return r
}

var words = strings.Fields

// watch starts the watch command. Its result reads on until a line ends with the given text.
func (c tool) watch(args ...string) (cmd *exec.Cmd, await func(suffix string) (skipped []string)) {
	cmd = c.command(append([]string{"watch"}, args...)...)
	output, err := cmd.StdoutPipe()
	must(c.t, err)
	must(c.t, cmd.Start())
	stuck := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
	c.t.Cleanup(func() {
		stuck.Stop()
		_ = cmd.Wait()
	})
	lines := bufio.NewScanner(output)
	return cmd, func(suffix string) (skipped []string) {
		c.t.Helper()
		for lines.Scan() {
			if strings.HasSuffix(lines.Text(), suffix) {
				return skipped
			}
			skipped = append(skipped, lines.Text())
		}
		c.t.Fatalf("watch ended without %q, after %q", suffix, skipped)
		return nil
	}
}

type item struct {
	Key     string
	Version int64
}

// service is a live node whose loader returns the present version. Each item has the tag "tag <key>".
type service struct {
	t       *testing.T
	node    *tiered.Node
	items   *tiered.Cache[string, item]
	version atomic.Int64
}

func startService(t *testing.T, rdb redis.UniversalClient, opts tiered.Options[string, item]) *service {
	node, err := tiered.NewNode(rdb, namespace,
		tiered.NodeOptions{RedisTimeout: 20 * time.Second, MaxStaleness: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { _ = node.Close() })
	opts.Tags = func(key string, _ item) []string { return []string{"tag " + key} }
	items, err := tiered.New(node, itemsCache, opts)
	must(t, err)
	return &service{t: t, node: node, items: items}
}

func (s *service) get(key string) (item, error) {
	return s.items.Get(s.t.Context(), key, func(_ context.Context, key string) (item, error) { return item{key, s.version.Load()}, nil })
}

func (s *service) versionOf(key string) int64 {
	s.t.Helper()
	got, err := s.get(key)
	must(s.t, err)
	return got.Version
}

// expectInvalidated caches the keys, changes the database, and checks that after
// write the node reloads those of gone and none of kept.
func (s *service) expectInvalidated(gone, kept []string, write func()) {
	s.t.Helper()
	before := map[string]int64{}
	for _, key := range append(gone, kept...) {
		before[key] = s.versionOf(key)
	}
	latest := s.version.Add(1)
	write()
	for _, key := range gone {
		redistest.Eventually(s.t, fmt.Sprintf("the node to reload %q", key), func() bool { return s.versionOf(key) == latest })
	}
	for _, key := range kept {
		if s.versionOf(key) != before[key] {
			s.t.Errorf("%q was invalidated too", key)
		}
	}
}

// writeCertificate returns the files of a self-signed certificate for loopback, and its key.
func writeCertificate(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	write := func(kind string, bytes []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: bytes}), 0o600))
		return path
	}
	return write("CERTIFICATE", cert), write("PRIVATE KEY", keyBytes)
}
