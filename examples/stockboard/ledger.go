package main

import (
	"context"
	_ "embed"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed schema.sql
var schema string

// recordChange updates the total and then logs the change, in one transaction.
const recordChange = `
WITH updated AS (
    INSERT INTO stock AS s VALUES ($1, $2)
    ON CONFLICT (item) DO UPDATE SET total = s.total + excluded.total
    RETURNING item, total
)
INSERT INTO stock_events (item, change) SELECT item, $2 FROM updated
RETURNING id, (SELECT total FROM updated)`

const (
	// sqlstateWarning is how Gapless says that a commit was not confirmed.
	sqlstateWarning = "01000"
	warningKey      = "warning"
	retryPause      = 250 * time.Millisecond
)

// ledger writes to the database. It knows nothing of the caches.
type ledger struct{ pool *pgxpool.Pool }

// receipt describes a committed change.
type receipt struct {
	ID    int64 `json:"id"`
	Total int64 `json:"total"`
	// Warning says that gapless.wait timed out, so some board may lack the change.
	Warning string `json:"warning,omitempty"`
}

func openLedger(ctx context.Context, dsn string) (ledger, error) {
	config, err := pgxpool.ParseConfig(dsn)
	if err != nil {
		return ledger{}, err
	}
	config.ConnConfig.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Code == sqlstateWarning && conn.CustomData() != nil {
			conn.CustomData()[warningKey] = notice.Message
		}
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	return ledger{pool}, err
}

// migrate creates the tables. It tries until it succeeds or ctx is done, since
// the sidecar and the database may still be starting.
func (l ledger) migrate(ctx context.Context) {
	for ctx.Err() == nil {
		err := pgx.BeginFunc(ctx, l.pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, schema)
			return err
		})
		if err == nil {
			return
		}
		slog.Warn("cannot create the tables; retrying", "error", err)
		time.Sleep(retryPause)
	}
}

func (l ledger) record(ctx context.Context, item string, change int64) (r receipt, err error) {
	err = l.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		notes := conn.Conn().PgConn().CustomData()
		delete(notes, warningKey)
		err := conn.QueryRow(ctx, recordChange, item, change).Scan(&r.ID, &r.Total)
		r.Warning, _ = notes[warningKey].(string)
		return err
	})
	return r, err
}
