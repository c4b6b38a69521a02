package feed

import (
	"math"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Start says where a request begins.
type Start uint8

// The places to begin.
const (
	AtCursor Start = iota
	AtOldest
	AtNow
)

// Request asks for the next batch. It is large, and every waiting subscriber has a stack,
// so it is passed by pointer. No callee changes it.
type Request struct {
	Start Start
	// Cursor counts only with AtCursor.
	Cursor cursor.Cursor
	Limit  int
	Order  api.Order
	// Filter must be within the cursor's.
	Filter *filter.Filter
}

// Batch is the answer to a Request.
type Batch struct {
	// Events ascend by id. The caller must not change them.
	Events []Event
	// IDs are those of Events.
	IDs    idset.Set
	Cursor cursor.Cursor
	// More says that the cursor is not up to date.
	More bool
	// Skipped says that the cursor has passed events that were filtered out.
	Skipped bool
	// ReadAt is when the oldest of Events was read, if they come from memory.
	ReadAt time.Time
}

// NeedsFreshRead reports whether a request must be served from a view that is later
// than the request. A cursor from elsewhere may be ahead of any other.
func (v *View) NeedsFreshRead(req *Request) bool {
	return req.Start != AtCursor || !v.Serving || req.Cursor.Issuer != v.Tail.Issuer
}

// FromMemory answers a request if that takes nothing from the table: the run issued
// the cursor, has no doubt about it, and still has every row that it is due. For
// AtNow the tail must be complete.
func (t *Tail) FromMemory(req *Request) (Batch, bool) {
	c := req.Cursor
	switch {
	case req.Start == AtNow:
		c = t.caughtUp(t.newCursor(t.Position, t.snapshot), true)
		c.Filter = req.Filter
		return Batch{Cursor: c}, t.refuseOversized(c) == nil
	case req.Start == AtOldest, c.Issuer != t.Issuer, !t.knowsSequence(c), !t.doubtsAbout(c).Empty():
		return Batch{}, false
	}
	due := t.due(c, req.Order)
	// In strict order, rows that are not yet due may be pruned already.
	unbuffered := t.rowsOwed(c).Minus(t.recent.ids)
	if unbuffered.Overlaps(due) || !unbuffered.Through(max(t.floor-1, t.prunedThrough)).Empty() {
		return Batch{}, false
	}
	if batch, ok := t.fromIndex(req, due); ok {
		return batch, t.refuseOversized(batch.Cursor) == nil
	}
	page, readAt, ok := t.recent.rows(t.horizon.within(c, due).Minus(t.dead), req.scanLimit())
	if !ok {
		return Batch{}, false
	}
	batch := t.answer(req, c, due, page)
	batch.ReadAt = readAt
	return batch, t.refuseOversized(batch.Cursor) == nil
}

// Lacks counts the ids that had committed at target and that c does not hold, and
// those that may have. It does not lack what its filter is known to leave out. A cursor
// that the run has not checked lacks everything.
func (t *Tail) Lacks(c cursor.Cursor, target cursor.Position) int64 {
	if c.Issuer != t.Issuer || !t.knowsSequence(c) {
		return math.MaxInt64
	}
	return t.recent.mayPass(c.Filter, c.NeedsThrough(target.High).Minus(target.Open).Minus(t.dead)).Union(t.doubtsAbout(c)).Count()
}

// Behind counts the settled ids that a position needs, but for those that are known to have no row.
func (t *Tail) Behind(p cursor.Position) int64 {
	return p.NeedsThrough(t.High).Minus(t.Open).Minus(t.dead).Minus(idset.Between(idset.MinID, t.floor-1)).Count()
}

// rowsOwed returns the settled ids that a cursor needs and that are not known to be dead.
func (t *Tail) rowsOwed(c cursor.Cursor) idset.Set { return t.due(c, "").Minus(t.dead) }

// doubtsAbout returns the ids that a cursor needs and that may have been deleted
// unread since it was last caught up.
func (t *Tail) doubtsAbout(c cursor.Cursor) idset.Set {
	if t.doubted.Empty() {
		return t.doubted
	}
	doubts := t.doubted.Intersect(c.Needs()).Intersect(idset.Above(t.clearOf(c)))
	if !doubts.Empty() && t.sees(c, t.doubtedAt) {
		return idset.Set{}
	}
	return doubts
}

// sees reports whether the cursor began or was caught up at that moment or later.
func (t *Tail) sees(c cursor.Cursor, moment cursor.Ended) bool {
	return c.Since != "" && t.sameLife(c) && c.Since.Ended() >= moment
}

// sameLife reports whether the server is known not to have crashed or been replaced
// since the cursor was issued.
func (t *Tail) sameLife(c cursor.Cursor) bool {
	life, known := c.Issuer.Life()
	return known && life == t.life()
}

// otherLife reports whether it is known to have. Of the first release's cursors,
// neither is known.
func (t *Tail) otherLife(c cursor.Cursor) bool {
	life, known := c.Issuer.Life()
	return known && life != t.life()
}

// due returns the settled ids that a cursor has yet to pass.
func (t *Tail) due(c cursor.Cursor, order api.Order) idset.Set {
	if order == api.OrderID {
		if blocking := c.NeedsThrough(t.High).Intersect(t.Open); !blocking.Empty() {
			return c.NeedsThrough(blocking.Min() - 1)
		}
	}
	// Apart, so that the open ids which both share are never copied.
	return c.Open.Through(t.High).Minus(t.Open).Union(idset.Above(c.High).Through(t.High).Minus(t.Open))
}

// batch moves a cursor past a page of the ids that it was due, as far as the horizon.
func (t *Tail) batch(c cursor.Cursor, due idset.Set, page Page) Batch {
	passed, ids := page.Scanned(t.horizon.within(c, due)), IDsOf(page.Events)
	if !c.Behind {
		c.Behind, c.EarlyBelow = true, c.High+1
	}
	if late := ids.Intersect(c.Open); !late.Empty() {
		c.EarlyBelow = min(c.EarlyBelow, late.Min())
	}
	c.Position, c.Clear, c.History = c.Advance(passed), t.clearOf(c), t.history
	c.Marks = marksAfter(c.Marks, page.Events)
	c.Issued = max(c.Issued, c.High)
	more := !t.Complete || !passed.Equal(due)
	switch {
	case !more && t.due(c, "").Empty():
		c = t.caughtUp(c, ids.Empty())
	case !passed.Empty():
		c.Ahead, c.EarlyBelow = t.aheadOf(c), t.earlyBelow(c, true)
	}
	return Batch{Events: page.Events, IDs: ids, Cursor: withoutSpentSince(c), More: more}
}

// caughtUp updates a cursor that holds every row of a complete tail, and about which
// there is no doubt: what holds for one then holds for the other. With idle, the
// cursor has no row that was read later than the tail.
func (t *Tail) caughtUp(c cursor.Cursor, idle bool) cursor.Cursor {
	c.Issued, c.Clear, c.Partitions = max(c.Issued, t.issued), max(c.Clear, t.clear), t.Table.Partitions
	c.Marks, c.Ahead = t.newerMarks(c.Marks, idle), cursor.Mark{}
	if c.Behind, c.EarlyBelow = t.noneEarly, 0; c.Behind {
		c.EarlyBelow = t.Table.Sequence.Min
	}
	through, lowest := t.sinceThrough(), c.LowestNeeded()
	if c.Since != "" {
		through = max(through, c.SinceThrough)
	}
	// An id with no older row may yet be doubted for a deletion that this snapshot sees.
	certain := t.Table.SetupID != 0 || lowest > t.unsupportedThrough
	if c.SinceThrough = through; certain && lowest <= through && c.Since.Ended() < t.ended {
		c.Since = t.compact(t.snapshot)
	}
	return withoutSpentSince(c)
}

// sinceThrough returns the highest id whose absence this sidecar or another could
// take for a loss, if a cursor did not say that it is later than the pruning.
func (t *Tail) sinceThrough() int64 {
	through := t.prunedThrough
	if !t.recordsAll() {
		through = max(through, t.unsupportedThrough)
	}
	if !t.doubted.Empty() {
		through = max(through, t.doubted.Max())
	}
	return through
}

// recordsAll reports whether every removal of a row leaves a prune record.
func (t *Tail) recordsAll() bool { return t.Table.SetupID != 0 && t.Table.PartitionOIDs == nil }

// compact keeps of a snapshot what is needed. Only prune records need its running transactions.
func (t *Tail) compact(s cursor.Snapshot) cursor.Snapshot {
	if t.Table.SetupID == 0 {
		return s.Short()
	}
	return s
}

// aheadOf returns the feed's newest row, or its top row if that one is pruned or
// would only repeat a mark. It returns none if the cursor has passed higher rows,
// which were deleted unread: a restore could keep the mark and hand their ids out again.
func (t *Tail) aheadOf(c cursor.Cursor) cursor.Mark {
	if !t.marks.Top.Exists() || t.marks.Top.ID < c.High {
		return cursor.Mark{}
	}
	if newest := t.marks.Newest(); newest.ID >= t.floor && newest.ID != c.Newest().ID {
		return newest
	}
	return t.marks.Top
}

// newerMarks gives a caught-up cursor the run's marks, which follow the order of
// commits and are kept current. A top row that was just read is more current still.
func (t *Tail) newerMarks(own cursor.Marks, idle bool) cursor.Marks {
	if !own.Top.Exists() {
		return t.marks
	}
	if own.Top.ID != t.marks.Top.ID {
		return own
	}
	if idle {
		own.Top = t.marks.Top
	}
	if t.marks.Late.Exists() {
		own.Late, own.LateIsNewer = t.marks.Late, t.marks.LateIsNewer
	}
	return own
}

// newCursor returns a cursor to which no pruning that since sees is a loss.
func (t *Tail) newCursor(p cursor.Position, since cursor.Snapshot) cursor.Cursor {
	return cursor.Cursor{
		Position: p, Marks: t.marks, History: t.history, Issuer: t.Issuer, SetupID: t.Table.SetupID, Partitions: t.Table.Partitions,
		Issued: max(t.issued, p.High), Clear: t.Table.Sequence.Min - 1, Since: t.compact(since), SinceThrough: t.sinceThrough(),
	}
}

func withoutSpentSince(c cursor.Cursor) cursor.Cursor {
	if c.Since == "" || c.NeedsThrough(c.SinceThrough).Empty() {
		c.Since, c.SinceThrough = "", 0
	}
	return c
}
