package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Rehearse runs each kind of read that serving the table takes, so that a missing
// right is a *RefusalError now, and no failure at the first gap. It reads one row at most.
func Rehearse(ctx context.Context, conn *pgx.Conn, t *Table) error {
	return ExplainDenied(ctx, conn, rehearse(ctx, conn, t))
}

func rehearse(ctx context.Context, conn *pgx.Conn, t *Table) error {
	backend, err := Identify(ctx, conn)
	if err != nil {
		return err
	}
	if _, err := Holders(ctx, conn, t); err != nil {
		return err
	}
	if err := rehearseShared(ctx, conn, t, backend); err != nil {
		return err
	}
	// PostgreSQL checks a statement's rights before it runs, so ids with no row will do.
	none := idset.Of(idset.MaxID)
	if _, err := ReadTail(ctx, conn, t, backend, feed.TailQuery{IDs: none, Limit: 1, Floor: idset.MaxID, Statistics: true}); err != nil {
		return err
	}
	r, err := Begin(ctx, conn, t, backend)
	if err != nil {
		return err
	}
	defer r.Close(ctx)
	if _, err := r.Events(ctx, none, 1); err != nil {
		return err
	}
	if _, err := r.Present(ctx, none, 1); err != nil {
		return err
	}
	if _, err = r.Pruned(ctx, none, ""); err != nil || t.SetupRevision < revisionWithLife {
		return err
	}
	_, err = r.Committed(ctx, cursor.FirstXID)
	return err
}

// rehearseShared runs the statements that serve all feeds at once.
func rehearseShared(ctx context.Context, conn *pgx.Conn, t *Table, backend Backend) error {
	glancer := Glancer{Name: "gapless_rehearsal"}
	if _, err := glancer.Glance(ctx, conn, backend, []*Table{t}); err != nil {
		return err
	}
	if _, err := RollCall(ctx, conn, []Called{{Name: t.Name, Table: t}}); err != nil {
		return err
	}
	_, err := ListBlocked(ctx, conn)
	return err
}

// RehearseOnDemand tries what serve does only when it is needed, and so does not
// hold a feed back for: to talk to other sidecars, to get past a row that to_jsonb
// refuses, and to store a reload. Nothing is sent or changed.
func RehearseOnDemand(ctx context.Context, conn *pgx.Conn, t *Table) error {
	statements := `SELECT pg_catalog.pg_notify('` + PeerChannel + `', '') LIMIT 0; DO 'BEGIN END'`
	if t.SetupID != 0 {
		statements += `; SELECT gapless.new_generation(0, 0) LIMIT 0`
	}
	_, err := conn.Exec(ctx, statements)
	return ExplainDenied(ctx, conn, err)
}

// RehearseSnapshot locks and opens the tables that /snapshot streams, as it does. It reads no row.
func RehearseSnapshot(ctx context.Context, conn *pgx.Conn, t *Table, source Source) error {
	return ExplainDenied(ctx, conn, rehearseSnapshot(ctx, conn, t, source))
}

func rehearseSnapshot(ctx context.Context, conn *pgx.Conn, t *Table, source Source) error {
	tables, err := t.StateTables(ctx, conn, source, nil)
	if err != nil {
		return err
	}
	r, err := Begin(ctx, conn, t, Backend{}, tables...)
	if err != nil {
		return fmt.Errorf("try the feed's snapshot: %w", err)
	}
	defer r.Close(ctx)
	for _, table := range tables {
		if _, err := r.tx.Exec(ctx, "SELECT "+rowAsJSONB+" "+table.from()+" LIMIT 0"); err != nil {
			return fmt.Errorf("read %s for the feed's snapshot: %w", table.Name, err)
		}
	}
	return nil
}

// ExplainDenied turns "permission denied" for a function, view or language of PostgreSQL's own,
// or of the gapless schema, into a *RefusalError with the grant. It returns any
// other error as it is. conn must not be in a failed transaction.
func ExplainDenied(ctx context.Context, conn *pgx.Conn, err error) error {
	denied, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || errorState(denied.Code) != stateNoPrivilege {
		return err
	}
	// Only the message names the object. Its other words depend on lc_messages.
	var role, name, grants string
	lookup := conn.QueryRow(ctx, `
		SELECT quote_ident(current_user), name, string_agg(format('GRANT %s TO %I', what, current_user), '; ' ORDER BY what)
		FROM regexp_split_to_table($1, '[^a-z0-9_]+') word, LATERAL (
			SELECT proname, pronamespace, 'EXECUTE ON FUNCTION ' || oid::regprocedure FROM pg_proc
			WHERE proname = word::name AND NOT has_function_privilege(oid, 'EXECUTE')
			UNION ALL
			SELECT relname, relnamespace, 'SELECT ON ' || oid::regclass FROM pg_class
			WHERE relname = word::name AND NOT has_table_privilege(oid, 'SELECT')
			UNION ALL
			SELECT lanname, 'pg_catalog'::regnamespace, 'USAGE ON LANGUAGE ' || quote_ident(lanname) FROM pg_language
			WHERE lanname = word::name AND NOT has_language_privilege(oid, 'USAGE')
		) objects (name, schema, what)
		WHERE schema::regnamespace::text IN ('pg_catalog', 'gapless') GROUP BY name`, denied.Message).Scan(&role, &name, &grants)
	if lookup != nil {
		return err
	}
	return refuse("run "+grants, "role %s may not use %s", role, name)
}
