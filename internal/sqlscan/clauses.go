package sqlscan

// block is one SELECT, less those inside it. Each clause is without its keywords, and nil if absent.
type block struct {
	list, from, where, order terms
	sources                  []source
	// limit is the count of LIMIT or FETCH; empty but not nil for FETCH FIRST ROW ONLY.
	limit terms
	// grouped: a row of the result may depend on several of the table's.
	grouped, skipsLocked, offset, into bool
}

var clauseWords = []string{"from", "into", "where", "group", "having", "window", "order", "limit", "offset", "fetch", "for"}

// readBlock takes the terms that follow SELECT.
func readBlock(ts terms) *block {
	b := new(block)
	keyword, start := term{}, 0
	for i, t := range ts {
		isPhrase := t.is("from") && ts.at(i-1).is("distinct") && ts.at(i-2).isAny("is", "not") ||
			t.is("group") && ts.at(i-1).is("within") || t.is("for") && ts.at(i-1).is("collation")
		if t.kind == word && t.isAny(clauseWords...) && !isPhrase {
			b.set(keyword, ts[start:i])
			keyword, start = t, i+1
		}
	}
	b.set(keyword, ts[start:])
	return b
}

func (b *block) set(keyword term, clause terms) {
	switch {
	case keyword.kind == end:
		b.grouped = clause.at(0).is("distinct") && clause.at(1).is("on") ||
			clause.anywhere(func(ts terms) bool { return ts.index("over") > 0 })
		if b.list = clause; clause.at(0).isAny("all", "distinct") {
			b.list = clause[1:]
		}
	case keyword.is("from"):
		b.from, b.sources = clause, sources(clause)
	case keyword.is("into"):
		b.into = true
	case keyword.is("where"):
		b.where = clause
	case keyword.is("order"):
		b.order = clause[min(1, len(clause)):]
	case keyword.is("limit"):
		if !clause.at(0).isAny("all", "null") {
			b.limit = clause
		}
	case keyword.is("fetch"):
		b.limit = clause[min(1, len(clause)):]
		b.limit = b.limit[:max(b.limit.index("row", "rows"), 0)]
	case keyword.is("offset"):
		b.offset = true
	case keyword.is("for"):
		b.skipsLocked = b.skipsLocked || clause.index("skip") >= 0
	default:
		b.grouped = true
	}
}

// eachBlock visits every SELECT in a statement, the outer ones first.
func eachBlock(ts terms, visit func(*block)) {
	for _, branch := range branches(ts) {
		if i := branch.index("select"); i >= 0 {
			visit(readBlock(branch[i+1:]))
		}
	}
	for _, t := range ts {
		if t.isGroup {
			eachBlock(t.inner, visit)
		}
	}
}

func branches(ts terms) []terms {
	return ts.split(func(t term) bool { return t.isAny("union", "intersect", "except") })
}

// source is a table in a FROM clause.
type source struct {
	path terms
	// label is what its columns may be qualified with.
	label Name
	// end is the place in the clause after its alias.
	end int
	// renames says that the alias gives its columns other names.
	renames bool
}

func (s source) table() Table {
	table := Table{Name: s.path.last().name()}
	if len(s.path) >= 3 {
		table.Schema = s.path[len(s.path)-3].name()
	}
	return table
}

var notAliases = []string{"join", "inner", "left", "right", "full", "cross", "natural", "on", "using", "tablesample"}

// sources lists the tables of a FROM clause, those in parenthesised joins too.
func sources(from terms) (found []source) {
	for i, t := range from {
		if before := from.at(i - 1); i > 0 && !before.isSymbol(',') && !before.isAny("join", "only") || t.is("only") {
			continue
		}
		if t.isParentheses() && !t.isSubquery() {
			found = append(found, sources(t.inner)...)
		}
		n := from[i:].path()
		if n == 0 || from.at(i+n).isParentheses() {
			continue
		}
		s := source{path: from[i : i+n], label: from[i+n-1].name(), end: i + n}
		if from.at(s.end).isOperator("*") {
			s.end++
		}
		if from.at(s.end).is("as") {
			s.end++
		}
		if alias := from.at(s.end); alias.isName() && !alias.isAny(notAliases...) {
			s.label, s.end = alias.name(), s.end+1
		}
		s.renames = from.at(s.end).isParentheses()
		found = append(found, s)
	}
	return found
}

// readsOnly reports whether the table is all that the block reads from.
func (b *block) readsOnly(s source) bool {
	return s.end == len(b.from) && (b.from[0].from == s.path[0].from || b.from[0].is("only") && b.from.at(1).from == s.path[0].from)
}
