package redis

import (
	"bytes"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/store"
)

// One script of a load takes Redis a few milliseconds.
const (
	loadRows  = 5_000
	loadBytes = 4 << 20
	scanKeys  = 5_000
)

// Load writes the rows over the old ones, and only then deletes the keys that are left over.
// So even a reader that ignores the fresh key never misses a row that stays.
func (c *conn) Load(ctx context.Context, from delivery.Source, reset int64) (store.Checkpoint, error) {
	// With no cursor, a load that breaks off is begun again, and still knows what to sweep.
	patterns := append(slices.Clone(c.state.Patterns), c.names.Pattern())
	slices.Sort(patterns)
	c.state, c.freshUntil = delivery.State{Patterns: slices.Compact(patterns)}, 0
	l := &loader{conn: c, commands: newCommands(0), loaded: &keySet{seed: maphash.MakeSeed()}}
	l.send = func() error { return c.flush(ctx, l.commands) }
	l.commands.add(unlink, c.keys[2])
	err := l.send()

	var at cursor.Cursor
	if err == nil && (c.mirror || c.moves) {
		at, err = from.Snapshot(ctx, l)
	} else if err == nil {
		at, err = from.Now(ctx)
	}
	if err == nil {
		err = l.send()
	}
	if err == nil {
		slices.Sort(l.loaded.hashes)
		err = c.sweep(ctx, c.state.Patterns, l.loaded)
	}
	if err != nil {
		return store.Checkpoint{}, err
	}
	loaded := store.Checkpoint{Cursor: at.String(), Reset: reset}
	return loaded, c.run(ctx, l.commands, delivery.State{Checkpoint: loaded, Layout: c.layout(), Patterns: []string{c.names.Pattern()}}, 0)
}

// keySet remembers keys in eight bytes each. The seed is random, so no row can be chosen to collide.
type keySet struct {
	seed   maphash.Seed
	hashes []uint64
}

// has needs the hashes sorted.
func (s *keySet) has(key string) (found bool) {
	if s != nil {
		_, found = slices.BinarySearch(s.hashes, maphash.String(s.seed, key))
	}
	return found
}

// loader takes a snapshot's rows.
type loader struct {
	*conn
	commands *commands
	send     func() error
	loaded   *keySet
	// rows and bytes count what has not been sent.
	rows, bytes int
}

func (l *loader) Begin([]string) error { return nil }

func (l *loader) Row(table string, row store.StateRow) error {
	if row.Fault != feed.NoFault || l.mirror && len(row.JSON) > l.maxValue {
		reason := row.Fault.String()
		if reason == "" {
			reason = fmt.Sprintf("the row has %d bytes, and Redis's proto-max-bulk-len is %d", len(row.JSON), l.maxValue)
		}
		return fmt.Errorf("a row of %s cannot be loaded: %s; change the row, or leave its column out with gapless track --exclude", table, reason)
	}
	change := naming.Change{Table: []byte(table), Op: []byte(naming.Insert), Key: row.Key, Data: row.JSON}
	key, err := l.commands.name(l.names, &change)
	if err != nil {
		return err
	}
	if l.moves {
		l.commands.add(place, change.RowName(), key)
	}
	if l.mirror {
		l.commands.add(set, key, bytes.Clone(row.JSON))
		l.loaded.hashes = append(l.loaded.hashes, maphash.Bytes(l.loaded.seed, key))
	}
	if l.rows, l.bytes = l.rows+1, l.bytes+len(row.JSON); l.rows < loadRows && l.bytes < loadBytes {
		return nil
	}
	l.rows, l.bytes = 0, 0
	return l.send()
}

// sweep deletes the keys that match a pattern and are not kept. Fill tokens go first: a fill
// that still has its token can only write a key that the second pass then finds.
func (c *conn) sweep(ctx context.Context, patterns []string, kept *keySet) error {
	matches, err := naming.Matcher(strings.Join(patterns, "|"))
	if err != nil {
		return fmt.Errorf("the key %s is damaged (%w); delete it", c.keys[0], err)
	}
	if !c.mirror {
		if err := c.deleteWhere(ctx, fillPrefix+"*", func(token string) bool { return matches(token[len(fillPrefix):]) }); err != nil {
			return err
		}
	}
	return c.deleteWhere(ctx, "", func(key string) bool { return !kept.has(key) && matches(key) })
}

func (c *conn) deleteWhere(ctx context.Context, glob string, stale func(key string) bool) error {
	commands := newCommands(0)
	for next, begun := uint64(0), false; next != 0 || !begun; begun = true {
		keys, after, err := c.client.Scan(ctx, next, glob, scanKeys).Result()
		if next = after; err != nil {
			return explain(err)
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return !stale(key) })
		for _, key := range keys {
			commands.add(unlink, key)
		}
		if len(keys) > 0 {
			if err := c.flush(ctx, commands); err != nil {
				return err
			}
		}
	}
	return nil
}
