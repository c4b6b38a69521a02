package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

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
	// PostgreSQL checks a statement's rights before it runs, so ids with no row will do.
	none := idset.Of(idset.MaxID)
	if _, err := ReadTail(ctx, conn, t, TailQuery{IDs: none, Limit: 1, Floor: idset.MaxID}); err != nil {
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
	if _, err := r.Pruned(ctx, none, ""); err != nil {
		return err
	}
	_, err = r.Partitions(ctx)
	return err
}

// RehearseSnapshot is Rehearse for the tables that /snapshot streams. It reads no row.
func RehearseSnapshot(ctx context.Context, conn *pgx.Conn, names []string) error {
	tables, err := FindStateTables(ctx, conn, names)
	for _, table := range tables {
		if _, err = conn.Exec(ctx, "SELECT to_jsonb(t.*) FROM "+table.quoted+" t LIMIT 0"); err != nil {
			err = fmt.Errorf("read %s: %w", table.Name, err)
			break
		}
	}
	return ExplainDenied(ctx, conn, err)
}

// ExplainDenied turns "permission denied" for a function or view of PostgreSQL's own,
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
		FROM (
			SELECT proname, pronamespace, 'EXECUTE ON FUNCTION ' || oid::regprocedure FROM pg_proc
			WHERE proname = ANY (regexp_split_to_array($1, '[^a-z0-9_]+')::name[]) AND NOT has_function_privilege(oid, 'EXECUTE')
			UNION ALL
			SELECT relname, relnamespace, 'SELECT ON ' || oid::regclass FROM pg_class
			WHERE relname = ANY (regexp_split_to_array($1, '[^a-z0-9_]+')::name[]) AND NOT has_table_privilege(oid, 'SELECT')
		) objects (name, schema, what)
		WHERE schema::regnamespace::text IN ('pg_catalog', 'gapless') GROUP BY name`, denied.Message).Scan(&role, &name, &grants)
	if lookup != nil {
		return err
	}
	return refuse("run "+grants, "role %s may not use %s", role, name)
}
