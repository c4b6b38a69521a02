package feed

import (
	"context"
	"math"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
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

// Vouch returns a cursor that Lacks can judge. One from elsewhere is checked against
// the table first: after a restore, it can look caught up and not be.
func (f *Feed) Vouch(ctx context.Context, c cursor.Cursor) (cursor.Cursor, error) {
	if t := f.view.Load().tail; t != nil && c.Reader == t.reader {
		return c, nil
	}
	v, err := f.refresh(ctx, false)
	if err != nil {
		return c, err
	}
	err = f.withReading(ctx, v.tail, func(ctx context.Context, r *store.Reading) (err error) {
		c, err = f.check(ctx, r, v.tail, c)
		return err
	})
	return c, err
}

// Lacks counts the ids that had committed at target and that ack does not hold.
// A cursor that is not vouched for lacks everything.
func (f *Feed) Lacks(ack cursor.Cursor, target cursor.Position) int64 {
	t := f.view.Load().tail
	if t == nil || ack.Reader != t.reader {
		return math.MaxInt64
	}
	return ack.Needs().Through(target.High).Minus(target.Open).Minus(t.dead).Union(t.taints(ack)).Count()
}
