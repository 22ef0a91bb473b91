package lease

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestRenewalKeepsItsPeriodUntilStoppedOrDeclined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow, declining atomic.Int64
		r := Renew(time.Second, func() bool {
			slow.Add(1)
			time.Sleep(600 * time.Millisecond)
			return true
		})
		Renew(time.Second, func() bool { return declining.Add(1) < 2 }).Wait()
		time.Sleep(3100 * time.Millisecond)
		r.Stop()
		r.Wait()
		time.Sleep(time.Hour)
		if slow.Load() != 5 || declining.Load() != 2 {
			t.Fatalf("got %d and %d calls, want 5 and 2", slow.Load(), declining.Load())
		}
	})
}

func TestWatchKeepsAWakeUpThatCameBeforeTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ws Waiters
		w := ws.Watch("a", "b")
		ws.Wake("b", "c")
		if woken, err := w.Wait(t.Context(), time.Hour); err != nil || len(woken) != 1 || !woken["b"] {
			t.Fatalf("got %v and %v, want b", woken, err)
		}
		began := time.Now()
		if woken, err := w.Wait(t.Context(), time.Second); err != nil || woken != nil || time.Since(began) != time.Second {
			t.Fatalf("got %v and %v after %v, want nothing after the limit", woken, err, time.Since(began))
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := w.Wait(ended, time.Hour); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v, want the context's error", err)
		}
		if w.Close(); len(ws.byName) != 0 {
			t.Fatalf("a closed watch left %v", ws.byName)
		}
	})
}
