package redisx

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
)

const (
	// sentinelAddr is the address that go-redis gives a client that follows Sentinel.
	sentinelAddr = "FailoverClient"
	// Sentinel demotes a former master only after seconds, so it is asked this often which one is current.
	sentinelPause = 500 * time.Millisecond
)

// server is the connections to one master.
type server struct {
	link    *Link
	options *redis.Options
	guessed bool // its options are another master's

	shortestTrip atomic.Int64
	askedMaster  every

	mu             sync.Mutex
	idle           []*connection
	taken, dialing int
	waiting        []*request
	generation     int // connections of an earlier one are closed when they fall idle
	remoteAddr     string
	inUse, watched bool // see closeIfUnused
}

// connection is a go-redis client with a single socket.
type connection struct {
	client     *redis.Client
	pipeline   redis.Pipeliner
	socket     socket
	scripts    map[*Script]bool // those whose text it has sent
	generation int
	used       bool
	expires    mono.Time
	succeeded  bool // by another, which is to stand before it expires
}

func (s *server) connect(c *connection) error {
	options := *s.options
	options.ReadTimeout, options.WriteTimeout = -2, -2 // the socket sets its own deadlines
	options.ConnMaxLifetime = 0
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if c.socket.conn != nil {
			// Inside a round trip, nothing would bound the wait for another.
			return nil, &net.OpError{Op: "dial", Net: network, Err: net.ErrClosed}
		}
		conn, err := s.dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c.socket.conn = conn
		return &deadlineConn{Conn: conn, socket: &c.socket}, nil
	}
	c.socket.timeout, c.client = s.link.timeout, redis.NewClient(&options)
	c.pipeline = c.client.Pipeline()
	// If the connection outlasts a refusal, the next call meets that again.
	err := c.client.Ping(context.Background()).Err()
	if err != nil && (!Refused(err) || redis.IsAuthError(err) || c.client.PoolStats().TotalConns == 0) {
		_ = c.client.Close() // err says what is wrong
		return c.socket.explain(err)
	}
	return nil
}

// dial notices when Sentinel names another master.
func (s *server) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := s.options.Dialer(ctx, network, addr)
	if err != nil || addr != sentinelAddr {
		return conn, err
	}
	s.mu.Lock()
	known := s.remoteAddr
	s.remoteAddr = conn.RemoteAddr().String()
	s.mu.Unlock()
	if known != "" && known != conn.RemoteAddr().String() {
		s.dropConnections()
	}
	return conn, nil
}

// followSentinel dials now and then, which is the only way to ask the user's client for its master.
func (s *server) followSentinel() {
	last := s.askedMaster.last()
	if !s.askedMaster.due(sentinelPause) {
		return
	}
	if mono.Now().Sub(last) > 4*sentinelPause {
		s.dropConnections() // nobody has been watching
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), s.options.DialTimeout)
		defer cancel()
		if conn, err := s.dial(ctx, s.options.Network, sentinelAddr); err == nil {
			_ = conn.Close() // nothing was sent on it
		}
	}()
}

// noteRoundTrip keeps the shortest recent round trip. It creeps up, so that it follows a failover.
func (s *server) noteRoundTrip(took time.Duration) {
	if shortest := s.shortestTrip.Load(); shortest == 0 || int64(took) < shortest {
		s.shortestTrip.Store(int64(took))
	} else {
		s.shortestTrip.Store(shortest + shortest/4096 + 1)
	}
}

// every lets one of many callers do something now and then.
type every struct{ done atomic.Int64 }

func (e *every) last() mono.Time { return mono.Time(e.done.Load()) }

func (e *every) due(pause time.Duration) bool {
	now, last := mono.Now(), e.last()
	return now.Sub(last) >= pause && e.done.CompareAndSwap(int64(last), int64(now))
}
