package sqlscan

import (
	"slices"
	"strconv"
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

func (c idColumn) limitedBy(condition terms) limitation {
	condition = condition.bare()
	if branches := condition.splitAt("or"); len(branches) > 1 {
		least, most := bounded, unlimited
		for _, branch := range branches {
			one := c.limitedBy(branch)
			if least, most = min(least, one), max(most, one); one == loose {
				least = unlimited
			}
		}
		switch {
		case least >= pinned:
			return most
		case most >= loose:
			return loose
		}
		return unlimited
	}
	parts := condition.splitAt("and")
	if len(parts) == 1 {
		return c.limitedByOne(condition)
	}
	most := unlimited
	for _, part := range parts {
		most = max(most, c.limitedBy(part))
	}
	return most
}

func (c idColumn) limitedByOne(e terms) limitation {
	i := slices.IndexFunc(e, func(t term) bool { return t.isOperator(">", ">=", "<", "<=", "=") || t.isAny("between", "in") })
	if i < 0 {
		return unlimited
	}
	lesser, operator, greater := e[i+1:], e[i], e[:i]
	if operator.isOperator("<", "<=") {
		lesser, greater = greater, lesser
	}
	switch {
	case operator.isOperator("=") || operator.is("in"):
		if c.is(greater) {
			return pinned
		}
	case c.is(greater) && e.index("is", "not") < 0:
		return bounded
	case c.occursIn(greater) && !c.occursIn(lesser), e.at(0).is("not") && c.occursIn(lesser):
		return loose
	}
	return unlimited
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

func (c idColumn) maxIsAmong(all []output) bool {
	return slices.ContainsFunc(all, func(o output) bool {
		return o.value.anywhere(func(ts terms) bool {
			for i, t := range ts {
				if t.isName() && t.name() == NameOf([]byte("max")) && ts.at(i+1).isParentheses() && c.is(ts[i+1].inner) {
					return true
				}
			}
			return false
		})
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
	if key.last().is("desc") {
		found = descending
	}
	if key.last().isAny("asc", "desc") {
		key = key[:len(key)-1]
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
