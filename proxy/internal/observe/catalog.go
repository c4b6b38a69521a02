package observe

import (
	"sync/atomic"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/tracker"
)

// Sink takes the observations about one table. Its values must be comparable.
type Sink interface {
	Observe(tracker.Observation)
}

// Target is a watched table or partition.
type Target struct {
	// Database is empty if the target is watched on every connection.
	Database     string
	Schema, Name string
	OID          uint32
	IDColumn     int16
	Sink         Sink
	// HasRules says that an INSERT may return other rows than it inserted here.
	HasRules bool
	// Deleted, unless nil, is told of each statement that seems to delete from it.
	Deleted func()
}

// Limit names a bound on observing. Past one, the relay goes on.
type Limit string

// The limits.
const (
	LimitInFlight   Limit = "requests_in_flight"
	LimitStatements Limit = "statements"
	LimitPortals    Limit = "portals"
	LimitSavepoints Limit = "savepoints"
	LimitRanges     Limit = "returned_ranges"
	LimitText       Limit = "statement_text"
)

// Limits lists them all.
var Limits = []Limit{LimitInFlight, LimitStatements, LimitPortals, LimitSavepoints, LimitRanges, LimitText}

// Shared is what all of a proxy's observers have in common. Its functions must
// not block.
type Shared struct {
	// Wrote is told of the end of each transaction that wrote.
	Wrote func(*tracker.Session)
	// Exceeded is told when an observer passes a limit.
	Exceeded func(Limit)
	// Guard is nil if gapless.guard means nothing.
	Guard *guard.Guard
	// Ahead is nil if no feed is read ahead.
	Ahead *ahead.Timer

	catalog atomic.Pointer[catalog]
}

// catalog finds targets. It never changes.
type catalog struct {
	byOID  map[uint32][]Target
	byName map[sqlscan.Name][]namedOID
}

type namedOID struct {
	database string
	schema   sqlscan.Name
	oid      uint32
	deleted  func()
}

// matches reports whether a statement that uses the candidate's name may mean it.
func (c *namedOID) matches(database string, table sqlscan.Table) bool {
	return covers(c.database, database) && (table.Schema == 0 || table.Schema == c.schema)
}

// SetTargets replaces the targets, for open connections too.
func (s *Shared) SetTargets(targets []Target) {
	c := &catalog{byOID: map[uint32][]Target{}, byName: map[sqlscan.Name][]namedOID{}}
	for _, t := range targets {
		c.byOID[t.OID] = append(c.byOID[t.OID], t)
		name := sqlscan.NameOf([]byte(t.Name))
		c.byName[name] = append(c.byName[name], namedOID{t.Database, sqlscan.NameOf([]byte(t.Schema)), t.OID, t.Deleted})
	}
	s.catalog.Store(c)
}

// targets returns those with this OID, in any database.
func (s *Shared) targets(oid uint32) []Target {
	if c := s.catalog.Load(); c != nil {
		return c.byOID[oid]
	}
	return nil
}

// resolve guesses which target a statement names, or returns 0. The search path
// is not known, so the guess serves for counts and never for ids.
func (s *Shared) resolve(database string, table sqlscan.Table) (oid uint32) {
	c := s.catalog.Load()
	if c == nil {
		return 0
	}
	for _, candidate := range c.byName[table.Name] {
		if !candidate.matches(database, table) {
			continue
		}
		if oid != 0 && oid != candidate.oid {
			return 0
		}
		oid = candidate.oid
	}
	return oid
}

// deleted tells every target that a statement may mean by this name.
func (s *Shared) deleted(database string, table sqlscan.Table) {
	c := s.catalog.Load()
	if c == nil {
		return
	}
	for _, candidate := range c.byName[table.Name] {
		if candidate.deleted != nil && candidate.matches(database, table) {
			candidate.deleted()
		}
	}
}

func covers(watched, database string) bool { return watched == "" || watched == database }
