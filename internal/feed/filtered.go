package feed

import (
	"iter"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// A filtered cursor moves exactly as any other does, so the same proofs hold for it.
// The filter only decides which of the rows that it passes are delivered.

// scanLimit is how many rows to look at for one batch.
func (req *Request) scanLimit() int {
	if req.Filter == nil {
		return req.Limit
	}
	return min(api.MaxLimit, max(api.DefaultLimit, 10*req.Limit))
}

// answer moves a cursor past as much of a page as holds the request's limit of events that pass its filter.
func (t *Tail) answer(req *Request, c cursor.Cursor, due idset.Set, page Page) Batch {
	if req.Filter == nil {
		return t.batch(c, due, page)
	}
	var passing []Event
	for i := range page.Events {
		if !req.Filter.Passes(page.Events[i].Stamp) {
			continue
		}
		if len(passing) == req.Limit {
			page = Page{Events: page.Events[:i], Cut: true}
			break
		}
		passing = append(passing, page.Events[i])
	}
	c.Filter = req.Filter
	batch := t.batch(c, due, page)
	batch.Events, batch.IDs, batch.Skipped = passing, IDsOf(passing), len(passing) < len(page.Events)
	return batch
}

// fromIndex answers a filtered request without looking at the rows that it leaves out, if
// that brings it up to date. Of those rows a caught-up cursor keeps only the tail's own marks.
// Every row that is due must be buffered.
func (t *Tail) fromIndex(req *Request, due idset.Set) (Batch, bool) {
	c := req.Cursor
	if req.Filter == nil || !t.Complete || !t.horizon.within(c, due).Equal(t.due(c, "")) {
		return Batch{}, false
	}
	rows := due.Minus(t.dead)
	if rows.Empty() || t.marks.Top.ID != max(rows.Max(), c.Top.ID) || !t.marks.Top.Exists() {
		return Batch{}, false
	}
	passing := t.recent.mayPass(req.Filter, rows)
	page, readAt, ok := t.recent.rows(passing, req.Limit)
	if !ok || page.Cut || t.recent.index == nil {
		return Batch{}, false
	}
	if c.Filter = req.Filter; rows.Contains(t.marks.Top.ID) {
		c.Marks = c.With(t.marks.Top)
	}
	batch := t.batch(c, due, Page{})
	batch.Events, batch.IDs, batch.Skipped, batch.ReadAt = page.Events, passing, !passing.Equal(rows), readAt
	return batch, true
}

// News returns the stamps of the rows that v has gained over old. If that is not all which
// a caught-up subscriber with a filter may have to be told, onlyRows is false.
func (v *View) News(old *View) (stamps iter.Seq[filter.Stamp], onlyRows bool) {
	t, was := v.Tail, old.Tail
	if !v.Serving || !old.Serving || v.Condition != old.Condition || t.Issuer != was.Issuer || t.history != was.history || t.horizon != was.horizon ||
		t.doubtedAt != was.doubtedAt || !t.doubted.Equal(was.doubted) || t.recent.index != was.recent.index ||
		len(t.recent.chunks) < len(was.recent.chunks) || !t.rowsOwed(cursor.Cursor{Position: was.Position}).Minus(t.recent.ids).Empty() {
		return nil, false
	}
	var added [][]Event
	for _, c := range t.recent.chunks[len(was.recent.chunks):] {
		rows := c.rows.Load()
		if rows == nil || t.recent.index == nil {
			return nil, false
		}
		added = append(added, rows.events)
	}
	return func(yield func(filter.Stamp) bool) {
		for _, events := range added {
			for i := range events {
				if (i == 0 || events[i].Stamp != events[i-1].Stamp) && !yield(events[i].Stamp) {
					return
				}
			}
		}
	}, true
}
