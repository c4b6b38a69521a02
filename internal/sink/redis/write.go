package redis

import (
	"context"
	"crypto/rand"
	_ "embed" // for the script
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"
	goredis "github.com/redis/go-redis/v9"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/store"
)

var (
	//go:embed write.lua
	writeSource string
	writeScript = goredis.NewScript(writeSource)
)

// fillPrefix and a key are where redisfill keeps the token of a fill that is under way.
const fillPrefix = "gapless:fill:"

var errOtherState = errors.New("Redis does not have what this sidecar last wrote: it was emptied or restored, or another holder has taken over") //nolint:staticcheck // a name

type conn struct {
	*Destination
	client *goredis.Client
	// keys are the script's.
	keys              []string
	maxValue          int
	evictionCheckedAt time.Time

	names *naming.Names
	// moves says that Redis keeps each row's place, which is the key that it has now.
	moves bool
	// stamp and state are what Redis has. Each write leaves a new stamp.
	stamp string
	state delivery.State
	// clock is Redis's at the latest answer, and freshUntil the end of the lease by it. Both are in milliseconds.
	clock, freshUntil int64
}

func (c *conn) Resume(ctx context.Context, schema naming.Schema) (_ *store.Checkpoint, err error) {
	if c.names, err = c.bind(schema); err != nil {
		return nil, err
	}
	c.moves = c.names.Moves()
	stored, err := c.client.HGetAll(ctx, c.keys[0]).Result()
	if c.stamp = stored["stamp"]; err != nil {
		return nil, explain(err)
	}
	if stored["state"] != "" {
		if c.state, err = delivery.DecodeState([]byte(stored["state"]), "the key "+c.keys[0]); err != nil {
			return nil, err
		}
	}
	if err := c.checkEviction(ctx); err != nil || stored["state"] == "" || c.state.Layout != c.layout() {
		return nil, err
	}
	return new(c.state.Checkpoint), nil
}

// layout changes with whatever decides which keys there are. A change to the tables is the cursor's to notice.
func (c *conn) layout() string {
	s := c.sink
	return fmt.Sprintf("%016x", xxhash.Sum64String(fmt.Sprintf("%q %q %q %q", s.Redis.Mode, s.Redis.Key, s.Filter.Tables(), s.Filter.Scopes())))
}

// Fit takes all, so that a transaction is applied whole.
func (c *conn) Fit(events []feed.Event) int { return len(events) }

func (c *conn) Close() { _ = c.client.Close() }

func (c *conn) Write(ctx context.Context, piece delivery.Piece) error {
	if piece.Lease > 0 && c.clock > 0 { // the lease began after clock was read, so it ends no sooner than this
		c.freshUntil = max(c.freshUntil, c.clock+piece.Lease.Milliseconds())
	}
	if err := c.checkEviction(ctx); err != nil {
		return err
	}
	commands := newCommands(len(piece.Events))
	for i := range piece.Events {
		change := c.names.Read(piece.Events[i].Row)
		var err error
		switch fault := piece.Events[i].Fault; {
		case fault != feed.NoFault && !piece.Skip:
			err = delivery.Refusef("%s, so its key is not known", fault)
		case fault != feed.NoFault, change.Is(naming.Truncate) && c.moves:
			err = delivery.ErrLoad
		case change.Is(naming.Truncate):
			err = c.truncate(ctx, commands, string(change.Table))
		default:
			err = c.add(commands, &change, piece.Skip)
		}
		if err != nil {
			return err
		}
	}
	next := c.state
	next.Checkpoint = piece.Checkpoint
	if !piece.Whole {
		return c.run(ctx, commands, next, 0)
	}
	return c.run(ctx, commands, next, c.freshUntil)
}

// add appends what one change does to its key. A row that is skipped loses its old value.
func (c *conn) add(commands *commands, change *naming.Change, skip bool) error {
	key, err := commands.name(c.names, change)
	gone := skip || change.Is(naming.Delete)
	switch {
	case err != nil:
		return err
	case c.moves && gone:
		commands.add(place, change.RowName(), "")
	case c.moves:
		commands.add(place, change.RowName(), key)
	}
	switch {
	case !c.mirror:
		commands.add(remove, key, fillPrefix+string(key))
	case gone:
		commands.add(remove, key)
	case len(change.Data) > c.maxValue:
		return delivery.Refusef("its row has %d bytes, and Redis's proto-max-bulk-len is %d", len(change.Data), c.maxValue)
	default:
		commands.add(set, key, change.Data)
	}
	return nil
}

// truncate cannot be one script, so Redis is not fresh until the rest of the piece is in.
func (c *conn) truncate(ctx context.Context, before *commands, table string) error {
	if err := c.flush(ctx, before); err != nil {
		return err
	}
	return c.sweep(ctx, []string{c.names.Pattern(table)}, nil)
}

func (c *conn) Distrust(ctx context.Context) error {
	c.freshUntil = 0
	return c.flush(ctx, newCommands(0))
}

// flush runs commands that do not move the checkpoint.
func (c *conn) flush(ctx context.Context, commands *commands) error {
	return c.run(ctx, commands, c.state, 0)
}

func (c *conn) run(ctx context.Context, commands *commands, next delivery.State, freshUntil int64) error {
	stamp := rand.Text()
	clock, err := writeScript.Run(ctx, c.client, c.keys, commands.take(c.stamp, stamp, next.Encode(), freshUntil)...).Int64()
	if errors.Is(err, goredis.Nil) {
		return errOtherState
	} else if err == nil {
		c.stamp, c.state, c.clock = stamp, next, clock
	}
	return explain(err)
}
