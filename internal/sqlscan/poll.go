package sqlscan

import (
	"bytes"
	"slices"
	"strconv"
)

// Shape is how a statement reads a table by its id.
type Shape uint8

// The shapes.
const (
	// NoPoll does not follow the table by id.
	NoPoll Shape = iota
	// Poll returns rows with their ids, so those above a frontier can be taken out of its reply.
	Poll
	// Opaque is a starting point, a cursor or a COPY. Its reply does not show which rows
	// it was made from, so it needs the frontier in its text; see Bounded.
	Opaque
	// Unguardable follows the table by id, but no frontier would make it right.
	Unguardable
)

// Reading is how a statement reads one table.
type Reading struct {
	Shape Shape
	// Problem says why it is Unguardable.
	Problem Problem
	// Ascending says that a Poll's rows come lowest id first, and Unbroken that it also has no condition but its bound.
	Ascending, Unbroken bool
	// LimitParameter, unless zero, is the number of a parameter. If its value is not 1,
	// the statement is no starting point but Otherwise.
	LimitParameter int
	Otherwise      Shape

	// The WHERE clause lies between these offsets. They are equal if there is none.
	conditionFrom, conditionTo int
}

// Query is a statement that reads.
type Query struct {
	text  []byte
	terms terms
	// unread says that the text is cut short or nested too deeply.
	unread  bool
	wrapper wrapper
}

// wrapper is what a SELECT is a part of.
type wrapper uint8

const (
	unwrapped wrapper = iota
	streamed          // DECLARE or COPY
	prepared
)

// ReadQuery reads one statement. The text must not change while the Query is in use.
func ReadQuery(text []byte, options Options) *Query {
	all, whole := readTerms(text, options)
	q := &Query{text: text, terms: all, unread: options.Cut || !whole}
	switch first := all.at(0); {
	case first.is("declare"):
		q.terms, q.wrapper = all[all.index("for")+1:], streamed
	case first.is("copy"):
		q.terms, q.wrapper = all.at(1).inner, streamed
	case first.is("prepare"):
		q.terms, q.wrapper = all[all.index("as")+1:], prepared
		if len(q.terms) > 0 && q.terms[0].kind == quoted { // it was taken for a label
			q.terms[0].kind = word
		}
	}
	for len(q.terms) == 1 && q.terms[0].isParentheses() {
		q.terms = q.terms[0].inner
	}
	return q
}

// Mention is a table that a statement may read.
type Mention struct {
	Table Table
	// Name is the table's own, as the catalog has it. Written is as SQL would take it, with any schema.
	Name, Written string
}

