package sqlscan

import (
	"slices"
	"strings"
)

// Mention is a table that a statement may read.
type Mention struct {
	Table Table
	// Name is the table's own, as the catalog has it. Written is as SQL would take it, with any schema.
	Name, Written string
}

// Mentions lists, once each, the names in a statement that are wanted and may be of a table
// that it reads. It allocates nothing if there is none. A name is valid during the call to wanted.
func Mentions(text []byte, options Options, wanted func(name []byte) bool, room []byte) (found []Mention) {
	l := options.lexer(text)
	var seen map[Table]bool
	inFrom, introduced := false, false
	for t := l.next(); t.kind != end; {
		if !introduced || !t.isIdentifier() || t.is("only") {
			inFrom = inFrom || t.is("from") || t.is("table")
			introduced = inFrom && (t.is("from") || t.is("table") || t.is("join") || t.is("only") || t.isSymbol(',') || t.isSymbol('('))
			t = l.next()
			continue
		}
		var schema token
		name := t
		for t = l.next(); t.isSymbol('.'); t = l.next() {
			schema, name = name, l.next()
		}
		introduced = false
		spelled := name.appendTo(slices.Grow(room[:0], maxIdentifier)[:0:maxIdentifier])
		if !name.isIdentifier() || !wanted(spelled) {
			continue
		}
		m := Mention{Table: Table{Name: NameOf(spelled)}, Name: string(spelled), Written: name.quoted()}
		if schema.kind != end {
			m.Table.Schema, m.Written = schema.name(), schema.quoted()+"."+m.Written
		}
		if seen == nil {
			seen = map[Table]bool{}
		}
		if !seen[m.Table] {
			seen[m.Table], found = true, append(found, m)
		}
	}
	return found
}

func (t token) quoted() string {
	var room spelling
	return Quote(string(t.appendTo(room[:0])))
}

// Quote writes a name as an identifier.
func Quote(name string) string {
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}
