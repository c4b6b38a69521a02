package sqlscan

import (
	"strings"
)

// Problem is why a statement that follows a table by id cannot be guarded.
type Problem string

// The problems.
const (
	Join              Problem = "join"
	Nested            Problem = "nested"
	NoID              Problem = "no_id"
	LimitWithoutOrder Problem = "limit_without_order"
	LooseBound        Problem = "loose_bound"
	Grouped           Problem = "grouped"
	FilteredStart     Problem = "filtered_start"
	SkipLocked        Problem = "skip_locked"
	TooLong           Problem = "too_long"
	SQLPrepare        Problem = "sql_prepare"
	// NotAlone is for the proxy to find: it lies in the statements before this one.
	NotAlone Problem = "not_alone"
)

var explanations = map[Problem]string{
	Join:              "its FROM has more than the table and an alias; read the events alone, and the rest in a subquery among the columns or a second statement",
	Nested:            "it reads the table through a subquery, WITH, UNION or TABLE; read it in a plain SELECT",
	NoID:              "the id is not among its columns; select the id column itself",
	LimitWithoutOrder: "it has LIMIT or OFFSET but does not sort by id, lowest first, so it can skip rows; add ORDER BY with the id",
	LooseBound:        "its bound on the id is inside OR or an expression; write id > value, and join other conditions with AND",
	Grouped:           "it groups rows, or has a window function or DISTINCT ON; read plain rows",
	FilteredStart:     "it asks for the newest row that meets a condition, and an older one would be a wrong answer; for a starting point, leave the condition out",
	SkipLocked:        "SKIP LOCKED passes over rows, which a bound on the id then loses; leave one of the two out",
	TooLong:           "it is longer than 1 MiB, or has more than 200 levels of parentheses; pass long lists as parameters",
	SQLPrepare:        "it is a starting point that PREPARE made; run it directly, or have the driver prepare it",
	NotAlone:          "an earlier statement in the same query may change which table it reads or what it sees; send it by itself",
}

// Explain gives the cause and the next step.
func (p Problem) Explain() string { return explanations[p] }

// maxRedacted is about how many bytes of a statement are shown.
const maxRedacted = 1_000

// Redacted returns the statement without its comments, and with ? for each value and each list of values.
func (q *Query) Redacted(options Options) string {
	r := termReader{lexer: options.lexer(q.text), text: q.text}
	var out strings.Builder
	last, pendingComma := term{}, false
	for t := r.term(); t.kind != end; last, t = t, r.term() {
		if out.Len() > maxRedacted {
			return strings.ToValidUTF8(out.String(), "\uFFFD") + " …"
		}
		isValue := t.isString() || t.kind == word && !t.isName() || t.isSymbol('$')
		afterValue := strings.HasSuffix(out.String(), "?")
		switch {
		case afterValue && (isValue || t.isSymbol('.') || t.isSymbol(',')):
			pendingComma = t.isSymbol(',')
			continue
		case pendingComma:
			out.WriteByte(',')
		}
		if pendingComma = false; out.Len() > 0 && t.from > last.to {
			out.WriteByte(' ')
		}
		if isValue {
			out.WriteByte('?')
		} else {
			out.Write(q.text[t.from:min(t.to, t.from+maxRedacted)])
		}
	}
	return strings.ToValidUTF8(out.String(), "\uFFFD")
}
