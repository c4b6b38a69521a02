package feed

import (
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// An id that is missing from two reads may have committed and been deleted between
// them. This file decides, for each read, which missing ids are in doubt. One is not if
//
//   - the prune records of setup cover the time between the reads, and do not name it;
//   - the proxy saw it rolled back;
//   - an older row was there in both reads, since rows are deleted oldest first; or
//   - nothing suggests a deletion.

// habits is what a sidecar has seen of how a table is deleted from. It is never unlearnt.
type habits struct {
	tableOID uint32
	// deletes says that there has been a sign of a deletion.
	deletes bool
	// outOfOrder says that, without setup, a row went while an older one stayed. An
	// older row is no evidence on such a table.
	outOfOrder bool
}

// deletions is what a run compares each read with.
type deletions struct {
	// previous is the position after the latest complete read. Every id that it needs
	// was missing then, so any later prune that takes one also sees the rows that it holds.
	previous cursor.Position
	// signed says that there has been a sign of a deletion since that read, and
	// unrecorded that the prune records may not show it. The time before the first
	// complete read counts as both.
	signed, unrecorded bool

	// unvouched is the unsettled ids that were missing with no older row, and that
	// no sign has put in doubt since. A row that commits later vouches for none of them.
	unvouched idset.Set

	// partitionLeft says that a partition was dropped or detached since that read, and
	// stranded is the unsettled ids that were missing then. One that is still held can
	// commit into a partition that is being detached.
	partitionLeft bool
	stranded      idset.Set

	// top is the highest row read, and topPresent says that it was there in the latest read.
	top        int64
	topPresent bool
	// beforeTop bounds the rows that had committed before top did: those below it.
	beforeTop int64
	// files is as in the latest read; nil before the first.
	files *int64
	// count is the latest count of deleted rows that was read.
	count int64

	// vanished says that a row which the run had read has since been missing.
	vanished bool
	// countRose says that the latest read's count was higher than the one before.
	countRose bool
	// inferred says that an id was given up with no record or witness of its fate.
	inferred bool
	// lookedLast says that the run's last step has begun.
	lookedLast bool
}

func newDeletions(top Top) deletions {
	return deletions{
		previous: cursor.Position{High: idset.MinID}, signed: true, unrecorded: true,
		top: top.Row.ID, topPresent: top.Row.Exists(), beforeTop: top.Row.ID, count: top.Deleted,
	}
}

// absences sorts the ids that one read needed.
type absences struct {
	// found have a row. deleted are known to have had one.
	found, deleted idset.Set
	// unread is all the others, but for those already known never to be rows.
	unread idset.Set
	// missing is the unread ids that were handed out, and that the read looked for.
	missing idset.Set
	// final has every id that can no longer commit.
	final idset.Set
}

// weighAbsences puts in doubt the missing ids for which there is no evidence. It must
// come before the tail takes in the read's floor.
func (r *run) weighAbsences(result TailResult, ids absences) {
	d, t, habits := &r.deletions, &r.tail, &r.m.habits
	older, hasOlder := d.olderRow(result)
	unexplained := d.countRose && !r.lostKnownRow(result) && !d.vanished
	outOfOrder := hasOlder && (d.topPresent && !result.TopPresent && older < d.beforeTop || ids.deleted.Overlaps(idset.Above(older)))
	if t.Table.SetupID == 0 {
		switch {
		case !d.inferred:
		case outOfOrder && !habits.outOfOrder:
			r.m.breached("a row was deleted while an older one stayed, so others may have gone unread; delete oldest first, or run gapless setup")
		case unexplained:
			r.m.breached("the count of deleted rows rose and no known row has gone, so rows may have been deleted unread " +
				"(or a DELETE was rolled back, or came just before the start); after gapless setup this is known exactly")
		}
		habits.outOfOrder = habits.outOfOrder || outOfOrder
	}
	if r.sawSign(result, ids) {
		d.signed, habits.deletes = true, true
	}
	if d.signed {
		t.unchangedSince = t.ended
	}

	unsupported := ids.missing
	if hasOlder && (!habits.outOfOrder || t.Table.SetupID != 0) {
		unsupported = unsupported.Through(older)
	}
	unsupported = unsupported.Union(d.unvouched.Intersect(ids.unread))
	detached := d.weighStranded(result, ids, t.High)
	doubts := result.Pruned.Spans.Intersect(ids.unread).Union(detached)
	distrustSilence := habits.deletes || t.Table.Uncounted
	switch d.unvouched = (idset.Set{}); {
	case t.Table.SetupID != 0 && !d.unrecorded:
	case d.signed:
		doubts = doubts.Union(unsupported)
	case distrustSilence:
		// The signs lag. They are trusted while a holder explains an id's absence, and no longer.
		doubts = doubts.Union(unsupported.Intersect(ids.final))
		fallthrough
	default:
		d.unvouched = unsupported.Minus(ids.final)
	}
	if t.doubted = t.doubted.Minus(ids.found.Union(ids.deleted)).Union(doubts); !doubts.Empty() {
		t.doubtedAt = t.ended
	}
	t.detached = t.detached.Union(detached).Intersect(t.doubted)
	d.inferred = d.inferred || !ids.missing.Intersect(ids.final).Minus(t.doubted).Empty()

	t.outOfOrder, t.noneEarly, t.unsupportedThrough = habits.outOfOrder, distrustSilence && !d.unvouched.Empty(), idset.MinID
	if unsupported = unsupported.Minus(ids.final); !unsupported.Empty() {
		t.unsupportedThrough = unsupported.Max()
	}
	d.advance(result, ids.found, t)
}

// beginLastLook returns the last step of a run that another sidecar's breach ends, or nil. That sidecar
// may have seen the top row go while an older one stayed, which the next run could not learn.
func (r *run) beginLastLook() Step {
	d := &r.deletions
	if d.lookedLast || !r.m.inspected || r.tail.Table.SetupID != 0 || !d.topPresent || r.searchFrom == idset.MinID || r.searchFrom >= d.beforeTop {
		return nil
	}
	d.lookedLast = true
	return &Recheck{step: r.m.begin(), Marked: idset.Of(r.searchFrom, d.top)}
}

func (r *run) endLastLook(marks map[int64]cursor.Mark) {
	if marks[r.searchFrom].Exists() && !marks[r.deletions.top].Exists() {
		r.m.habits.deletes, r.m.habits.outOfOrder = true, true
	}
}

// weighStranded returns the stranded ids that have just died with no row and no witness.
func (d *deletions) weighStranded(result TailResult, ids absences, high int64) idset.Set {
	if result.Issued != nil {
		high = *result.Issued
	}
	if d.stranded = d.stranded.Intersect(ids.unread); d.partitionLeft {
		d.stranded = d.stranded.Union(ids.missing.Through(high))
	}
	died := d.stranded.Intersect(ids.final)
	d.stranded = d.stranded.Minus(died)
	return died
}

// olderRow returns the lowest row that is known to be in both this read and the
// latest complete one.
func (d *deletions) olderRow(result TailResult) (id int64, ok bool) {
	switch {
	case d.partitionLeft:
	case result.Lowest != nil && d.previous.IsDone(*result.Lowest):
		return *result.Lowest, true
	case d.topPresent && result.TopPresent && d.previous.IsDone(d.top):
		return d.top, true
	}
	return 0, false
}

// lostKnownRow reports whether the lowest or the highest row has gone since the previous read.
func (r *run) lostKnownRow(result TailResult) bool {
	hadFloor := !r.tail.empty && r.searchFrom != idset.MinID
	return hadFloor && (result.Lowest == nil || *result.Lowest > r.searchFrom) || r.deletions.topPresent && !result.TopPresent
}

// sawSign reports whether anything suggests a deletion since the previous read.
func (r *run) sawSign(result TailResult, ids absences) bool {
	d := &r.deletions
	lost := r.lostKnownRow(result) || !ids.deleted.Empty()
	d.vanished = d.vanished || lost
	// The count can be ahead of the snapshot, so a rise is a sign for the next read too.
	rose := d.countRose
	d.countRose = d.countRises(result)
	return r.m.opts.Inbox.sawDeleted.Swap(false) || lost || rose || d.countRose || d.rewritten(result)
}

func (d *deletions) countRises(result TailResult) bool {
	return result.Statistics != nil && result.Statistics.Deleted > d.count
}

// rewritten reports whether the table was truncated or rewritten since the previous read.
func (d *deletions) rewritten(result TailResult) bool {
	return d.files != nil && result.Files != *d.files
}

func (d *deletions) advance(result TailResult, found idset.Set, t *Tail) {
	d.topPresent = d.topPresent && result.TopPresent
	if !found.Empty() {
		if found.Max() == t.High {
			// The rows of one read, or of several that were cut short, committed in any order.
			if d.top <= d.previous.High {
				d.beforeTop = idset.MaxID
			}
			d.top, d.topPresent = t.High, true
		}
		d.beforeTop = min(d.beforeTop, found.Min())
	}
	d.files = new(result.Files)
	if result.Statistics != nil {
		d.count = result.Statistics.Deleted
	}
	if t.Complete {
		d.previous, d.signed, d.unrecorded, d.partitionLeft = t.Position, false, false, false
	}
}
