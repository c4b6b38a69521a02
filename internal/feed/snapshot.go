package feed

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// Limits on snapshots, each of which holds a connection and a transaction.
const (
	MaxSnapshots = 8
	// snapshotQueueTime is how long one more waits for its turn.
	snapshotQueueTime = 3 * time.Second
	// StallTimeout is how long a reader may take no bytes before it is cut off.
	StallTimeout     = 30 * time.Second
	snapshotAttempts = 20
	snapshotTimeout  = time.Hour
)

// SnapshotWriter takes the rows of a snapshot.
type SnapshotWriter interface {
	// Begin is called once the snapshot is taken, before any row.
	Begin() error
	// Row takes bytes that are valid only during the call.
	Row(table string, row store.StateRow) error
}

// Snapshot writes the feed's state tables as of one instant, and returns the
// cursor that holds exactly the events committed by then.
func (f *Feed) Snapshot(ctx context.Context, w SnapshotWriter) (c cursor.Cursor, err error) {
	select {
	case f.snapshots <- struct{}{}:
		defer func() { <-f.snapshots }()
	case <-ctx.Done():
		return c, ctx.Err()
	case <-time.After(snapshotQueueTime):
		return c, api.Errorf(api.CodeUnavailable, "feed %s is already serving %d snapshots, its limit; retry shortly", f.Name(), MaxSnapshots)
	}
	v, err := f.refresh(ctx, true)
	if err != nil {
		return c, err
	}
	err = f.duringSession(ctx, v.tail, snapshotTimeout, func(ctx context.Context) (err error) {
		c, err = f.streamSnapshot(ctx, v.tail, w)
		return err
	})
	return c, err
}

func (f *Feed) streamSnapshot(ctx context.Context, t *tail, w SnapshotWriter) (c cursor.Cursor, err error) {
	conn, err := store.ConnectReader(ctx, f.opts.DSN)
	if err != nil {
		return c, err
	}
	defer closeConn(ctx, conn) // and with it the transaction
	names := f.opts.Snapshot
	if len(names) == 0 {
		names = []string{f.opts.Table}
	}
	tables, err := store.FindStateTables(ctx, conn, names)
	if err != nil {
		return c, err
	}
	r, c, err := f.takeSnapshot(ctx, conn, t, tables)
	if err != nil {
		return c, err
	}
	// No cursor that the session vouches for may be ahead of its view.
	if _, err := f.refresh(ctx, true); err != nil {
		return c, err
	}
	if err := w.Begin(); err != nil {
		return c, err
	}
	for _, table := range tables {
		if err := r.Stream(ctx, table, 2*StallTimeout, func(row store.StateRow) error { return w.Row(table.Name, row) }); err != nil {
			return c, err
		}
	}
	return c, nil
}

// takeSnapshot begins a reading, and finds the cursor that goes with it.
//
// A row that the tail has read meanwhile and the reading lacks either committed after
// it or was pruned before it. With no prune records to say which, it tries again.
func (f *Feed) takeSnapshot(ctx context.Context, conn *pgx.Conn, t *tail, tables []store.StateTable) (*store.Reading, cursor.Cursor, error) {
	for range snapshotAttempts {
		r, err := t.begin(ctx, conn, tables...)
		if err != nil {
			return nil, cursor.Cursor{}, err
		}
		latest := f.view.Load().tail
		if latest.source != t.source {
			return nil, cursor.Cursor{}, errMoved
		}
		present, err := r.Present(ctx, t.Needs(), idset.MaxID)
		if err != nil {
			return nil, cursor.Cursor{}, err
		}
		unexplained := t.Needs().Intersect(latest.Done()).Minus(latest.dead).Minus(present)
		if (r.Ledger != 0 || unexplained.Empty()) && len(present.Ranges()) <= maxOpenRanges {
			c, err := cursorOf(ctx, r, t, present)
			return r, c, err
		}
		r.Close(ctx)
		t = f.view.Load().tail
	}
	return nil, cursor.Cursor{}, api.Errorf(api.CodeUnavailable, "the feed is too far behind the table for a snapshot just now; retry shortly")
}

// cursorOf moves the tail's position past the rows that are present in a later snapshot.
func cursorOf(ctx context.Context, r *store.Reading, t *tail, present idset.Set) (c cursor.Cursor, err error) {
	c = t.newCursor(t.Advance(present), r.Snapshot)
	c.Marks, c.Clear = t.marks, t.clear
	for _, ids := range []idset.Set{present.Intersect(t.Open), present.Minus(t.Open)} {
		if ids.Empty() {
			continue
		}
		mark, err := r.Mark(ctx, ids.Max())
		if err != nil {
			return c, err
		}
		c.Marks = c.With(mark)
	}
	c.SinceThrough, err = prunedThrough(ctx, r, t)
	return withoutSpentSince(c), err
}
