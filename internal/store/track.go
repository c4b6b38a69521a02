package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/sqlname"
)

const (
	// DefaultChangeTable is in the schema gapless.
	DefaultChangeTable = "changes"
	// MaxTracked bounds the tables of one change table. A snapshot locks them all, and the
	// server's lock table has 6,400 places by default.
	MaxTracked = 1_000
	// maxNameBytes is where PostgreSQL cuts a name short.
	maxNameBytes = 63
)

// Tracking is what a user asks of gapless track. Names are written as in SQL.
type Tracking struct {
	Tables []string
	// Into is the change table, with or without its schema.
	Into  string
	Scope string
	// Exclude lists TABLE.COLUMN.
	Exclude []string
	// Reader is a role; "" for none.
	Reader string
	// LockTimeout of zero means DefaultLockTimeout.
	LockTimeout time.Duration
}

// ChangeTable returns the full, quoted name of the change table.
func (t Tracking) ChangeTable() string {
	name := t.changeTableName()
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" || unicode.IsDigit(rune(name[0])) {
		name = pgx.Identifier{name}.Sanitize()
	}
	return "gapless." + name
}

func (t Tracking) changeTableName() string {
	_, name, _ := sqlname.CutLast(t.Into)
	return sqlname.Unquote(name)
}

// Check refuses names that are wrong whatever the database holds.
func (t Tracking) Check() error {
	if name := t.changeTableName(); name == "" || len(name) > maxNameBytes || sqlname.IsPattern(t.Into) || sqlname.IsQualified(t.Into) && !IsChangeTable(t.Into) {
		return fmt.Errorf("--into names a table in the schema gapless, in up to %d bytes, such as %s", maxNameBytes, DefaultChangeTable)
	}
	if len(t.Tables) > MaxTracked {
		return fmt.Errorf("a change table takes at most %d tables; divide them among several, with --into", MaxTracked)
	}
	for _, exclusion := range t.Exclude {
		if !sqlname.IsQualified(exclusion) {
			return fmt.Errorf("--exclude takes TABLE.COLUMN, such as users.password_hash, not %q", exclusion)
		}
	}
	if !utf8.ValidString(strings.Join(slices.Concat(t.Tables, t.Exclude, []string{t.Into, t.Scope, t.Reader}), " ")) {
		return errors.New("a name is not text; write it in UTF-8")
	}
	return nil
}

// wish is one table of gapless.track's wishes.
type wish struct {
	Label    string   `json:"label"`
	Target   string   `json:"target"`
	Excluded []string `json:"excluded"`

	oid     uint32
	columns columns
}

// Script checks the request against the database, which it does not change, and returns the
// SQL that carries it out. The error is ErrNoTable, a *RefusalError, or the database's.
func (t Tracking) Script(ctx context.Context, conn *pgx.Conn) (Script, error) {
	wishes, err := findWishes(ctx, conn, t.Tables)
	if err != nil {
		return "", err
	}
	for _, exclusion := range t.Exclude {
		if err := exclude(ctx, conn, wishes, exclusion); err != nil {
			return "", err
		}
	}
	scope, err := findScope(wishes, t.Scope)
	if err != nil {
		return "", err
	}
	for _, w := range wishes {
		if err := w.check(ctx, conn, scope); err != nil {
			return "", err
		}
	}
	reader, err := FindRole(ctx, conn, t.Reader)
	return t.installation(wishes, scope, reader), err
}

func findWishes(ctx context.Context, conn *pgx.Conn, names []string) (wishes []*wish, _ error) {
	for _, name := range names {
		found, err := findRelation(ctx, conn, name)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(wishes, func(w *wish) bool { return w.oid == found.oid }); i >= 0 {
			if wishes[i].Label == name {
				continue
			}
			return nil, refuse("give it once", "%s and %s are the same table", wishes[i].Label, name)
		}
		cols, err := readColumns(ctx, conn, found)
		if err != nil {
			return nil, err
		}
		wishes = append(wishes, &wish{Label: name, Target: found.name, Excluded: []string{}, oid: found.oid, columns: cols})
	}
	return wishes, nil
}

func exclude(ctx context.Context, conn *pgx.Conn, wishes []*wish, exclusion string) error {
	table, name, _ := sqlname.CutLast(exclusion)
	found, err := findRelation(ctx, conn, table)
	if err != nil && !errors.Is(err, ErrNoTable) {
		return err
	}
	i := slices.IndexFunc(wishes, func(w *wish) bool { return w.oid == found.oid })
	if i < 0 {
		return refuse("name that table too, or correct --exclude", "%s is excluded, but %s is not one of the tables to track", exclusion, table)
	}
	col, err := wishes[i].columns.named("", name)
	if err != nil {
		return refuse("exclude one of "+strings.Join(namesOf(wishes[i].columns.all), ", "), "%s has no column %s", found.name, name)
	}
	wishes[i].Excluded = append(wishes[i].Excluded, col.Name)
	return nil
}

// findScope returns the column's name as it is stored, or "" if none is asked for.
func findScope(wishes []*wish, name string) (string, error) {
	var spellings, all []string
	for _, w := range wishes {
		if col, err := w.columns.named("", name); err == nil && !slices.Contains(spellings, col.Name) {
			spellings = append(spellings, col.Name)
		}
		all = append(all, namesOf(w.columns.all)...)
	}
	switch slices.Sort(all); {
	case name == "":
		return "", nil
	case len(spellings) == 0:
		const shown = 40
		all = slices.Compact(all)
		return "", refuse("set --scope to a column that one has, such as "+strings.Join(all[:min(len(all), shown)], ", "), "none of the tables has a column %s", name)
	case len(spellings) > 1:
		return "", refuse("track those tables one command at a time, each with its own --scope", "the tables spell the scope column as both %q and %q", spellings[0], spellings[1])
	}
	return spellings[0], nil
}

// check runs the query that the script will, so that --print refuses what the script would.
func (w *wish) check(ctx context.Context, conn *pgx.Conn, scope string) error {
	var problem, fix *string
	err := conn.QueryRow(ctx, `
		SELECT problem, fix FROM (
			SELECT $1::oid::regclass, jsonb_build_object('oid', $1::oid, 'scope', jsonb_build_object('name', $2::text),
				'excluded', ARRAY(SELECT jsonb_build_object('name', name) FROM unnest($3::text[]) name))
		) arguments (target, chosen), LATERAL (`+layoutSQL+`) layout (keys, equals, scope, shown, hidden, problem, fix)`, w.oid, scope, w.Excluded).Scan(&problem, &fix)
	switch {
	case err != nil:
		return fmt.Errorf("read the layout of %s: %w", w.Target, err)
	case problem != nil:
		return refuse(*fix, "%s", *problem)
	}
	return nil
}

// RemovalScript returns the SQL that stops tracking the tables, which may have been dropped or renamed.
func (t Tracking) RemovalScript(ctx context.Context, conn *pgx.Conn) (Script, error) {
	tables := []string{}
	for _, name := range t.Tables {
		switch found, err := findRelation(ctx, conn, name); {
		case err == nil:
			tables = append(tables, found.name)
		case !errors.Is(err, ErrNoTable):
			return "", err
		}
	}
	return t.removal(tables), nil
}
