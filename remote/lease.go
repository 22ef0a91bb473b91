package remote

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/mono"
)

// LeaseTime is how long after its last renewal a lease keeps others waiting.
const LeaseTime = 3 * time.Second

const (
	leaseMillis = int64(LeaseTime / time.Millisecond)
	// leaseKeyMillis is how long a lease's key stays. That is longer than it keeps
	// others waiting, so a holder who is late can still fill if nobody took over.
	leaseKeyMillis = 30000
	// failureMillis is how long the key of a failed load stays, for its waiters to learn of that.
	failureMillis = 1000
)

// Lease is the right to store one entry. It lives in the entry's header, so any
// invalidation of the key destroys it.
type Lease struct {
	// Settles is when a recent write ends what is loaded under the lease, or Never.
	Settles mono.Time
	// Failures counts the failed loads since the old value was stored.
	Failures int
	// Blind is set if the store knows nothing of recent writes.
	Blind bool

	id     string // the start of the header, by which a script recognises it
	stamp  int64  // the partition's sequence number before the load began
	since  int64  // the time then
	settle int64  // of the key's last write
	ends   int64  // Settles by the server's clock
	forSet bool
	anchor *anchor // if it is on a side key
	kept   string  // the old value's entry, if that stays meanwhile
}

func (l *Lease) epoch() string { return l.id[atEpoch:atLeaseStamp] }

// newLeaseHeader returns an entry that holds nothing but a new lease. Its stamp
// is the last position that this node knows, which can only be too low.
func newLeaseHeader(t *Table, at Position, now int64) []byte {
	header := marker(at.Epoch, 0)
	copy(header[atFingerprint:], t.fingerprint)
	putUint48(header[atLeaseStamp:], at.Seq)
	binary.BigEndian.PutUint64(header[atToken:], rand.Uint64())
	putUint48(header[atLeaseUntil:], now+leaseMillis)
	putUint48(header[atSince:], now)
	return header
}

// marker returns an entry that holds nothing but a settle time.
func marker(epoch string, settle int64) []byte {
	header := make([]byte, HeaderBytes)
	copy(header, magic)
	copy(header[atEpoch:atLeaseStamp], epoch)
	header[atKind] = byte(Nothing)
	putUint48(header[atSettle:], settle)
	return header
}
