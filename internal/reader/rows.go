package reader

import (
	"context"
	"fmt"
	"slices"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// maxRowsBytes bounds the rows of one answer of Rows.
const maxRowsBytes = 64 << 20

// Rows returns the committed rows among ids that pass the filter, and their ids, or an error
// if one was pruned. They are good until ctx ends.
func (f *Feed) Rows(ctx context.Context, ids idset.Set, wanted *filter.Filter) (*Parcel, idset.Set, error) {
	v, err := f.refresh(ctx, anyRead)
	if err == nil {
		err = v.check(wanted)
	}
	if err != nil {
		return nil, idset.Set{}, err
	}
	var events []feed.Event
	var found idset.Set
	room := f.reader.memory.newClaim()
	asked := cursor.Cursor{Position: cursor.Position{High: ids.Min() - 1}}
	err = f.withReading(ctx, v, asked, room, func(ctx context.Context, r *store.Reading) (err error) {
		if events, found, err = readRows(ctx, r, room, ids, wanted); err != nil {
			return err
		}
		gone, err := v.Tail.Gone(ctx, r, ids.Minus(found))
		if err != nil || gone.Empty() {
			return err
		}
		return feed.LostToPruning("rows", fmt.Sprintf("it needs id %d, which is no longer in the table", gone.Min()))
	})
	if err != nil {
		room.release()
		return nil, idset.Set{}, err
	}
	room.settle(feed.SizeOf(events))
	return f.newParcel(ctx, events, room, nil), feed.IDsOf(events), nil
}

// readRows also returns which ids have a row, whether or not it passes.
func readRows(ctx context.Context, r *store.Reading, room *claim, ids idset.Set, wanted *filter.Filter) (events []feed.Event, found idset.Set, _ error) {
	for bytes := 0; !ids.Empty(); {
		page, err := r.Events(ctx, ids, api.MaxLimit+1-len(events))
		if err != nil {
			return nil, found, err
		}
		found, ids = found.Union(feed.IDsOf(page.Events)), ids.Minus(page.Scanned(ids))
		if wanted != nil {
			page.Events = slices.DeleteFunc(slices.Clone(page.Events), func(e feed.Event) bool { return !wanted.Passes(e.Stamp) })
			feed.Detach(page.Events)
		}
		for _, e := range page.Events {
			bytes += len(e.Row)
		}
		room.kept += feed.SizeOf(page.Events)
		events = append(events, page.Events...)
		if len(events) > api.MaxLimit || bytes > maxRowsBytes && len(events) > 1 {
			return nil, found, api.Errorf(api.CodeBadRequest, "these ids have more than %d rows or %d MiB, the limits of one answer; ask for fewer at a time",
				api.MaxLimit, maxRowsBytes>>20)
		}
	}
	return events, found, nil
}
