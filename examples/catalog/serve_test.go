//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/internal/redistest"
)

// TestMain makes this binary the catalog itself when a test starts it.
func TestMain(m *testing.M) {
	if os.Getenv("CATALOG_TEST_SERVICE") == "" {
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it closes when the test's process ends
		os.Exit(3)
	}()
	main()
}

// service is a process that runs catalog serve.
type service struct {
	t       *testing.T
	process *exec.Cmd
	output  *bufio.Reader
	address string
}

// startServices starts its processes together, as a deployment does.
func startServices(t *testing.T, count int, redisURL, databaseURL string) []*service {
	services := make([]*service, count)
	for i := range services {
		cmd := exec.Command(os.Args[0], "serve", "-listen", "127.0.0.1:0", "-redis-timeout", "10s", "-sqlite", filepath.Join(t.TempDir(), "db"))
		cmd.Env = append(os.Environ(), "CATALOG_TEST_SERVICE=1", "REDIS_URL="+redisURL, "DATABASE_URL="+databaseURL)
		cmd.Stderr = t.Output()
		_, err := cmd.StdinPipe()
		must(t, err)
		output, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		t.Cleanup(func() {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		})
		services[i] = &service{t: t, process: cmd, output: bufio.NewReader(output)}
	}
	for _, s := range services {
		_, err := fmt.Fscanf(s.output, "Listening on http://%s\n", &s.address)
		must(t, err)
	}
	return services
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// call returns the status and the body. A request is a method, a path and perhaps a body.
func (s *service) call(request string) string {
	words := append(strings.SplitN(request, " ", 3), "")
	r, err := http.NewRequestWithContext(s.t.Context(), words[0], "http://"+s.address+words[1], strings.NewReader(words[2]))
	if err != nil {
		return err.Error()
	}
	response, err := client.Do(r)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func (s *service) expect(request, want string) {
	s.t.Helper()
	if got := s.call(request); !strings.Contains(got, want) {
		s.t.Errorf("%.80s: got %q, want %q", request, got, want)
	}
}

func (s *service) await(request, pattern string) {
	s.t.Helper()
	want := regexp.MustCompile(pattern)
	redistest.Eventually(s.t, request+" to match "+pattern, func() bool { return want.MatchString(s.call(request)) })
}

func (s *service) expectCleanExit() {
	if err := s.process.Wait(); err != nil {
		s.t.Errorf("after SIGTERM: %v", err)
	}
}

func checkAPI(t *testing.T, s *service) {
	for _, step := range [][2]string{
		{"GET /products/7", `200 {"id":7,"name":"Product 7","brand":"brand-7","cents":1007,"stock":100}`},
		{"GET /products?ids=9,4000,8", `"cents":1009,"stock":100},{"id":8,`},
		{"GET /categories", `{"name":"Garden","children":[{"name":"Spades"}]}`},
		{"GET /bestsellers", "200 [1,2,3,"},
		{"GET /brands/brand-1/products?page=1", `200 [{"id":201,`},
		{"GET /products/4000", "404 "},
		{"GET /brands/O'Neil%20%7B*%7D/products", "200 []"},
		{`POST /products {"id":4000,"name":"Çaydanlık","brand":"O'Neil {*}","cents":5,"stock":1}`, "204 "},
		{`POST /products {"id":4000,"name":"Again","brand":"b","cents":5}`, "409 "},
		{"GET /brands/O'Neil%20%7B*%7D/products", `"name":"Çaydanlık"`},
		{`POST /carts/1 {"product":4000}`, "204 "},
		{"GET /carts/1", `200 [{"id":4000,`},
		{`POST /orders {"products":[7,7,4000]}`, "204 "},
		{`POST /orders {"products":[7,4000]}`, "409 product 4000: out of stock"},
		{`POST /orders {"products":[7,4001]}`, "404 "},
		{"GET /products/7", `"stock":98`},
		{"GET /brands/O'Neil%20%7B*%7D/products", "200 []"},
		{`PUT /products/4001/price {"cents":1}`, "404 "},
		{`PUT /products/7/price {"price":1}`, `400 bad request: the body: json: unknown field "price"`},
		{`PUT /products/7/price {"cents":-1}`, "400 "},
		{"GET /products/seven", `400 bad request: "seven" is not an id`},
		{"GET /products?ids=" + strings.Repeat("1,", maxIDs) + "1", "400 "},
		{"GET /brands/%00/products", "400 "},
		{"GET /brands/b/products?page=-1", "400 "},
	} {
		s.expect(step[0], step[1])
	}

	manual, err := os.ReadFile("../../docs/observability.md")
	must(t, err)
	metrics := s.call("GET /metrics")
	for _, name := range regexp.MustCompile("\\| `(tiercache_\\w+)` ").FindAllStringSubmatch(string(manual), -1) {
		if !strings.Contains(metrics, "\n"+name[1]+"{") {
			t.Errorf("/metrics lacks %s", name[1])
		}
	}
}

func TestTheServiceNeedsNoSetUp(t *testing.T) {
	s := startServices(t, 1, "", "")[0]
	checkAPI(t, s)
	must(t, s.process.Process.Signal(syscall.SIGTERM))
	s.expectCleanExit()
}

func TestThreeProcessesOnRedisAndPostgreSQL(t *testing.T) {
	redis, pg := redistest.StartReal(t), startPostgres(t)
	services := startServices(t, 3, "redis://"+redis.Addr, pg.url)
	awaitAll := func(request, pattern string) {
		t.Helper()
		for _, s := range services {
			s.await(request, pattern)
		}
	}
	const (
		productQuery = "FROM catalog_products WHERE id IN"
		reportQuery  = "INSERT INTO catalog_reports"
		breakerShut  = `tiercache_breakers_open\{.*\} 0`
	)
	awaitAll("GET /metrics", breakerShut)
	redistest.Eventually(t, "the daily report", func() bool { return pg.statements(t, reportQuery) > 0 })

	t.Log("100 concurrent clients cause one query")
	var clients sync.WaitGroup
	for i := range 100 {
		clients.Go(func() { services[i%3].expect("GET /products/42", `"cents":1042`) })
	}
	clients.Wait()
	if n := pg.statements(t, productQuery); n != 1 {
		t.Errorf("PostgreSQL ran %d queries, want 1", n)
	}

	t.Log("a write to one process is read from all")
	services[0].expect(`PUT /products/42/price {"cents":999}`, "204 ")
	services[0].expect("GET /products/42", `"cents":999`)
	awaitAll("GET /products/42", `"cents":999`)
	checkAPI(t, services[1])

	t.Log("stopping Redis under load fails no request")
	load, stopLoad := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stopLoad()
	var answered atomic.Int64
	for i := range 12 {
		clients.Go(func() {
			for id := 100 + i; load.Err() == nil; id = 100 + (id+7)%800 {
				services[i%3].expect(fmt.Sprint("GET /products/", id), fmt.Sprintf(`"cents":%d`, 1000+id))
				answered.Add(1)
			}
		})
	}
	awaitRequests := func() {
		goal := answered.Load() + 200
		redistest.Eventually(t, "200 more answers", func() bool { return answered.Load() >= goal })
	}
	awaitRequests()
	// With a snapshot, Redis comes back holding the price that the outage replaces.
	must(t, redis.Client(t).Save(t.Context()).Err())
	redis.Stop()
	awaitAll("GET /metrics", `tiercache_breakers_open\{.*\} 1`)
	services[2].expect(`PUT /products/42/price {"cents":888}`, "204 ")
	services[2].expect("GET /products/42", `"cents":888`)
	awaitRequests()
	redis.Restart()
	awaitAll("GET /metrics", breakerShut)
	awaitAll("GET /metrics", `tiercache_invalidations_pending\{.*\} 0`)
	awaitAll("GET /products/42", `"cents":888`)
	awaitRequests()
	stopLoad()
	clients.Wait()

	t.Log("a request under way at SIGTERM is answered")
	blocker, err := pgx.Connect(t.Context(), pg.url)
	must(t, err)
	_, err = blocker.Exec(t.Context(), "BEGIN; LOCK catalog_carts")
	must(t, err)
	clients.Go(func() { services[0].expect("GET /carts/100", "200 []") })
	redistest.Eventually(t, "the request to wait for the table", func() bool {
		var waits bool
		must(t, blocker.QueryRow(t.Context(), "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted").Scan(&waits))
		return waits
	})
	for _, s := range services {
		must(t, s.process.Process.Signal(syscall.SIGTERM))
	}
	redistest.Eventually(t, "the listener to close", func() bool {
		conn, err := net.Dial("tcp", services[0].address)
		return err != nil || conn.Close() != nil
	})
	must(t, blocker.Close(t.Context()))
	clients.Wait()
	for _, s := range services {
		s.expectCleanExit()
	}
}
