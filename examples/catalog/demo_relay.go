package main

import (
	"context"
	"io"
	"net"
	"sync"
)

// relay stands between the demo's nodes and Redis, so that the outage drill can
// cut the link and leave the server alone.
type relay struct {
	net.Listener

	mu   sync.Mutex
	link context.Context // connections last as long as the link under which they began
	end  context.CancelFunc
}

func startRelay(network, address string) (*relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &relay{Listener: listener}
	r.restore()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.forward(client, network, address)
		}
	}()
	return r, nil
}

func (r *relay) forward(client net.Conn, network, address string) {
	defer client.Close()
	r.mu.Lock()
	link := r.link
	r.mu.Unlock()
	server, err := new(net.Dialer).DialContext(link, network, address)
	if err != nil {
		return
	}
	ctx, hangUp := context.WithCancel(link)
	defer server.Close()
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // however it ends, both sides are closed
		hangUp()
	}
	go pipe(server, client)
	go pipe(client, server)
	<-ctx.Done()
}

// cut drops every connection, and new ones until restore.
func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end()
}

func (r *relay) restore() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.link, r.end = context.WithCancel(context.Background())
}
