package remote

import (
	"context"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisx"
)

// cluster is a client that spreads keys over masters.
type cluster interface {
	redisx.Cluster
	Options() *redis.ClusterOptions
}

// ByMaster groups the partitions by the server that holds them, so that one
// that is frozen holds up no heartbeat to the others.
func (s *Store) ByMaster(ctx context.Context) [][]*Partition {
	if c, ok := s.rdb.(cluster); ok {
		groups, err := redisx.Within(ctx, s.opts.Timeout, func(ctx context.Context) ([][]*Partition, error) {
			byMaster := map[*redis.Client][]*Partition{}
			for _, p := range s.partitions {
				master, err := c.MasterForKey(ctx, p.stateKey)
				if err != nil {
					return nil, err
				}
				byMaster[master] = append(byMaster[master], p)
			}
			return slices.Collect(maps.Values(byMaster)), nil
		})
		if err == nil {
			return groups
		}
	}
	return [][]*Partition{s.partitions}
}
