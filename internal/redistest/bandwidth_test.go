package redistest

import (
	"strings"
	"sync"
	"testing"
	"time"
)

func TestConnectionsShareTheBandwidth(t *testing.T) {
	p, _ := proxied(t)
	const clients, bytes, bitsPerSecond = 4, 250_000, 80e6
	p.SetBandwidth(bitsPerSecond)
	began := time.Now()
	var writers sync.WaitGroup
	for range clients {
		rdb := p.Client(t)
		writers.Go(func() {
			if err := rdb.Set(t.Context(), "key", strings.Repeat("x", bytes), 0).Err(); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if took, least := time.Since(began), clients*bytes*8*time.Second/bitsPerSecond-oversleep; took < least {
		t.Errorf("the writes took %v, want at least %v", took, least)
	}
	if p.Carried() < clients*bytes {
		t.Errorf("the proxy carried %d bytes, want at least %d", p.Carried(), clients*bytes)
	}
}
