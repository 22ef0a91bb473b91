package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"testing"
)

// Ports and their Cluster bus ports lie below the range that systems hand to
// outgoing connections, so nothing takes one while its server is down.
const (
	firstPort = 11000
	portCount = 9000
	busOffset = 10000
)

// FreePort reserves a loopback TCP port until the test ends. The reservation is
// the UDP port of the same number, which other test processes cannot then bind.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		reservation, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		if canListen(port) && canListen(port+busOffset) {
			t.Cleanup(func() { _ = reservation.Close() })
			return port
		}
		_ = reservation.Close()
	}
	t.Fatal("found no free loopback port")
	return 0
}

func canListen(port int) bool {
	// A child forked just now would keep the probe listening until its exec.
	forking.Lock()
	defer forking.Unlock()
	l, err := net.Listen("tcp", loopback(port))
	return err == nil && l.Close() == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
