package feed

import (
	"context"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Reading is one snapshot of the table. It must be later than the Tail that it is
// used with, on a server that has run throughout, and have the same Definition and
// Counter. Only then does an id that is settled in one stay settled in the other.
type Reading interface {
	Header() Header
	// Events returns the lowest rows among ids.
	Events(ctx context.Context, ids idset.Set, limit int) (Page, error)
	// Present returns the lowest of ids that have a row, up to limit.
	Present(ctx context.Context, ids idset.Set, limit int64) (idset.Set, error)
	AllPresent(ctx context.Context, ids idset.Set) (bool, error)
	// Recognise returns the present mark of the row with known's id, the zero mark if
	// there is none, and whether its content is the one that known was made from.
	Recognise(ctx context.Context, known cursor.Mark) (now cursor.Mark, sameContent bool, err error)
	// Pruned returns which of ids are named by the prune records that since does not see.
	Pruned(ctx context.Context, ids idset.Set, since cursor.Snapshot) (Pruning, error)
	// LastPrune returns the highest transaction that left a prune record during a life, or 0.
	LastPrune(ctx context.Context, life cursor.ServerLife) (cursor.XID, error)
	// Committed reports whether a transaction up to LastPrune's is known to have committed.
	Committed(ctx context.Context, xid cursor.XID) (bool, error)
	// Pruners lists the table's as they are now, which is later than the snapshot.
	Pruners(ctx context.Context) ([]Pruner, error)
}

// Header is what a Reading knows from its first statement.
type Header struct {
	State
	// Top is the highest row's id; nil if the table is empty.
	Top *int64
}

// facts is what one Reading says about one cursor. What cannot affect the verdict is
// left at its zero value.
type facts struct {
	Header
	// lowest is the lowest row from the tail's floor on, and lowestHeld the lowest of
	// those that the cursor holds. Each has one id or none.
	lowest, lowestHeld idset.Set
	// marks are of the cursor's Top, Late and Ahead.
	marks [3]markFacts
	// lastPrune is LastPrune of the cursor's life, if that life has ended. The server has
	// kept that transaction, so it has given out none of the ids up to it again.
	lastPrune cursor.XID
	// sinceRecorded says that a prune record names the cursor's SinceThrough.
	sinceRecorded bool
	// records name the needed ids that were pruned after the cursor's Since.
	records Pruning
	pruners []Pruner
	// suspectsPresent says that every id which suspects returns has a row.
	suspectsPresent bool
	// page is the lowest rows among due, the ids that the request would pass.
	due  idset.Set
	page Page
}

type markFacts struct {
	// now is the zero mark if the row is gone. Then recorded says that a prune record names it.
	now                   cursor.Mark
	sameContent, recorded bool
	// kept says that the row was pruned, and that the transaction which inserted it is up
	// to lastPrune and has committed.
	kept bool
}

func marksOf(c *cursor.Cursor) [3]*cursor.Mark { return [3]*cursor.Mark{&c.Top, &c.Late, &c.Ahead} }

// FromTable checks a request's cursor and reads its next rows. The error is a
// *RefusalError, an *api.Error, or the reading's. It is for what FromMemory declines.
func (t *Tail) FromTable(ctx context.Context, r Reading, req *Request) (Batch, error) {
	switch req.Start {
	case AtOldest:
		return t.fromOldest(ctx, r, req)
	case AtNow:
		batch, _ := t.FromMemory(req)
		return batch, t.refuseOversized(batch.Cursor)
	case AtCursor:
	}
	due := t.due(req.Cursor, req.Order)
	c, f, err := t.check(ctx, r, req.Cursor, t.horizon.within(req.Cursor, due), req.scanLimit())
	if err != nil {
		return Batch{}, err
	}
	if c.Behind && t.Complete && !t.noneEarly {
		c = t.withSeenRowsEarly(c, f.page, f.Snapshot)
	}
	batch := t.answer(req, c, due, f.page)
	return batch, t.refuseOversized(batch.Cursor)
}

// Vouch checks a cursor from elsewhere, so that Lacks can judge it. Errors are as in FromTable.
func (t *Tail) Vouch(ctx context.Context, r Reading, c cursor.Cursor) (cursor.Cursor, error) {
	c, _, err := t.check(ctx, r, c, idset.Set{}, 0)
	if err == nil && t.Complete && t.rowsOwed(c).Empty() {
		c = t.caughtUp(c, false)
	}
	return c, err
}

// check returns the cursor as one of this run's, unless it must be refused.
func (t *Tail) check(ctx context.Context, r Reading, c cursor.Cursor, due idset.Set, limit int) (cursor.Cursor, facts, error) {
	if refusal := t.judgeGeneration(c); refusal != nil {
		return c, facts{}, refusal
	}
	f, err := t.gatherMarks(ctx, r, c)
	if c = t.discount(c, f); err == nil {
		f, err = t.gatherLosses(ctx, r, c, f)
	}
	if f.due = due; err == nil && !due.Empty() {
		f.page, err = r.Events(ctx, due, limit)
	}
	if err != nil {
		return c, f, err
	}
	if refusal := t.judge(c, f); refusal != nil {
		return c, f, refusal
	}
	return t.adopt(c, f), f, nil
}

// gatherMarks and gatherLosses collect the facts, and conclude nothing.
func (t *Tail) gatherMarks(ctx context.Context, r Reading, c cursor.Cursor) (f facts, err error) {
	f.Header = r.Header()
	if life, _ := c.Issuer.Life(); t.otherLife(c) {
		if f.lastPrune, err = r.LastPrune(ctx, life); err != nil {
			return f, err
		}
	}
	for i, mark := range marksOf(&c) {
		if c.Issuer != t.Issuer && mark.Exists() {
			if f.marks[i], err = gatherMark(ctx, r, *mark, f.lastPrune); err != nil {
				return f, err
			}
		}
	}
	if f.lastPrune != 0 && c.Since != "" {
		f.sinceRecorded, err = isRecorded(ctx, r, c.SinceThrough)
	}
	return f, err
}

func (t *Tail) gatherLosses(ctx context.Context, r Reading, c cursor.Cursor, f facts) (_ facts, err error) {
	if c.Issuer != t.Issuer || !t.recorded(c) {
		if f.lowest, f.lowestHeld, err = t.lowestRows(ctx, r, c); err != nil {
			return f, err
		}
	}
	if f.records, err = r.Pruned(ctx, c.Needs(), c.Since); err != nil {
		return f, err
	}
	if t.needsPruners() && t.sees(c, t.unchangedSince) {
		if f.pruners, err = r.Pruners(ctx); err != nil {
			return f, err
		}
	}
	f.suspectsPresent, err = r.AllPresent(ctx, t.suspects(c, f))
	return f, err
}

func (t *Tail) lowestRows(ctx context.Context, r Reading, c cursor.Cursor) (lowest, lowestHeld idset.Set, err error) {
	rows := idset.Between(t.floor, idset.MaxID)
	if lowest, err = r.Present(ctx, rows, 1); err != nil || !lowest.Overlaps(c.Needs()) {
		return lowest, lowest, err
	}
	lowestHeld, err = r.Present(ctx, rows.Intersect(c.Done()), 1)
	return lowest, lowestHeld, err
}

func gatherMark(ctx context.Context, r Reading, mark cursor.Mark, lastPrune cursor.XID) (f markFacts, err error) {
	if f.now, f.sameContent, err = r.Recognise(ctx, mark); err != nil || f.now.Exists() {
		return f, err
	}
	f.recorded, err = isRecorded(ctx, r, mark.ID)
	if xid := lastPrune.Nearest(mark.Xmin); f.recorded && xid != 0 && xid <= lastPrune {
		f.kept, err = r.Committed(ctx, xid)
	}
	return f, err
}

func isRecorded(ctx context.Context, r Reading, id int64) (bool, error) {
	records, err := r.Pruned(ctx, idset.Of(id), "")
	return !records.All().Empty(), err
}

// Gone returns which of these ids, none of which has a row, may have had one.
func (t *Tail) Gone(ctx context.Context, r Reading, absent idset.Set) (idset.Set, error) {
	if absent.Empty() {
		return absent, nil
	}
	records, err := r.Pruned(ctx, absent, "")
	if err != nil {
		return absent, err
	}
	lowest, err := r.Present(ctx, idset.Between(t.floor, idset.MaxID), 1)
	below := max(t.High, t.clear)
	if !lowest.Empty() {
		below = lowest.Min()
	}
	neverRows := t.Open.Union(t.dead).Minus(t.doubted)
	wereRows := absent.Intersect(idset.Between(t.knownFrom, t.High)).Minus(t.Open).Minus(t.dead)
	return absent.Intersect(idset.Between(t.Table.Sequence.Min, below)).Minus(neverRows).Union(wereRows).Union(records.Exact), err
}
