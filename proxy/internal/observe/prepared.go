package observe

import (
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// How many named statements and portals are remembered for a connection. One
// that is not remembered runs as a statement whose text was not seen.
const (
	maxStatements = 16_384
	maxPortals    = 4_096
)

// plan is a prepared statement or a portal.
type plan struct {
	sqlscan.Statement
	result   result
	formats  pgwire.Formats // of a portal
	snapshot sqlscan.Snapshot
	// source is nil if it is no query, or an unnamed one that the guard has no interest in.
	source *source
}

// inner returns the statement that a PREPARE makes.
func (p *plan) inner() *plan {
	return &plan{source: p.source, Statement: sqlscan.Statement{
		Kind: p.Inner, Effect: sqlscan.Writes, Upserts: p.Upserts, Table: p.Table, Deletes: p.Deletes,
	}}
}

func (p *plan) mayInsert() bool {
	return p.Kind == sqlscan.Insert || p.Kind == sqlscan.Execute || p.Kind == sqlscan.Unknown
}

// prepared mirrors the server's statements and portals, whose names are apart.
type prepared struct {
	statements, portals plans
	// era counts the times when names may have come to stand for other tables. The
	// server then plans a statement anew, and its old description may be false.
	era uint32
	// shifted: that has happened at the client's request, so RESET ALL may undo it.
	shifted bool
}

func (p *prepared) table(ofPortals bool) *plans {
	if ofPortals {
		return &p.portals
	}
	return &p.statements
}

// bind reports whether there was room for the portal.
func (p *prepared) bind(r *request) bool {
	portal, _ := p.statements.get(r.name)
	portal.formats = r.formats
	portal.result.sure = portal.Kind == sqlscan.Insert && portal.result.era == p.era
	return p.portals.put(r.portal, &portal, maxPortals)
}

// plans holds plans by name. Most clients use the empty name most of the time.
type plans struct {
	unnamed plan
	named   map[sqlscan.Name]*plan
	// spare is the memory of a few that were removed, so that named portals cost no allocation.
	spare []*plan
}

const maxSparePlans = 8

func (t *plans) get(name sqlscan.Name) (plan, bool) {
	if name == 0 {
		return t.unnamed, true
	}
	if p := t.named[name]; p != nil {
		return *p, true
	}
	return plan{}, false
}

// put reports whether there was room.
func (t *plans) put(name sqlscan.Name, p *plan, limit int) bool {
	if name == 0 {
		t.unnamed = *p
		return true
	}
	place := t.named[name]
	switch last := len(t.spare) - 1; {
	case place != nil:
	case len(t.named) >= limit:
		return false
	case last >= 0:
		place, t.spare = t.spare[last], t.spare[:last]
	default:
		place = new(plan)
	}
	if t.named == nil {
		t.named = make(map[sqlscan.Name]*plan)
	}
	*place, t.named[name] = *p, place
	return true
}

func (t *plans) remove(name sqlscan.Name) {
	if p := t.named[name]; p != nil && len(t.spare) < maxSparePlans {
		t.spare = append(t.spare, p)
	}
	delete(t.named, name)
}

// dropNamed empties the table, and keeps its memory only if that is little.
func (t *plans) dropNamed() {
	if len(t.named) > maxSparePlans {
		t.named = nil
	}
	for name := range t.named {
		t.remove(name)
	}
}