// Mentions lists, once each, the names in a statement that are wanted and may be of a table
// that it reads. It allocates nothing if there is none. A name is valid during the call to wanted.
func Mentions(text []byte, options Options, wanted func(name []byte) bool, room []byte) (found []Mention) {
	l := lexer{rest: text, backslashes: options.Backslashes}
	inFrom, introduced := false, false
	for t := l.next(); t.kind != end; {
		if !introduced || !t.isIdentifier() || t.is("only") {
			inFrom = inFrom || t.is("from")
			introduced = inFrom && (t.is("from") || t.is("join") || t.is("only") || t.isSymbol(',') || t.isSymbol('('))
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
		if !slices.Contains(found, m) {
			found = append(found, m)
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
	return `"` + string(bytes.ReplaceAll([]byte(name), []byte(`"`), []byte(`""`))) + `"`
}

// Reads says how the statement reads a table whose id column has this name. If the name
// is zero, any column may be the id.
func (q *Query) Reads(table Table, id Name) Reading {
	if q.unread {
		return unguardable(TooLong)
	}
	if q.terms.at(0).is("select") && len(branches(q.terms)) == 1 {
		b := readBlock(q.terms[1:])
		if all := sources(b.from); len(all) == 1 && all[0].table() == table && b.readsOnly(all[0]) {
			return q.wrap(&b, b.reads(idColumn{id, all[0].label}))
		}
	}
	return q.search(table, id)
}

func unguardable(problem Problem) Reading { return Reading{Shape: Unguardable, Problem: problem} }

func (q *Query) wrap(b *block, r Reading) Reading {
	switch {
	case q.wrapper == prepared && r.Shape == Opaque:
		return unguardable(SQLPrepare)
	case q.wrapper == streamed && r.Shape == Poll && b.where == nil && b.order == nil:
		return Reading{} // an export, such as pg_dump's
	case q.wrapper == streamed && r.Shape == Poll:
		r.Shape = Opaque
	}
	if r.conditionFrom, r.conditionTo = b.from.last().to, b.from.last().to; len(b.where) > 0 {
		r.conditionFrom, r.conditionTo = b.where[0].from, b.where.last().to
	}
	return r
}

// reads judges a block that reads one table.
func (b *block) reads(id idColumn) Reading {
	all, limited := outputs(b.list), id.limitedBy(b.where)
	sorted := id.sortedBy(b.order, all)
	r := b.readsRows(id, all, limited, sorted)
	isTop := id.maxIsAmong(all)
	if count := uncast(b.limit); !isTop && sorted == descending && b.limit != nil && !b.offset && len(count) <= 1 {
		text := count.at(0).text
		number, _ := strconv.Atoi(string(bytes.TrimPrefix(text, []byte("$"))))
		isParameter := count.at(0).kind == symbol
		if isTop = len(count) == 0 || number == 1 || isParameter; isTop && isParameter {
			r.LimitParameter, r.Otherwise = number, r.Shape
		}
	}
	switch {
	case b.into, isTop && limited == pinned:
		return Reading{}
	case !isTop:
	case b.grouped && limited < loose:
		return Reading{}
	case b.grouped:
		return unguardable(Grouped)
	case b.skipsLocked:
		return unguardable(SkipLocked)
	case b.where != nil && limited != bounded:
		r.Shape, r.Problem = Unguardable, FilteredStart
	default:
		r.Shape = Opaque
	}
	return r
}

func (b *block) readsRows(id idColumn, all []output, limited limitation, sorted direction) Reading {
	isFirst := b.where == nil && (sorted == ascending || b.order == nil && b.limit == nil && !b.offset)
	switch {
	case limited == loose:
		return unguardable(LooseBound)
	case limited != bounded && (!isFirst || b.grouped || !id.isAmong(all)):
		return Reading{}
	case b.grouped:
		return unguardable(Grouped)
	case b.skipsLocked:
		return unguardable(SkipLocked)
	case !id.isAmong(all):
		return unguardable(NoID)
	case (b.limit != nil || b.offset) && sorted != ascending:
		return unguardable(LimitWithoutOrder)
	}
	return Reading{Shape: Poll, Ascending: sorted == ascending, Unbroken: sorted == ascending && !b.offset && b.where.bare().index("and", "or") < 0}
}

// search looks for a bound on the id in a statement that is more than one SELECT of the table.
func (q *Query) search(table Table, id Name) (r Reading) {
	var blocks []block
	eachBlock(q.terms, func(b block) { blocks = append(blocks, b) })
	for i, b := range blocks {
		all := sources(b.from)
		for _, s := range all {
			column := idColumn{id, s.label}
			switch {
			case s.table() != table:
			case b.bounds(column) && len(all) > 1, b.bounds(column) && i == 0 && !b.readsOnly(s):
				return unguardable(Join)
			case b.bounds(column), blocks[0].from == nil && b.where == nil && column.maxIsAmong(outputs(b.list)):
				r = unguardable(Nested)
			case b.where == nil && slices.ContainsFunc(blocks, func(outer block) bool { return outer.boundsSubquery(id, blocks) }):
				r = unguardable(Nested)
			}
		}
	}
	return r
}

func (b *block) bounds(id idColumn) bool {
	for _, join := range b.from.split(func(t term) bool { return t.is("join") }) {
		if on := join.index("on"); on >= 0 && id.limitedBy(join[on+1:]) >= loose {
			return true
		}
	}
	return id.limitedBy(b.where) >= loose
}

// boundsSubquery reports whether the block has a bound on a column of that name, and reads from another block.
func (b *block) boundsSubquery(id Name, all []block) bool {
	return len(all) > 1 && b.from.at(0).isSubquery() && b.bounds(idColumn{name: id})
}

// Bounded returns the text of an Opaque statement that reads no id above the frontier.
func (q *Query) Bounded(r Reading, id string, frontier int64) []byte {
	bound := Quote(id) + " <= " + strconv.FormatInt(frontier, 10) + " "
	before, condition, after := q.text[:r.conditionFrom], q.text[r.conditionFrom:r.conditionTo], q.text[r.conditionTo:]
	if len(condition) == 0 {
		return slices.Concat(before, []byte(" WHERE "+bound), after)
	}
	return slices.Concat(before, []byte("("), condition, []byte(") AND "+bound), after)
}
