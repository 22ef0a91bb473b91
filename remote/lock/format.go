package lock

import (
	_ "embed" // for the scripts
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// shards is the number of Cluster hash tags, and of fence counters, in a
// namespace. A counter for each name would have to be kept for ever.
const shards = 64

// keys are the Redis keys of one name. Their layout is described in docs/lock.md.
type keys struct {
	name   string
	shard  int
	prefix string // ends with the hash tag, so that no brace in a name counts
}

func keysOf(namespacePrefix, name string) keys {
	shard := int(crc32.ChecksumIEEE([]byte(name)) % shards)
	return keys{name, shard, namespacePrefix + "{l" + strconv.Itoa(shard) + "}:"}
}

func (k keys) holder() string           { return k.prefix + "holder:" + k.name }
func (k keys) line() string             { return k.prefix + "line:" + k.name }
func (k keys) places() string           { return k.prefix + "places:" + k.name }
func (k keys) done() string             { return k.prefix + "done:" + k.name }
func (k keys) counter() string          { return k.prefix + "fence" }
func (k keys) gone(token string) string { return k.prefix + "gone:" + token }

var (
	//go:embed lua/line.lua
	lineSource string
	//go:embed lua/acquire.lua
	acquireSource string
	//go:embed lua/release.lua
	releaseSource string
	//go:embed lua/renew.lua
	renewSource string
	//go:embed lua/is_done.lua
	isDoneSource string
	//go:embed lua/mark_done.lua
	markDoneSource string

	acquireScript  = newScript(withLine(acquireSource))
	releaseScript  = newScript(withLine(releaseSource))
	renewScript    = newScript(renewSource)
	isDoneScript   = newScript(isDoneSource)
	markDoneScript = newScript(markDoneSource)
)

type script struct{ source, hash string }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

func withLine(source string) string {
	return strings.Replace(source, "--include line.lua", lineSource, 1)
}
