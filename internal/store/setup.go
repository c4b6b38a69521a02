package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	scriptAttempts = 5
	// scriptPause lets the writers that queued behind an attempt catch up.
	scriptPause = 500 * time.Millisecond

	stateDeadlock errorState = "40P01"
	// stateRefused is the scripts' own. Its hint is the fix.
	stateRefused errorState = "GL002"
)

// ErrBusy means that a script could not get its locks, and changed nothing.
var ErrBusy = errors.New("the table is busy")

// Run runs the script, and tries a few more times if it cannot get its locks.
func (s Script) Run(ctx context.Context, conn *pgx.Conn) error {
	for attempt := 1; ; attempt++ {
		err := s.runOnce(ctx, conn)
		if sqlState(err) == stateNoPrivilege {
			return fmt.Errorf("%w; connect as a superuser, or as the role that owns both the table and the schema gapless "+
				"(to make that schema it needs CREATE on the database)", err)
		}
		if refused, ok := errors.AsType[*pgconn.PgError](err); ok && errorState(refused.Code) == stateRefused {
			return &RefusalError{Problem: refused.Message, Fix: refused.Hint}
		}
		if !lostLockRace(err) {
			return err
		}
		if attempt == scriptAttempts {
			return fmt.Errorf("%w: no lock in %d attempts", ErrBusy, attempt)
		}
		select {
		case <-time.After(scriptPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s Script) runOnce(ctx context.Context, conn *pgx.Conn) error {
	err := conn.PgConn().Exec(ctx, string(s)).Close()
	if err != nil && !conn.IsClosed() {
		return errors.Join(err, conn.PgConn().Exec(ctx, "ROLLBACK").Close())
	}
	return err
}

func lostLockRace(err error) bool {
	return IsLockTimeout(err) || sqlState(err) == stateDeadlock
}

// FindTable returns the full, quoted name of a table, whether or not it can be a
// feed. The error is ErrNoTable, a *Refusal, or the database's.
func FindTable(ctx context.Context, conn *pgx.Conn, name string) (string, error) {
	found, err := findRelation(ctx, conn, name)
	return found.name, err
}

// SetupNeed says whether to advise setup for a table that lacks it.
type SetupNeed struct {
	// Possible is false for a partition and under INHERITS, which gapless.attach refuses.
	Possible bool
	// Deletes says that rows were deleted since the server's statistics began.
	Deletes bool
}

// ReadSetupNeed reads only the catalog and the statistics.
func ReadSetupNeed(ctx context.Context, conn *pgx.Conn, t *Table) (SetupNeed, error) {
	var need SetupNeed
	err := conn.QueryRow(ctx, tableTree+`
		SELECT NOT relispartition AND (relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE $1 IN (inhparent, inhrelid))),
		       EXISTS (SELECT FROM tree WHERE pg_stat_get_tuples_deleted(tree.oid) > 0)
		FROM pg_class WHERE oid = $1`, t.OID).Scan(&need.Possible, &need.Deletes)
	if err != nil {
		return need, ExplainDenied(ctx, conn, fmt.Errorf("read the statistics of %s: %w", t.Name, err))
	}
	return need, nil
}

// MissingTriggers names the relations of a table where a trigger of setup is
// absent, disabled, or made for an id column of another name. It returns nothing
// for a table that has none of them anywhere.
func MissingTriggers(ctx context.Context, conn *pgx.Conn, t *Table) ([]string, error) {
	oids := make([]uint32, len(t.Relations))
	for i, r := range t.Relations {
		oids[i] = r.OID
	}
	// The insert function's name is the one that gapless.make_notifier gives it.
	rows, _ := conn.Query(ctx, `
		WITH ours AS (
			SELECT tgrelid, CASE tgname
				WHEN 'gapless_inserted' THEN tgenabled <> 'D'
					AND proname = 'inserted_' || left(encode(sha256(convert_to((parse_ident($2))[1], 'UTF8')), 'hex'), 16)
				ELSE tgenabled = 'A' END AS works
			FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
			WHERE tgrelid = ANY ($1) AND tgname IN ('gapless_inserted', 'gapless_deleted', 'gapless_truncated')
		)
		SELECT rel::regclass::text FROM unnest($1::oid[]) rel
		WHERE EXISTS (SELECT FROM ours) AND (SELECT count(*) FROM ours WHERE tgrelid = rel AND works) < 3`, oids, t.ID)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("read the triggers of %s: %w", t.Name, err)
	}
	return names, nil
}
