package redisx

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Task is one piece of work for a master.
type Task struct {
	Route *Route
	// Bytes is about how much it sends and receives. Reply, if set, adds an estimate that may change while it waits.
	Bytes int
	Reply *atomic.Int64
	// Work is for the batcher's Exchange.
	Work any
	// Err is why the task failed. The Exchange sets it, or the batcher if it sent nothing.
	Err error

	call   *Call
	rounds int
}

// maxRounds bounds the round trips of one task.
const maxRounds = 12

var errRounds = errors.New("too many redirections or lost races")

func (t *Task) size() int {
	if t.Reply == nil {
		return t.Bytes
	}
	return t.Bytes + int(t.Reply.Load())
}

func (t *Task) finish() {
	if call := t.call; call.left.Add(-1) == 0 {
		call.done <- struct{}{}
	}
}

// Exchange does a batch of tasks on one connection. It may reorder them. It
// returns those that need another round trip, and all others are finished.
type Exchange func(trip *Trip, tasks []*Task) (again []*Task)

// Batcher shares round trips. A lone call runs on its caller's goroutine, and
// calls that arrive while others are under way go together.
// Tasks of different batchers never wait for each other.
type Batcher struct {
	exchange Exchange
	calls    sync.Pool // not the package's, since a channel must stay in its testing/synctest bubble

	mu     sync.Mutex // for changing queues
	queues atomic.Pointer[map[*server]*queue]
	closed atomic.Bool
}

// NewBatcher starts no goroutine.
func NewBatcher(exchange Exchange) *Batcher {
	b := &Batcher{exchange: exchange}
	b.calls.New = func() any { return &Call{batcher: b, done: make(chan struct{}, 1)} }
	b.queues.Store(&map[*server]*queue{})
	return b
}

// Call is the tasks of one caller. They belong to the batcher until it has ended.
type Call struct {
	batcher *Batcher
	tasks   []*Task
	left    atomic.Int64
	done    chan struct{}
}

// NewCall returns a call with no tasks.
func (b *Batcher) NewCall() *Call { return b.calls.Get().(*Call) }

// Add adds a task.
func (c *Call) Add(t *Task) {
	t.call, t.rounds, t.Err = c, 0, nil
	c.tasks = append(c.tasks, t)
}

// Do sends the tasks, and reports whether they have all ended. If stop is closed
// first they go on, and Wait returns when they have. Stop may be nil.
func (c *Call) Do(stop <-chan struct{}) (ended bool) {
	tasks := c.tasks
	if len(tasks) > 0 {
		c.left.Store(int64(len(tasks)))
		for alone := true; alone && len(tasks) > 0; {
			tasks, alone = c.batcher.sendAlone(tasks, stop)
		}
		if stop != nil && slices.ContainsFunc(tasks, func(t *Task) bool { return t.Route.server.Load() == nil }) {
			go c.batcher.enqueue(tasks) // it waits for the slot map
		} else {
			c.batcher.enqueue(tasks)
		}
		return c.Wait(stop)
	}
	c.batcher.calls.Put(c)
	return true
}

// Wait reports whether the call ended before stop was closed. It must not be used after that.
func (c *Call) Wait(stop <-chan struct{}) (ended bool) {
	if stop == nil {
		<-c.done
	} else {
		select {
		case <-c.done:
		case <-stop:
			return false
		}
	}
	clear(c.tasks)
	c.tasks = c.tasks[:0]
	c.batcher.calls.Put(c)
	return true
}

// sendAlone makes a round trip on this goroutine if the tasks are one batch, and
// nobody else is calling their master. It returns those that are left.
func (b *Batcher) sendAlone(tasks []*Task, stop <-chan struct{}) (left []*Task, sent bool) {
	s, bytes := tasks[0].Route.server.Load(), 0
	if s == nil || len(tasks) > batchTasks {
		return tasks, false
	}
	for _, t := range tasks {
		if bytes += t.size(); t.Route.server.Load() != s {
			return tasks, false
		}
	}
	// A write may block, and stop interrupts only reads. That costs the
	// connection, which on a slow link is far more than a hand-off to a worker.
	if stop != nil && (bytes > writePiece || time.Duration(s.shortestTrip.Load()) > readSlice/4) {
		return tasks, false
	}
	select {
	case <-stop:
		return tasks, false
	default:
	}
	q := b.queueOf(s)
	if !q.takeIfQuiet(bytes - tasks[0].size()) {
		return tasks, false
	}
	defer q.giveBack()
	return q.send(tasks, stop), true
}

// enqueue hands tasks to the workers of their masters.
func (b *Batcher) enqueue(tasks []*Task) {
	var failure error // nobody waits twice for a slot map
	for len(tasks) > 0 {
		s := tasks[0].Route.server.Load()
		if s == nil && failure == nil {
			s, failure = tasks[0].Route.master()
		}
		if s == nil {
			fail(tasks[:1], failure)
			tasks = tasks[1:]
			continue
		}
		// The tasks of this master move to the front.
		n := 1
		for i := 1; i < len(tasks); i++ {
			if tasks[i].Route.server.Load() == s {
				tasks[n], tasks[i] = tasks[i], tasks[n]
				n++
			}
		}
		b.queueOf(s).add(tasks[:n])
		tasks = tasks[n:]
	}
}

func fail(tasks []*Task, err error) {
	for _, t := range tasks {
		t.Err = err
		t.finish()
	}
}

func (b *Batcher) queueOf(s *server) *queue {
	if q := (*b.queues.Load())[s]; q != nil {
		return q
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	queues := maps.Clone(*b.queues.Load())
	if queues[s] == nil {
		queues[s] = newQueue(b, s)
		b.queues.Store(&queues)
	}
	return queues[s]
}

// Queued returns how many tasks wait for a round trip.
func (b *Batcher) Queued() (n int) {
	for _, q := range *b.queues.Load() {
		n += q.length()
	}
	return n
}

// Close ends the idle goroutines. Later calls still work.
func (b *Batcher) Close() {
	b.closed.Store(true)
	for _, q := range *b.queues.Load() {
		q.wakeAll()
	}
}
