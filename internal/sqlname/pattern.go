// Package sqlname reads the names of tables as SQL writes them, and patterns of such names.
package sqlname

import (
	"errors"
	"regexp"
	"strings"
)

// Pattern is a table's name in which each * outside double quotes stands for any
// text within the schema's name or the table's.
type Pattern struct{ schema, table glob }

// glob is the literal pieces of one name, with a * between each two. It is nil
// for a schema that was left out.
type glob []string

// IsPattern reports whether text has a * outside double quotes.
func IsPattern(text string) bool { return hasUnquoted(text, '*') }

// IsQualified reports whether a name says which schema it is in.
func IsQualified(name string) bool { return hasUnquoted(name, '.') }

// CutLast splits a name at its last dot outside double quotes.
func CutLast(name string) (before, last string, found bool) {
	if i := lastUnquoted(name, '.'); i >= 0 {
		return name[:i], name[i+1:], true
	}
	return "", name, false
}

// Unquote returns the name that one identifier stands for.
func Unquote(identifier string) string {
	return strings.Join(parseGlob(strings.TrimSpace(identifier)), "*")
}

func hasUnquoted(text string, wanted rune) bool { return lastUnquoted(text, wanted) >= 0 }

func lastUnquoted(text string, wanted rune) int {
	last, quoted := -1, false
	for i, r := range text {
		if quoted = quoted != (r == '"'); r == wanted && !quoted {
			last = i
		}
	}
	return last
}

const part = `((?:"(?:[^"]|"")+"|[^".\s])+)`

var (
	qualified = regexp.MustCompile(`^(?:` + part + `\s*\.\s*)?` + part + `$`)
	piece     = regexp.MustCompile(`"(?:[^"]|"")+"|\*|[^"*]+`)
)

// ParsePattern reads table or schema.table. Text with no * matches one name.
func ParsePattern(text string) (Pattern, error) {
	parts := qualified.FindStringSubmatch(text)
	if parts == nil {
		return Pattern{}, errors.New(`write table or schema.table as SQL would, with * for any text, such as tenant_*.events or "Tenant"*.events`)
	}
	return Pattern{parseGlob(parts[1]), parseGlob(parts[2])}, nil
}

func parseGlob(text string) glob {
	if text == "" {
		return nil
	}
	pieces := glob{""}
	for _, one := range piece.FindAllString(text, -1) {
		switch last := &pieces[len(pieces)-1]; one[0] {
		case '*':
			pieces = append(pieces, "")
		case '"':
			*last += strings.ReplaceAll(one[1:len(one)-1], `""`, `"`)
		default:
			*last += strings.Map(fold, one)
		}
	}
	return pieces
}

// fold changes only ASCII letters, as PostgreSQL does in a UTF-8 database.
func fold(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}

// Like returns the pattern's two parts for SQL's LIKE. The schema is "" if none was given.
func (p Pattern) Like() (schema, table string) { return p.schema.like(), p.table.like() }

var likeEscaper = strings.NewReplacer(`\`, `\\`, `_`, `\_`, `%`, `\%`)

func (g glob) like() string {
	escaped := make([]string, len(g))
	for i, literal := range g {
		escaped[i] = likeEscaper.Replace(literal)
	}
	return strings.Join(escaped, "%")
}

// Matches reports whether the pattern covers a name written as SQL would. A pattern
// with no schema looks only at the table; one with a schema needs the name to have one.
func (p Pattern) Matches(name string) bool {
	named, err := ParsePattern(name)
	if err != nil || p.schema != nil && (named.schema == nil || !p.schema.matches(strings.Join(named.schema, "*"))) {
		return false
	}
	return p.table.matches(strings.Join(named.table, "*"))
}

// MatchesTable reports whether the pattern covers a table of this name, unquoted, in some schema.
func (p Pattern) MatchesTable(name string) bool { return p.table.matches(name) }

func (g glob) matches(name string) bool {
	if len(g) < 2 {
		return len(g) == 1 && name == g[0]
	}
	rest, found := strings.CutPrefix(name, g[0])
	for _, literal := range g[1 : len(g)-1] {
		if found {
			_, rest, found = strings.Cut(rest, literal)
		}
	}
	return found && strings.HasSuffix(rest, g[len(g)-1])
}
