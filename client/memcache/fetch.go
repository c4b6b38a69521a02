package memcache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/client"
)

// A fetch reads the database at a later instant than the events that prompted
// it. A transaction in between may have changed both a key that was fetched and
// one that was not, so the result is shown only after reading the feed again.

const (
	maxFetchKeys = 10_000
	// spareKeys is how many more keys than rows may wait to be fetched. Past that,
	// a load is cheaper, and needs no list.
	spareKeys = 100_000
	// minFetchRounds is how often writers may always overtake Fetch. After that,
	// Load is called once the rounds have taken as long as it does.
	minFetchRounds = 3
)

// errLoadInstead says that fetching cannot bring the draft to one instant.
var errLoadInstead = errors.New("too much has changed to fetch")

// keySet is a bounded set of keys. The zero value is empty.
type keySet[K comparable] struct {
	keys map[K]bool
	// anyKey says that there were too many keys to list, or that an event named none.
	anyKey bool
}

// note adds the events' keys to the set.
func (c *Cache[K, V]) note(set *keySet[K], events []client.Event) {
	for _, event := range events {
		if set.anyKey {
			break
		}
		key, err := c.keyOf(event)
		if err != nil {
			c.keyless.Do(func() {
				c.client.Logger().Warn("an event names no key, so the cache loads the whole table, as it will for every such event",
					"feed", c.feed, "event", event.ID, "error", err)
			})
			*set = keySet[K]{anyKey: true}
			break
		}
		if set.keys == nil {
			set.keys = map[K]bool{}
		}
		if set.keys[key] = true; len(set.keys) > c.draft.rows.Len()+spareKeys {
			*set = keySet[K]{anyKey: true}
		}
	}
}

func (c *Cache[K, V]) keyOf(event client.Event) (key K, err error) {
	if event.Error != "" {
		return key, errors.New(event.Error)
	}
	return c.config.Changed(event)
}

// applyKeys fetches only at the end of a run of batches, so that a key is
// fetched once however often it changed, and a slow Fetch still catches up.
func (c *Cache[K, V]) applyKeys(ctx context.Context, batch client.Batch) error {
	if c.note(&c.changed, batch.Events); batch.More {
		return nil
	}
	next, err := c.draft, error(nil)
	switch {
	case c.changed.anyKey:
		err = errLoadInstead
	case len(c.changed.keys) == 0:
	case c.config.InSnapshot != nil:
		next, err = c.fetchInSnapshot(ctx, batch.Cursor)
	default:
		next, err = c.fetchUntilSettled(ctx, batch.Cursor)
	}
	if errors.Is(err, errLoadInstead) {
		if err := c.load(ctx); err != nil {
			return fmt.Errorf("load: %w: %w", err, client.ErrReload)
		}
		return nil
	}
	if err == nil {
		c.draft, c.changed = next, keySet[K]{}
	}
	return err
}

// fetchUntilSettled returns the table as of the cursor or some later instant.
func (c *Cache[K, V]) fetchUntilSettled(ctx context.Context, cursor client.Cursor) (*table[K, V], error) {
	draft, keys := c.draft, c.changed.keys
	for round, start := 0, time.Now(); round < minFetchRounds || time.Since(start) < c.loadTime; round++ {
		var later map[K]bool
		var err error
		if draft, err = draft.refetch(ctx, c.config.Fetch, keys); err != nil {
			return nil, err
		}
		if later, cursor, err = c.changedSince(ctx, cursor); err != nil {
			return nil, err
		}
		// If no fetched key has changed again, the draft is the table as of the
		// old cursor. If no other key has, it is the table as the one statement saw it.
		others := len(without(later, keys))
		if others == len(later) || (others == 0 && len(keys) <= maxFetchKeys) {
			return draft, nil
		}
		keys = later
	}
	if c.draft.rows.Len() > maxFetchKeys { // a smaller load costs no more than one fetch may
		c.overtaken.Do(func() {
			c.client.Logger().Warn("writers keep overtaking Fetch, so the cache loads the whole table instead; if that is costly, set InSnapshot", "feed", c.feed)
		})
	}
	return nil, errLoadInstead
}

// fetchInSnapshot returns the table as one snapshot sees it. The first fetch
// fixes the snapshot, so the feed then names every other key that differs in it.
func (c *Cache[K, V]) fetchInSnapshot(ctx context.Context, cursor client.Cursor) (*table[K, V], error) {
	var whole *table[K, V]
	err := c.config.InSnapshot(ctx, func(fetch Fetch[K, V]) error {
		draft, err := c.draft.refetch(ctx, fetch, c.changed.keys)
		if err != nil {
			return err
		}
		later, _, err := c.changedSince(ctx, cursor)
		if err != nil {
			return err
		}
		if draft, err = draft.refetch(ctx, fetch, without(later, c.changed.keys)); err == nil {
			whole = draft
		}
		return err
	})
	if err == nil && whole == nil {
		err = errors.New("InSnapshot returned before its rows were fetched; call use, and return its error")
	}
	return whole, err
}

// changedSince returns the keys of all events after the cursor. The subscription
// delivers those events too, so they are fetched again in their turn.
func (c *Cache[K, V]) changedSince(ctx context.Context, cursor client.Cursor) (map[K]bool, client.Cursor, error) {
	var later keySet[K]
	for {
		batch, err := c.client.Read(ctx, c.feed, cursor)
		if c.note(&later, batch.Events); later.anyKey {
			err = errLoadInstead
		}
		if cursor = batch.Cursor; err != nil || !batch.More {
			return later.keys, cursor, err
		}
	}
}

// refetch returns the version that has what fetch finds for the keys.
func (t *table[K, V]) refetch(ctx context.Context, fetch Fetch[K, V], keys map[K]bool) (*table[K, V], error) {
	return t.with(func(tx *Tx[K, V]) error {
		gone := maps.Clone(keys)
		for some := range slices.Chunk(slices.Collect(maps.Keys(keys)), maxFetchKeys) {
			rows, err := fetch(ctx, some)
			if err != nil {
				return fmt.Errorf("fetch: %w", err)
			}
			for _, row := range rows {
				key := t.schema.key(row)
				if !keys[key] {
					return errors.New("fetch returned a row that was not asked for; make Key agree with Changed")
				}
				delete(gone, key)
				tx.Put(row)
			}
		}
		for key := range gone {
			tx.Delete(key)
		}
		return nil
	})
}

func without[K comparable](keys, unwanted map[K]bool) map[K]bool {
	rest := maps.Clone(keys)
	maps.DeleteFunc(rest, func(key K, _ bool) bool { return unwanted[key] })
	return rest
}
