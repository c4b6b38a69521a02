package feed

import (
	"context"
	"math"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Barrier returns the feed's position after a complete read begun after the call.
func (f *Feed) Barrier(ctx context.Context) (cursor.Position, error) {
	v, err := f.refresh(ctx, true)
	if err != nil {
		return cursor.Position{}, err
	}
	return v.tail.Position, nil
}

// Position returns the feed's position after its latest read.
func (f *Feed) Position() cursor.Position {
	if t := f.view.Load().tail; t != nil {
		return t.Position
	}
	return cursor.Position{High: idset.MinID}
}

// Absent reports whether the table was missing when it was last looked for.
func (f *Feed) Absent() bool { return f.view.Load().absent }

// Lacks counts the ids that had committed at target and that ack does not hold.
func (f *Feed) Lacks(ack cursor.Cursor, target cursor.Position) int64 {
	t := f.view.Load().tail
	if t == nil || ack.History != t.history {
		return math.MaxInt64
	}
	lacking := ack.Needs().Through(target.High).Minus(target.Open).Minus(t.dead).Count()
	if lacking == 0 && !t.recognises(ack) {
		return 1
	}
	return lacking
}

// recognises reports, without asking the table, whether a cursor's ids mean the same
// rows as the session's. After a restore, one can look caught up and not be.
func (t *tail) recognises(c cursor.Cursor) bool {
	top := t.marks.Top
	return c.Reader == t.reader || !top.Exists() || c.Top.ID == top.ID && c.Top.Hash == top.Hash || t.recent.has(c.Top.ID, c.Top.Hash)
}
