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
	result  result
	formats pgwire.Formats // of a portal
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
	named   map[sqlscan.Name]plan
}

func (t *plans) get(name sqlscan.Name) (plan, bool) {
	if name == 0 {
		return t.unnamed, true
	}
	p, ok := t.named[name]
	return p, ok
}

// put reports whether there was room.
func (t *plans) put(name sqlscan.Name, p *plan, limit int) bool {
	if name == 0 {
		t.unnamed = *p
		return true
	}
	if t.named == nil {
		t.named = make(map[sqlscan.Name]plan)
	}
	if len(t.named) >= limit {
		if _, replaces := t.named[name]; !replaces {
			return false
		}
	}
	t.named[name] = *p
	return true
}

func (t *plans) remove(name sqlscan.Name) { delete(t.named, name) }

// dropNamed empties the table, and keeps its memory only if that is little.
func (t *plans) dropNamed() {
	if len(t.named) > 8 {
		t.named = nil
	}
	clear(t.named)
}
