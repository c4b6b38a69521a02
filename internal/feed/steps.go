package feed

import (
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// Step is one query that a Machine wants run. It freezes what the machine knew when
// it was made. The driver starts the query after that, in a transaction of its own,
// and ends the step exactly once: by its Done method, or by Fail.
//
// It is an *Inspect, *ReadTop, *ListLocks, *Scan, *ReadTail, *Recheck or *NewGeneration.
type Step interface {
	// Fail says that the query failed, though the connection is unbroken.
	Fail(f Failure, now time.Time)
}

// Failure is why a query failed.
type Failure struct {
	Condition
	// Locked says that the query gave up waiting for a lock.
	Locked bool
	// Breach says that rows may already have committed at settled ids.
	Breach bool
}

// step is what all steps share.
type step struct {
	m *Machine
	// ticket is the latest request that had been made when the step was.
	ticket Ticket
}

func (m *Machine) begin() *step {
	m.pending = &step{m: m, ticket: m.opts.Inbox.ticket()}
	return m.pending
}

// end hands the machine back, once.
func (s *step) end() *Machine {
	if s.m.pending != s {
		panic("feed: a step was ended twice, or after its connection")
	}
	s.m.pending = nil
	return s.m
}

func (s *step) Fail(f Failure, now time.Time) { s.end().failed(f, s.ticket, now) }

// Inspect reads the catalog, and holds the table to the premise.
type Inspect struct{ *step }

// Done takes a table that meets the premise.
func (s *Inspect) Done(table Table, now time.Time) { s.end().takeUp(table, now) }

// ReadTop reads the highest row, with which a run begins.
type ReadTop struct{ *step }

// Top is one snapshot's answer to ReadTop.
type Top struct {
	State
	Statistics
	// Row is the highest row; the zero mark if the table is empty.
	Row cursor.Mark
	// Pruned is all that the prune records name.
	Pruned Pruning
	// Refusal says that Row is above Issued, and how to mend that; "" if it is not.
	Refusal string
}

// Done takes the answer.
func (s *ReadTop) Done(top Top, now time.Time) { s.end().readTop(top, s.ticket, now) }

// ListLocks lists the other transactions that hold the lock which nextval takes, and
// the pruners of the table's Unrecorded relations.
type ListLocks struct {
	*step
	fence *tracker.PendingFence
}

// Done takes the list.
func (s *ListLocks) Done(holders []tracker.Holder, pruners []Pruner, now time.Time) {
	r := s.end().run
	s.fence.Apply(holders, now)
	r.fenced(pruners, s.ticket, now)
}

// Scan finds the lowest of IDs that have a row, up to Limit, from the index alone.
type Scan struct {
	*step
	IDs   idset.Set
	Limit int64
	read  *tracker.PendingRead
}

// Done takes the ids that have a row.
func (s *Scan) Done(present idset.Set) { s.end().run.scanned(s, present) }

// ReadTail answers Query in one snapshot.
type ReadTail struct {
	*step
	Query TailQuery
	read  *tracker.PendingRead
	// needs is every id that was unsettled. The read answers for covers, which is the same
	// unless partial. Query.IDs leaves out of that the old holes which are known to be empty.
	needs, covers   idset.Set
	partial, survey bool
	// emptyThrough is the highest old hole that the read can show to be empty.
	emptyThrough int64
	began        time.Time
	pruners      prunerFence
}

// TailQuery says what a read of the tail is after.
type TailQuery struct {
	// IDs are those whose lowest rows are wanted, up to Limit.
	IDs   idset.Set
	Limit int
	// Floor is where to start looking for the lowest row. Starting at the last known
	// one skips the index entries that pruning left behind.
	Floor int64
	// Top is the id of a row to look for.
	Top int64
	// Since is the previous read's snapshot.
	Since cursor.Snapshot
	// Statistics asks for them, and for the highest row. They cost more than the rest, so only some reads do.
	Statistics bool
	// Behind, unless 0, is a backend whose transaction the snapshot should briefly wait for. Nothing rests on that.
	Behind uint32
}

// TailResult is one snapshot's answer to a TailQuery.
type TailResult struct {
	State
	Page
	// Lowest is the lowest row at or above the query's Floor; nil if there is none.
	Lowest *int64
	// Highest is the highest row; nil if there is none, or the query did not ask for Statistics.
	Highest *int64
	// TopPresent says that the query's Top has a row.
	TopPresent bool
	// Pruned is what the prune records have gained since the query's snapshot.
	Pruned Pruning
	// Files changes when the table or a partition is truncated or rewritten.
	Files int64
	// Statistics is nil unless the query asked for them.
	Statistics *Statistics
}

// Statistics are read from the server's counters, after the snapshot was taken.
type Statistics struct {
	// Deleted counts the table's deleted rows. It lags by seconds, and counts
	// deletions that were rolled back too.
	Deleted int64
	Life    cursor.ServerLife
}

// Done takes the answer.
func (s *ReadTail) Done(result TailResult, now time.Time) { s.end().run.confirmRead(s, result, now) }

// Recheck looks at ids that are settled: Absent should have no row, and Marked are
// the rows by which cursors know their history.
type Recheck struct {
	*step
	Absent, Marked idset.Set
}

// Done takes some of the ids in Absent that do have a row, and the present marks of
// the rows in Marked.
func (s *Recheck) Done(present idset.Set, marks map[int64]cursor.Mark) {
	s.end().run.rechecked(present, marks)
}

// NewGeneration has `gapless setup` move its counter on from Seen, unless another
// sidecar already has. The driver ends it by Done whatever goes wrong.
type NewGeneration struct {
	*step
	Seen int64
}

// Done says whether the counter is now past Seen.
func (s *NewGeneration) Done(stored bool, now time.Time) { s.end().recordBreach(stored, now) }
