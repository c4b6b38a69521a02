// Package redisfill reads through a Redis cache that a Gapless sink invalidates.
//
// Deleting a key is not enough: a reader that fetched the old row before a commit can store
// it after the delete. So a reader first leaves a token, which the sink deletes with the key,
// and stores its value only if the token is still there.
package redisfill

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// tokenLife bounds what a reader that dies leaves behind. A slower load is returned, but not stored.
const tokenLife = time.Minute

// KEYS are the fresh key, the value's and its token's. Readers that miss together share a token.
var (
	begin = redis.NewScript(`
		if redis.call('EXISTS', KEYS[1]) == 0 then return {'stale', ''} end
		local value = redis.call('GET', KEYS[2])
		if value then return {'hit', value} end
		redis.call('SET', KEYS[3], ARGV[1], 'NX', 'PX', ARGV[2])
		return {'miss', redis.call('GET', KEYS[3])}`)
	finish = redis.NewScript(`
		if redis.call('GET', KEYS[3]) ~= ARGV[1] then return 0 end
		if ARGV[3] == '0' then redis.call('SET', KEYS[2], ARGV[2]) else redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3]) end
		return redis.call('DEL', KEYS[3])`)
)

// Cache is safe for concurrent use.
type Cache struct {
	// Redis is a client of the primary that the sink writes to.
	Redis redis.Scripter
	// Sink is the sink's name.
	Sink string
	// TTL is how long a value is kept; 0 for until it is invalidated or evicted.
	TTL time.Duration
	// OnError, if set, is told when Redis fails. Get then goes on without it.
	OnError func(error)
}

// Get returns the key's value from Redis, or else from load, and then stores it. While the sink
// has no lease or Redis is down, every call loads. So after a commit that waited for the sink,
// Get returns nothing older.
//
// load must read the primary database, in a transaction that begins after load is called.
func (c Cache) Get(ctx context.Context, key string, load func(context.Context) ([]byte, error)) ([]byte, error) {
	if c.Redis == nil || c.Sink == "" || c.TTL < 0 {
		return nil, errors.New("the cache needs a Redis, its sink's name and a TTL that is not negative; set them")
	}
	keys := []string{"gapless:fresh:" + c.Sink, key, "gapless:fill:" + key}
	found, err := begin.Run(ctx, c.Redis, keys, rand.Text(), tokenLife.Milliseconds()).StringSlice()
	if c.report(err); err == nil && found[0] == "hit" {
		return []byte(found[1]), nil
	}
	mayStore := err == nil && found[0] == "miss"
	value, err := load(ctx)
	if err == nil && mayStore {
		c.report(finish.Run(ctx, c.Redis, keys, found[1], value, (c.TTL + time.Millisecond - 1).Milliseconds()).Err())
	}
	return value, err
}

func (c Cache) report(err error) {
	if err != nil && c.OnError != nil {
		c.OnError(fmt.Errorf("cannot use Redis: %w", err))
	}
}

var escaper = strings.NewReplacer("%", "%25", ":", "%3A")

// Key returns the key that a sink makes of these values, under a template with a colon between
// its parts. For {table}:{key}, that is Key("users", "5").
func Key(values ...string) string {
	escaped := make([]string, len(values))
	for i, value := range values {
		escaped[i] = escaper.Replace(value)
	}
	key := strings.Join(escaped, ":")
	if strings.HasPrefix(key, "gapless:") {
		return "%67" + key[1:]
	}
	return key
}
