package redisx

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// A batch is capped so that no script holds Redis up for long. A task takes about
	// six arguments of a command, and some hosted servers refuse one with 4,000.
	batchTasks = 600
	batchBytes = 512 << 10
	// On a thin link the same large batch would time out for ever, so after a
	// timeout batches are halved this often, and grow back with each reply.
	halvingsPerTimeout, mostHalvings = 3, 8

	// On a quick link, one round trip at a time makes the largest batches. A slower
	// one gets another for each step of its latency, or callers would queue behind it.
	latencyStep, mostTrips = 80 * time.Microsecond, 16
	// So many waiting calls, or bytes, get one more, so that Redis works on one batch while we work on the other.
	overlapCalls, overlapBytes = 16, 64 << 10
	// Tasks that have waited this long behind a slow round trip get another.
	patience = 2 * time.Millisecond
	// A quick link needs no more. On a slow one, starting a goroutine hardly shows.
	keptWorkers = 2
)

// queue is one batcher's tasks for one master, and the goroutines that send them.
type queue struct {
	batcher *Batcher
	server  *server

	mu                   sync.Mutex
	ready                sync.Cond
	waiting              [][]*Task // what is left of each call
	sending              int       // round trips under way, or about to be
	idle                 int       // workers
	crowded              bool      // the last batch had several callers
	halvings             int
	overdue              *time.Timer // set while tasks wait behind the round trips
	watching             bool
	batches, batchesSeen int
}

func newQueue(b *Batcher, s *server) *queue {
	q := &queue{batcher: b, server: s}
	q.ready.L, q.overdue = &q.mu, time.AfterFunc(time.Hour, q.checkOverdue)
	q.overdue.Stop()
	return q
}

func (q *queue) takeIfQuiet(bytes int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sending > 0 || q.crowded || len(q.waiting) > 0 || bytes > batchBytes>>q.halvings {
		return false
	}
	q.sending++
	return true
}

func (q *queue) giveBack() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sending--; len(q.waiting) > 0 {
		q.startWorker()
	}
}

func (q *queue) add(tasks []*Task) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, tasks)
	q.startWorker()
}

func (q *queue) startWorker() {
	if q.sending < q.usualTrips() {
		q.addWorker()
	} else if !q.watching {
		q.watching, q.batchesSeen = true, q.batches
		q.overdue.Reset(patience)
	}
}

func (q *queue) usualTrips() int {
	trips := 1 + int(time.Duration(q.server.shortestTrip.Load())/latencyStep)
	if n := len(q.waiting); n >= overlapCalls || n > 0 && len(q.waiting[0])*q.waiting[0][0].size() >= overlapBytes {
		trips++
	}
	return min(trips, mostTrips)
}

func (q *queue) checkOverdue() {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch q.watching = false; {
	case len(q.waiting) == 0:
	case q.batches == q.batchesSeen && q.sending < mostTrips:
		q.addWorker()
	default:
		q.startWorker()
	}
}

func (q *queue) addWorker() {
	if q.sending++; q.idle > 0 {
		q.idle--
		q.ready.Signal()
	} else {
		go q.work()
	}
}

// work sends batches. A few workers wait for more until the batcher closes, since growing
// a new goroutine's stack to go-redis's depth would cost a good part of a round trip.
func (q *queue) work() {
	var batch []*Task
	for first := true; ; first = false {
		if batch = q.nextBatch(batch[:0], first); len(batch) == 0 {
			return
		}
		q.batcher.enqueue(q.send(batch, nil))
		clear(batch)
	}
}

func (q *queue) nextBatch(batch []*Task, first bool) []*Task {
	q.mu.Lock()
	defer q.mu.Unlock()
	for woken := first; ; woken = true {
		// A worker that was added for a slow round trip steps back after its own.
		spare := !woken && q.sending > q.usualTrips()
		if q.crowded && len(q.waiting) > 0 && !spare {
			// The callers that the last reply woke are about to come back.
			q.mu.Unlock()
			runtime.Gosched()
			q.mu.Lock()
		}
		if len(q.waiting) > 0 && !spare {
			break
		}
		if q.sending--; len(q.waiting) > 0 {
			q.startWorker()
		}
		if q.batcher.closed.Load() || q.idle >= keptWorkers {
			return nil
		}
		q.idle++
		q.ready.Wait()
	}
	room, taken := batchBytes>>q.halvings, 0
	var rest []*Task
	for ; taken < len(q.waiting) && len(rest) == 0; taken++ {
		for rest = q.waiting[taken]; len(rest) > 0 && len(batch) < batchTasks && room > 0; rest = rest[1:] {
			batch, room = append(batch, rest[0]), room-rest[0].size()
		}
	}
	q.waiting, q.crowded, q.batches = slices.Delete(q.waiting, 0, taken), taken > 1, q.batches+1
	if len(rest) > 0 {
		// The rest of a large call goes to the back, so it holds nobody up.
		q.waiting = append(q.waiting, rest)
	}
	if len(q.waiting) > 0 {
		q.startWorker()
	}
	return batch
}

// send does one batch, and returns the tasks that need another round trip.
func (q *queue) send(batch []*Task, stop <-chan struct{}) (again []*Task) {
	conn, err := q.server.take(stop)
	if errors.Is(err, errInterrupted) {
		return batch
	}
	if err == nil {
		trip := &Trip{server: q.server, conn: conn}
		conn.socket.stop = stop
		again = q.batcher.exchange(trip, batch)
		trip.end()
		err = trip.failure
	} else {
		for _, t := range batch {
			t.Err = err
		}
	}
	if route := batch[0].Route; route.link.ownSlotMap() {
		route.doubt()
	}
	q.adapt(err)

	again = slices.DeleteFunc(again, func(t *Task) bool {
		if t.rounds++; t.rounds >= maxRounds {
			t.Err = errRounds
			return true
		}
		t.rounds = -t.rounds // marks it for the loop below
		return false
	})
	for _, t := range batch {
		if err != nil && !errors.Is(err, errInterrupted) {
			t.Route.doubt()
		}
		if t.rounds < 0 {
			t.rounds, t.Err = -t.rounds, nil
		} else {
			t.finish()
		}
	}
	return again
}

// adapt takes the failure of a round trip, or nil. After a timeout the waiting
// tasks fail too, or they would sit through a second one.
func (q *queue) adapt(failure error) {
	var waiting [][]*Task
	q.mu.Lock()
	if errors.Is(failure, ErrTimeout) {
		waiting, q.waiting, q.halvings = q.waiting, nil, min(q.halvings+halvingsPerTimeout, mostHalvings)
	} else if failure == nil {
		q.halvings = max(q.halvings-1, 0)
	}
	q.mu.Unlock()
	for _, tasks := range waiting {
		for _, t := range tasks {
			t.Route.doubt()
		}
		fail(tasks, failure)
	}
}

func (q *queue) length() (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, tasks := range q.waiting {
		n += len(tasks)
	}
	return n
}

func (q *queue) wakeAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sending, q.idle = q.sending+q.idle, 0
	q.ready.Broadcast()
}
