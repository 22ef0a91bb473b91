package redistest

import (
	"bytes"
	"net"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Proxy forwards loopback TCP connections to a server, with faults that can be
// switched at any time from any goroutine.
type Proxy struct {
	// Addr is where the proxy listens.
	Addr string

	t       testing.TB
	running sync.WaitGroup
	wires   [2]wire // by direction

	mu       sync.Mutex
	listener net.Listener // nil while all connections are refused
	target   string
	links    map[*link]struct{}
	faults   []*fault
}

// link is a client's connection and the one to the server that serves it.
type link struct {
	client, server *net.TCPConn
	gone           chan struct{}
	cut            func()

	// Guarded by Proxy.mu.
	role    role
	request []byte // the latest one
	silent  bool
}

type role int

const (
	handshaking role = iota
	subscriber
	commander
)

var (
	handshakeCommand = regexp.MustCompile(`(?i)^\*\d+\r\n\$\d+\r\n(hello|auth|select|client|readonly)\r\n`)
	subscribeCommand = regexp.MustCompile(`(?i)^\*\d+\r\n\$\d+\r\n[ps]?subscribe\r\n`)
)

func (l *link) sawRequest(data []byte) {
	l.request = data
	switch {
	case subscribeCommand.Match(data):
		l.role = subscriber
	case l.role == handshaking && !handshakeCommand.Match(data):
		l.role = commander
	}
}

// NewProxy starts a proxy to addr.
func NewProxy(t testing.TB, addr string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: loopback(FreePort(t)), t: t, target: addr, links: map[*link]struct{}{}}
	p.Heal()
	t.Cleanup(func() {
		p.Refuse(All)
		p.running.Wait()
	})
	return p
}

// Client returns a new client of the proxy with default options, closed when t ends.
func (p *Proxy) Client(t testing.TB) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: p.Addr}))
}

// SetTarget sends new connections to addr. Existing ones stay where they are.
func (p *Proxy) SetTarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// listen is called with p.mu held.
func (p *Proxy) listen() {
	listener, err := net.Listen("tcp", p.Addr)
	if err != nil {
		p.t.Errorf("the proxy cannot listen: %v", err)
		return
	}
	p.listener = listener
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client.(*net.TCPConn)) })
		}
	})
}

func (p *Proxy) serve(client *net.TCPConn) {
	defer client.Close()
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	l := &link{client: client, server: server.(*net.TCPConn), gone: make(chan struct{})}
	l.cut = sync.OnceFunc(func() {
		_ = client.SetLinger(0) // so that the client sees a reset
		_ = client.Close()
		_ = server.Close()
		close(l.gone)
	})
	p.mu.Lock()
	p.links[l] = struct{}{}
	if p.listener == nil {
		l.cut()
	}
	p.mu.Unlock()

	var pumps sync.WaitGroup
	pumps.Go(func() { p.pump(l, requests, l.client, l.server) })
	pumps.Go(func() { p.pump(l, replies, l.server, l.client) })
	pumps.Wait()
	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

// packet is the bytes of one read, and what the faults have in store for them.
type packet struct {
	data  []byte
	due   time.Time
	gates []*Gate
}

// pump copies one direction. It reads ahead of its writes, so that delays do
// not add up and what a gate holds outlives the sender's connection.
func (p *Proxy) pump(l *link, dir direction, from, to *net.TCPConn) {
	queue := make(chan packet, 1024)
	p.running.Go(func() {
		defer close(queue)
		buffer := make([]byte, 32<<10)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			p.wires[dir].carry(n)
			if pk, deliver := p.judge(l, dir, bytes.Clone(buffer[:n])); deliver {
				queue <- pk
			}
		}
	})
	for pk := range queue {
		for _, gate := range pk.gates {
			select {
			case <-gate.open:
			case <-l.gone:
			}
		}
		if wait := time.Until(pk.due); wait > 0 {
			select {
			case <-time.After(wait):
			case <-l.gone:
			}
		}
		_, _ = to.Write(pk.data) // if that end has closed, the other pump finds out
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if dir == requests || !l.silent {
		_ = to.CloseWrite()
	}
}
