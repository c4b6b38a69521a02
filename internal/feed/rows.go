package feed

import (
	"context"
	"fmt"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// maxRowsBytes bounds the rows of one answer of Rows.
const maxRowsBytes = 64 << 20

// Rows returns the committed rows with these ids, or an error if one was pruned.
func (f *Feed) Rows(ctx context.Context, ids idset.Set) (events []store.Event, err error) {
	v, err := f.refresh(ctx, false)
	if err != nil {
		return nil, err
	}
	err = f.withReading(ctx, v.tail, func(ctx context.Context, r *store.Reading) (err error) {
		if events, err = readRows(ctx, r, ids); err != nil {
			return err
		}
		gone, err := v.tail.gone(ctx, r, ids.Minus(store.IDsOf(events)))
		if err != nil || gone.Empty() {
			return err
		}
		asked := cursor.Cursor{History: v.tail.history, Position: cursor.Position{High: gone.Min() - 1}}
		return f.refuse(lostToPruning("rows", fmt.Sprintf("it needs id %d, which is no longer in the table", gone.Min())), v.tail, asked)
	})
	return events, err
}

func readRows(ctx context.Context, r *store.Reading, ids idset.Set) ([]store.Event, error) {
	var events []store.Event
	for bytes := 0; !ids.Empty(); {
		page, err := r.Events(ctx, ids, api.MaxLimit+1-len(events))
		if err != nil {
			return nil, err
		}
		for _, e := range page.Events {
			bytes += len(e.Row)
		}
		events, ids = append(events, page.Events...), ids.Minus(page.Scanned(ids))
		if len(events) > api.MaxLimit || bytes > maxRowsBytes && len(events) > 1 {
			return nil, api.Errorf(api.CodeBadRequest, "these ids have more than %d rows or %d MiB, the limits of one answer; ask for fewer at a time",
				api.MaxLimit, maxRowsBytes>>20)
		}
	}
	return events, nil
}

// gone returns which of the absent ids lie below the floor, or were recorded as pruned.
func (t *tail) gone(ctx context.Context, r *store.Reading, absent idset.Set) (idset.Set, error) {
	if absent.Empty() {
		return absent, nil
	}
	records, err := r.Pruned(ctx, absent, "")
	if err != nil {
		return absent, err
	}
	lowest, err := r.Present(ctx, idset.Above(t.searchedFrom()), 1)
	below := max(t.High, t.clear)
	if !lowest.Empty() {
		below = lowest.Min()
	}
	neverRows := t.Open.Union(t.dead).Minus(t.inherited)
	return absent.Intersect(idset.Between(t.table.Sequence.Min, below)).Minus(neverRows).Union(records.Exact), err
}
