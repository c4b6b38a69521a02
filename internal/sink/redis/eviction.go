package redis

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gapless-feed/gapless/internal/sink/delivery"
)

// evictionCheck is how soon a change to the server's policy is noticed.
const evictionCheck = time.Second

var errEvicts = errors.New("this Redis may evict any key, which would pass for a row that is gone; set its maxmemory-policy to noeviction or a volatile one")

func (c *conn) evicts(ctx context.Context) (bool, error) {
	info, err := c.client.InfoMap(ctx, "memory").Result()
	memory := info["Memory"]
	return strings.HasPrefix(memory["maxmemory_policy"], "allkeys") && memory["maxmemory"] != "0", explain(err)
}

// checkEviction fails if Redis may evict keys that the sink needs. Some may be gone already,
// so it also takes away the cursor: whoever comes next must load.
func (c *conn) checkEviction(ctx context.Context) error {
	if !c.mirror && !c.moves || time.Since(c.evictionCheckedAt) < evictionCheck {
		return nil
	}
	c.evictionCheckedAt = time.Now()
	if evicts, err := c.evicts(ctx); !evicts {
		return err
	}
	if c.state.Cursor != "" {
		if err := c.run(ctx, newCommands(0), delivery.State{Patterns: c.state.Patterns}, 0); err != nil {
			return err
		}
	}
	return errEvicts
}
