package remote

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Kind says what a target is.
type Kind byte

// What can be invalidated.
const (
	OneKey     Kind = 'k' // the target's name is "<cache>:<key text>"
	OneTag     Kind = 't'
	OneCache   Kind = 'c'
	EveryTag   Kind = 'a' // stands for more tags than could be remembered
	secondMark      = 'a' - 'A'
)

// Target is what one invalidation reaches within one partition. It is comparable.
type Target struct {
	Kind      Kind
	Partition *Partition
	Name      string
}

// Item is one invalidation in a record.
type Item struct {
	Target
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
	// Writer is the id of the node that wrote the record, if a node did.
	Writer string
	// Items is empty in the record that begins an epoch.
	Items []Item

	text string // until the node has remembered it
}

// Ack tells a writer how far a peer has applied a partition's log.
type Ack struct {
	Partition *Partition
	Peer      string
	Epoch     string
	Seq       int64
}

// Message is what a subscription receives. One of its fields is set.
type Message struct {
	// Records is the newest record, after any that were held for its message.
	Records []*Record
	Ack     *Ack
	// Freed has the names of entries whose lease ended while someone waited.
	Freed []string
}

var errMalformed = errors.New("malformed message")

// ParseMessage reads a message or a record of the log.
func (n *Namespace) ParseMessage(text string) (Message, error) {
	m, err := n.parse(text)
	if m.Records == nil {
		return m, err
	}
	// Held records come last, each as a key of a cache with no name.
	newest, earlier := m.Records[0], []*Record(nil)
	own := slices.IndexFunc(newest.Items, func(item Item) bool { return item.Kind == OneKey && strings.HasPrefix(item.Name, ":") })
	if own < 0 {
		return m, nil
	}
	for _, item := range newest.Items[own:] {
		held, _ := n.parse(strings.TrimPrefix(item.Name, ":")) // the log makes up for one that cannot be read
		earlier = append(earlier, held.Records...)
	}
	newest.Items = newest.Items[:own]
	newest.text = newest.format()
	return Message{Records: append(earlier, newest)}, nil
}

// format returns the record in the form of a message.
func (r *Record) format() string {
	text := make([]byte, 0, 128)
	for _, word := range [...]string{"i1 ", r.Partition.hashTag, " ", r.String(), " ", r.Previous, " -\n"} {
		text = append(text, word...)
	}
	for _, item := range r.Items {
		text = appendItem(text, item)
	}
	return stringOf(text)
}

func (n *Namespace) parse(text string) (Message, error) {
	line, body, _ := strings.Cut(text, "\n")
	words := strings.SplitN(line, " ", 8)
	items, err := parseItems(body)
	if err != nil {
		return Message{}, err
	}
	if line == "w1" {
		freed := make([]string, len(items))
		for i, item := range items {
			freed[i] = withoutSide(item.Name)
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
	for _, p := range n.partitions {
		if p.hashTag == words[1] && isAck {
			return Message{Ack: &Ack{p, at.Nonce, at.Epoch, at.Seq}}, nil
		} else if p.hashTag == words[1] {
			for i := range items {
				items[i].Partition = p
			}
			return Message{Records: []*Record{{p, at, words[5], words[6] == "a", words[4][:min(idBytes, len(words[4]))], items, text}}}, nil
		}
	}
	return Message{}, fmt.Errorf("%w: there is no partition %.20q", errMalformed, words[1])
}

// An item is its kind (in upper case for a second delete), the length of its
// name, a colon and the name, so a name may hold any bytes.
func appendItem(b []byte, item Item) []byte {
	letter := byte(item.Kind)
	if item.Second {
		letter -= secondMark
	}
	b = strconv.AppendInt(append(b, letter), int64(len(item.Name)), 10)
	return append(append(b, ':'), item.Name...)
}

func parseItems(body string) ([]Item, error) {
	var items []Item
	for body != "" {
		item := Item{Target: Target{Kind: Kind(body[0] | secondMark)}, Second: body[0]&secondMark == 0}
		digits, rest, found := strings.Cut(body[1:], ":")
		length, err := strconv.ParseUint(digits, 10, 31)
		known := item.Kind == OneKey || item.Kind == OneTag || item.Kind == OneCache || item.Kind == EveryTag
		if !known || !found || err != nil || int(length) > len(rest) {
			return nil, fmt.Errorf("%w: an item starts %.20q", errMalformed, body)
		}
		item.Name, body = rest[:length], rest[length:]
		items = append(items, item)
	}
	return items, nil
}
