package observe

import (
	"bytes"
	"slices"
	"unique"

	"github.com/gapless-feed/gapless/internal/sqlscan"
)

// source is a prepared query. It is kept with the guard off too, which may be turned on later.
type source struct {
	// body is the text, then for a Parse a zero byte and the parameters' types. A pool's connections share it.
	body    unique.Handle[string]
	options sqlscan.Options
	// suspect holds for one version of the catalog.
	suspect *suspect
	catalog uint64
}

func (o *Observer) keepSource(body []byte) *source {
	if o.shared.Guard == nil {
		return nil
	}
	return &source{body: unique.Make(string(body)), options: o.dialect}
}

// suspect is a statement that is a poll, or cannot be guarded, if the table that it names is a feed's.
type suspect struct {
	*sqlscan.Query
	sqlscan.Mention
	options sqlscan.Options
	// types is the end of its Parse.
	types []byte
	// reading holds if the id column has the name id.
	reading  sqlscan.Reading
	id       sqlscan.Name
	redacted string
}

// suspectIn returns nil for most statements, and then allocates nothing.
func (o *Observer) suspectIn(text []byte, options sqlscan.Options) *suspect {
	catalog := o.shared.Guard.Catalog()
	mentions := sqlscan.Mentions(text, options, catalog.Has, o.gate.room)
	if len(mentions) == 0 {
		return nil
	}
	query := sqlscan.ReadQuery(slices.Clone(text), options)
	for _, m := range mentions {
		for _, id := range catalog.IDs(m.Name) {
			if reading := query.Reads(m.Table, id); reading.Shape != sqlscan.NoPoll {
				return &suspect{Query: query, Mention: m, options: options, reading: reading, id: id}
			}
		}
	}
	return nil
}

// current returns a source's suspect by the present catalog.
func (o *Observer) current(src *source) *suspect {
	if version := o.shared.Guard.Catalog().Version; src.catalog != version {
		text, types, _ := bytes.Cut([]byte(src.body.Value()), []byte{0})
		if src.suspect, src.catalog = o.suspectIn(text, src.options), version; src.suspect != nil {
			src.suspect.types = types
		}
	}
	return src.suspect
}

// Many drivers parse a statement anew for each run, so a few short ones are remembered.
const (
	maxRecent     = 16
	maxRecentSize = 2 << 10
)

// sourceOfParse returns nil unless a Parse is of a query that names a feed's table.
func (o *Observer) sourceOfParse(body []byte, options sqlscan.Options) *source {
	g := &o.gate
	if known := g.recent[string(body)]; known != nil && known.options == options {
		return known
	}
	text, _, _ := bytes.Cut(body, []byte{0})
	if len(sqlscan.Mentions(text, options, o.shared.Guard.Catalog().Has, g.room)) == 0 {
		return nil
	}
	scanner := sqlscan.Scan(text, options)
	if statement, _ := scanner.Next(); !scanner.Outline().Query || statement.Effect == sqlscan.Writes {
		return nil
	}
	src := &source{body: unique.Make(string(body)), options: options}
	if len(body) <= maxRecentSize {
		if g.recent == nil || len(g.recent) == maxRecent {
			g.recent = map[string]*source{}
		}
		g.recent[src.body.Value()] = src
	}
	return src
}

// suspectOf returns the suspect that a statement runs, and whether it does so through EXECUTE.
func (o *Observer) suspectOf(p *plan) (s *suspect, indirect bool) {
	src := p.source
	if indirect = p.Kind == sqlscan.Execute; indirect {
		executed, _ := o.planned(p.Name)
		src = executed.source
	}
	if src == nil || p.Kind == sqlscan.Prepare {
		return nil, false
	}
	return o.current(src), indirect
}

// reads says how the statement reads its table, if that has an id column of this name.
func (s *suspect) reads(id string) sqlscan.Reading {
	if name := sqlscan.NameOf([]byte(id)); name != s.id && name != 0 {
		s.reading, s.id = s.Reads(s.Table, name), name
	}
	return s.reading
}

func (s *suspect) shown() string {
	if s.redacted == "" {
		s.redacted = s.Redacted(s.options)
	}
	return s.redacted
}
