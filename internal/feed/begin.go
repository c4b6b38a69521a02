package feed

import (
	"context"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// A subscription begins in a snapshot. What was pruned before that is no loss to it.

// fromOldest begins a subscription at the lowest row that a reading has.
func (t *Tail) fromOldest(ctx context.Context, r Reading, req *Request) (Batch, error) {
	c, err := t.cursorIn(ctx, r, cursor.Position{High: idset.MinID})
	if err != nil {
		return Batch{}, err
	}
	c.Marks, c.Behind, c.EarlyBelow = cursor.Marks{}, true, t.Table.Sequence.Min
	due := t.due(c, req.Order)
	page, err := r.Events(ctx, t.horizon.within(c, due), req.scanLimit())
	if err != nil {
		return Batch{}, err
	}
	batch := t.answer(req, t.withSeenRowsEarly(c, page, r.Header().Snapshot), due, page)
	return batch, t.refuseOversized(batch.Cursor)
}

// SnapshotCursor returns the cursor that holds exactly the rows of a reading. The
// tail must be complete, and latest must be of the same run and loaded after the
// reading began.
//
// A row that latest has and the reading lacks either committed after it, or was pruned
// before it. With no prune records to say which, ok is false: try again from latest.
func (t *Tail) SnapshotCursor(ctx context.Context, r Reading, latest *Tail) (c cursor.Cursor, ok bool, err error) {
	present, err := r.Present(ctx, t.Needs(), idset.MaxID)
	if err != nil {
		return c, false, err
	}
	unexplained := t.Needs().Intersect(latest.Done()).Minus(latest.dead).Minus(present)
	if t.Table.SetupID == 0 && !unexplained.Empty() || len(present.Ranges()) > maxOpenRanges {
		return c, false, nil
	}
	if c, err = t.cursorIn(ctx, r, t.Advance(present)); err != nil {
		return c, false, err
	}
	if err := t.refuseOversized(c); err != nil {
		return c, false, err
	}
	c.Clear = t.clear
	for _, ids := range []idset.Set{present.Intersect(t.Open), present.Minus(t.Open)} {
		if ids.Empty() {
			continue
		}
		page, err := r.Events(ctx, idset.Of(ids.Max()), 1)
		if err != nil {
			return c, false, err
		}
		c.Marks = marksAfter(c.Marks, page.Events)
	}
	return withoutSpentSince(c), true, nil
}

// cursorIn returns a cursor that begins in a reading.
func (t *Tail) cursorIn(ctx context.Context, r Reading, p cursor.Position) (cursor.Cursor, error) {
	header := r.Header()
	c := t.newCursor(p, header.Snapshot)
	if !t.recordsAll() {
		c.SinceThrough = max(c.SinceThrough, t.High, header.handedOut())
	}
	newer, err := r.Pruned(ctx, idset.Above(c.SinceThrough), "")
	if all := newer.All(); !all.Empty() {
		c.SinceThrough = all.Max()
	}
	return c, err
}
