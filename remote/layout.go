package remote

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisx"
)

// ErrLayout says that others spread the namespace's keys in another way than
// this client would, so that neither side would see the other's invalidations.
var ErrLayout = errors.New("the namespace is in use with another key layout")

// layout is how keys are spread, by the field of partition 0's state that marks it as in use.
type layout string

const (
	singleLayout layout = "single"
	spreadLayout layout = "spread"

	// layoutNonce is that of no record.
	layoutNonce = "layout"

	// When the state is lost, a node that was refused leaves the others this long to mark their layout again.
	layoutGrace = 15 * time.Second
)

func layoutOf(rdb redis.UniversalClient) layout {
	// A client with its own slot map, such as NewFailoverClusterClient's, is for servers that plain clients use too.
	if c, ok := rdb.(interface{ Options() *redis.ClusterOptions }); ok && c.Options().ClusterSlots == nil {
		return spreadLayout
	}
	return singleLayout
}

func (l layout) hashTags() []string {
	if l == spreadLayout {
		return redisx.SpreadTags[:]
	}
	return []string{"0"}
}

func (l layout) refusal() error {
	const otherwise = "or another namespace; to change the layout, stop all its users and wait a minute"
	if l == singleLayout {
		return fmt.Errorf("%w: others have %d partitions, and a plain or wrapped client gives 1; pass the result of redis.NewClusterClient itself, %s",
			ErrLayout, len(redisx.SpreadTags), otherwise)
	}
	return fmt.Errorf("%w: others have 1 partition, as a plain or wrapped client gives, and a Cluster client gives %d; use their kind of client, %s",
		ErrLayout, len(redisx.SpreadTags), otherwise)
}

// noteLayout takes the outcome of a heartbeat to partition 0, and returns its error.
func (s *redisStore) noteLayout(err error) error {
	if err == nil {
		s.refusal.Store(nil)
	} else if strings.Contains(err.Error(), "LAYOUT") {
		err = s.namespace.layout.refusal()
		s.refusal.Store(new(err))
	}
	return err
}

// forgetLastLayout runs when partition 0 has begun this epoch for a new layout.
// The other partitions may hold entries from before the last one, which have
// missed its invalidations. A position that they never had makes them begin an epoch too.
func (n *Namespace) forgetLastLayout(epoch string) {
	for _, p := range n.partitions {
		if p != n.Main {
			p.witness.insist(Position{epoch, 1, layoutNonce})
		}
	}
}
