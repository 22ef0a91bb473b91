package remote

import (
	"context"
	"crypto/rand"

	"github.com/redis/go-redis/v9"
)

// Lua hashes every byte of every argument, and Redis serves nobody meanwhile. So
// from this size an entry is staged: a plain SET puts it under a key that nobody
// reads, and the script that checks the lease renames or deletes that key.
const stagedBytes = 8 << 10

// stage adds a key for each staged entry among ops, and the commands that go ahead of the script.
func (r *request) stage(ops []*Op) {
	for _, op := range ops {
		if op.action == fillStaged {
			key := r.partition.prefix + "#staged:" + rand.Text()
			r.Add(key)
			// It expires in case the script never runs.
			r.staging = append(r.staging, redis.NewStatusCmd(context.Background(), "set", key, op.item, "px", leaseKeyMillis))
		}
	}
}

func countStaged(ops []*Op) (n int) {
	for _, op := range ops {
		if op.action == fillStaged {
			n++
		}
	}
	return n
}

// argument returns what the script needs of the item: of a staged entry, its header and tags.
func (op *Op) argument() []byte {
	if op.action == fillStaged {
		return op.item[:HeaderBytes+uint48(op.item[atTagBytes:])]
	}
	return op.item
}
