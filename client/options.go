package client

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/gapless-feed/gapless/internal/api"
)

// Handler keeps the caller's state. Its functions are called one at a time, on
// the goroutine of [Subscription.Run]. When one returns an error, the cursor
// stays where it was and the step is tried again after a pause; to give up
// instead, cancel Run's context, and to load again, return [ErrReload].
//
// Set Load or LoadSnapshot, not both. Either must replace the whole state: it
// runs at the start, and again whenever events that the subscription needs are
// gone. With neither, Run returns [ErrSnapshotRequired] when that happens.
type Handler struct {
	// Load reads the state from the primary database by itself. The cursor is
	// taken first, so Apply may get events that Load has already seen, and must
	// be idempotent.
	Load func(ctx context.Context) error

	// LoadSnapshot builds the state from the feed's snapshot tables. Rows and
	// cursor are of one instant, so Apply gets exactly the events that the rows
	// lack. It must read rows to the end, and return any error that they yield.
	LoadSnapshot func(ctx context.Context, rows iter.Seq2[Row, error]) error

	// Apply takes every batch, including empty ones. It must apply all of a batch
	// or, returning an error, none: those events will come again. When it returns
	// from a batch whose More is false, readers must see all events so far, since
	// that is then acknowledged to waiting writers.
	Apply func(ctx context.Context, batch Batch) error
}

func (h Handler) loads() bool { return h.Load != nil || h.LoadSnapshot != nil }

// Options are the settings of a subscription. The zero value is ready to use.
type Options struct {
	// Name makes the subscription one that writers can wait for. Once it has
	// caught up it holds a lease, and it is stale whenever that has run out.
	Name string

	// Consumer keeps the cursor in the database under this name. Of all subscriptions
	// with the name, one runs its handler, and the others stand by. The cursor is stored after
	// each batch, so the next holder may get the last one again. If the hold is lost, the
	// handler's context ends with [ErrDeposed]. From and FromNow count only for the first run.
	Consumer string

	// From resumes from a stored cursor, without loading. If it is zero, the
	// handler loads; one that has no loader starts at the oldest event.
	From Cursor
	// FromNow starts a handler that has no loader at what commits from now on,
	// instead of the oldest event. From, if set, comes first.
	FromNow bool

	// ReloadWhenAhead reloads when the cursor is ahead of the database. By
	// default Run returns [ErrCursorAhead], since the database has lost commits
	// and the state in memory may be their last copy.
	ReloadWhenAhead bool

	// Limit is the most events in a batch. The default and maximum is 10,000.
	Limit int
	// Pack delivers only the latest event for each key in a batch. The feed needs
	// a key setting.
	Pack bool
	// Ordered delivers in strict id order, waiting at the lowest id that may still
	// commit. It rules out Name, Sync and SyncTo.
	Ordered bool

	// Filter, if set, chooses the events and the snapshot's rows.
	Filter *Filter
	// ReuseRows makes LoadSnapshot quicker. The bytes of each row are then valid only until the next is read.
	ReuseRows bool
}

// Filter chooses some of a feed. An empty list leaves nothing out. A cursor that was made
// under a filter cannot be used with a wider one.
type Filter struct {
	// Tables are named as they were given to gapless track.
	Tables []string
	// Scopes are values of the scope column, as text.
	Scopes []string
}

func (o Options) check(h Handler) error {
	switch {
	case h.Apply == nil:
		return errors.New("the handler has no Apply; set it")
	case h.Load != nil && h.LoadSnapshot != nil:
		return errors.New("the handler has both Load and LoadSnapshot; keep one")
	case o.FromNow && h.loads():
		return errors.New("a handler that loads starts where its load ends; leave out FromNow")
	case o.ReloadWhenAhead && !h.loads():
		return errors.New("ReloadWhenAhead needs a way to reload; set the handler's Load or LoadSnapshot")
	case o.Limit < 0 || o.Limit > api.MaxLimit:
		return fmt.Errorf("the limit is %d; give one from 1 to %d, or 0 for the default", o.Limit, api.MaxLimit)
	case o.Consumer != "" && api.CheckName(o.Consumer) != nil:
		return fmt.Errorf("a consumer is named as a subscriber is, and %w", api.CheckName(o.Consumer))
	case o.Name == "":
		return nil
	case o.Ordered:
		return errors.New("writers cannot wait for an Ordered subscription, which one open id holds up; leave out Name or Ordered")
	}
	return api.CheckName(o.Name)
}
