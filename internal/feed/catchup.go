package feed

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// tableTimeout bounds one request's reads of the table.
const tableTimeout = 2 * time.Minute

// fromTable checks a cursor and reads its next rows, in one snapshot.
func (f *Feed) fromTable(ctx context.Context, t *tail, req Request) (batch Batch, err error) {
	err = f.withReading(ctx, t, func(ctx context.Context, r *store.Reading) (err error) {
		c := req.Cursor
		if req.Start == AtOldest {
			c = t.newCursor(cursor.Position{High: idset.MinID}, r.Snapshot)
			if c.SinceThrough, err = prunedThrough(ctx, r, t); err != nil {
				return err
			}
		} else if c, err = f.check(ctx, r, t, c); err != nil {
			return err
		}
		due := t.due(c, req.Order)
		page, err := r.Events(ctx, due, req.Limit)
		batch = t.batch(c, due, page)
		return err
	})
	return batch, err
}

// prunedThrough returns the highest id in the prune records that a reading sees.
func prunedThrough(ctx context.Context, r *store.Reading, t *tail) (int64, error) {
	newer, err := r.Pruned(ctx, idset.Above(t.prunedThrough), "")
	if all := newer.All(); !all.Empty() {
		return all.Max(), err
	}
	return t.prunedThrough, err
}

// withReading runs read on a pooled connection.
func (f *Feed) withReading(ctx context.Context, t *tail, read func(context.Context, *store.Reading) error) error {
	return f.duringSession(ctx, t, tableTimeout, func(ctx context.Context) error {
		f.metrics.tableReads.Inc()
		conn, err := f.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
		r, err := t.begin(ctx, conn.Conn())
		if err != nil {
			return err
		}
		defer r.Close(ctx)
		return read(ctx, r)
	})
}

// duringSession runs work until it is done, it takes too long, or the session that
// it relies on ends. It turns the database's errors into answers.
func (f *Feed) duringSession(ctx context.Context, t *tail, timeout time.Duration, work func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err := work(bounded)
	if _, answer := errors.AsType[*api.Error](err); err == nil || answer {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	f.Wake()
	if errors.Is(err, errMoved) || t.ctx.Err() != nil {
		return errMoved
	}
	return f.unavailable(conditionOf(err))
}

// begin starts a reading that is later than the tail, and of the same life of the
// same table. Only then does an id that is settled in one stay settled in the other.
func (t *tail) begin(ctx context.Context, conn *pgx.Conn, others ...store.StateTable) (*store.Reading, error) {
	r, err := store.Begin(ctx, conn, t.table, t.backend, others...)
	if err != nil {
		return nil, err
	}
	if !r.BackendAlive || r.Identity != t.identity {
		r.Close(ctx)
		return nil, errMoved
	}
	return r, nil
}
