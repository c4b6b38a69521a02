package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/filter"
)

// StateTable is a table or view that /snapshot streams.
type StateTable struct {
	// Name is as the user wrote it.
	Name   string
	oid    uint32
	quoted string
	kind   relationKind

	// shown are the columns to stream, quoted; nil for all. key is empty unless it is tracked.
	shown, key []string
	// where is a condition on its row t that takes args; "" for every row.
	where string
	args  []any
}

// from is a FROM clause that calls the rows to stream t.
func (s StateTable) from() string {
	return fmt.Sprintf("FROM (SELECT %s FROM %s t WHERE %s) t", cmp.Or(strings.Join(s.shown, ", "), "*"), s.quoted, cmp.Or(s.where, "true"))
}

// keyJSON is an expression for the key of the row t; NULL if it has none.
func (s StateTable) keyJSON() string {
	if len(s.key) == 0 {
		return columnList("").json()
	}
	return columnList("t." + strings.Join(s.key, ", t.")).json()
}

func (s StateTable) lockable() bool {
	return s.kind == kindTable || s.kind == kindPartitioned || s.kind == kindView
}

// FindStateTables resolves names. The error is ErrNoTable, a *Refusal, or the database's.
func FindStateTables(ctx context.Context, conn *pgx.Conn, names []string) ([]StateTable, error) {
	tables := make([]StateTable, len(names))
	for i, name := range names {
		found, err := findRelation(ctx, conn, name)
		if err != nil {
			return nil, err
		}
		if err := found.checkAccess(); err != nil {
			return nil, err
		}
		tables[i] = StateTable{Name: name, oid: found.oid, quoted: found.name, kind: found.kind}
	}
	return tables, nil
}

// StateTables returns what a snapshot of the feed streams under a filter that has passed
// CheckFilter. Errors are as in FindStateTables.
func (t *Table) StateTables(ctx context.Context, conn *pgx.Conn, source Source, wanted *filter.Filter) ([]StateTable, error) {
	names := source.Snapshot
	tracked := slices.DeleteFunc(slices.Clone(t.Tracked), func(one TrackedTable) bool { return one.Table == "" || !wanted.PassesTable(one.Name) })
	if len(t.Tracked) > 0 {
		names = make([]string, len(tracked))
		for i, one := range tracked {
			names[i] = one.Table
		}
	} else if len(names) == 0 {
		names = []string{source.Table}
	}
	tables, err := FindStateTables(ctx, conn, names)
	for i := 0; i < len(tables) && err == nil; i++ {
		table, scope := &tables[i], source.Scope
		if len(tracked) > 0 {
			table.Name, table.shown, scope = tracked[i].Name, tracked[i].shown, tracked[i].Scope
			table.key = tracked[i].Key
		}
		if scope != "" && wanted.Scopes() != nil {
			err = table.keepScopes(ctx, conn, scope, wanted.Scopes())
		}
	}
	return tables, err
}

// TrackedNames lists the tracked tables that a filter passes, even those that have been dropped.
func (t *Table) TrackedNames(wanted *filter.Filter) (names []string) {
	for _, one := range t.Tracked {
		if wanted.PassesTable(one.Name) {
			names = append(names, one.Name)
		}
	}
	return names
}

// keepScopes leaves a table whole if it has no such column.
func (s *StateTable) keepScopes(ctx context.Context, conn *pgx.Conn, name string, scopes []string) error {
	cols, err := readColumns(ctx, conn, foundRelation{oid: s.oid, name: s.quoted, kind: s.kind})
	if err != nil {
		return err
	}
	switch col, missing := cols.named("scope", name); {
	case missing == nil:
		s.where, scopes = inScopes(col, scopes)
		s.args = []any{scopes}
	case len(s.key) > 0: // it has been altered since it was inspected
		return missing
	}
	return nil
}
