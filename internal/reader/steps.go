package reader

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

// query runs a step's query, on any goroutine. Unless there is an error, the driver
// then calls end.
func (f *Feed) query(ctx context.Context, conn *pgx.Conn, backend store.Backend, step feed.Step) (end func(), err error) {
	table := f.Target().Table
	switch step := step.(type) {
	case *feed.Inspect:
		table, err := store.InspectAndMend(ctx, conn, f.config.Source())
		return func() { f.inspected(step, table) }, err
	case *feed.ReadTop:
		top, err := store.ReadTop(ctx, conn, table, backend)
		return func() { step.Done(top, time.Now()) }, err
	case *feed.Scan:
		f.metrics.startupScans.Inc()
		present, err := store.Present(ctx, conn, table, step.IDs, step.Limit)
		return func() { step.Done(present) }, err
	case *feed.ReadTail:
		f.metrics.tailReads.Inc()
		result, err := store.ReadTail(ctx, conn, table, backend, step.Query)
		return func() { step.Done(result, time.Now()) }, err
	case *feed.Recheck:
		return recheck(ctx, conn, table, step)
	case *feed.NewGeneration:
		stored := f.newGeneration(ctx, conn, step)
		return func() { step.Done(stored, time.Now()) }, nil
	}
	panic(fmt.Sprintf("reader: unknown step %T", step))
}

func (f *Feed) inspected(step *feed.Inspect, table *store.Table) {
	old := f.Target()
	if old.Table == nil || !slices.Equal(old.Table.Warnings, table.Warnings) {
		for _, warning := range table.Warnings {
			f.log.Warn(warning)
		}
	}
	if old.Table != nil && !table.SameReads(old.Table) {
		f.Wake() // the next view brings the new statements to those who read the table
	}
	f.setTarget(Target{Backend: old.Backend, Table: table})
	f.parkFailed.Store(false)
	step.Done(table.ForFeed(), time.Now())
}

func recheck(ctx context.Context, conn *pgx.Conn, table *store.Table, step *feed.Recheck) (end func(), err error) {
	present, err := store.Present(ctx, conn, table, step.Absent, api.MaxLimit)
	if err != nil {
		return nil, err
	}
	marks, err := store.Marks(ctx, conn, table, step.Marked)
	return func() { step.Done(present, marks) }, err
}

func (f *Feed) newGeneration(ctx context.Context, conn *pgx.Conn, step *feed.NewGeneration) (stored bool) {
	table := f.Target().Table
	if table.SetupID == 0 {
		return false
	}
	err := store.NewGeneration(ctx, conn, table, step.Seen)
	if err != nil {
		f.log.Warn("setup could not store the new generation", "error", err)
	}
	return err == nil
}

// listLocks reads one list for the feed that asked, and for all others that have use for it.
func (d *driver) listLocks(ctx context.Context, first *Feed, asked *feed.ListLocks) {
	type member struct {
		*Feed
		step    *feed.ListLocks
		listing *listing
	}
	var (
		members []member
		tables  []*store.Table
		locks   store.Locks
		now     = time.Now()
	)
	for _, f := range d.driven {
		step := asked
		if f != first {
			step = f.machine.JoinListing(now)
		}
		if step != nil {
			f.metrics.lockReads.Inc()
			members, tables = append(members, member{f, step, f.nextListing.Swap(newListing())}), append(tables, f.Target().Table)
		}
	}
	_, err := d.askForAll(ctx, readLocks, func(ctx context.Context) (err error) {
		locks, err = store.ListLocks(ctx, d.conn, tables...)
		return err
	})
	now = time.Now()
	for i, m := range members {
		switch {
		case d.conn.IsClosed():
		case err != nil:
			m.step.Fail(failureOf(err), now)
		default:
			if m.step.Done(locks.Holders(tables[i]), locks.Pruners(tables[i]), now); m.listing.wanted.Load() {
				m.listing.transactions = m.machine.Transactions()
			}
			m.noteBlockers()
		}
		close(m.listing.done)
		if m.publish(); m.Feed != first && !m.queued {
			m.stir()
		}
	}
}
