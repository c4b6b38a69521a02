package feed

import (
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// tailLimit bounds the rows of one read of the tail.
	tailLimit = 2_000
	// maxDeadRanges bounds what is remembered of dead ids.
	maxDeadRanges = 20_000
)

// heldRead is a read that found ids missing with no older row. It is published
// after one fence, so that a row which is already gone does not pass for one in flight,
// or after one more read, if that is sure to repeat its doubts.
type heldRead struct {
	ticket Ticket
	// fenced says that only one more read is awaited, and no list of the locks.
	fenced bool
}

// observe hands the proxy's observations to the tracker.
func (r *run) observe(now time.Time) {
	var dropped int
	r.spare, dropped = r.m.opts.Inbox.takeObservations(r.spare)
	named := r.tracker.Observe(r.spare, r.m.trusts, now).Union(r.m.opts.Inbox.takeNamed())
	if dropped > 0 {
		r.m.opts.Reporter.DroppedObservations(dropped)
		r.tracker.ForgetRunning()
	}
	// Only a row proves that an id was reused: a name may be forged, or rolled back.
	r.recheck.named = r.recheck.named.Union(r.settledAbsent(named))
}

// beginRead returns a read of the tail, or the recheck that must come before it.
func (r *run) beginRead(now time.Time) Step {
	// Requests and wakes are taken before observations, and those before the snapshot.
	// So a read knows of every transaction that had ended when it was asked for.
	step := r.m.begin()
	r.m.opts.Inbox.cover.Store(nil)
	behind := r.m.opts.Inbox.behind.Swap(0)
	if wakes := r.m.opts.Inbox.wakes.Swap(0); wakes > 0 && step.ticket == r.m.view.Ticket {
		r.schedule.charge(wakes, now)
	}
	r.observe(now)
	survey := !now.Before(r.schedule.surveyAt)
	if r.recheck.due() || survey && !r.recheck.marksFresh {
		return r.beginRecheck(step)
	}

	read := &ReadTail{step: step, read: r.tracker.BeginRead(), needs: r.tracker.Needs(), survey: survey, began: now, pruners: r.pruners}
	read.Query = TailQuery{Limit: tailLimit, Floor: r.searchFrom, Top: r.deletions.top, Since: r.tail.snapshot, Behind: behind}
	r.aim(read)
	if survey {
		read.Query.Floor = idset.MinID
	}
	t := &r.tail
	// With the highest row, one list of the locks serves for a whole backlog.
	read.Query.Statistics = survey || r.recheck.altered || !t.Complete || t.Table.SetupID == 0 && (t.empty || t.unsupportedThrough > idset.MinID || r.tracker.ReadWouldSettle())
	return read
}

// readTail applies a read, if it follows on from the one before, and publishes it.
func (r *run) readTail(step *ReadTail, result TailResult, now time.Time) {
	r.recheck.marksFresh = false
	if !r.followsOn(step, result) {
		r.held, r.schedule.readAt = nil, time.Time{}
		return
	}
	if r.schedule.readAt = step.began; len(result.Events) > 0 {
		r.schedule.foundAt = step.began
	}
	if step.survey {
		r.schedule.surveyAt = step.began.Add(max(surveySoonest, surveyRest*now.Sub(step.began)))
	}
	before := r.tail.unsupportedThrough
	if r.apply(step, result); r.m.run != r {
		return
	}
	if now.Before(r.schedule.withholdUntil) && !r.deletions.stranded.Empty() {
		return
	}
	t := &r.tail
	asked := step.ticket > r.m.view.Ticket && t.unsupportedThrough > t.High
	switch {
	case r.held != nil, t.Table.SetupID != 0:
		r.publish(step.ticket)
	case r.tracker.Issued() > r.tracker.Clear() && (t.unsupportedThrough > before || asked):
		r.held = &heldRead{ticket: step.ticket}
	case r.deletions.countRose && t.doubtedAt == t.ended:
		// The rise is a sign for the next read too, which would refuse a cursor made from this one.
		r.held = &heldRead{ticket: step.ticket, fenced: true}
	default:
		r.publish(step.ticket)
	}
}

