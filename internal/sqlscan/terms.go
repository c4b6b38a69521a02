package sqlscan

import (
	"bytes"
	"slices"
)

// maxNesting is how deep in parentheses a statement is read.
const maxNesting = 200

// term is a token, or a group: all that lies between a pair of parentheses or
// brackets, or from CASE to END. A group has its opening token.
type term struct {
	token
	// from and to are offsets in the text.
	from, to int
	isGroup  bool
	inner    terms
}

type terms []term

// termReader nests the tokens of one statement.
type termReader struct {
	lexer
	text    []byte
	tooDeep bool
	// open holds the terms of every unfinished group, so that each gets one slice of its exact size.
	open terms
}

func readTerms(text []byte, options Options) (all terms, ok bool) {
	r := termReader{lexer: options.lexer(text), text: text, open: make(terms, 0, min(len(text)/3, 64))}
	all = r.list(0, false)
	return all, !r.tooDeep
}

func (r *termReader) offset() int { return len(r.text) - len(r.rest) }

func (r *termReader) list(depth int, inCase bool) terms {
	first := len(r.open)
	for r.tooDeep = r.tooDeep || depth > maxNesting; !r.tooDeep; {
		t := r.term()
		isLabel := len(r.open) > first && (r.open.last().isSymbol('.') || r.open.last().is("as"))
		if t.kind == end || t.isSymbol(')') || t.isSymbol(']') || t.isSymbol(';') || inCase && t.is("end") && !isLabel {
			break
		}
		if isCase := t.is("case") && !isLabel; isCase || t.isSymbol('(') || t.isSymbol('[') {
			t.isGroup, t.inner = true, r.list(depth+1, isCase)
			t.to = r.offset()
		}
		if isLabel && t.kind == word { // any keyword may be a label
			t.kind, t.text = quoted, t.appendTo(make([]byte, 0, len(t.text)))
		}
		r.open = append(r.open, t)
	}
	if depth == 0 {
		return r.open
	}
	inner := slices.Clone(r.open[first:])
	r.open = r.open[:first]
	return inner
}

const operatorBytes = "+-*/<>=~!@#%^&|`?"

// term reads a token, and makes one of an operator or a cast that has several bytes.
func (r *termReader) term() term {
	r.skipSpace()
	from, rest := r.offset(), r.rest
	n := operatorLength(rest)
	if bytes.HasPrefix(rest, []byte("::")) {
		n = 2
	}
	var t token
	if n > 0 {
		t = r.take(symbol, n)
	} else {
		t = r.next()
	}
	return term{token: t, from: from, to: r.offset()}
}

// operatorLength follows PostgreSQL: >-1 is two operators, and a comment ends one.
func operatorLength(text []byte) (n int) {
	for n < len(text) && bytes.IndexByte([]byte(operatorBytes), text[n]) >= 0 &&
		!bytes.HasPrefix(text[n:], []byte("--")) && !bytes.HasPrefix(text[n:], []byte("/*")) {
		n++
	}
	if n > 1 && !bytes.ContainsAny(text[:n], "~!@#%^&|`?") {
		n = max(len(bytes.TrimRight(text[:n], "+-")), 1)
	}
	return n
}

func (t term) isOperator(spellings ...string) bool {
	return t.kind == symbol && slices.Contains(spellings, string(t.text))
}

func (t term) isAny(keywords ...string) bool { return slices.ContainsFunc(keywords, t.is) }

func (t term) isParentheses() bool { return t.isGroup && t.isSymbol('(') }

func (t term) isSubquery() bool {
	return t.isParentheses() && t.inner.at(0).isAny("select", "with", "values", "table")
}

// isName reports whether the term can name a column or a table.
func (t term) isName() bool {
	return t.kind == quoted || t.kind == word && !t.isGroup && (t.text[0] < '0' || t.text[0] > '9')
}

// at returns the zero term outside the list.
func (ts terms) at(i int) term {
	if i < 0 || i >= len(ts) {
		return term{}
	}
	return ts[i]
}

func (ts terms) last() term { return ts.at(len(ts) - 1) }

func (ts terms) index(keywords ...string) int {
	return slices.IndexFunc(ts, func(t term) bool { return t.isAny(keywords...) })
}

// bare strips the parentheses around a whole expression.
func (ts terms) bare() terms {
	for len(ts) == 1 && ts[0].isParentheses() && !ts[0].isSubquery() {
		ts = ts[0].inner
	}
	return ts
}

// split cuts at each separator. The AND of a BETWEEN is none.
func (ts terms) split(isSeparator func(term) bool) (parts []terms) {
	start, inBetween := 0, false
	for i, t := range ts {
		switch {
		case t.is("between"):
			inBetween = true
		case inBetween && t.is("and"):
			inBetween = false
		case isSeparator(t):
			parts, start = append(parts, ts[start:i]), i+1
		}
	}
	return append(parts, ts[start:])
}

func (ts terms) items() []terms { return ts.split(func(t term) bool { return t.isSymbol(',') }) }

func (ts terms) splitAt(keyword string) []terms {
	return ts.split(func(t term) bool { return t.is(keyword) })
}

// anywhere reports whether matches holds for the list or for a group in it, subqueries aside.
func (ts terms) anywhere(matches func(terms) bool) bool {
	return matches(ts) || slices.ContainsFunc(ts, func(t term) bool {
		return t.isGroup && !t.isSubquery() && t.inner.anywhere(matches)
	})
}

// path returns how many terms, from the first, make a name such as a or a.b.c.
func (ts terms) path() (n int) {
	if !ts.at(0).isName() {
		return 0
	}
	for n = 1; ts.at(n).isSymbol('.') && ts.at(n+1).isName(); {
		n += 2
	}
	return n
}
