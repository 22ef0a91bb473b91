package remote

import (
	"fmt"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/mono"
)

// crowd is a store whose feed has so many subscribers, on a server whose clock stands still.
func crowd(t *testing.T, subscribers int) (s Store, wait func(time.Duration), next func() []*Record) {
	server, now := miniredis.RunT(t), time.UnixMilli(1800000000000)
	server.SetTime(now)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = rdb.Close() })
	s = open(t, rdb)
	epoch(t, s)
	var feed <-chan *redis.Message
	for range subscribers {
		sub := rdb.Subscribe(ctx, s.Namespace().FeedChannel)
		t.Cleanup(func() { _ = sub.Close() })
		_, err := sub.Receive(ctx)
		must(t, err)
		feed = sub.Channel()
	}
	wait = func(d time.Duration) {
		now = now.Add(d)
		server.SetTime(now)
	}
	return s, wait, func() []*Record {
		select {
		case text := <-feed:
			m, err := s.Namespace().ParseMessage(text.Payload)
			must(t, err)
			return m.Records
		case <-time.After(30 * time.Second):
			t.Fatal("no message")
			return nil
		}
	}
}

func TestFrequentRecordsTravelTogetherToManySubscribers(t *testing.T) {
	t.Parallel()
	const writes = 60
	for name, flush := range map[string]func(*testing.T, Store){
		"a heartbeat": func(t *testing.T, s Store) { epoch(t, s) },
		"a write":     func(t *testing.T, s Store) { invalidate(t, s, fmt.Sprint(writes)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, wait, next := crowd(t, 100)
			for i := range writes {
				invalidate(t, s, fmt.Sprint(i))
			}
			wait(25 * time.Millisecond)
			flush(t, s)
			heard, messages := 0, 0
			for ; heard < writes; messages++ {
				for _, r := range next() {
					equal(t, "a record", fmt.Sprint(len(r.Items), r.Items[0].Name), fmt.Sprint(1, "products:"+fmt.Sprint(heard)))
					heard++
				}
			}
			equal(t, "messages: those of a burst, and one for the rest", messages, 11)

			wait(time.Second)
			invalidate(t, s, "lone")
			equal(t, "a lone write", next()[0].Items[0].Name, "products:lone")
		})
	}
}

func TestNoRecordIsHeldFromAFewSubscribersOrIfItsWriterWaits(t *testing.T) {
	t.Parallel()
	for subscribers, wantsAck := range map[int]bool{16: false, 100: true} {
		s, _, next := crowd(t, subscribers)
		for i := range 30 {
			s.Invalidate(&Invalidation{Item: Item{Target: keyOf(s, fmt.Sprint(i)).Target()}, WantsAck: wantsAck})
			equal(t, "records in a message", len(next()), 1)
		}
	}
}

func TestHeartbeatLeavesHeldRecordsToTheirMessageAndConfirmsAsOfBeforeThem(t *testing.T) {
	t.Parallel()
	s, _, _ := crowd(t, 100)
	applied := beat(t, s, Position{}).Head
	for i := range 30 {
		invalidate(t, s, fmt.Sprint(i))
	}
	for staleness, records := range map[time.Duration]int{time.Second: 10, 100 * time.Millisecond: 30} {
		b := &Beat{Partition: s.Namespace().Main, Applied: applied, Own: Registration{Lifetime: staleness}}
		s.Heartbeat(nil, b)
		must(t, b.Err)
		equal(t, "records", len(b.Records), records)
		equal(t, "the last that it needs", b.Needed, applied.Seq+int64(records))
		if records < 30 && b.Sent > mono.Now().Add(-2*messagePause) {
			t.Error("it confirms as of after the held records")
		}
	}
}
