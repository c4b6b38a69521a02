// Package frontier says how far a poller may read. A frontier is an id at or below which
// every id is committed or dead. It is a proof only for a snapshot taken after it was known.
// Otherwise 4 could commit between the two, and be missing from a reply that has 5.
package frontier

import (
	"slices"
	"sort"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
)

// Moment is a time on this process's monotonic clock. Zero is none, and the others are positive.
type Moment time.Duration

// Earliest is before any frontier was known.
const Earliest Moment = 1

var origin = time.Now().Add(-time.Second)

// Now returns the present moment.
func Now() Moment { return Moment(time.Since(origin)) }

// MomentOf takes a time from time.Now.
func MomentOf(t time.Time) Moment { return Moment(t.Sub(origin)) }

// Age returns the time since m.
func (m Moment) Age() time.Duration { return time.Duration(Now() - m) }

// Point is a frontier, and when it became known.
type Point struct {
	Through int64  `json:"through"`
	At      Moment `json:"at"`
}

// maxPoints bounds a History.
const maxPoints = 64

// History is the frontiers of one run of a feed, oldest first.
type History []Point

// With returns the history after one more reading. Whoever holds the old one may go on using it.
// A full one loses every other point of its older half, which makes old snapshots wait for
// more than they must, and loses nothing else.
func (h History) With(p Point) History {
	switch {
	case len(h) > 0 && h[len(h)-1].Through >= p.Through:
		return h
	case len(h) < maxPoints:
		return append(h, p)
	}
	thinned := make(History, 0, maxPoints)
	for i, old := range h {
		if i%2 == 0 || i >= maxPoints/2 {
			thinned = append(thinned, old)
		}
	}
	return append(thinned, p)
}

// Before returns the highest frontier that was known at a moment.
func (h History) Before(m Moment) (through int64, known bool) {
	n := sort.Search(len(h), func(i int) bool { return h[i].At > m })
	if n == 0 {
		return 0, false
	}
	return h[n-1].Through, true
}

// Server names one database in one run of a server.
type Server struct {
	Database string `json:"database"`
	// Started is in microseconds since 1970.
	Started int64 `json:"started"`
}

// Reading is what a feed knows of its frontier.
type Reading struct {
	Server Server `json:"server"`
	// Root is the OID of the feed's table.
	Root uint32 `json:"root"`
	// Run changes whenever the feed starts afresh: with its connection, and with its generation.
	Run uint64 `json:"run"`
	// History is never empty.
	History History `json:"history"`
	// ReadAt is no later than the start of the read that this is from.
	ReadAt Moment `json:"read_at"`
	// Last is the highest committed id.
	Last int64 `json:"last"`
	// OpenSince is when the oldest open id was found missing, and By is who may hold the lowest.
	OpenSince Moment        `json:"open_since"`
	By        []api.Blocker `json:"by"`
}

// Through returns the latest frontier.
func (r Reading) Through() int64 { return r.History[len(r.History)-1].Through }

// maxDrift is the share by which two clocks may disagree on a duration.
const maxDrift = 100

// Received moves a fresh reading from another process's clock, which stood at sent, to this
// one's. Each frontier is dated no earlier than it was known.
func (r Reading) Received(sent, asked, received Moment) Reading {
	local := func(m Moment) Moment {
		age := sent - m
		return max(received-age+age/maxDrift, Earliest+1)
	}
	r.History = slices.Clone(r.History)
	for i, p := range r.History {
		r.History[i].At = local(p.At)
	}
	r.ReadAt, r.OpenSince = asked, local(r.OpenSince)
	return r
}

// Question asks whether a table, as an application's connection sees it, is a feed's.
type Question struct {
	// Database is empty if it is not known yet.
	Database string `json:"database"`
	OID      uint32 `json:"oid"`
	// Table is its qualified name, as SQL writes it.
	Table string `json:"table"`
	// Child says that it is a partition of some table, or inherits from one.
	Child bool `json:"child,omitempty"`
}

// Table is a feed's table, or one of its partitions.
type Table struct {
	Feed string `json:"feed"`
	OID  uint32 `json:"oid"`
	// Root is OID, but for a partition. A feed keeps its name when its table is replaced.
	Root uint32 `json:"root"`
	// ID is the id column's name, and IDColumn its attribute number.
	ID       string `json:"id"`
	IDColumn int16  `json:"id_column"`
}

// Answer has no Table if the table is no feed's.
type Answer struct {
	// Replaced says that a feed has another table of that name, so the question is out of date.
	Replaced bool  `json:"replaced"`
	Table    Table `json:"table"`
	// Reading is from a read that began after the question.
	Reading Reading `json:"reading"`
}
