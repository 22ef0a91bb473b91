package redisx

import (
	"errors"
	"net"
	"os"
	"time"
)

const (
	// A read looks this often at whether its caller has left.
	readSlice = 10 * time.Millisecond
	// In a process that is short of CPU or was paused, a deadline can pass while
	// the reply lies in the socket. So a read or a write tries this many more times.
	lastTries = 2
	// A large request is written in pieces, each with a deadline of its own.
	writePiece = 64 << 10
	// What has been written may lie in buffers, which drain at this pace or faster.
	drainPerByte, mostBuffered = 100 * time.Nanosecond, 4 << 20
)

// socket is what a connection's user and its net.Conn share. Redis is judged by
// progress: a call times out when no byte has moved for a whole timeout.
type socket struct {
	conn    net.Conn
	timeout time.Duration
	stop    <-chan struct{} // interrupts a read
	failure error           // why a read or a write gave up
}

// explain replaces what go-redis made of a failure by the reason.
func (s *socket) explain(err error) error {
	if s.failure != nil {
		return s.failure
	}
	return err
}

// deadlineConn enforces a socket's limits.
type deadlineConn struct {
	net.Conn
	socket     *socket
	unanswered int // bytes written since the last read

	// Setting a deadline costs a timer, so each is used until half of it is gone.
	readUntil, writeUntil time.Time
}

func (c *deadlineConn) Read(p []byte) (int, error) {
	now := time.Now()
	limit := now.Add(c.socket.timeout + time.Duration(min(c.unanswered, mostBuffered))*drainPerByte)
	c.unanswered = 0
	for tries := 0; tries <= lastTries; now = time.Now() {
		slice := min(max(limit.Sub(now), time.Millisecond), readSlice)
		if !now.Before(limit) {
			tries++
		}
		if c.readUntil.Sub(now) < slice/2 {
			if c.Conn.SetReadDeadline(now.Add(slice)) != nil {
				return c.withoutDeadline(limit.Sub(now), c.Conn.Read, p)
			}
			c.readUntil = now.Add(slice)
		}
		n, err := c.Conn.Read(p)
		if !timedOut(err) {
			return n, err
		}
		if c.readUntil = (time.Time{}); n > 0 {
			return n, nil
		}
		select {
		case <-c.socket.stop:
			return 0, c.fail(errInterrupted)
		default:
		}
	}
	return 0, c.fail(ErrTimeout)
}

func (c *deadlineConn) Write(p []byte) (written int, err error) {
	c.unanswered += len(p)
	for tries := 0; err == nil && written < len(p); {
		// Under TLS a write that has timed out cannot be tried again, so it gets more time than a read.
		if now := time.Now(); tries == 0 && c.writeUntil.Sub(now) < c.socket.timeout {
			if c.writeUntil = now.Add(c.socket.timeout * 3 / 2); c.Conn.SetWriteDeadline(c.writeUntil) != nil {
				c.writeUntil = time.Time{}
			}
		}
		var n int
		piece := p[written:min(written+writePiece, len(p))]
		if c.writeUntil.IsZero() {
			n, err = c.withoutDeadline(c.socket.timeout, c.Conn.Write, piece)
		} else {
			n, err = c.Conn.Write(piece)
		}
		if written += n; err == nil {
			tries = 0
		} else if timedOut(err) && c.socket.failure == nil && tries < lastTries {
			tries, c.writeUntil = tries+1, time.Now().Add(readSlice)
			err = c.Conn.SetWriteDeadline(c.writeUntil)
		}
	}
	if timedOut(err) && c.socket.failure == nil {
		err = c.fail(ErrTimeout)
	}
	return written, err
}

// withoutDeadline reads or writes on a connection that has no deadlines, such as an SSH tunnel.
func (c *deadlineConn) withoutDeadline(timeout time.Duration, transfer func([]byte) (int, error), p []byte) (int, error) {
	done, gaveUp := make(chan error), make(chan error, 1)
	go func() {
		err := wait(done, c.socket.stop, timeout)
		if gaveUp <- err; err != nil {
			_ = c.Close() // which ends the transfer
		}
	}()
	n, err := transfer(p)
	close(done)
	if reason := <-gaveUp; reason != nil {
		return n, c.fail(reason)
	}
	return n, err
}

func timedOut(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

func (c *deadlineConn) fail(reason error) error {
	c.socket.failure = reason
	return os.ErrDeadlineExceeded // which go-redis knows to end a connection
}

func (*deadlineConn) SetDeadline(time.Time) error      { return nil }
func (*deadlineConn) SetReadDeadline(time.Time) error  { return nil }
func (*deadlineConn) SetWriteDeadline(time.Time) error { return nil }
