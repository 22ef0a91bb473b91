package remote

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Reach says what an item of a record invalidates.
type Reach byte

// What can be invalidated.
const (
	OneKey     Reach = 'k' // the item's name is "<cache>:<key text>"
	OneTag     Reach = 't'
	OneCache   Reach = 'c'
	EveryTag   Reach = 'a' // stands for more tags than could be remembered
	secondMark       = 'a' - 'A'
)

// Item is one invalidation in a record.
type Item struct {
	Reach Reach
	Name  string
	// Second marks the delayed delete, which spares what a later Set stored.
	Second bool
}

// Record is one step of a partition's log. It is also the message that announces the step.
type Record struct {
	Partition *Partition
	Position
	// Previous is the nonce of the record before this one.
	Previous string
	// WantsAck is set if the writer waits for each peer's acknowledgement.
	WantsAck bool
	// Items is empty in the record that begins an epoch.
	Items []Item
}

// Writer returns the id of the node that wrote the record, if a node did.
func (r *Record) Writer() string { return r.Nonce[:min(idBytes, len(r.Nonce))] }

// Ack tells a writer how far a peer has applied a partition's log.
type Ack struct {
	Partition *Partition
	Peer      string
	Epoch     string
	Seq       int64
}

// Message is what a subscription receives. One of its fields is set.
type Message struct {
	Record *Record
	Ack    *Ack
	// Freed has the names of entries whose lease ended while someone waited.
	Freed []string
}

var errMalformed = errors.New("malformed message")

// ParseMessage reads a message or a record of the log.
func (s *Store) ParseMessage(text string) (Message, error) {
	line, body, _ := strings.Cut(text, "\n")
	words := strings.SplitN(line, " ", 8)
	items, err := parseItems(body)
	if err != nil {
		return Message{}, err
	}
	if line == "w1" {
		freed := make([]string, len(items))
		for i, item := range items {
			freed[i] = item.Name
		}
		return Message{Freed: freed}, nil
	}
	isRecord, isAck := words[0] == "i1" && len(words) == 7, words[0] == "a1" && len(words) == 5
	if !isRecord && !isAck {
		return Message{}, fmt.Errorf("%w: it starts %.20q", errMalformed, line)
	}
	at, err := newPosition(words[2], words[3], words[4])
	if err != nil {
		return Message{}, err
	}
	for _, p := range s.partitions {
		if p.hashTag == words[1] && isAck {
			return Message{Ack: &Ack{p, at.Nonce, at.Epoch, at.Seq}}, nil
		} else if p.hashTag == words[1] {
			return Message{Record: &Record{p, at, words[5], words[6] == "a", items}}, nil
		}
	}
	return Message{}, fmt.Errorf("%w: there is no partition %.20q", errMalformed, words[1])
}

// An item is its reach (in upper case for a second delete), the length of its
// name, a colon and the name, so a name may hold any bytes.
func appendItem(b []byte, item Item) []byte {
	letter := byte(item.Reach)
	if item.Second {
		letter -= secondMark
	}
	b = strconv.AppendInt(append(b, letter), int64(len(item.Name)), 10)
	return append(append(b, ':'), item.Name...)
}

func parseItems(body string) ([]Item, error) {
	var items []Item
	for body != "" {
		item := Item{Reach: Reach(body[0] | secondMark), Second: body[0]&secondMark == 0}
		digits, rest, found := strings.Cut(body[1:], ":")
		length, err := strconv.ParseUint(digits, 10, 31)
		known := item.Reach == OneKey || item.Reach == OneTag || item.Reach == OneCache || item.Reach == EveryTag
		if !known || !found || err != nil || int(length) > len(rest) {
			return nil, fmt.Errorf("%w: an item starts %.20q", errMalformed, body)
		}
		item.Name, body = rest[:length], rest[length:]
		items = append(items, item)
	}
	return items, nil
}
