package redistest

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"sync"
	"testing"
	"time"
)

// StartTLS puts TLS in front of the server at target, which need not be built
// with it. It returns the address to dial, and a configuration that trusts it.
func StartTLS(t testing.TB, target string) (addr string, client *tls.Config) {
	t.Helper()
	certificate := selfSigned(t)
	addr = loopback(FreePort(t))
	listener, err := tls.Listen("tcp", addr, &tls.Config{Certificates: []tls.Certificate{certificate}})
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { relay(ctx, conn, target) })
		}
	})
	t.Cleanup(func() {
		stop()
		_ = listener.Close()
		running.Wait()
	})
	client = &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(certificate.Leaf)
	return addr, client
}

func selfSigned(t testing.TB) tls.Certificate {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

// relay copies between client and target until either hangs up or ctx ends.
func relay(ctx context.Context, client net.Conn, target string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		_, _ = io.Copy(server, client)
		hangUp()
	}()
	_, _ = io.Copy(client, server)
}
