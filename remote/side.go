package remote

import (
	"fmt"
	"strings"
)

const (
	// deployMillis is how long another build's entry is left in place. After that the
	// build is probably gone, and a side key would cost each read a round trip for nothing.
	deployMillis = 10 * 60 * 1000
	// sideMark starts what a side key adds to a cache's name, in which it would be escaped.
	sideMark = "@"
	// sideBytes is what the swap of a side key counts for in a batch, since it takes twice the arguments.
	sideBytes = 8 << 10
)

// anchor is another build's entry, beside which this build keeps its own value.
// Otherwise the two would overwrite each other all through a deploy.
//
// The side key is named after the anchor. An invalidation replaces the anchor,
// so that nobody finds the side key again, and nothing more is stored there.
type anchor struct {
	side   Key
	header string
	until  int64
	settle int64 // of the key's last write
}

func newAnchor(key Key, stored string, e *Entry, until int64) *anchor {
	t := key.table
	key.redisKey = fmt.Sprintf("%s%s%s%x.%x.%x.%x:%s", key.partition.prefix, t.Name, sideMark, t.reader.Fingerprint, e.Stamp, e.Since, e.checksum, key.Text())
	return &anchor{key, strings.Clone(headerOf(stored)), until, e.SettleAt}
}

// place returns the key that the operation reads and changes.
func (op *Op) place() *Key {
	if op.anchor != nil {
		return &op.anchor.side
	}
	return &op.Key
}

// withoutSide returns the name of the entry that a side key stands beside, and any other name as it is.
func withoutSide(name string) string {
	cache, text, _ := strings.Cut(name, ":")
	if cache, _, aside := strings.Cut(cache, sideMark); aside {
		return cache + ":" + text
	}
	return name
}
