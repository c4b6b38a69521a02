package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrAnotherPrunes means that another sidecar is in the middle of a batch.
var ErrAnotherPrunes = errors.New("another sidecar is pruning")

// beginRetention takes the turn to prune, if it is free. The key is "gapless" in ASCII
// and a 3; setup has 1 and 2. The timeouts keep a batch from queueing for a lock while it
// holds others, and free those of a sidecar that has frozen or been cut off.
const beginRetention = `
	SELECT pg_try_advisory_xact_lock(x'6761706c65737303'::bigint)
	FROM set_config('lock_timeout', '10ms', true) a, set_config('statement_timeout', '30s', true) b,
	     set_config('idle_in_transaction_session_timeout', '5s', true) c`

// Retention is the rule by which the sidecars prune a table.
type Retention struct {
	OlderThan time.Duration
	// Zone is as in Age.
	Zone string
	// column passed the latest check; the zero value before the first, and after an error.
	column TimeColumn
}

// Check returns a *RefusalError unless this connection may prune the table by itself.
func (r *Retention) Check(ctx context.Context, conn *pgx.Conn, t *Table) error {
	// Nobody is there to confirm, and one setting can cover many tables, so to be a feed outweighs no sign.
	switch sign, err := BusinessSign(ctx, conn, t, false); {
	case err != nil:
		return err
	case sign != "":
		return refuse("set this feed's retain to off; if its old rows really may go, run gapless prune --force",
			"%s looks like business data, not events: %s", t.Name, sign)
	}
	column, err := FindTimeColumn(ctx, conn, t)
	if err == nil && column != r.column {
		err = Age{Column: column, Zone: r.Zone}.checkZone(ctx, conn, t)
	}
	if err != nil {
		return err
	}
	r.column = column
	return checkMayDelete(ctx, conn, t)
}

func checkMayDelete(ctx context.Context, conn *pgx.Conn, t *Table) error {
	var role string
	var same, granted, readOnly bool
	err := conn.QueryRow(ctx, `
		SELECT quote_ident(current_user), $1::text::regclass = $2::oid, coalesce(has_table_privilege($2::oid, 'DELETE'), false),
		       current_setting('default_transaction_read_only')::bool`, t.Name, t.OID).Scan(&role, &same, &granted, &readOnly)
	grant := fmt.Sprintf("GRANT DELETE ON %s TO %s", t.Name, role)
	allowWrites := fmt.Sprintf("ALTER ROLE %s SET default_transaction_read_only = off, and restart the sidecar", role)
	switch {
	case err != nil:
		return fmt.Errorf("read the rights on %s: %w", t.Name, err)
	case !same:
		return fmt.Errorf("%s has just been replaced by another table", t.Name)
	case !granted && readOnly:
		return refuse("run "+grant+"; "+allowWrites, "role %s is read-only, and may not delete from %s", role, t.Name)
	case !granted:
		return refuse("run "+grant, "role %s may not delete from %s", role, t.Name)
	case readOnly:
		return refuse("run "+allowWrites, "role %s is read-only, so it cannot delete from %s", role, t.Name)
	}
	return nil
}

// Span is where one batch may delete: at most Rows rows, above one id and up to another.
type Span struct {
	Above, Through int64
	Rows           int
}

// Batch is what one batch did.
type Batch struct {
	// Pruned has a Through of the span's Above if no row was due.
	Pruned
	// Kept is the newest old row that the batch looked at, which it has left in place;
	// the span's Above if it saw none. It is lower if a consumer needs that row.
	Kept int64
}

// PruneBatch deletes the lowest old rows of a span, except for the last of them. It
// checks, selects and deletes in one transaction, so nothing rests on an earlier batch.
// The error is ErrAnotherPrunes, a *RefusalError, or the database's.
func (r *Retention) PruneBatch(ctx context.Context, conn *pgx.Conn, t *Table, span Span) (done Batch, err error) {
	err = pgx.BeginFunc(ctx, conn, func(pgx.Tx) error {
		done, err = r.pruneBatch(ctx, conn, t, span)
		return err
	})
	switch {
	case err == nil, errors.Is(err, ErrAnotherPrunes):
		return done, err
	case lostLockRace(err):
		return Batch{}, fmt.Errorf("another transaction has locked %s or one of its oldest rows", t.Name)
	}
	r.column = TimeColumn{}
	return Batch{}, err
}

