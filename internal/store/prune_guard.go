package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Usual names of columns, quoted.
var (
	naturalKeyColumns = []string{"email", "username", "login", "slug", "sku", "name"}
	editColumns       = []string{"updated_at", `"updatedAt"`, "modified_at", "updated_on", "updated", "modified", "update_time"}
)

// editSample is how many of the oldest rows are looked at for edits.
const editSample = 1000

// BusinessSign says why the table looks like one of business data, whose old rows
// are still wanted; "" if it does not. Signs that rest on a column's name do not
// count for a table that is set up, or that the caller knows to be a feed.
func BusinessSign(ctx context.Context, conn *pgx.Conn, t *Table, knownFeed bool) (string, error) {
	signs := []func(context.Context, *pgx.Conn, *Table) (string, error){foreignKeySign}
	if !knownFeed && t.SetupID == 0 {
		signs = append(signs, naturalKeySign, editSign)
	}
	for _, look := range signs {
		switch sign, err := look(ctx, conn, t); {
		case err == nil:
			return sign, nil
		case !errors.Is(err, pgx.ErrNoRows):
			return "", fmt.Errorf("look at what %s holds: %w", t.Name, err)
		}
	}
	return "", nil
}

// Each sign returns pgx.ErrNoRows if it is absent.

func foreignKeySign(ctx context.Context, conn *pgx.Conn, t *Table) (string, error) {
	var from string
	err := conn.QueryRow(ctx, tableTree+`
		SELECT (pg_identify_object('pg_class'::regclass, conrelid, 0)).identity FROM pg_constraint
		WHERE contype = 'f' AND confrelid IN (SELECT oid FROM tree) ORDER BY conparentid, oid LIMIT 1`, t.OID).Scan(&from)
	return "a foreign key of " + from + " points at it", err
}

func naturalKeySign(ctx context.Context, conn *pgx.Conn, t *Table) (string, error) {
	var name string
	err := conn.QueryRow(ctx, `
		SELECT name FROM pg_index, unnest($2::text[]) name
		WHERE indrelid = $1 AND indisunique AND indnkeyatts = 1
		  AND pg_get_indexdef(indexrelid, 1, true) IN (name, 'lower(' || name || ')', 'lower(' || name || '::text)')
		ORDER BY indexrelid LIMIT 1`, t.OID, naturalKeyColumns).Scan(&name)
	return "it has one row for each " + name, err
}

// editSign lets an outbox pass, whose rows are marked as sent soon after their insert.
func editSign(ctx context.Context, conn *pgx.Conn, t *Table) (string, error) {
	times, err := readTimestampColumns(ctx, conn, t)
	if err != nil {
		return "", err
	}
	created, edited := times.firstOf(creationColumns), times.firstOf(editColumns)
	if created.Quoted == "" || edited.Quoted == "" {
		return "", pgx.ErrNoRows
	}
	err = conn.QueryRow(ctx, fmt.Sprintf(`
		SELECT FROM (SELECT t.%s > t.%s + interval '1 day' AS edited FROM %s t ORDER BY t.%s LIMIT $1) oldest
		HAVING count(*) FILTER (WHERE edited) * 2 > count(*)`, edited.Quoted, created.Quoted, t.Name, t.ID), editSample).Scan()
	return "by " + edited.Quoted + ", most of its oldest rows were edited over a day after they were made", err
}
