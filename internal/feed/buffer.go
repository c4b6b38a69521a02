package feed

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/filter"
	"github.com/gapless-feed/gapless/internal/idset"
)

// Bounds on the rows that one feed keeps for caught-up subscribers. The newest read is always kept.
const (
	bufferBytes  = ShelfBytes
	bufferChunks = 8192
)

// chunk is the rows of one tail read.
type chunk struct {
	// rows is nil once the chunk has left the Shelf.
	rows   atomic.Pointer[chunkRows]
	ids    idset.Set
	bytes  int
	readAt time.Time
	// shelved belongs to the Shelf.
	shelved bool
}

type chunkRows struct {
	events []Event
	// onShelf ends when leave is called.
	onShelf context.Context //nolint:containedctx // it is for context.AfterFunc
	leave   context.CancelFunc
}

// buffer holds the most recent rows. A copy stays valid while the
// machine goes on adding to its own: it only appends, or starts a new slice.
type buffer struct {
	chunks []*chunk
	ids    idset.Set
	bytes  int
	// index has all of ids, and those of later copies, until one of them drops a chunk. It is
	// nil if the events have no stamps.
	index *filter.Index
}

func (b *buffer) add(events []Event, ids idset.Set, readAt time.Time) {
	if len(events) == 0 {
		return
	}
	c, rows := &chunk{ids: ids, bytes: SizeOf(events), readAt: readAt}, &chunkRows{events: events}
	rows.onShelf, rows.leave = context.WithCancel(context.Background())
	c.rows.Store(rows)
	if b.bytes+c.bytes > bufferBytes || len(b.chunks) >= bufferChunks || len(b.ids.Ranges()) > maxOpenRanges {
		// Dropping half at a time keeps the rebuilding rare.
		keep := len(b.chunks)
		for bytes := c.bytes; keep > len(b.chunks)/2 && bytes+b.chunks[keep-1].bytes <= bufferBytes/2; keep-- {
			bytes += b.chunks[keep-1].bytes
		}
		b.rebuild(slices.Clone(b.chunks[keep:]))
	}
	b.chunks, b.ids, b.bytes = append(b.chunks, c), b.ids.Union(ids), b.bytes+c.bytes
	if events[0].Stamp == (filter.Stamp{}) {
		return
	}
	if b.index == nil {
		b.index = new(filter.Index)
	}
	for i := range events {
		b.index.Add(events[i].ID, events[i].Stamp)
	}
}

// mayPass returns ids without those that are known not to pass the filter.
func (b *buffer) mayPass(f *filter.Filter, ids idset.Set) idset.Set {
	if f == nil || b.index == nil {
		return ids
	}
	return ids.Minus(b.ids).Union(b.index.Passing(f, ids))
}

// evict forgets pruned rows, so that a cursor gets the same answer here as from
// the table, and on every sidecar. It also forgets emptied chunks, once they are half of all.
func (b *buffer) evict(pruned idset.Set) {
	if b.ids.Overlaps(pruned) || len(b.chunks) > 0 && b.chunks[len(b.chunks)/2].rows.Load() == nil {
		b.rebuild(slices.DeleteFunc(slices.Clone(b.chunks), func(c *chunk) bool { return c.rows.Load() == nil || c.ids.Overlaps(pruned) }))
	}
}

func (b *buffer) rebuild(chunks []*chunk) {
	var ids idset.Builder
	b.chunks, b.bytes = chunks, 0
	for _, c := range chunks {
		ids.AddSet(c.ids)
		b.bytes += c.bytes
	}
	if b.ids = ids.Set(); b.index != nil {
		b.index = b.index.Only(b.ids)
	}
}

// rows returns the lowest rows among ids, and when the oldest of them was read, unless
// some have left the shelf. The buffer must have had them all.
func (b *buffer) rows(ids idset.Set, limit int) (page Page, readAt time.Time, ok bool) {
	wanted := ids.Lowest(int64(limit))
	var runs [][]Event
	for i, missing := len(b.chunks)-1, int(wanted.Count()); missing > 0; i-- {
		c := b.chunks[i]
		rows := c.rows.Load()
		if rows == nil { // and so have the older ones
			return Page{}, time.Time{}, false
		}
		for _, r := range slices.Backward(c.ids.Intersect(wanted).Ranges()) {
			start, _ := slices.BinarySearchFunc(rows.events, r.Lo, func(e Event, id int64) int { return cmp.Compare(e.ID, id) })
			run := rows.events[start : start+int(r.Hi-r.Lo)+1]
			runs, missing, readAt = append(runs, run), missing-len(run), c.readAt
		}
	}
	if len(runs) == 1 {
		page.Events = runs[0]
	} else {
		slices.SortFunc(runs, func(a, b []Event) int { return cmp.Compare(a[0].ID, b[0].ID) })
		page.Events = slices.Concat(runs...)
	}
	for i, bytes := 0, 0; i < len(page.Events); i++ {
		if bytes += len(page.Events[i].Row); bytes > PageBytes && i > 0 {
			page.Events = page.Events[:i]
		}
	}
	page.Cut = int64(len(page.Events)) < ids.Count()
	return page, readAt, true
}