func (r *Retention) pruneBatch(ctx context.Context, conn *pgx.Conn, t *Table, span Span) (Batch, error) {
	done := Batch{Pruned: Pruned{Through: span.Above}}
	var ours bool
	if err := conn.QueryRow(ctx, beginRetention).Scan(&ours); err != nil {
		return done, fmt.Errorf("take the turn to prune: %w", err)
	} else if !ours {
		return done, ErrAnotherPrunes
	}
	// A table is checked at the first look, and then only before a deletion.
	checked := r.column == TimeColumn{}
	if checked {
		if err := r.Check(ctx, conn, t); err != nil {
			return done, err
		}
	}
	column := r.column
	kept, due, err := r.findOld(ctx, conn, t, span)
	if done.Kept = kept; err != nil || !due {
		return done, err
	}
	if !checked {
		if err := r.Check(ctx, conn, t); err != nil {
			return done, err
		} else if r.column != column {
			return done, fmt.Errorf("the time column of %s has just changed", t.Name)
		}
	}
	laggard, err := FindLaggard(ctx, conn, t)
	if err != nil {
		return done, err
	}
	done.Kept = min(kept, laggard.Through)
	done.Pruned, err = deleteSpan(ctx, conn, t, Span{Above: span.Above, Through: min(kept-1, laggard.Through), Rows: span.Rows})
	return done, err
}

// findOld returns the last old row among one more than the span's number, and whether any
// row lies below it. Like deleteSpan it prepares nothing: with thousands of tables, that
// would push the readers' statements out of the connection's cache.
func (r *Retention) findOld(ctx context.Context, conn *pgx.Conn, t *Table, span Span) (last int64, due bool, err error) {
	if !r.column.Zoned {
		if _, err := conn.Exec(ctx, setZone, r.Zone); err != nil {
			return 0, false, fmt.Errorf("set the time zone: %w", err)
		}
	}
	query := fmt.Sprintf(`
		WITH span AS MATERIALIZED (
			SELECT coalesce(max(id), $1::int8) AS top FROM (
				SELECT t.%[1]s::int8 AS id FROM %[2]s t WHERE t.%[1]s > $1::int8 AND t.%[1]s <= $3::int8 AND t.%[3]s IS NOT NULL ORDER BY t.%[1]s LIMIT $4
			) ids
		)
		SELECT last, coalesce((SELECT min(t.%[1]s) FROM %[2]s t WHERE t.%[1]s > $1::int8) < last, false) FROM (%[4]s) old (last)`,
		t.ID, t.Name, r.column.Quoted, Age{Column: r.column}.lastOlderQuery(t, "(SELECT top FROM span)"))
	err = conn.QueryRow(ctx, query, pgx.QueryExecModeExec, span.Above, r.OlderThan, span.Through, span.Rows+1).Scan(&last, &due)
	if err != nil {
		return 0, false, fmt.Errorf("read the times in %s: %w", t.Name, err)
	}
	return last, due, nil
}

// firstVersionThatFlushes has pg_stat_force_next_flush.
const firstVersionThatFlushes = 15

func deleteSpan(ctx context.Context, conn *pgx.Conn, t *Table, span Span) (Pruned, error) {
	// If the count of deleted rows lagged, a sidecar that started meanwhile would see it rise with no row gone.
	var version int
	if _, _ = fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &version); version >= firstVersionThatFlushes {
		if _, err := conn.Exec(ctx, `SELECT pg_stat_force_next_flush()`); err != nil {
			return Pruned{}, fmt.Errorf("have the deletion counted: %w", err)
		}
	}
	var last *int64
	done := Pruned{Through: span.Above}
	if err := conn.QueryRow(ctx, deleteBatchQuery(t), pgx.QueryExecModeExec, span.Above, span.Through, span.Rows).Scan(&last, &done.Rows); err != nil {
		return Pruned{}, fmt.Errorf("delete from %s: %w", t.Name, err)
	}
	if last != nil {
		done.Through = *last
	}
	return done, nil
}