// apply takes a read into the tracker and the tail. It ends the run if the read
// shows a breach of the premise.
func (r *run) apply(step *ReadTail, result TailResult) {
	t, clearBefore := &r.tail, r.tracker.Clear()
	found, scanned := IDsOf(result.Events), result.Scanned(step.covers)
	// A row that was deleted unread has committed all the same. Whoever needs it finds
	// it neither buffered nor dead, and is sent to the table.
	deleted := result.Pruned.Exact.Intersect(step.needs).Union(step.read.Committed.Intersect(scanned)).Minus(found)
	read := tracker.Read{Scanned: scanned, Committed: found.Union(deleted), Issued: idset.MinID, At: step.began, Position: result.Issued, Top: result.Highest}
	if result.Issued != nil {
		read.Issued = *result.Issued
	}
	deaths := step.read.Apply(read)
	r.m.opts.Reporter.Read(len(result.Events), deaths)

	t.Position = cursor.Position{High: r.tracker.Last(), Open: r.tracker.Open()}
	t.issued, t.clear = r.tracker.Issued(), r.tracker.Clear()
	t.OpenSince, _ = r.tracker.OpenSince()
	t.Complete, t.ReadAt = !result.Cut && !step.partial, step.began
	t.snapshot, t.ended, t.found = result.Snapshot, result.Snapshot.Ended(), found
	r.noteEmptyHoles(step, result, scanned)
	r.weighCrowd(step.began)

	if r.deletions.rewritten(result) {
		// The buffer's marks are out of date. So are the tail's, if the rewrite came after their renewal.
		t.recent, r.schedule.surveyAt = buffer{}, time.Time{}
	}
	died := deaths.Witness.Union(deaths.Fence)
	missing := step.needs.Minus(read.Committed).Intersect(idset.Above(clearBefore)).Minus(step.read.RolledBack)
	r.weighAbsences(result, absences{
		found: found, deleted: deleted, unread: missing,
		missing: missing.Intersect(scanned).Through(result.handedOut()), final: died.Union(idset.Between(idset.MinID, t.clear)),
	})
	r.followFloor(result, found)
	r.followPruners(step.pruners, found)
	r.notePruned(result.Pruned)
	r.bury(died)
	t.recent.add(result.Events, found, step.began)
	r.dropGoneMarks()
	t.marks = marksAfter(t.marks, result.Events)
	if t.milestones = t.milestones.after(found, t.High); t.Complete && !t.noneEarly {
		t.milestones = t.milestones.with(t.High, result.handedOut())
	}
}

func (r *run) publish(ticket Ticket) {
	published := r.tail
	r.held, r.schedule.withholdUntil = nil, time.Time{}
	r.m.publish(r.condition(), &published, ticket)
}

// followFloor notes the lowest row, and forgets the rows that pruning has taken.
func (r *run) followFloor(result TailResult, found idset.Set) {
	t, gone := &r.tail, idset.Above(idset.MinID)
	before, wasEmpty := r.searchFrom, t.empty
	r.searchFrom = t.High + 1
	if result.Lowest != nil {
		r.searchFrom = *result.Lowest
		gone = gone.Through(r.searchFrom - 1)
	}
	if !found.Empty() {
		r.searchFrom = min(r.searchFrom, found.Min())
	}
	t.empty = result.Lowest == nil && found.Empty()
	if t.floor = r.searchFrom; t.empty {
		t.floor = max(t.High, t.clear) + 1
	}
	if r.searchFrom != before || t.empty != wasEmpty {
		t.unchangedSince = t.ended
	}
	t.recent.evict(gone.Union(result.Pruned.All()))
}

func (r *run) notePruned(pruned Pruning) {
	if all := pruned.All(); !all.Empty() {
		r.tail.prunedThrough = max(r.tail.prunedThrough, all.Max())
	}
}

// bury remembers dead ids, so that subscribers can pass them without asking the table.
func (r *run) bury(died idset.Set) {
	t := &r.tail
	t.dead = t.dead.Union(died)
	// What has just died is never dropped: subscribers still carry it as open.
	if len(t.dead.Ranges()) > maxDeadRanges+len(died.Ranges()) {
		newest := t.dead.Newest(maxDeadRanges / 2)
		forgotten := t.dead.Minus(newest).Minus(died)
		t.dead, t.doubted, t.knownFrom = newest.Union(died), t.doubted.Minus(forgotten), max(t.knownFrom, newest.Min())
	}
}

func marksAfter(marks cursor.Marks, events []Event) cursor.Marks {
	for i := range events {
		marks = marks.With(events[i].Mark)
	}
	return marks
}
