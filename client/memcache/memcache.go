// Package memcache keeps a typed, indexed go-memdb cache equal to a table.
// Readers take no lock, and see the table as it was at one instant: never half
// a transaction, nor half a reload.
//
// Like [client], it is a supported Go API. Fields may be added to its structs,
// so name the fields in literals.
package memcache

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/client"
)

// maxFailures is how often following may fail before the cache stops serving the
// rows that it knows to be old, and loads again. The retries take about 0.3 s.
const maxFailures = 5

// Cache holds rows of type V by keys of type K. Start it with Run, and wait for
// it with Sync; those and Close are its subscription's. It is safe for
// concurrent use.
//
// During a load or a large transaction, the old rows and the new are both in memory.
type Cache[K comparable, V any] struct {
	*client.Subscription
	// visible is set before the subscription is first fresh.
	visible atomic.Pointer[table[K, V]]

	client *client.Client
	feed   string
	config Config[K, V]
	schema *schema[K, V]

	// The rest belongs to the handler.

	// draft is the version that becomes visible at the next batch with no More.
	draft *table[K, V]
	// changed is the keys that draft has yet to fetch.
	changed keySet[K]
	// loadTime is how long the last Load took.
	loadTime time.Duration
	// overtaken logs, once, that Fetch had to give way to Load.
	overtaken sync.Once
	// keyless logs, once, that an event named no key.
	keyless sync.Once
	// failures counts the batches that failed since draft was last loaded or made visible.
	failures int
}

// New prepares a cache that follows the feed. Nothing happens until Run.
func New[K comparable, V any](c *client.Client, feed string, config Config[K, V]) (*Cache[K, V], error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	schema, err := newSchema(config.Key, config.Indexes)
	if err != nil {
		return nil, err
	}
	cache := &Cache[K, V]{client: c, feed: feed, config: config, schema: schema}
	handler := client.Handler{Load: cache.load, Apply: cache.apply}
	if config.LoadRow != nil {
		handler = client.Handler{LoadSnapshot: cache.loadSnapshot, Apply: cache.apply}
	}
	cache.Subscription, err = c.Subscribe(feed, handler, client.Options{Name: config.Name, ReloadWhenAhead: config.ReloadWhenAhead})
	if err != nil {
		return nil, err
	}
	return cache, nil
}

// View returns the rows as they are now, or [client.ErrStale] if they must not
// be served.
func (c *Cache[K, V]) View() (View[K, V], error) {
	// In this order, the rows are no older than those that were found fresh.
	if err := c.Fresh(); err != nil {
		return c.schema.emptyTable().view(), err
	}
	return c.visible.Load().view(), nil
}

// Get returns the row with the key and whether there is one, or [client.ErrStale].
func (c *Cache[K, V]) Get(key K) (row V, ok bool, err error) {
	view, err := c.View()
	row, ok = view.Get(key)
	return row, ok, err
}

func (c *Cache[K, V]) load(ctx context.Context) error {
	defer func(start time.Time) { c.loadTime = time.Since(start) }(time.Now())
	return c.replaceDraft(func(tx *Tx[K, V]) error {
		rows, err := c.config.Load(ctx)
		for _, row := range rows {
			tx.Put(row)
		}
		return err
	})
}

func (c *Cache[K, V]) loadSnapshot(_ context.Context, rows iter.Seq2[client.Row, error]) error {
	return c.replaceDraft(func(tx *Tx[K, V]) error {
		for row, err := range rows {
			if err != nil {
				return err
			}
			if row.Error != "" {
				return fmt.Errorf("a row of %s: %s; change or delete that row", row.Table, row.Error)
			}
			if err := c.config.LoadRow(tx, row); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *Cache[K, V]) replaceDraft(fill func(*Tx[K, V]) error) error {
	loaded, err := c.schema.emptyTable().with(fill)
	if err == nil {
		c.draft, c.changed, c.failures = loaded, keySet[K]{}, 0
	}
	return err
}

func (c *Cache[K, V]) apply(ctx context.Context, batch client.Batch) (err error) {
	if c.config.Apply != nil {
		err = c.applyRows(batch.Events)
	} else {
		err = c.applyKeys(ctx, batch)
	}
	if err != nil {
		if c.failures++; c.failures >= maxFailures {
			return fmt.Errorf("%w; after %d failures, %w", err, c.failures, client.ErrReload)
		}
		return err
	}
	if !batch.More {
		c.visible.Store(c.draft)
		c.failures = 0
	}
	return nil
}

func (c *Cache[K, V]) applyRows(events []client.Event) (err error) {
	c.draft, err = c.draft.with(func(tx *Tx[K, V]) error {
		for _, event := range events {
			if event.Error != "" {
				return fmt.Errorf("event %d: %s: %w", event.ID, event.Error, client.ErrReload)
			}
			if err := c.config.Apply(tx, event); err != nil {
				return fmt.Errorf("event %d: %w", event.ID, err)
			}
		}
		return nil
	})
	return err
}
