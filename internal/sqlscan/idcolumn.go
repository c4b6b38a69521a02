package sqlscan

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// idColumn recognises a table's id in expressions.
type idColumn struct {
	// name is zero if any column may be the id, and label if any qualifier may be the table's.
	name, label Name
}

var integerTypes = []string{"bigint", "int", "integer", "int8", "int4", "int2", "smallint"}

// is reports whether an expression is the id, perhaps cast to another integer type.
func (c idColumn) is(e terms) bool { return c.isColumn(uncast(e)) }

func (c idColumn) isColumn(e terms) bool {
	e = e.bare()
	return len(e) > 0 && e.path() == len(e) && (c.name == 0 || e.last().name() == c.name) &&
		(len(e) == 1 || c.label == 0 || e[len(e)-3].name() == c.label)
}

func uncast(e terms) terms {
	isInteger := func(t term) bool {
		return t.isName() && slices.ContainsFunc(integerTypes, func(name string) bool { return t.name() == NameOf([]byte(name)) })
	}
	switch e = e.bare(); {
	case e.at(len(e)-2).isOperator("::") && isInteger(e.last()):
		return e[:len(e)-2]
	case len(e) == 2 && e[0].is("cast") && len(e[1].inner) > 2 && isInteger(e[1].inner.last()):
		return e[1].inner[:len(e[1].inner)-2]
	}
	return e
}

func (c idColumn) occursIn(e terms) bool {
	return e.anywhere(func(ts terms) bool {
		for i := 0; i < len(ts); i++ {
			if n := ts[i:].path(); n > 0 {
				if c.isColumn(ts[i:i+n]) && !ts.at(i+n).isParentheses() {
					return true
				}
				i += n - 1
			}
		}
		return false
	})
}

// limitation is what a condition says of the id. A greater one decides an AND.
type limitation uint8

const (
	unlimited limitation = iota
	// pinned lists ids.
	pinned
	// loose has a lower bound, but not of the id alone or not for every row.
	loose
	// bounded has a lower bound. Ids that are listed beside it, as Axon's gaps are, may lie below.
	bounded
)

func (c idColumn) limitedBy(condition terms) limitation { return c.limits(condition, false) }

// limits judges a condition, or its opposite if negated.
func (c idColumn) limits(condition terms, negated bool) limitation {
	condition = condition.bare()
	parts, isChoice := condition.splitAt("or"), !negated
	if len(parts) == 1 {
		parts, isChoice = condition.splitAt("and"), negated
	}
	if len(parts) == 1 {
		for ; condition.at(0).is("not"); negated = !negated {
			condition = condition[1:]
		}
		if len(condition) == 1 && condition[0].isParentheses() && !condition[0].isSubquery() {
			return c.limits(condition, negated)
		}
		return c.limitsOne(condition, negated)
	}
	everyPart, most := true, unlimited
	for _, part := range parts {
		one := c.limits(part, negated)
		everyPart, most = everyPart && (one == pinned || one == bounded), max(most, one)
	}
	switch {
	case !isChoice || everyPart:
		return most
	case most >= loose:
		return loose
	}
	return unlimited
}

func (c idColumn) limitsOne(e terms, negated bool) limitation {
	left, operator, right := comparison(e)
	lesser, greater := right, left
	if operator.isOperator("<", "<=") != negated {
		lesser, greater = greater, lesser
	}
	switch {
	case operator.kind == end, operator.is("between") && negated:
	case operator.isOperator("=") || operator.is("in"):
		if c.is(left) && !negated {
			return pinned
		}
	case c.is(greater) && e.index("is", "not") < 0:
		return bounded
	case c.occursIn(greater) && !c.occursIn(lesser):
		return loose
	}
	for _, t := range e { // a bound inside CASE, a call, or (…) IS TRUE
		if t.isGroup && !t.isSubquery() && slices.ContainsFunc(t.inner.split(isSeparator), func(part terms) bool { return c.limits(part, negated) >= loose }) {
			return loose
		}
	}
	return unlimited
}

