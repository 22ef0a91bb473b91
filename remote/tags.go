package remote

import (
	"cmp"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
)

// tagSlots is how many groups of tags are told apart. A change to one tag makes
// a reader ask Redis about the others of its group.
const tagSlots = 4096

// tagChanges spares a reader the question for the fences of an entry's tags.
// A node follows the log, so it knows which tags have changed since it joined.
// Fences from before the entry's stamp need no look: its fill was cut to them.
type tagChanges struct {
	mu       sync.RWMutex
	followed Position
	all      int64   // any tag may have changed up to this sequence number
	slots    []int64 // the last record that names a tag of each group

	// Redis counts tag invalidations. The records up to followed hold all of
	// them while its count is known, and will while it is next.count.
	known string
	next  struct {
		seq   int64
		count string
	}
}

// skipTo starts following at head. It takes three fields of the state: the count
// of turns in the ring, that count and the record of the last tag invalidation, and the fence
// of all tags. A build that does not keep the second leaves its count behind.
func (t *tagChanges) skipTo(head Position, count, last, everyTag string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reset(head)
	lastCount, lastSeq, _ := strings.Cut(last, " ")
	if seq, err := strconv.ParseInt(cmp.Or(lastSeq, "0"), 10, 64); err == nil && lastCount == count && everyTag == "" {
		t.all = seq
	}
}

// forget is for when the records that were followed have been lost.
func (t *tagChanges) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reset(Position{})
}

func (t *tagChanges) reset(at Position) {
	t.followed, t.all, t.slots, t.known, t.next.seq = at, at.Seq, nil, "", 0
}

// Follow tells the partition of a record that the node has applied. After a
// gap, any tag may have changed.
func (p *Partition) Follow(r *Record) {
	p.history.remember(r)
	t := &p.tags
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Epoch != t.followed.Epoch || r.Previous != t.followed.Nonce {
		t.reset(r.Position)
	}
	t.followed = r.Position
	for _, item := range r.Items {
		switch item.Kind {
		case OneTag:
			if t.slots == nil {
				t.slots = make([]int64, tagSlots)
			}
			t.slots[tagSlot(item.Name)] = r.Seq
		case EveryTag:
			t.all = r.Seq
		}
	}
}

func tagSlot(tag string) uint32 { return crc32.Checksum(bytesOf(tag), castagnoli) % tagSlots }

// current reports whether the node has followed every tag invalidation up to
// head, where Redis had this count of them.
func (t *tagChanges) current(head Position, count string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if head.Epoch != t.followed.Epoch {
		return false
	}
	if t.next.seq != 0 && t.next.seq <= t.followed.Seq {
		t.known, t.next.seq = t.next.count, 0
	}
	if head.Seq <= t.followed.Seq {
		t.known = count
	} else if t.next.seq == 0 {
		t.next.seq, t.next.count = head.Seq, count
	}
	return t.known == count
}

func (t *tagChanges) unchangedSince(stamp int64, tags []string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for i := 0; i < len(tags) && t.slots != nil; i++ {
		if t.slots[tagSlot(tags[i])] > stamp {
			return false
		}
	}
	return t.all <= stamp
}
