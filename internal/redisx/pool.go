package redisx

import (
	"cmp"
	"errors"
	"slices"
	"time"
	"weak"

	"github.com/tiercache/tiercache/internal/mono"
)

const (
	maxIdleConnections = 24
	unusedFor          = time.Minute
)

// request is a wait for a connection.
type request struct {
	outcome chan error
	conn    *connection
	failure error // of its dial
}

// take returns an idle connection, or else the first to come: a new one, or one
// that another call gives back. So a slow handshake is no outage while any stands.
func (s *server) take(stop <-chan struct{}) (*connection, error) {
	if s.options.Addr == sentinelAddr {
		s.followSentinel()
	}
	s.mu.Lock()
	for s.inUse = true; len(s.idle) > 0; {
		c := s.idle[len(s.idle)-1]
		if s.idle = s.idle[:len(s.idle)-1]; c.expires == mono.Never || mono.Now() < c.expires {
			s.taken++
			s.mu.Unlock()
			return c, nil
		}
		go c.client.Close()
	}
	r := &request{outcome: make(chan error, 1)}
	if s.waiting = append(s.waiting, r); s.dialing < len(s.waiting) || s.taken == 0 {
		s.addConnection(r)
	}
	s.mu.Unlock()

	// The calls that have a connection judge Redis by their own progress.
	for timeout := s.link.timeout; ; timeout = readSlice {
		err := wait(r.outcome, stop, timeout)
		s.mu.Lock()
		done := r.conn != nil || s.taken == 0 || !errors.Is(err, ErrTimeout)
		if done {
			s.withdraw(r)
		}
		conn, failure := r.conn, r.failure
		s.mu.Unlock()
		switch {
		case conn != nil:
			return conn, nil
		case errors.Is(err, errInterrupted):
			return nil, err
		case done:
			return nil, cmp.Or(failure, err)
		}
	}
}

// addConnection dials in the background, for a request or for none. It needs s.mu.
func (s *server) addConnection(r *request) {
	c := &connection{generation: s.generation, scripts: map[*Script]bool{}, expires: mono.Never}
	s.dialing++
	go func() {
		err := s.connect(c)
		if s.options.ConnMaxLifetime > 0 {
			c.expires = mono.Now().Add(s.options.ConnMaxLifetime)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		switch s.dialing--; {
		case err == nil && slices.Contains(s.waiting, r):
			s.handOver(c, r) // whatever its generation, since it was made for this call
		case err == nil:
			s.keep(c)
		case slices.Contains(s.waiting, r):
			if r.failure = err; s.taken == 0 {
				s.withdraw(r)
				r.outcome <- err
			}
		}
	}()
}

func (s *server) withdraw(r *request) {
	s.waiting = slices.DeleteFunc(s.waiting, func(other *request) bool { return other == r })
}

func (s *server) handOver(c *connection, r *request) {
	s.withdraw(r)
	s.taken, r.conn = s.taken+1, c
	r.outcome <- nil
}

// put ends the use of a connection, which is nil if it has failed.
func (s *server) put(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken--; c == nil {
		for i := s.dialing; i < len(s.waiting); i++ {
			s.addConnection(s.waiting[i])
		}
		return
	}
	if c.expires != mono.Never && !c.succeeded && c.expires.Sub(mono.Now()) < s.options.ConnMaxLifetime/2 && !s.link.closed.Load() {
		c.succeeded = true
		s.addConnection(nil)
	}
	s.keep(c)
}

// keep finds a use for a connection, or closes it. It needs s.mu.
func (s *server) keep(c *connection) {
	switch c.used = true; {
	case c.generation == s.generation && len(s.waiting) > 0:
		s.handOver(c, s.waiting[0])
	case c.generation == s.generation && len(s.idle) < maxIdleConnections && !s.link.closed.Load():
		s.idle = append(s.idle, c)
		s.watchUse()
	default:
		go c.client.Close()
	}
}

// watchUse closes the connections once nobody uses them: those to a former master,
// or of a filter, which is never closed. It does not keep the server from being collected.
func (s *server) watchUse() {
	if s.watched {
		return
	}
	s.watched, s.inUse = true, false
	pointer := weak.Make(s)
	time.AfterFunc(unusedFor, func() {
		if s := pointer.Value(); s != nil {
			s.closeIfUnused()
		}
	})
}

func (s *server) closeIfUnused() {
	s.mu.Lock()
	unused := !s.inUse
	if s.watched = false; !unused {
		s.watchUse()
	}
	s.mu.Unlock()
	if unused {
		s.dropConnections()
	}
}

// dropConnections follows a failure that the other connections probably share:
// they may all be half open, or lead to a former master.
func (s *server) dropConnections() {
	s.mu.Lock()
	idle := s.idle
	s.idle = nil
	s.generation++
	s.mu.Unlock()
	for _, c := range idle {
		_ = c.client.Close() // it is being given up either way
	}
}
