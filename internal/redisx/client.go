// Package redisx makes go-redis safe to build promises on: calls that end on
// time, subscriptions that report their gaps, and names that stay text.
package redisx

import (
	"errors"
	"fmt"
	"net/url"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// MaxNameBytes is the longest name of a namespace, cache or filter.
const MaxNameBytes = 256

// CheckClient refuses a client on which no promise can be kept.
func CheckClient(rdb redis.UniversalClient) error {
	if v := reflect.ValueOf(rdb); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return fmt.Errorf("the Redis client is a nil %T", rdb)
	}
	if _, ok := rdb.(*redis.Ring); ok {
		return errors.New("redis.Ring is not supported: it moves keys to another shard while one is down, " +
			"so old data returns with that shard; use a single server, Sentinel or Cluster")
	}
	return nil
}

// CheckName refuses an empty or overlong name. What says what is being named.
func CheckName(what, name string) error {
	if name == "" || len(name) > MaxNameBytes {
		return fmt.Errorf("the %s must have 1 to %d bytes, not %d", what, MaxNameBytes, len(name))
	}
	return nil
}

// Escape encodes a name for use inside a Redis key or channel. The result has
// no colon, brace, space or glob character, and two names never share one.
func Escape(name string) string { return url.QueryEscape(name) }
