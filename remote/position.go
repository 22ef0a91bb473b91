package remote

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// Position is a point in the history of a partition.
type Position struct {
	// Epoch has sixteen digits, and grows when Redis has lost something.
	// Entries of another epoch are misses.
	Epoch string
	// Seq counts the records of the log.
	Seq int64
	// Nonce tells this record from another with the same Seq, which a master
	// that lost the first would write.
	Nonce string
}

// String returns the position as Redis stores it.
func (p Position) String() string {
	return p.Epoch + " " + strconv.FormatInt(p.Seq, 10) + " " + p.Nonce
}

func parsePosition(text string) (Position, error) {
	epoch, rest, _ := strings.Cut(text, " ")
	seq, nonce, _ := strings.Cut(rest, " ")
	return newPosition(epoch, seq, nonce)
}

func newPosition(epoch, seq, nonce string) (Position, error) {
	n, err := strconv.ParseUint(seq, 10, 48)
	if err != nil || len(epoch) != atLeaseStamp-atEpoch || nonce == "" {
		return Position{}, fmt.Errorf("malformed position %.20q %.20q %.40q", epoch, seq, nonce)
	}
	return Position{epoch, int64(n), nonce}, nil
}

// witness remembers how far this node has seen a partition get. Each round trip
// that reads checks that against the master's log, so the first to reach a
// master that has lost an invalidation repairs that before it returns anything.
type witness struct {
	mu   sync.Mutex
	last known // its claims are replaced, never changed, since requests share them
	// heard has the last record of each unbroken run of messages, until a request has carried it.
	heard []claim
	// lostSince is when the node found a loss that is not repaired yet, or zero.
	lostSince mono.Time

	lastWrite int64
	// The end of this node's registration, by the server's clock and by ours.
	registeredUntil int64
	registeredHere  mono.Time
}

// maxHeard bounds what a request carries while messages keep being lost.
const maxHeard = 8

// known is what a node knows of a partition. It is zero until the first reply.
type known struct {
	claims []claim
	head   Position
	clock  serverClock
}

// claim is a position that a master must have in its log.
type claim struct {
	Position
	learned mono.Time
	field   any // of the state, which holds the record's nonce
}

func newClaim(at Position, learned mono.Time) claim {
	return claim{at, learned, "n:" + strconv.FormatInt(at.Seq, 10)}
}

func (c claim) hasNonce(nonce string) bool { return c.Nonce == nonce }

// positionsOf returns the claims as a script takes them.
func positionsOf(claims []claim) (positions []byte) {
	for i, c := range claims {
		if i > 0 {
			positions = append(positions, ' ')
		}
		positions = append(positions, c.String()...)
	}
	return positions
}

func hasPosition(claims []claim, at Position) bool {
	return slices.ContainsFunc(claims, func(c claim) bool { return c.Position == at })
}

func (w *witness) known() known {
	w.mu.Lock()
	defer w.mu.Unlock()
	k := w.last
	for _, c := range w.heard {
		if !hasPosition(k.claims, c.Position) {
			k.claims = append(slices.Clip(k.claims), newClaim(c.Position, c.learned))
		}
	}
	return k
}

// registration returns when this node's registration ends by the server's clock, or 0 if it has none.
func (w *witness) registration() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	if mono.Now() >= w.registeredHere {
		return 0
	}
	return w.registeredUntil
}

// evidence returns what tells of a loss once the log no longer reaches back to a claim.
func (w *witness) evidence() (lastWrite int64, foundLoss bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastWrite, w.lostSince != 0
}

// noteLoss returns how long ago the node first found it.
func (w *witness) noteLoss() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := mono.Now()
	w.lostSince = cmp.Or(w.lostSince, now)
	return now.Sub(w.lostSince)
}

// rewind takes the head of a master that has gone back in time.
func (w *witness) rewind(head Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last.head, w.lastWrite = head, 0
}

// answered replaces the claims that a request carried by the position of its reply.
func (w *witness) answered(carried []claim, head Position, clock serverClock, now mono.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if head.Epoch > w.last.head.Epoch {
		w.lastWrite = 0
	}
	if clock.sent >= w.last.clock.sent {
		w.last.clock = clock
	}
	if head.Epoch > w.last.head.Epoch || head.Epoch == w.last.head.Epoch && head.Seq > w.last.head.Seq {
		w.last.head = head
	}
	w.heard = slices.DeleteFunc(w.heard, func(c claim) bool { return hasPosition(carried, c.Position) })
	if len(carried) > 0 {
		w.lostSince = 0
	}
	var reply claim
	if i := slices.IndexFunc(w.last.claims, func(c claim) bool { return c.Position == head }); i >= 0 {
		reply = w.last.claims[i] // which has the time when it was first learned
	} else {
		reply = newClaim(head, now)
	}
	w.last.claims = redisx.Vouch(w.last.claims, carried, reply)
}

// wrote notes the position of this node's own record.
func (w *witness) wrote(at Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if at.Epoch == w.last.head.Epoch {
		w.lastWrite = max(w.lastWrite, at.Seq)
	}
}

// insist adds a claim that no reply has brought.
func (w *witness) insist(at Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last.claims = append(slices.Clip(w.last.claims), newClaim(at, mono.Now()))
}

func (w *witness) registered(clock serverClock, lifetimeMillis int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.registeredUntil = clock.now + lifetimeMillis
	w.registeredHere = clock.sent.Add(time.Duration(lifetimeMillis) * time.Millisecond)
}

// Heard makes the node a witness of a record that a message brought.
func (p *Partition) Heard(r *Record) {
	p.history.remember(r)
	w := &p.witness
	w.mu.Lock()
	defer w.mu.Unlock()
	// A record vouches only for the one that it follows.
	if n := len(w.heard); n == maxHeard || n > 0 && w.heard[n-1].Nonce == r.Previous {
		w.heard = w.heard[:n-1]
	}
	w.heard = append(w.heard, claim{Position: r.Position, learned: mono.Now()})
}
