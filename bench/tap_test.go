package bench

import (
	"bytes"
	"context"
	"net"
	"time"
)

// tap tells when a node has dealt with an invalidation, without polling it. Each
// library handles a message on the goroutine that read it, and then reads again.
type tap chan time.Time

func (t tap) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	return &tappedConn{Conn: conn, handled: t}, err
}

type tappedConn struct {
	net.Conn
	handled  tap
	handling bool
}

func (c *tappedConn) Read(p []byte) (int, error) {
	if c.handling {
		select {
		case c.handled <- time.Now():
		default:
		}
	}
	n, err := c.Conn.Read(p)
	// The first is tiercache's message, and the second what Redis pushes to rueidis.
	c.handling = bytes.Contains(p[:n], []byte("\r\nmessage\r\n")) || bytes.Contains(p[:n], []byte("\r\ninvalidate\r\n"))
	return n, err
}
