package remote

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/redisx"
)

const (
	// idBytes is the length of a node's id, with which each of its nonces starts.
	idBytes = 12
	// writerSlots bounds how many writers' last positions a partition remembers.
	writerSlots = 16384
)

// Namespace is how one node names things in Redis.
type Namespace struct {
	// Node names this node to its peers.
	Node string
	// FeedChannel is where the namespace's records are published.
	FeedChannel string
	// Main is partition 0, which every layout has. Its state also holds what
	// concerns the whole namespace.
	Main *Partition

	prefix     string
	layout     layout
	writerSlot string
	partitions []*Partition
}

func newNamespace(name string, layout layout) *Namespace {
	id := make([]byte, idBytes/2)
	rand.Read(id)
	n := &Namespace{Node: hex.EncodeToString(id), prefix: "tc:" + redisx.Escape(name) + ":", layout: layout}
	n.FeedChannel, n.writerSlot = n.prefix+"feed", fmt.Sprint(crc32.ChecksumIEEE(id)%writerSlots)
	for i, tag := range layout.hashTags() {
		prefix := n.prefix + "{" + tag + "}:"
		p := &Partition{Index: i, hashTag: tag, prefix: prefix, stateKey: prefix + "state", refusal: new(atomic.Pointer[error])}
		p.history.limit = max(historyBytes/len(layout.hashTags()), leastHistoryBytes)
		if n.partitions = append(n.partitions, p); tag == "0" {
			n.Main = p
		}
	}
	return n
}

// Partitions returns the partitions in order of their Index.
func (n *Namespace) Partitions() []*Partition { return slices.Clip(n.partitions) }

// KeyTarget returns the target for a key of a cache, whose name is as in Table.Name.
func (n *Namespace) KeyTarget(cache, keyText string) Target {
	return Target{OneKey, n.partitionOf(keyText), cache + ":" + keyText}
}

func (n *Namespace) partitionOf(keyText string) *Partition {
	if len(n.partitions) == 1 {
		return n.partitions[0]
	}
	return n.partitions[crc32.ChecksumIEEE(bytesOf(keyText))%uint32(len(n.partitions))]
}

func (n *Namespace) ackChannel(writer string) string { return n.prefix + "ack:" + writer }

// Partition is a share of a namespace that lives in one Cluster slot, with its
// own position, log and breaker. A single server has one.
type Partition struct {
	// Index is the partition's place in Namespace.Partitions.
	Index int

	hashTag  string
	prefix   string
	stateKey string
	route    *redisx.Route

	down    atomic.Pointer[error]  // why the last heartbeat failed
	refusal *atomic.Pointer[error] // the store's
	damaged atomic.Bool            // until a heartbeat has started its state again
	witness witness
	history history
	tags    tagChanges
	orphans orphans
	listing listing
}

// StateKey returns the Redis key of the partition's position and log, for tools.
// It exists once a node has used the namespace.
func (p *Partition) StateKey() string { return p.stateKey }

// Down reports whether the breaker is open: the last heartbeat failed, or
// Redis refuses the layout.
func (p *Partition) Down() bool { return p.unavailable() != nil }

func (p *Partition) unavailable() error {
	if err := p.refusal.Load(); err != nil {
		return *err
	}
	if err := p.down.Load(); err != nil {
		return *err
	}
	return nil
}

// Table is the entries of one cache, as one reader sees them.
type Table struct {
	// Name is the cache's name as keys and messages spell it.
	Name string

	namespace   *Namespace
	reader      Reader
	fingerprint string
	fenceField  string
	forecast    forecast
}

// Table returns the named cache's entries.
func (n *Namespace) Table(name string, reader Reader) *Table {
	name = redisx.Escape(name)
	return &Table{
		Name: name, namespace: n, reader: reader, fenceField: "c:" + name,
		fingerprint: string(binary.BigEndian.AppendUint64(nil, reader.Fingerprint)),
	}
}

// Key returns the place of the entry whose key has this text.
func (t *Table) Key(text string) Key {
	p := t.namespace.partitionOf(text)
	return Key{t, p, p.prefix + t.Name + ":" + text}
}

// Key is the place of one entry.
type Key struct {
	table     *Table
	partition *Partition
	redisKey  string
}

// String returns the Redis key.
func (k Key) String() string { return k.redisKey }

// Text returns the text of the user's key.
func (k Key) Text() string { return k.name()[len(k.table.Name)+1:] }

// Target returns the target that reaches this entry alone.
func (k Key) Target() Target { return Target{OneKey, k.partition, k.name()} }

func (k Key) name() string { return k.redisKey[len(k.partition.prefix):] }

// bytesOf views a string as bytes, which nobody may change.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
