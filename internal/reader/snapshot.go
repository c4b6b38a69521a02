package reader

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// StallTimeout is how long a subscriber may take no bytes before it is cut off.
	StallTimeout     = 30 * time.Second
	snapshotAttempts = 20
	snapshotTimeout  = time.Hour
)

// SnapshotWriter takes the rows of a snapshot.
type SnapshotWriter interface {
	// Begin is called once the snapshot is taken, before any row. It gets the names
	// of the tracked tables that the filter passes, since an empty one has no row to name it.
	Begin(tracked []string) error
	// Row takes bytes that are valid only during the call.
	Row(table string, row store.StateRow) error
}

// Snapshot writes what a filter passes of the feed's state tables as of one instant, and
// returns the cursor that holds exactly the events committed by then.
func (f *Feed) Snapshot(ctx context.Context, wanted *filter.Filter, w SnapshotWriter) (c cursor.Cursor, err error) {
	v, err := f.refresh(ctx, completeRead)
	if err == nil {
		err = v.check(wanted)
	}
	if err != nil {
		return c, err
	}
	err = f.duringRun(ctx, v, snapshotTimeout, func(ctx context.Context) error {
		queueing, cancel := context.WithTimeout(ctx, tableTimeout)
		defer cancel()
		return f.borrow(queueing, snapshotUse, func(conn *pgx.Conn) (err error) {
			c, err = f.streamSnapshot(ctx, conn, v, wanted, w)
			return err
		})
	})
	c.Filter = wanted
	return c, err
}

// PoolIsShort reports whether work has been waiting for a connection that a snapshot may have.
func (f *Feed) PoolIsShort() bool { return f.reader.pool.load().longestWait > time.Second }

func (f *Feed) streamSnapshot(ctx context.Context, conn *pgx.Conn, v *view, wanted *filter.Filter, w SnapshotWriter) (c cursor.Cursor, err error) {
	tables, err := v.target.Table.StateTables(ctx, conn, f.config.Source(), wanted)
	if err != nil {
		return c, err
	}
	r, c, err := f.takeSnapshot(ctx, conn, v, tables)
	if err != nil {
		return c, err
	}
	defer r.Close(ctx)
	// No cursor that the run vouches for may be ahead of its view.
	if _, err := f.refresh(ctx, completeRead); err != nil {
		return c, err
	}
	if err := w.Begin(v.target.Table.TrackedNames(wanted)); err != nil {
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
func (f *Feed) takeSnapshot(ctx context.Context, conn *pgx.Conn, v *view, tables []store.StateTable) (*store.Reading, cursor.Cursor, error) {
	for range snapshotAttempts {
		r, err := v.begin(ctx, conn, store.LockPatience, tables...)
		if err != nil {
			return nil, cursor.Cursor{}, err
		}
		latest := f.view.Load().Tail
		if latest.Issuer != v.Tail.Issuer {
			r.Close(ctx)
			return nil, cursor.Cursor{}, errOutdated
		}
		c, ok, err := v.Tail.SnapshotCursor(ctx, r, latest)
		if ok && err == nil {
			return r, c, nil
		}
		if r.Close(ctx); err != nil {
			return nil, c, err
		}
		tracked := v.Tail.Table.Tracked
		if v, err = f.refresh(ctx, completeRead); err != nil {
			return nil, cursor.Cursor{}, err
		} else if v.Tail.Table.Tracked != tracked { // the tables were found for the earlier view
			return nil, cursor.Cursor{}, errOutdated
		}
	}
	return nil, cursor.Cursor{}, api.Errorf(api.CodeUnavailable, "the feed is too far behind the table for a snapshot just now; retry shortly")
}
