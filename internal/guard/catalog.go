package guard

import (
	"reflect"
	"slices"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlname"
	"github.com/gapless-feed/gapless/internal/sqlscan"
)

// Relation is a feed's table or partition, with its names as the catalog has them.
type Relation struct {
	frontier.Table
	Schema, Name string
}

// Question asks about the relation for a connection to this database, which may be unknown.
func (r *Relation) Question(database string) frontier.Question {
	return frontier.Question{Database: database, OID: r.OID, Table: sqlscan.Quote(r.Schema) + "." + sqlscan.Quote(r.Name)}
}

// Catalog finds the tables that a name may stand for. It never changes.
type Catalog struct {
	// Version rises with each change.
	Version uint64
	// unknown says that any table may be a feed's.
	unknown   bool
	relations []Relation
	texts     []string

	expected []sqlname.Pattern
	byOID    map[uint32]*Relation
	byName   map[string]*namesakes
}

// namesakes are the relations that have one name.
type namesakes struct {
	all []*Relation
	// ids has the names of their id columns, once each.
	ids []sqlscan.Name
}

// SetTables takes the tables that have been found, and the names or patterns of those that may yet be.
func (g *Guard) SetTables(found []Relation, expected []string) {
	old := g.Catalog()
	if !old.unknown && reflect.DeepEqual(old.relations, found) && slices.Equal(old.texts, expected) {
		return
	}
	c := &Catalog{Version: old.Version + 1, relations: found, texts: expected, byOID: map[uint32]*Relation{}, byName: map[string]*namesakes{}}
	for i := range found {
		r := &found[i]
		if c.byName[r.Name] == nil {
			c.byName[r.Name] = new(namesakes)
		}
		same, id := c.byName[r.Name], sqlscan.NameOf([]byte(r.ID))
		if c.byOID[r.OID], same.all = r, append(same.all, r); !slices.Contains(same.ids, id) {
			same.ids = append(same.ids, id)
		}
	}
	for _, text := range expected {
		if pattern, err := sqlname.ParsePattern(text); err == nil { // the feed's status reports one that is no name
			c.expected = append(c.expected, pattern)
		}
	}
	g.catalog.Store(c)
}

// Has reports whether a table of this name, in any schema, may be a feed's.
func (c *Catalog) Has(name []byte) bool {
	if c.unknown || c.byName[string(name)] != nil {
		return true
	}
	for _, pattern := range c.expected {
		if pattern.MatchesTable(string(name)) {
			return true
		}
	}
	return false
}

var anyColumn = []sqlscan.Name{0}

// IDs returns what the id column of a table with this name may be called.
func (c *Catalog) IDs(name string) []sqlscan.Name {
	if same := c.byName[name]; same != nil {
		return same.ids
	}
	return anyColumn
}

// ByOID returns nil if no table with that OID is known to be a feed's.
func (c *Catalog) ByOID(oid uint32) *Relation { return c.byOID[oid] }

// Guess returns the one table that a mention can mean, or nil. The search path may lead elsewhere.
func (c *Catalog) Guess(m sqlscan.Mention) (guess *Relation) {
	if same := c.byName[m.Name]; same != nil {
		for _, r := range same.all {
			switch {
			case m.Table.Schema != 0 && m.Table.Schema != sqlscan.NameOf([]byte(r.Schema)):
			case guess != nil && guess.OID != r.OID:
				return nil
			default:
				guess = r
			}
		}
	}
	return guess
}
