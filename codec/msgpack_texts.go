package codec

import "strings"

// sharedBytes bounds an allocation that strings share, and so what one of them
// keeps alive.
const sharedBytes = 512

// texts lets neighbouring strings of a value share one allocation, which is most
// of what decoding a row costs. They are set only at flush, so whatever holds
// them must not be copied before then.
type texts struct {
	pending []pendingText
	bytes   int
}

type pendingText struct {
	to   *string
	data []byte
}

func (t *texts) add(to *string, data []byte) {
	if len(data) == 0 {
		return // a string of no bytes would still keep the allocation alive
	}
	if t.bytes+len(data) > sharedBytes {
		t.flush()
	}
	t.pending, t.bytes = append(t.pending, pendingText{to, data}), t.bytes+len(data)
}

func (t *texts) flush() {
	if t.bytes == 0 {
		return
	}
	var all strings.Builder
	all.Grow(t.bytes)
	for _, text := range t.pending {
		start := all.Len()
		all.Write(text.data)
		*text.to = all.String()[start:]
	}
	clear(t.pending)
	t.pending, t.bytes = t.pending[:0], 0
}
