package feed

import (
	"context"
	"errors"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// Start says where a request begins.
type Start uint8

// The places to begin.
const (
	AtCursor Start = iota
	AtOldest
	AtNow
)

// Request asks for the next batch.
type Request struct {
	Start  Start
	Cursor cursor.Cursor
	Limit  int
	// Wait is how long to wait with nothing to deliver. With none, the answer comes
	// from a read begun after the request.
	Wait  time.Duration
	Order api.Order
	Pack  bool
	// Acknowledging says that writers wait on this subscriber's cursor, so it is
	// answered as soon as that must change for them to pass.
	Acknowledging bool
}

// Batch is the answer to a Request.
type Batch struct {
	// Events ascend by id. The caller must not change them.
	Events []store.Event
	// Packed, for a packed batch, lists for each event the ids that it stands for.
	Packed []idset.Set
	IDs    idset.Set
	Cursor cursor.Cursor
	More   bool
}

// Read returns the next batch. An error that is no *api.Error is worth a retry.
func (f *Feed) Read(ctx context.Context, req Request) (Batch, error) {
	if req.Pack && f.opts.Key == "" {
		return Batch{}, api.Errorf(api.CodeBadRequest, "pack=true groups by a key, and feed %s has none; set its key in the config file", f.Name())
	}
	var expired <-chan time.Time
	if req.Wait > 0 {
		timer := time.NewTimer(req.Wait)
		defer timer.Stop()
		expired = timer.C
	}
	for fresh := expired == nil; ; fresh = false {
		v, batch, news, err := f.attempt(ctx, req, fresh)
		if errors.Is(err, errMoved) {
			v, batch, news, err = f.attempt(ctx, req, true)
		}
		switch {
		case err != nil:
			return Batch{}, err
		case len(batch.Events) > 0:
			f.metrics.delivered.Add(float64(len(batch.Events)))
			if req.Pack {
				batch.pack()
			}
			return batch, nil
		case v.state != api.StateLive:
			return Batch{}, f.unavailable(v.condition)
		case !batch.More && (expired == nil || news && req.Acknowledging):
			return batch, nil
		}
		req.Start, req.Cursor = AtCursor, batch.Cursor
		// Even with no time left, "up to date" has to wait for a complete read.
		silence := (<-chan time.Time)(nil)
		if batch.More {
			silence = time.After(recentRead)
		}
		select {
		case <-v.changed:
		case <-silence:
		case <-expired:
			expired = nil
		case <-ctx.Done():
			return Batch{}, ctx.Err()
		}
	}
}

// attempt answers a request from one view. With news, the cursor has changed in a
// way that the feed would not remember.
func (f *Feed) attempt(ctx context.Context, req Request, fresh bool) (v *view, batch Batch, news bool, err error) {
	if latest := f.view.Load(); req.Start != AtCursor || !latest.serving || req.Cursor.Reader != latest.tail.reader {
		fresh = true // a cursor from elsewhere may be ahead of the latest view
	}
	if fresh {
		v, err = f.refresh(ctx, req.Start == AtNow)
	} else {
		v, err = f.current(ctx)
	}
	if err != nil {
		return nil, Batch{}, false, err
	}
	t := v.tail
	if req.Start == AtNow {
		return v, Batch{Cursor: t.cursorNow()}, false, nil
	}
	if req.Start == AtCursor && req.Cursor.Reader == t.reader {
		if batch, ok := f.fromMemory(t, req); ok {
			return v, batch, false, nil
		}
	} else if !fresh {
		return f.attempt(ctx, req, true) // a new session began just now
	}
	batch, err = f.fromTable(ctx, t, req)
	news = batch.Cursor.Reader != req.Cursor.Reader || !batch.Cursor.Needs().Equal(req.Cursor.Needs())
	return v, batch, news, err
}

// fromMemory serves a cursor that the session vouches for, if every id that it is
// due is known to be dead or is still buffered.
func (f *Feed) fromMemory(t *tail, req Request) (Batch, bool) {
	c := req.Cursor
	if !c.Doubt.Empty() || !t.taints(c).Empty() {
		return Batch{}, false
	}
	due := t.due(c, req.Order)
	rows := due.Minus(t.dead)
	if !rows.Minus(t.recent.ids).Empty() {
		return Batch{}, false
	}
	page, readAt, ok := t.recent.page(rows, req.Limit)
	if len(page.Events) > 0 {
		f.metrics.deliveryLag.Observe(time.Since(readAt).Seconds())
	}
	return t.batch(c, due, page), ok
}

// taints returns the ids that a cursor needs and that may have been truncated unread.
func (t *tail) taints(c cursor.Cursor) idset.Set {
	if t.tainted.Empty() {
		return t.tainted
	}
	return t.tainted.Intersect(c.Needs()).Intersect(idset.Above(c.Clear))
}

// due returns the settled ids that a cursor has yet to pass.
func (t *tail) due(c cursor.Cursor, order api.Order) idset.Set {
	needs := c.Needs().Through(t.High)
	if order == api.OrderID {
		if blocking := needs.Intersect(t.Open); !blocking.Empty() {
			return needs.Through(blocking.Min() - 1)
		}
	}
	return needs.Minus(t.Open)
}

// batch moves a cursor past a page of the ids that it was due.
func (t *tail) batch(c cursor.Cursor, due idset.Set, page store.Page) Batch {
	passed := page.Scanned(due)
	c.Position = c.Advance(passed)
	c.Marks = marksAfter(c.Marks, page.Events)
	c.Issued = max(c.Issued, c.High)
	more := !t.complete || !passed.Equal(due)
	switch {
	case !more && c.Doubt.Empty() && t.due(c, "").Empty():
		// It has all that the session knows of, so what holds for one holds for the other.
		c.Issued, c.Clear, c.Partitions = max(c.Issued, t.issued), max(c.Clear, t.clear), t.partitions
		c.Marks, c.Ahead = t.newerMarks(c.Marks, len(page.Events) == 0), cursor.Mark{}
	case len(page.Events) > 0:
		c.Ahead = t.aheadOf(c.Marks)
	}
	return Batch{Events: page.Events, IDs: store.IDsOf(page.Events), Cursor: withoutSpentSince(c), More: more}
}

// aheadOf returns the feed's newest row, or its top row if that one is pruned or
// would only repeat a mark.
func (t *tail) aheadOf(own cursor.Marks) cursor.Mark {
	if newest := t.marks.Newest(); newest.ID >= t.floor && newest.ID != own.Newest().ID {
		return newest
	}
	return t.marks.Top
}

// newerMarks gives a caught-up cursor the session's marks, which follow the order of
// commits and are kept current. A top row that was just read is more current still.
func (t *tail) newerMarks(own cursor.Marks, idle bool) cursor.Marks {
	if !own.Top.Exists() || own.Top.ID != t.marks.Top.ID {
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

// cursorNow returns a cursor that holds exactly the events of a complete view.
func (t *tail) cursorNow() cursor.Cursor {
	c := t.newCursor(t.Position, t.snapshot)
	c.Marks, c.Clear = t.marks, t.clear
	return withoutSpentSince(c)
}

// newCursor returns a cursor to which no pruning that since sees is a loss.
func (t *tail) newCursor(p cursor.Position, since cursor.Snapshot) cursor.Cursor {
	return cursor.Cursor{
		Position: p, History: t.history, Reader: t.reader, Ledger: t.table.SetupID, Partitions: t.partitions,
		Issued: max(t.issued, p.High), Clear: t.table.Sequence.Min - 1,
		Since: since, SinceThrough: t.prunedThrough,
	}
}

func withoutSpentSince(c cursor.Cursor) cursor.Cursor {
	if c.Since == "" || c.Needs().Through(c.SinceThrough).Empty() {
		c.Since, c.SinceThrough = "", 0
	}
	return c
}

// pack leaves one event for each key: the one with the highest id.
func (b *Batch) pack() {
	type group struct {
		ids  idset.Builder
		last int64
	}
	groups := make(map[string]*group)
	for _, e := range b.Events {
		g := groups[string(e.Key)]
		if g == nil {
			g = &group{}
			groups[string(e.Key)] = g
		}
		g.ids.Add(e.ID)
		g.last = e.ID
	}
	packed := make([]store.Event, 0, len(groups))
	for _, e := range b.Events {
		if g := groups[string(e.Key)]; g.last == e.ID {
			packed, b.Packed = append(packed, e), append(b.Packed, g.ids.Set())
		}
	}
	b.Events = packed
}
