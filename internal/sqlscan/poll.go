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

// Query is a statement that reads. It is not safe for concurrent use.
type Query struct {
	text  []byte
	terms terms
	// unread says that the text is cut short or nested too deeply.
	unread  bool
	wrapper wrapper
	// whole is nil unless the statement is one SELECT.
	whole *block
	// survey is made when first needed.
	survey *survey
}

// wrapper is what a SELECT is a part of.
type wrapper uint8

const (
	unwrapped wrapper = iota
	streamed          // DECLARE or COPY
	prepared
)

// starFrom is what TABLE stands for, after SELECT.
var starFrom = terms{{token: token{symbol, []byte("*")}}, {token: token{word, []byte("from")}}}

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
	if q.terms.at(0).is("select") && len(branches(q.terms)) == 1 {
		q.whole = readBlock(q.terms[1:])
	} else if q.terms.at(0).is("table") && len(branches(q.terms)) == 1 {
		q.whole = readBlock(slices.Concat(starFrom, q.terms[1:]))
	}
	return q
}

// Reads says how the statement reads a table whose id column has this name. If the name
// is zero, any column may be the id.
func (q *Query) Reads(table Table, id Name) Reading {
	if q.unread {
		return unguardable(TooLong)
	}
	if b := q.whole; b != nil && len(b.sources) == 1 && b.sources[0].table() == table && b.readsOnly(b.sources[0]) {
		return q.wrap(b, b.reads(idColumn{id, b.sources[0].label}))
	}
	return q.search(table, id)
}

func unguardable(problem Problem) Reading { return Reading{Shape: Unguardable, Problem: problem} }

func (q *Query) wrap(b *block, r Reading) Reading {
	switch {
	case q.wrapper == prepared && r.Shape == Opaque:
		return unguardable(SQLPrepare)
	case q.wrapper == streamed && r.Shape == Poll && isTrue(b.where) && b.order == nil:
		return Reading{} // an export, such as pg_dump's
	case q.wrapper == streamed && r.Shape == Poll:
		r.Shape = Opaque
	}
	if r.Shape == Opaque && q.terms[0].is("table") { // which takes no WHERE
		r.Shape, r.Problem = Unguardable, Nested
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
	case !isTrue(b.where) && limited != bounded:
		r.Shape, r.Problem = Unguardable, FilteredStart
	default:
		r.Shape = Opaque
	}
	return r
}

func (b *block) readsRows(id idColumn, all []output, limited limitation, sorted direction) Reading {
	isFirst := isTrue(b.where) && (sorted == ascending || b.order == nil && b.limit == nil && !b.offset)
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

// Bounded returns the text of an Opaque statement that reads no id above the frontier.
func (q *Query) Bounded(r Reading, id string, frontier int64) []byte {
	bound := Quote(id) + " <= " + strconv.FormatInt(frontier, 10) + " "
	before, condition, after := q.text[:r.conditionFrom], q.text[r.conditionFrom:r.conditionTo], q.text[r.conditionTo:]
	if len(condition) == 0 {
		return slices.Concat(before, []byte(" WHERE "+bound), after)
	}
	return slices.Concat(before, []byte("("), condition, []byte(") AND "+bound), after)
}
