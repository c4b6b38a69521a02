// Package cursor defines a subscriber's position in a feed, and its stored form.
package cursor

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Position divides the ids into those that are done with and those still needed.
type Position struct {
	// High is the highest id that is done with.
	High int64
	// Open is the ids below High that are still needed.
	Open idset.Set
}

// Needs returns every id that is still needed.
func (p Position) Needs() idset.Set { return p.Open.Union(idset.Above(p.High)) }

// NeedsThrough returns the needed ids up to and including id.
func (p Position) NeedsThrough(id int64) idset.Set {
	return p.Open.Through(id).Union(idset.Above(p.High).Through(id))
}

// LowestNeeded returns the lowest id that is still needed, or idset.MaxID if none is.
func (p Position) LowestNeeded() int64 {
	if !p.Open.Empty() {
		return p.Open.Min()
	}
	return min(p.High, idset.MaxID-1) + 1
}

// Done returns every id that is not needed.
func (p Position) Done() idset.Set { return idset.Between(idset.MinID, p.High).Minus(p.Open) }

// IsDone reports whether an id is not needed.
func (p Position) IsDone(id int64) bool { return id <= p.High && !p.Open.Contains(id) }

// Advance returns the position that needs none of the ids in done.
func (p Position) Advance(done idset.Set) Position {
	if done.Empty() {
		return p
	}
	high := max(p.High, done.Max())
	return Position{High: high, Open: p.Open.Minus(done).Union(idset.Above(p.High).Through(high).Minus(done))}
}

// Mark is the fingerprint of one row. The zero value marks no row.
type Mark struct {
	ID   int64
	Hash uint64 // never 0 for a row
	Xmin uint32
}

// Exists reports whether the mark is of a row.
func (m Mark) Exists() bool { return m.Hash != 0 }

// Marks are the rows by which a cursor recognises its history.
type Marks struct {
	// Top is the highest row delivered.
	Top Mark
	// Late is the latest row that was delivered after a higher one.
	Late Mark
	// LateIsNewer says that Late was delivered after Top.
	LateIsNewer bool
}

// With returns the marks after one more row is delivered.
func (m Marks) With(row Mark) Marks {
	if !m.Top.Exists() || row.ID > m.Top.ID {
		return Marks{Top: row, Late: m.Late}
	}
	return Marks{Top: m.Top, Late: row, LateIsNewer: true}
}

// Newest returns the row that was delivered last.
func (m Marks) Newest() Mark {
	if m.LateIsNewer {
		return m.Late
	}
	return m.Top
}

// History says which table, in which life of the database, a cursor is of.
type History struct {
	// Generation is a hash of the cluster, the database, the table and the counter
	// that `gapless setup` keeps, plus the epoch of the latest breach of the premise
	// that setup did not store. A cursor of an earlier generation is refused.
	Generation uint64
	// Timeline changes at a failover or a point-in-time recovery.
	Timeline uint32
	// SequenceFile changes when the sequence is restarted, altered or replaced.
	SequenceFile uint32
}

// Cursor is a position, with what any sidecar needs in order to check it. When it
// is issued, none of the ids that it needs is known to have been pruned.
type Cursor struct {
	Position
	History
	Marks
	// Ahead is the feed's newest or top row when a cursor that is behind was last moved.
	// Reading in id order hides which row committed last, but none committed after
	// the newest, which is this mark or one of the cursor's own unless it was pruned.
	Ahead Mark

	// Issuer is the run of a feed that issued the cursor, and need not check its marks.
	Issuer Issuer
	// Behind says that the cursor still needed committed rows when it was issued, or may have.
	Behind bool
	// EarlyBelow counts only while Behind. Each row that the cursor holds below this id
	// had committed before any prune that can take a row which the cursor needs.
	EarlyBelow int64
	// Doubt is the needed ids that the issuer could not vouch for, as one range. Only
	// the first release issues such cursors, and none of them is Behind.
	Doubt idset.Set
	// SetupID names the installation of `gapless setup` that has recorded all
	// pruning since the cursor was last checked; 0 if none has.
	SetupID uint64
	// Partitions shows whether a partition has left since then, which no trigger records.
	Partitions Partitions
	// Issued is the highest id that had been handed out when the cursor was made.
	// It is at least High.
	Issued int64
	// Clear is the id through which every needed id was known to be absent, with
	// no holder. A crash can hand such ids out again, so they are still read, but
	// their absence is no sign of pruning.
	Clear int64
	// Since is a snapshot in which the subscription began or was caught up: pruning
	// that it sees is no loss. It is dropped once no id through SinceThrough is needed.
	Since        Snapshot
	SinceThrough int64

	// Filter is what it was last moved under. It has passed the other events without them.
	Filter *filter.Filter
}

// Issuer names one run of a feed. Its upper half is the ServerLife in which the run
// took place. Only the first release's are odd, and those are random throughout.
type Issuer uint64

// ServerLife changes when PostgreSQL crashes, is restored or fails over. Within one,
// neither transaction ids nor a sequence's values are handed out twice.
type ServerLife uint32

// NewIssuer names a run by its server's life and a random number.
func NewIssuer(life ServerLife, random uint32) Issuer {
	return Issuer(life)<<32 | Issuer(random|2)&^1
}

// Life returns the life of the issuer's server, if the issuer tells it.
func (i Issuer) Life() (life ServerLife, known bool) { return ServerLife(i >> 32), i&1 == 0 }

// Partitions sums up the OIDs of a table's partitions. The zero value is of none.
type Partitions struct{ Count, Newest uint32 }

// PartitionsOf sums up these OIDs.
func PartitionsOf(oids []uint32) (p Partitions) {
	for _, oid := range oids {
		p = Partitions{Count: p.Count + 1, Newest: max(p.Newest, oid)}
	}
	return p
}

// AllAmong reports whether the partitions are all still there, among these.
func (p Partitions) AllAmong(oids []uint32) bool {
	older := slices.DeleteFunc(slices.Clone(oids), func(oid uint32) bool { return oid > p.Newest })
	return len(older) == int(p.Count)
}

// Covers reports whether c is known to hold every event that other holds.
func (c Cursor) Covers(other Cursor) bool {
	return c.History == other.History && !c.Needs().Overlaps(other.Done())
}
