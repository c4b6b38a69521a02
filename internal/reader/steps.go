package reader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

// runStep runs a step's query. It ends the step unless it returns an error.
func (f *Feed) runStep(ctx context.Context, l link, step feed.Step) error {
	table := f.Target().Table
	switch step := step.(type) {
	case *feed.Inspect:
		return f.inspect(ctx, l, step)
	case *feed.ReadTop:
		top, err := store.ReadTop(ctx, l.conn, table, l.backend)
		if err == nil {
			step.Done(top, time.Now())
		}
		return err
	case *feed.ListLocks:
		return f.listLocks(ctx, l, step)
	case *feed.Scan:
		f.metrics.startupScans.Inc()
		present, err := store.Present(ctx, l.conn, table, step.IDs, step.Limit)
		if err == nil {
			step.Done(present)
		}
		return err
	case *feed.ReadTail:
		f.metrics.tailReads.Inc()
		result, err := store.ReadTail(ctx, l.conn, table, l.backend, step.Query)
		if err == nil {
			step.Done(result, time.Now())
		}
		return err
	case *feed.Recheck:
		return recheck(ctx, l, table, step)
	case *feed.NewGeneration:
		f.newGeneration(ctx, l, step)
		return nil
	}
	panic(fmt.Sprintf("reader: unknown step %T", step))
}

func (f *Feed) inspect(ctx context.Context, l link, step *feed.Inspect) error {
	table, err := store.Inspect(ctx, l.conn, f.config.Source())
	if err != nil {
		return err
	}
	old := f.Target().Table
	if old == nil || !slices.Equal(old.Warnings, table.Warnings) {
		for _, warning := range table.Warnings {
			f.log.Warn(warning)
		}
	}
	if old != nil && !table.SameReads(old) {
		f.Wake() // the next view brings the new statements to those who read the table
	}
	f.setTarget(Target{Backend: l.backend, Table: table})
	step.Done(table.ForFeed(), time.Now())
	if t := f.machine.View().Tail; t != nil {
		f.metrics.setOpen(t) // the oldest open id ages, however long the poll
	}
	return nil
}

func (f *Feed) listLocks(ctx context.Context, l link, step *feed.ListLocks) error {
	f.metrics.lockReads.Inc()
	listing := f.nextListing.Swap(newListing())
	defer close(listing.done)
	holders, err := store.Holders(ctx, l.conn, f.Target().Table)
	if err == nil {
		step.Done(holders, time.Now())
		if listing.wanted.Load() {
			listing.transactions = f.machine.Transactions()
		}
	}
	return err
}

func recheck(ctx context.Context, l link, table *store.Table, step *feed.Recheck) error {
	present, err := store.Present(ctx, l.conn, table, step.Absent, api.MaxLimit)
	if err != nil {
		return err
	}
	marks, err := store.Marks(ctx, l.conn, table, step.Marked)
	if err == nil {
		step.Done(present, marks)
	}
	return err
}

func (f *Feed) newGeneration(ctx context.Context, l link, step *feed.NewGeneration) {
	table := f.Target().Table
	stored := table.SetupID != 0
	if stored {
		if err := store.NewGeneration(ctx, l.conn, table, step.Seen); err != nil {
			f.log.Warn("setup could not store the new generation", "error", err)
			stored = false
		}
	}
	step.Done(stored, time.Now())
}