func isSeparator(t term) bool { return t.isSymbol(',') || t.isAny("when", "then", "else") }

// comparison cuts an expression at its operator, which is the zero term if there is none.
func comparison(e terms) (left terms, operator term, right terms) {
	for i, t := range e {
		next := i + 1
		if t.is("operator") && e.at(next).isParentheses() {
			t, next = e[next].inner.last(), next+1
		}
		if t.isOperator(">", ">=", "<", "<=", "=") || t.isAny("between", "in") {
			return e[:i], t, e[next:]
		}
	}
	return nil, term{}, nil
}

// isTrue reports whether a condition is absent, or is what query builders write for that: true, or 1 = 1.
func isTrue(condition terms) bool {
	return len(condition) == 0 || !slices.ContainsFunc(condition.bare().splitAt("and"), func(e terms) bool {
		e = e.bare()
		isTautology := len(e) == 3 && e[1].isOperator("=") && e[0].kind == word && !e[0].isName() && bytes.Equal(e[0].text, e[2].text)
		return !isTautology && (len(e) != 1 || !e[0].is("true"))
	})
}

// output is an item of a select list.
type output struct {
	value terms
	alias Name
}

func outputs(list terms) (all []output) {
	for _, item := range list.items() {
		switch n, before := len(item), item.at(len(item)-2); {
		case before.is("as"):
			all = append(all, output{item[:n-2], item.last().name()})
		case item.last().isName() && (before.isName() || before.isGroup):
			all = append(all, output{item[:n-1], item.last().name()})
		default:
			all = append(all, output{value: item})
		}
	}
	return all
}

func (o output) isStar() bool {
	return o.value.last().isOperator("*") && (len(o.value) == 1 || o.value.at(len(o.value)-2).isSymbol('.'))
}

// isAmong reports whether the server will describe one of the outputs as the id column itself.
func (c idColumn) isAmong(all []output) bool {
	return slices.ContainsFunc(all, func(o output) bool { return o.isStar() || c.isColumn(o.value) })
}

// maxIsAmong reports whether the outputs are a starting point. With a count or the like, they are a report.
func (c idColumn) maxIsAmong(all []output) bool {
	calls := func(matches func(function string, arguments terms) bool) bool {
		return slices.ContainsFunc(all, func(o output) bool {
			return o.value.anywhere(func(ts terms) bool {
				for i, t := range ts {
					var room spelling
					if t.isName() && ts.at(i+1).isParentheses() && matches(string(t.appendTo(room[:0])), ts[i+1].inner) {
						return true
					}
				}
				return false
			})
		})
	}
	isMax := func(function string, arguments terms) bool {
		if arguments.at(0).isAny("all", "distinct") {
			arguments = arguments[1:]
		}
		return function == "max" && c.is(arguments)
	}
	return calls(isMax) && !calls(func(function string, _ terms) bool {
		return function == "count" || function == "sum" || function == "avg" || strings.HasSuffix(function, "_agg")
	})
}

// direction is how rows are sorted by id.
type direction uint8

const (
	unsorted direction = iota
	ascending
	descending
)

func (c idColumn) sortedBy(order terms, all []output) direction {
	key := order.items()[0]
	if i := key.index("nulls"); i > 0 {
		key = key[:i]
	}
	found := ascending
	if key.last().is("desc") || key.last().isOperator(">") {
		found = descending
	}
	if i := key.index("asc", "desc", "using"); i > 0 {
		key = key[:i]
	}
	if key = key.bare(); len(key) == 1 { // a position or an alias comes before a column
		position, err := strconv.Atoi(string(key[0].text))
		for i, o := range all {
			if o.isStar() && err == nil {
				break
			}
			if key[0].kind == word && position == i+1 || key[0].isName() && o.alias == key[0].name() {
				key = o.value
				break
			}
		}
	}
	if !c.is(key) {
		return unsorted
	}
	return found
}
