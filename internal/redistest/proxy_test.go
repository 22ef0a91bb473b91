package redistest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func proxied(t *testing.T) (p *Proxy, direct *redis.Client) {
	t.Parallel()
	s := Start(t)
	return NewProxy(t, s.Addr), s.Client(t)
}

func TestHeldRequestLandsAfterItsClientGaveUp(t *testing.T) {
	p, direct := proxied(t)
	gate := p.HoldRequests(Sending("late"))
	rdb := impatientClient(t, p.Addr)
	Eventually(t, "a connection", func() bool { return rdb.Ping(t.Context()).Err() == nil })
	if rdb.Set(t.Context(), "k", "late", 0).Err() == nil {
		t.Fatal("a held request was answered")
	}
	gate.Await()
	gate.Bypass()
	set(t, p.Client(t), "k", "later")
	awaitValue(t, direct, "k", "later")
	gate.Release()
	awaitValue(t, direct, "k", "late")
}

func TestHeldReplyArrivesOnRelease(t *testing.T) {
	p, direct := proxied(t)
	gate, rdb := p.HoldReplies(Commands), p.Client(t)
	reply := make(chan error, 1)
	go func() { reply <- rdb.Set(t.Context(), "k", "v", 0).Err() }()
	gate.Await()
	awaitValue(t, direct, "k", "v")
	if len(reply) > 0 {
		t.Fatal("a held reply arrived")
	}
	gate.Release()
	must(t, <-reply)
}

func TestDroppedReplyMakesACommandLandTwice(t *testing.T) {
	p, _ := proxied(t)
	p.DropNextReply(All)
	if n, err := p.Client(t).Incr(t.Context(), "n").Result(); n != 2 {
		t.Fatalf("INCR gave %d, %v; want 2", n, err)
	}
}

func TestFaultsLastUntilHealed(t *testing.T) {
	for name, inject := range map[string]func(*Proxy, Conns){
		"refuse": (*Proxy).Refuse, "blackhole": (*Proxy).Blackhole, "drop": (*Proxy).DropReplies,
		"delay": func(p *Proxy, conns Conns) { p.Delay(conns, time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			p, _ := proxied(t)
			for _, conns := range []Conns{All, Commands} {
				inject(p, conns)
				if impatientClient(t, p.Addr).Ping(t.Context()).Err() == nil {
					t.Fatalf("a command passed a fault on %+v", conns)
				}
				p.Heal()
				must(t, p.Client(t).Ping(t.Context()).Err())
			}
		})
	}
}

func TestHalfOpenSilencesOnlyExistingSubscribers(t *testing.T) {
	p, _ := proxied(t)
	rdb := p.Client(t)
	subscribe := func() *redis.PubSub {
		sub := rdb.Subscribe(t.Context(), "c")
		t.Cleanup(func() { _ = sub.Close() })
		_, err := sub.Receive(t.Context())
		must(t, err)
		return sub
	}
	old := subscribe()
	p.HalfOpen(Subscribers)
	p.Heal()
	fresh := subscribe()
	if n, err := rdb.Publish(t.Context(), "c", "m").Result(); n != 2 {
		t.Fatalf("the server knows %d subscribers (%v), want 2", n, err)
	}
	_, err := fresh.ReceiveMessage(t.Context())
	must(t, err)
	if event, err := old.ReceiveTimeout(t.Context(), 100*time.Millisecond); err == nil {
		t.Fatalf("a half-open subscriber received %v", event)
	}
}

func TestResetMovesClientsToANewTarget(t *testing.T) {
	p, _ := proxied(t)
	rdb := p.Client(t)
	set(t, rdb, "k", "v")
	p.SetTarget(Start(t).Addr)
	awaitValue(t, rdb, "k", "v")
	p.Reset(All)
	awaitValue(t, rdb, "k", "")
}
