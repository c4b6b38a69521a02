package feed

import (
	"fmt"
	"math"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Everything in this file is a pure function of a tail, a cursor and its facts.

// RefusalError says why a cursor cannot go on.
type RefusalError struct {
	Code   api.Code
	Reason api.Reason
	// Check names the test that decided, for the log.
	Check string
	// Why completes "the subscriber cannot go on:".
	Why string
}

func (e *RefusalError) Error() string { return e.Why }

func otherHistory(check, why string) *RefusalError {
	return &RefusalError{Code: api.CodeSnapshotRequired, Reason: api.ReasonGeneration, Check: check, Why: why}
}

// LostToPruning refuses a cursor that needs what may have been deleted.
func LostToPruning(check, why string) *RefusalError {
	return &RefusalError{Code: api.CodeSnapshotRequired, Reason: api.ReasonPruned, Check: check, Why: why}
}

// judgeGeneration needs no facts. It accepts a later epoch than the tail's, which
// is from after every breach that this sidecar knows of.
func (t *Tail) judgeGeneration(c cursor.Cursor) *RefusalError {
	switch epoch := c.Generation - t.generation; {
	case epoch > math.MaxUint32 || uint32(epoch) < t.epoch():
		return otherHistory("generation", "it is from another table or cluster, or from before a change that the feed cannot follow, such as a new column in a tracked table")
	case !t.knowsSequence(c):
		return otherHistory("sequence", "the table's sequence was restarted, altered or replaced, and nothing shows that no id was used twice")
	}
	return nil
}

// discount drops what a cursor knows of ids and transactions that the server may since
// have handed out again. It needs only the facts about the marks.
func (t *Tail) discount(c cursor.Cursor, f facts) cursor.Cursor {
	if c.Clear = t.clearOf(c); t.otherLife(c) || c.Clear > f.handedOut() {
		c.Clear = t.Table.Sequence.Min - 1
	}
	if t.otherLife(c) {
		c.Since = lastingSince(c, f)
	}
	if c.Since == "" || c.SetupID == 0 && !t.sameLife(c) || c.Since.Ended() > f.Snapshot.Ended() {
		c.Since, c.SinceThrough = "", 0
	}
	return c
}

// lastingSince returns the part of a cursor's Since that holds after a crash or a restore.
// A server that has kept a row or a prune record gives out no transaction id up to its again.
func lastingSince(c cursor.Cursor, f facts) (since cursor.Snapshot) {
	// Without that record, a restore has lost events that the subscriber's state may show.
	if f.sinceRecorded {
		since = c.Since.Through(uint32(f.lastPrune))
	}
	for i, mark := range marksOf(&c) {
		if found := f.marks[i]; found.sameContent && found.now.Exists() && found.now.Xmin == mark.Xmin {
			if part := c.Since.Through(mark.Xmin); part.Ended() > since.Ended() {
				since = part
			}
		}
	}
	return since
}

// judge returns nil if the cursor can go on.
func (t *Tail) judge(c cursor.Cursor, f facts) *RefusalError {
	if c.Issuer != t.Issuer {
		if refusal := t.judgeHistory(c, f); refusal != nil {
			return refusal
		}
	}
	return t.judgeLosses(c, f)
}

// adopt makes a cursor that has passed one of this run's.
func (t *Tail) adopt(c cursor.Cursor, f facts) cursor.Cursor {
	for i, mark := range marksOf(&c) {
		switch {
		case c.Issuer == t.Issuer:
		case f.marks[i].now.Exists():
			*mark = f.marks[i].now
		case t.Table.SetupID != 0 && t.Table.SetupID != c.SetupID:
			*mark = cursor.Mark{} // from now on, a marked row that is gone with no record shows a restore
		}
	}
	c.History, c.Issuer, c.Doubt = t.history, t.Issuer, idset.Set{}
	if t.Complete { // otherwise some missing ids have yet to be weighed
		c.SetupID, c.Partitions = t.Table.SetupID, t.Table.Partitions
	}
	return c
}

// recorded reports whether every removal since the cursor's last check left a record.
func (t *Tail) recorded(c cursor.Cursor) bool { return t.recordsAll() && c.SetupID == t.Table.SetupID }

// fate is what became of a marked row.
type fate uint8

const (
	unmarked fate = iota
	// intact is known to have committed in this history, even if it was pruned afterwards.
	intact
	replaced
	// pruned is absent, in a way that pruning explains.
	pruned
	// vanished is absent and named by no record, though all pruning leaves one or an older row survives.
	vanished
)

func (t *Tail) fateOf(c cursor.Cursor, f facts, which int) fate {
	mark, found := *marksOf(&c)[which], f.marks[which]
	switch {
	case !mark.Exists():
		return unmarked
	case found.kept, found.now.Exists() && found.sameContent && (found.now.Xmin == mark.Xmin || t.Table.FixedColumns):
		return intact
	case found.now.Exists():
		return replaced
	case found.recorded, !t.recorded(c) && f.lowestHeld.Through(mark.ID).Empty():
		return pruned
	}
	return vanished
}

// judgeHistory checks that the rows which a cursor holds are this table's.
//
// It cannot notice a restore that keeps every marked row, or a new history that has the same
// rows at the same ids or has pruned those ids again. Nor can it notice one that loses only
// a ROLLBACK PREPARED, if the timeline stays or the transaction commits before a sidecar connects.
func (t *Tail) judgeHistory(c cursor.Cursor, f facts) *RefusalError {
	top, late, ahead := t.fateOf(c, f, 0), t.fateOf(c, f, 1), t.fateOf(c, f, 2)
	recognised := top == intact || late == intact && c.LateIsNewer
	// A crash, a restore or a failover can take commits back, and hand their ids out
	// again. It has not if a row survives that committed after every id that the cursor passed.
	mayHaveRewound := c.Timeline != t.history.Timeline || t.otherLife(c)
	// A plain crash never takes back a ROLLBACK PREPARED. Only the timeline tells one from a failover.
	mayHaveFailedOver := c.Timeline != t.history.Timeline || t.history.Timeline == 0 && t.otherLife(c)
	whole := recognised && c.Top.ID >= c.High || ahead == intact || top == unmarked && max(c.High, c.Clear) < t.Table.Sequence.Min
	switch {
	case top == replaced, late == replaced, ahead == replaced:
		return otherHistory("fingerprint", "a row that it knows is now another; the database was restored, or the row was updated and the feed's fingerprint does not name its fixed columns")
	case c.Timeline != t.history.Timeline && !whole:
		return otherHistory("timeline", "the database failed over, and no row shows that nothing was lost")
	case mayHaveFailedOver && c.Done().Overlaps(t.preparedAtStart):
		return otherHistory("prepared", "the database may have failed over, and a prepared transaction may hold an id that it has passed")
	case c.High > f.handedOut(), top == vanished && !recognised && (f.Top == nil || *f.Top < c.Top.ID):
		return &RefusalError{Code: api.CodeCursorAhead, Check: "ahead", Why: "it holds ids that this database has not reached; " +
			"it may have been restored from a backup, or Gapless may point at another copy"}
	case top == vanished && !recognised, late == vanished, ahead == vanished:
		return otherHistory("missing row", "a row that it knows is gone, and pruning does not explain it; the database was restored, or rows were deleted out of order")
	case mayHaveRewound && !whole:
		return otherHistory("crash", "the database crashed or was restored, and no row shows that nothing was lost")
	case ahead == pruned && t.Table.SetupID == 0 && c.Needs().Contains(c.Ahead.ID):
		return LostToPruning("missing row", fmt.Sprintf("it needs id %d, which had committed and was pruned or lost in a restore", c.Ahead.ID))
	}
	return nil
}

// judgeLosses checks that no id which a cursor needs was deleted.
func (t *Tail) judgeLosses(c cursor.Cursor, f facts) *RefusalError {
	switch deleted := t.deletedRows(c, f); {
	case !f.records.Exact.Empty():
		return LostToPruning("record", fmt.Sprintf("it needs id %d, which was pruned", f.records.Exact.Min()))
	case !deleted.Empty():
		return LostToPruning("deleted row", fmt.Sprintf("it needs id %d, which had committed and was deleted", deleted.Min()))
	case f.suspectsPresent:
		return nil
	case t.recorded(c):
		return LostToPruning("span", "ids that it needs lie where the table was truncated, or below the floor of the prune records")
	case t.Table.Sequence.Grant != "" && f.lowestHeld.Empty():
		return LostToPruning("unreadable sequence", "no row that it holds is left, and only the sequence could tell whether rows were pruned unread; run "+t.Table.Sequence.Grant)
	case t.Table.PartitionOIDs != nil:
		return LostToPruning("inferred", "ids that it needs are missing, and nothing shows that they were not deleted or did not leave with a partition")
	}
	return LostToPruning("inferred", "ids that it needs are missing, and nothing shows that they were not deleted; after gapless setup this is known exactly")
}

// deletedRows returns the ids that the page would pass with no row, though the run
// knows that they had one, and since the subscription began.
func (t *Tail) deletedRows(c cursor.Cursor, f facts) idset.Set {
	if t.recorded(c) {
		return idset.Set{}
	}
	from := t.knownFrom - 1
	if c.Since != "" {
		from = max(from, c.SinceThrough)
	}
	return f.page.Scanned(f.due).Intersect(idset.Above(from)).Minus(IDsOf(f.page.Events)).Minus(t.dead)
}

// suspects returns the needed ids that must have a row, since there is no evidence
// that an absent one was never a row.
func (t *Tail) suspects(c cursor.Cursor, f facts) idset.Set {
	// The run has watched the ids that are unsettled or dead, and doubts only some.
	doubted := t.doubtsAbout(c)
	settled := t.rowsOwed(c).Intersect(idset.Above(c.Clear))
	unproven := doubted.Union(settled)
	suspects := unproven.Intersect(f.records.Spans.Union(c.Doubt).Union(t.detached))
	if t.recorded(c) {
		return suspects
	}
	if t.sees(c, t.unchangedSince) && (t.empty || f.lowest.Contains(t.floor) && t.prunesShow(f)) {
		unproven = doubted
	}
	if older, ok := t.olderRow(c, f); ok {
		unproven = unproven.Through(older)
	}
	return suspects.Union(unproven)
}

// olderRow returns a surviving row that shows that pruning has reached nothing above it.
//
// Rows are deleted oldest first, so any prune that took a higher row would have taken
// this one too, if it had committed by then. One that committed late may have been
// passed over, and shows nothing.
func (t *Tail) olderRow(c cursor.Cursor, f facts) (id int64, ok bool) {
	// Whoever goes round the triggers may not have gone oldest first either, and a partition never does.
	bypassed := c.SetupID != 0 && t.Table.SetupID != 0 && c.SetupID != t.Table.SetupID || !c.Partitions.AllAmong(t.Table.PartitionOIDs)
	if f.lowestHeld.Empty() || bypassed || t.outOfOrder && c.SetupID == 0 {
		return 0, false
	}
	return f.lowestHeld.Min(), !c.Behind || f.lowestHeld.Min() < t.earlyBelow(c, false)
}
