package bench

import (
	"sync"
	"time"
)

// pace begins calls at a steady rate, each on a goroutine of its own, so that a
// slow call delays no other. Prepare runs in order, and returns the call that is
// due. Stop may be called twice, and waits for the calls under way.
func pace(began time.Time, perSecond int, prepare func(n int, due time.Time) func()) (stop func()) {
	var calls sync.WaitGroup
	stopped := make(chan struct{})
	calls.Go(func() {
		for n := 0; ; n++ {
			due := began.Add(time.Duration(n) * time.Second / time.Duration(perSecond))
			time.Sleep(time.Until(due))
			select {
			case <-stopped:
				return
			default:
				calls.Go(prepare(n, due))
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopped)
		calls.Wait()
	})
}
