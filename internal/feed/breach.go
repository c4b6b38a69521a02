package feed

import (
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// Epochs remembers the breaches of the premise that setup did not store, and shares
// them between sidecars. A cursor is refused unless it was issued in the latest epoch
// of its generation, or in a later one than this sidecar knows of.
type Epochs interface {
	// Epoch returns the highest epoch known for a generation; 0 if it has had no breach.
	Epoch(generation uint64) uint32
	// Breach raises that epoch.
	Breach(generation uint64, epoch uint32)
}

// breach is a broken premise that has been seen since the last run began.
type breach struct {
	// problem is "" unless the breach has yet to be recorded.
	problem string
	// located says that generation and counter are those of the table that it concerns.
	located    bool
	generation uint64
	counter    int64
	// recorded says that a new generation has begun and no run has served it, so
	// that a breach which lasts is not recorded over and over.
	recorded bool
}

func (b *breach) ready() bool { return b.problem != "" && b.located }

func (b *breach) locate(table Table, counter int64) {
	b.located, b.generation, b.counter = true, table.generation(counter), counter
}

// breached stops serving until every subscriber has been made to reload.
func (m *Machine) breached(problem string) {
	if m.breach.recorded {
		return
	}
	m.breach.problem = problem
	if r := m.run; r != nil {
		m.breach.locate(r.tail.Table, r.tail.Counter)
		m.endRun("the premise was broken")
	}
}

func (m *Machine) recordBreach(stored bool, now time.Time) {
	b := m.breach
	if !stored {
		// The time only keeps sidecars that have forgotten an epoch from using its number again.
		m.opts.Epochs.Breach(b.generation, max(m.opts.Epochs.Epoch(b.generation)+1, uint32(now.Unix())))
	}
	m.opts.Reporter.Breached(b.problem, stored)
	m.breach = breach{recorded: true}
}

// followsOn reports whether a read can be applied. If not, it has arranged what
// comes instead.
func (r *run) followsOn(step *ReadTail, result TailResult) bool {
	highestRow := idset.MinID
	if n := len(result.Events); n > 0 {
		highestRow = result.Events[n-1].ID
	}
	if result.Highest != nil {
		highestRow = max(highestRow, *result.Highest)
	}
	switch issued := result.handedOut(); {
	case result.Definition != r.tail.Table.Definition:
		r.m.inspected = false
	case result.Counter != r.tail.Counter:
		r.m.endRun("the feed has a new generation")
	case result.Statistics != nil && result.Statistics.Life != r.tail.life():
		r.m.endRun("the server's statistics were reset")
	case issued < max(r.tracker.Issued(), highestRow):
		r.m.breached("the sequence is behind the ids in use: it was set back, or a row was given an explicit id")
	case result.Lowest != nil && *result.Lowest < r.searchFrom && !step.needs.Contains(*result.Lowest):
		r.reused(idset.Of(*result.Lowest))
	case r.recheck.altered && (r.lostKnownRow(result) || !result.Pruned.All().Empty() || !r.tail.recordsAll() && r.deletions.countRises(result)):
		r.m.endRun("the sequence was altered, and rows were deleted that could have shown a restart")
	case r.deletions.rewritten(result) && !step.survey:
		r.schedule.surveyAt = time.Time{} // it renews the marks, or no other sidecar would know a new cursor
	default:
		r.recheck.altered = false
		return true
	}
	return false
}

func (r *run) reused(ids idset.Set) {
	r.m.opts.Reporter.Reused(ids)
	r.m.breached("a row was committed at an id that was proven dead or had been pruned; the writer must take a new id for each attempt")
}

// recheck is what a run must look at again before its next read.
type recheck struct {
	// named is the ids with no row that a transaction has since said it inserted.
	named idset.Set
	// everything says that any id with no row may have been given one: the table's
	// definition has changed, or for a while it did not meet the premise.
	everything bool
	// altered says that the sequence has had new parameters, and so a new file, since the
	// latest read. That can hide a restart, which only the rows at settled ids would show.
	altered bool
	// marksFresh says that the marks were renewed since the latest read.
	marksFresh bool
	// goneMarks are the ids of those that had no row.
	goneMarks []int64
}

func (c *recheck) due() bool { return c.everything || !c.named.Empty() }

// redefined takes up a change to the sequence, the default or the partitions. The run
// outlives it, unless the recheck finds otherwise.
func (r *run) redefined(old, table Table, now time.Time) {
	c, t := &r.recheck, &r.tail
	if c.everything = true; table.SequenceFile != old.SequenceFile {
		c.altered = true
		r.forgetProofs(now)
		t.earlierFiles = append(slices.Clip(t.earlierFiles), earlierFile{file: old.SequenceFile, settled: t.Position})
	}
	if table.Partitions != old.Partitions {
		r.deletions.signed, r.deletions.unrecorded = true, true
	}
	if !old.Partitions.AllAmong(table.PartitionOIDs) {
		r.deletions.partitionLeft, r.schedule.withholdUntil = true, now.Add(lingerTime)
	}
	t.Table, t.history.SequenceFile, r.held = table, table.SequenceFile, nil
}

// forgetProofs drops what is known of the unsettled ids, which an altered sequence
// may hand out again.
func (r *run) forgetProofs(now time.Time) {
	old := r.tracker
	r.holes = noHoles
	r.m.opts.Inbox.takeObservations(nil)
	r.tracker = tracker.New(r.tail.Table.Sequence.Min, old.Last(), old.Issued(), now)
	r.tracker.Apply(tracker.Read{Committed: r.tracker.Open().Minus(old.Open()), Issued: idset.MinID})
}

// settledAbsent returns those of ids that are settled and known to have no row.
func (r *run) settledAbsent(ids idset.Set) idset.Set {
	if ids.Empty() || r.searchFrom == idset.MinID {
		return idset.Set{}
	}
	return ids.Through(r.searchFrom - 1).Minus(r.tracker.Needs()).Union(ids.Intersect(r.tail.dead))
}

func (r *run) beginRecheck(step *step) Step {
	absent := r.recheck.named
	if r.recheck.everything {
		absent = r.settledAbsent(idset.Above(idset.MinID))
	}
	var marked idset.Builder
	for _, mark := range []cursor.Mark{r.tail.marks.Top, r.tail.marks.Late} {
		if mark.Exists() {
			marked.Add(mark.ID)
		}
	}
	return &Recheck{step: step, Absent: absent, Marked: marked.Set()}
}

func (r *run) rechecked(present idset.Set, marks map[int64]cursor.Mark) {
	if r.deletions.lookedLast {
		r.endLastLook(marks)
		return
	}
	if !present.Empty() {
		r.reused(present)
		return
	}
	// Widening the id rewrites the rows, which changes their xmin but not their content.
	if top, ok := marks[r.tail.marks.Top.ID]; r.recheck.altered && ok && top.Hash != r.tail.marks.Top.Hash {
		r.m.endRun("the sequence was altered, and the top row is now another")
		return
	}
	next := recheck{altered: r.recheck.altered, marksFresh: true}
	// Following updates of the marked rows keeps this run's cursors good elsewhere.
	for _, mark := range []*cursor.Mark{&r.tail.marks.Top, &r.tail.marks.Late} {
		switch now, ok := marks[mark.ID]; {
		case !mark.Exists():
		case ok:
			*mark = now
		default:
			next.goneMarks = append(next.goneMarks, mark.ID)
		}
	}
	r.recheck, r.schedule.readAt = next, time.Time{}
}

// dropGoneMarks forgets the marked rows that went from above the lowest row with no
// record. In a cursor, they would look like a restore to every other sidecar.
func (r *run) dropGoneMarks() {
	t := &r.tail
	for _, mark := range []*cursor.Mark{&t.marks.Top, &t.marks.Late} {
		if slices.Contains(r.recheck.goneMarks, mark.ID) && mark.ID > t.floor && !t.recordsAll() {
			*mark = cursor.Mark{}
		}
	}
	r.recheck.goneMarks = nil
}
