package store

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gapless-feed/gapless/internal/filter"
)

// stampColumns are the two expressions, over the row t, that make an event's filter.Stamp.
type stampColumns struct {
	// table is never NULL. scope is = and the scope, or * for a row that every scope gets, or else -.
	table, scope string
}

func scopeMark(column string) string { return fmt.Sprintf(`coalesce('=' || t.%s::text, '-')`, column) }

var changeStamp = stampColumns{table: `t."table"`, scope: `CASE WHEN t.shared THEN '*' ELSE ` + scopeMark("scope") + ` END`}

// changeKey makes pack=true keep the latest change of each row.
const changeKey columnList = `t."table", t.key`

func (s stampColumns) list() string {
	return cmp.Or(s.table, "NULL") + "::text, " + cmp.Or(s.scope, "NULL") + "::text"
}

// stampOf reads the values of stampColumns.
func stampOf(table, scope []byte) filter.Stamp {
	switch {
	case len(scope) == 0:
		return filter.Stamp{}
	case scope[0] == '=':
		return filter.Scoped(string(table), string(scope[1:]))
	case scope[0] == '*':
		return filter.Shared(string(table))
	}
	return filter.Unscoped(string(table))
}

// CheckFilter says why the table's events cannot be filtered so, if they cannot.
func (t *Table) CheckFilter(f *filter.Filter) error {
	if len(t.Tracked) == 0 && f.Tables() != nil {
		return errors.New("only the feed of gapless track has tables to choose from; leave out table")
	}
	for _, name := range f.Tables() {
		if _, found := slices.BinarySearchFunc(t.Tracked, name, func(one TrackedTable, name string) int { return cmp.Compare(one.Name, name) }); !found {
			return fmt.Errorf("the feed has no table `%.100s`; track it, or write one of these exactly, quotes and all: %.2000s", name, t.trackedNames())
		}
	}
	scoped := slices.ContainsFunc(t.Tracked, func(one TrackedTable) bool { return one.Scope != "" || one.Table == "" })
	if f.Scopes() != nil && (t.sql.shape.stamp == stampColumns{} || len(t.Tracked) > 0 && !scoped) {
		return errors.New("the feed has no scopes; give it a column for them, with gapless track --scope or as the feed's scope, or use a token and a request with none")
	}
	return nil
}

func (t *Table) trackedNames() string {
	names := make([]string, len(t.Tracked))
	for i, one := range t.Tracked {
		names[i] = "`" + one.Name + "`"
	}
	return strings.Join(names, ", ")
}

var canonicalUUID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// inScopes returns the condition that a column of t, as text, is one of scopes, and the value of
// its $1. For the usual types it can use an index, so that a scope costs only its own rows.
func inScopes(col column, scopes []string) (condition string, argument []string) {
	asText := fmt.Sprintf(`t.%s::text COLLATE "C" = ANY ($1::text[])`, col.Quoted)
	only := func(valid func(string) bool) []string {
		return slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool { return !valid(scope) })
	}
	switch {
	case col.Integer:
		return fmt.Sprintf(`t.%s = ANY ($1::text[]::int8[])`, col.Quoted), only(func(scope string) bool {
			number, err := strconv.ParseInt(scope, 10, 64)
			return err == nil && strconv.FormatInt(number, 10) == scope
		})
	case col.Type == "uuid":
		return fmt.Sprintf(`t.%s = ANY ($1::text[]::uuid[])`, col.Quoted), only(canonicalUUID.MatchString)
	}
	return fmt.Sprintf(`t.%s::text = ANY ($1::text[]) AND %s`, col.Quoted, asText), scopes
}
