package sqlscan

import "slices"

// survey indexes a statement that is more than one SELECT of one table, so that asking
// about each of a thousand tables does not read all of it a thousand times.
type survey struct {
	blocks []*block
	uses   map[Table][]use
	// outerBounds says, for an id's name, whether a block that reads from a subquery has a bound on that.
	outerBounds map[Name]bool
}

// use is one place where a table is read.
type use struct {
	*block
	source source
}

func newSurvey(ts terms) *survey {
	s := &survey{uses: map[Table][]use{}, outerBounds: map[Name]bool{}}
	eachBlock(ts, func(b *block) {
		s.blocks = append(s.blocks, b)
		for _, from := range b.sources[:min(len(b.sources), maxJoined)] {
			s.uses[from.table()] = append(s.uses[from.table()], use{b, from})
		}
	})
	return s
}

// maxJoined is how many tables of one FROM clause are looked at, each of which costs a reading of its conditions.
const maxJoined = 100

// search looks for a way in which the statement follows a table by id. None can be guarded.
func (q *Query) search(table Table, id Name) (r Reading) {
	if q.survey == nil {
		q.survey = newSurvey(q.terms)
	}
	s := q.survey
	for _, u := range s.uses[table] {
		column := idColumn{id, u.source.label}
		if u.source.renames {
			column.name = 0
		}
		switch bounded := u.bounds(column); {
		case bounded && (len(u.sources) > 1 || !u.readsOnly(u.sources[0])):
			return unguardable(Join)
		case bounded, u.where == nil && (s.boundsOutside(id) || s.blocks[0].from == nil && column.maxIsAmong(outputs(u.list))):
			r = unguardable(Nested)
		}
	}
	return r
}

func (s *survey) boundsOutside(id Name) bool {
	found, known := s.outerBounds[id]
	if !known {
		found = slices.ContainsFunc(s.blocks, func(b *block) bool { return b.from.at(0).isSubquery() && b.bounds(idColumn{name: id}) })
		s.outerBounds[id] = found
	}
	return found
}

func (b *block) bounds(id idColumn) bool {
	for _, join := range b.from.splitAt("join") {
		if on := join.index("on"); on >= 0 && id.limitedBy(join[on+1:]) >= loose {
			return true
		}
	}
	return id.limitedBy(b.where) >= loose
}
