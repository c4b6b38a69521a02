package naming

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/sqlname"
)

// Schema is the tables whose rows a sink gets.
type Schema struct {
	// Tracked says that events are the changes of Tables. Otherwise they are the rows of its one table.
	Tracked bool
	Tables  []Table
}

// Table has the names of its columns as they are stored. Scope is empty if it has none.
type Table struct {
	Name, Scope string
	Key         []string
	Columns     []Column
}

// Column is a column that rows show.
type Column struct {
	Name string
	Kind Kind
}

// Kind is what matters of a column's type.
type Kind int

// The kinds. An Integer and a Text are written alike as text and in JSON.
const (
	Other Kind = iota
	Integer
	Text
	// JSON keeps its quotes, since "1" and 1 are different values.
	JSON
)

// Style is where names go.
type Style uint8

// The styles.
const (
	RedisKey Style = iota
	NATSSubject
)

// source is where a part's value comes from.
type source uint8

const (
	fromNowhere source = iota
	fromOp
	fromKey
	// fromScope is a column whose value a delete still has, as the event's scope.
	fromScope
	fromRow
)

// part is some text and then a value.
type part struct {
	before string
	source source
	column Column
	// index is the column's place in the key.
	index   int
	escaped *byteSet
}

// Names is a template that is bound to a schema. It never changes.
type Names struct {
	style   Style
	schema  Schema
	byTable map[string][]part
	// unreadable names a change whose row is null.
	unreadable []part
}

// Bind refuses a placeholder that a table does not have.
func (t Template) Bind(schema Schema, style Style) (*Names, error) {
	n := &Names{style: style, schema: schema, byTable: map[string][]part{}, unreadable: []part{{before: strings.Join(t.literals, nullText)}}}
	for _, table := range schema.Tables {
		var parts []part
		text := t.literals[0]
		for i, name := range t.placeholders {
			escaped := escapedBytes(style, "")
			if i+1 < len(t.placeholders) {
				escaped = escapedBytes(style, t.literals[i+1])
			}
			values, err := table.resolve(name, schema.Tracked)
			if err != nil {
				return nil, err
			}
			if len(values) == 0 {
				text = string(n.appendText([]byte(text), []byte(table.Name), escaped))
			}
			for j, value := range values {
				if j > 0 {
					text = ":"
				}
				value.before, value.escaped, text = text, escaped, ""
				parts = append(parts, value)
			}
			text += t.literals[i+1]
		}
		n.byTable[table.Name] = append(parts, part{before: text})
	}
	return n, nil
}

// resolve returns no part for the table's own name.
func (t Table) resolve(name string, tracked bool) (parts []part, err error) {
	columns := []string{name}
	switch own := t.find(name) >= 0; {
	case own && !tracked: // an event table's own columns come first
	case name == "table":
		return nil, nil
	case name == "op":
		return []part{{source: fromOp}}, nil
	case name == "key":
		columns = t.Key
	case name == "scope" && !own && t.Scope != "":
		columns = []string{t.Scope}
	}
	for _, name := range columns {
		i := t.find(name)
		if i < 0 {
			return nil, t.lacks(name)
		}
		p := part{source: fromRow, column: t.Columns[i], index: slices.Index(t.Key, t.Columns[i].Name)}
		if tracked && p.index >= 0 {
			p.source = fromKey
		} else if tracked && p.column.Name == t.Scope && (p.column.Kind == Integer || p.column.Kind == Text) {
			p.source = fromScope
		}
		parts = append(parts, p)
	}
	return parts, nil
}

// find takes a name exactly as it is stored, or else as in SQL.
func (t Table) find(name string) int {
	if i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == sqlname.Unquote(name) })
}

func (t Table) lacks(name string) error {
	names := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		names[i] = column.Name
	}
	return fmt.Errorf("%s has no column %s; write {table}, {key}, {op} or one of %.1000s, or leave the table out with the sink's tables",
		t.Name, name, strings.Join(names, ", "))
}

func (n *Names) anyPart(has func(part) bool) bool {
	return slices.ContainsFunc(n.schema.Tables, func(t Table) bool { return slices.ContainsFunc(n.byTable[t.Name], has) })
}

// Moves reports whether a tracked row's name can change while its key stays. No event says what it was before.
func (n *Names) Moves() bool {
	return n.schema.Tracked && n.anyPart(func(p part) bool { return p.source == fromRow })
}

// CheckOnePerRow refuses names under which a mirror could not find each row in one place of its own.
func (n *Names) CheckOnePerRow(t Template) error {
	switch {
	case n.anyPart(func(p part) bool { return p.source == fromOp }):
		return errors.New("with {op}, a row would have several keys; remove it")
	case len(n.schema.Tables) > 1 && !t.Names("table"):
		return errors.New("rows of different tables could share a key; add {table}, or name one table under the sink's tables")
	}
	for _, table := range n.schema.Tables {
		for i := range table.Key {
			if !slices.ContainsFunc(n.byTable[table.Name], func(p part) bool { return p.source == fromKey && p.index == i }) {
				return fmt.Errorf("two rows of %s could share a key; add {key}", table.Name)
			}
		}
	}
	return nil
}
