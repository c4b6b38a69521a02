package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/sqlname"
)

// FindRole returns a role's quoted name, or "" for none. The name is written as in SQL, or exactly as stored.
func FindRole(ctx context.Context, conn *pgx.Conn, name string) (quoted string, err error) {
	if name == "" {
		return "", nil
	}
	err = conn.QueryRow(ctx, `SELECT quote_ident(rolname) FROM pg_roles WHERE rolname::text IN ($1, $2) ORDER BY rolname::text <> $1 LIMIT 1`,
		sqlname.Unquote(name), name).Scan(&quoted)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", refuse("create it first, with CREATE ROLE and LOGIN, or correct --reader", "there is no role %s", name)
	}
	return quoted, err
}

// GrantsTo returns the statements that let a sidecar's role serve the feed, its snapshot and its consumers, and prune it if it retains.
func (t *Table) GrantsTo(ctx context.Context, conn *pgx.Conn, role string, source Source, retains bool) (string, error) {
	state, err := t.StateTables(ctx, conn, source, nil)
	if err != nil {
		return "", err
	}
	relations := []string{t.Name, t.Sequence.Name}
	for _, table := range state {
		relations = append(relations, table.quoted)
	}
	schemas := make([]string, len(relations))
	for i, name := range relations {
		schemas[i], _, _ = sqlname.CutLast(name)
	}
	list := func(names []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
	}
	grants := fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;\nGRANT SELECT ON %s TO %[2]s;\n", list(schemas), role, list(relations))
	grants += consumerGrant(role) + ";\n"
	if retains {
		grants += fmt.Sprintf("GRANT DELETE ON %s TO %s;\n", t.Name, role)
	}
	return grants, nil
}
