package remote

import (
	"github.com/tiercache/tiercache/internal/mono"
	"github.com/tiercache/tiercache/internal/redisx"
)

// Action is what an Op does.
type Action byte

// The first four read, and the others need a lease.
const (
	Peek    Action = iota // read
	Acquire               // read, and take the lease on a miss
	Reload                // take the lease from whoever has it, and leave the value in place
	Refresh               // read, and take the lease if a refresh is due
	Renew                 // extend the lease
	Fill                  // store a value, or with no Entry remove the old one
	Release               // give the lease back after a failed load, and leave the old value
	Abandon               // give the lease back later, without waiting for Redis now
	disown                // end a lease that this node may have in Redis
)

// Status is the outcome of an Op.
type Status byte

// The outcomes.
const (
	Unavailable Status = iota // Redis did not answer, or is full
	Hit                       // Result.Value may be served
	Absent                    // a Peek found nothing, or a Reload another build's entry
	Granted                   // Result.Granted is ours
	HeldByOther               // Result.Holder has the lease
	Accepted                  // the lease was still good
	Refused                   // an invalidation has overtaken the load
)

// Request says what to do with one entry.
type Request struct {
	Key    Key
	Action Action
	// Rejected is the ID of a value that the caller could not use. A read takes it for a miss.
	Rejected uint64

	Lease *Lease
	// Entry, from StartEntry, is what a Fill stores. Tags are those of the loaded value.
	Entry []byte
	Tags  []string
	// Lifetime is that of a Fill's value. A Release with a Refresh counts as a failure,
	// and the old value is a hit until then.
	Lifetime Lifetime
	// Failed says that the load gave nothing to store, and that the next is unlikely to.
	Failed bool
	// OwnWrite reports whether a target's settle time is that of a write by
	// this node, which the value of a Set outlasts.
	OwnWrite func(target Target, settle int64) bool
}

// Result is the outcome of a Request.
type Result struct {
	Status Status
	// Err is why Redis did not answer. The operation may have taken effect all the same.
	Err error
	// Unreadable is why bytes that were there count as a miss.
	Unreadable error

	// Value comes with Hit, and otherwise if it has expired and may stand in. Life is its lifetime, or what is left of a Fill's.
	Value Found
	Life  Lifetime

	Granted *Lease
	// Holder tells one holder of the lease from the next.
	Holder string
	// Retrying comes with HeldByOther, if the load before this holder's has failed.
	Retrying bool
	// Cleared comes with Absent. It is when the cache's last Clear settles, or zero.
	Cleared mono.Time
}

// Found is a value that Redis has.
type Found struct {
	// ID tells it from the next value of its key.
	ID uint64
	// Payload lies in a buffer of BufferBytes, which nobody may change.
	Payload     []byte
	BufferBytes int
	Tags        []string
	Stored      mono.Time
	// Missing says that the row does not exist, and StandsIn that the value has
	// expired and is served while a failed loader backs off.
	Missing, StandsIn, FromSet bool
}

// Op is a request and its result. It belongs to the store until Do has ended.
type Op struct {
	Request
	Result
	progress
}

// progress is what an operation keeps from one round trip to the next.
type progress struct {
	task  redisx.Task
	step  step
	alone bool // Redis has refused a command that it shared with others

	anchor *anchor // if it works on a side key
	stored string  // the bytes last read
	// offer is the lease that it has tried to take. Each is sent once at most,
	// so that a late copy cannot bring back one that an invalidation has destroyed.
	offer      string
	offerStamp int64 // a sequence number from before the offer landed, or unstamped
	unanswered bool  // the offer may yet land
	offerErr   error
	fences     []fence // of its tags, as this round trip has read them
	settles    int64   // the first settle time to come that it has met
}

// step is what an operation sends in its next round trip.
type step byte

const (
	readEntry        step = iota // read the entry
	takeLease                    // put a lease in its place, and read it
	markWaited                   // ask the holder for a wake-up, and read it
	readFences                   // read the fences of its tags
	finishGuarded                // renew or end the lease, unless a fence has moved since it began
	finishRegardless             // the same regardless
	dropEntry                    // remove the entry
)

func (op *Op) reads() bool { return op.Action <= Refresh }

func (op *Op) begin() {
	op.Result = Result{Life: op.Lifetime}
	op.progress = progress{settles: Forever}
	op.task = redisx.Task{Route: op.Key.partition.route, Bytes: taskBytes + len(op.Key.redisKey), Work: op}
	if !op.reads() && op.Lease.anchor != nil {
		op.anchor, op.task.Bytes = op.Lease.anchor, op.task.Bytes+sideBytes
	}
	switch op.Action {
	case Peek, Acquire, Reload, Refresh:
		op.task.Reply = &op.Key.table.forecast.entryBytes
	case Fill, Release:
		op.step = finishGuarded
		op.task.Bytes += len(op.Entry) + guardBytes*len(op.Tags)
	default:
		op.step = finishRegardless
	}
}

// endAll leaves each failed operation Unavailable, and notes the lease that it may have left in Redis.
func endAll(ops []*Op) {
	for _, op := range ops {
		if op.task.Err == nil {
			continue
		}
		op.Result = Result{Err: op.task.Err, Life: op.Life}
		if op.offer != "" {
			op.Key.partition.orphans.add(*op.place(), op.offer)
		} else if op.Action == Fill || op.Action == Release || op.Action == Abandon {
			op.Key.partition.orphans.add(*op.place(), op.Lease.id)
		}
	}
}
