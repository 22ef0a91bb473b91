package redistest

import (
	"bytes"
	"slices"
	"sync"
	"time"
)

// Conns selects the connections that a fault applies to. A new connection is a
// subscriber or a command connection from its first command after the handshake.
type Conns struct {
	role role // handshaking stands for any
	text string
}

// The kinds of connection.
var (
	All         = Conns{}
	Subscribers = Conns{role: subscriber}
	Commands    = Conns{role: commander}
)

// Sending selects the command connections whose latest request contains text,
// such as a key. Of a large request it sees 32 KiB or less at a time.
func Sending(text string) Conns { return Conns{role: commander, text: text} }

func (c Conns) include(l *link) bool {
	return c == All || c.role == l.role && bytes.Contains(l.request, []byte(c.text))
}

type direction int

const (
	requests direction = iota
	replies
)

// fault acts on each packet of the connections it applies to, under Proxy.mu.
type fault struct {
	conns Conns
	act   func(l *link, dir direction, pk *packet)
	gate  *Gate
}

func (p *Proxy) judge(l *link, dir direction, data []byte) (pk packet, deliver bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if dir == requests {
		l.sawRequest(data)
	}
	pk.data = data
	for _, f := range p.faults {
		if f.conns.include(l) && !l.silent {
			f.act(l, dir, &pk)
		}
	}
	return pk, !l.silent
}

func (p *Proxy) add(f *fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, f)
}

func (p *Proxy) forEach(conns Conns, do func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if conns.include(l) {
			do(l)
		}
	}
}

// Heal ends every fault and releases every gate. Half-open connections stay silent.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.faults {
		if f.gate != nil {
			f.gate.release()
		}
	}
	p.faults = nil
	if p.listener == nil {
		p.listen()
	}
}

// Reset cuts the existing connections, once.
func (p *Proxy) Reset(conns Conns) { p.forEach(conns, func(l *link) { l.cut() }) }

// Refuse cuts the existing connections, and new ones until Heal. For All, the port is closed.
func (p *Proxy) Refuse(conns Conns) {
	p.add(&fault{conns: conns, act: func(l *link, _ direction, _ *packet) { l.cut() }})
	p.mu.Lock()
	if conns == All && p.listener != nil {
		forking.Lock()
		_ = p.listener.Close()
		forking.Unlock()
		p.listener = nil
	}
	p.mu.Unlock()
	p.Reset(conns)
}

// HalfOpen makes the existing connections silent for good, without closing them.
func (p *Proxy) HalfOpen(conns Conns) { p.forEach(conns, func(l *link) { l.silent = true }) }

// Blackhole is HalfOpen for the existing connections, and for new ones until Heal.
func (p *Proxy) Blackhole(conns Conns) {
	p.add(&fault{conns: conns, act: func(l *link, _ direction, _ *packet) { l.silent = true }})
	p.HalfOpen(conns)
}

// Delay makes replies and messages arrive d late, until Heal.
func (p *Proxy) Delay(conns Conns, d time.Duration) {
	p.add(&fault{conns: conns, act: func(_ *link, dir direction, pk *packet) {
		if dir == replies {
			pk.due = time.Now().Add(d)
		}
	}})
}

// DropReplies lets each command land and cuts its connection in place of the
// reply, until Heal. Handshakes pass, so the client's resends land too.
func (p *Proxy) DropReplies(conns Conns) { p.dropReplies(conns, func() bool { return true }) }

// DropNextReply is DropReplies for one reply.
func (p *Proxy) DropNextReply(conns Conns) {
	replies := 0
	p.dropReplies(conns, func() bool { replies++; return replies == 1 })
}

func (p *Proxy) dropReplies(conns Conns, drop func() bool) {
	p.add(&fault{conns: conns, act: func(l *link, dir direction, _ *packet) {
		if dir == replies && l.role != handshaking && drop() {
			l.cut()
		}
	}})
}

// Gate holds traffic back. Handshakes pass it.
type Gate struct {
	proxy          *Proxy
	caught, open   chan struct{}
	catch, release func()
	bypassed       bool // guarded by proxy.mu
}

// HoldRequests holds commands at a gate. On release they land, even if the client has hung up.
func (p *Proxy) HoldRequests(conns Conns) *Gate { return p.hold(conns, requests) }

// HoldReplies lets commands land, and holds replies and messages at a gate.
func (p *Proxy) HoldReplies(conns Conns) *Gate { return p.hold(conns, replies) }

func (p *Proxy) hold(conns Conns, held direction) *Gate {
	g := &Gate{proxy: p, caught: make(chan struct{}), open: make(chan struct{})}
	g.catch = sync.OnceFunc(func() { close(g.caught) })
	g.release = sync.OnceFunc(func() { close(g.open) })
	p.add(&fault{conns: conns, gate: g, act: func(l *link, dir direction, pk *packet) {
		if dir == held && l.role != handshaking && !g.bypassed {
			pk.gates = append(pk.gates, g)
			g.catch()
		}
	}})
	return g
}

// Await returns once the gate has caught something, and fails the test if it never does.
func (g *Gate) Await() {
	g.proxy.t.Helper()
	select {
	case <-g.caught:
	case <-time.After(patience):
		g.proxy.t.Fatalf("nothing reached the gate in %v", patience)
	}
}

// Bypass keeps what the gate holds, and lets later traffic on other connections overtake it.
func (g *Gate) Bypass() {
	g.proxy.mu.Lock()
	defer g.proxy.mu.Unlock()
	g.bypassed = true
}

// Release delivers what the gate holds, and removes it.
func (g *Gate) Release() {
	g.proxy.mu.Lock()
	defer g.proxy.mu.Unlock()
	g.proxy.faults = slices.DeleteFunc(g.proxy.faults, func(f *fault) bool { return f.gate == g })
	g.release()
}
