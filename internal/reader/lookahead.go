package reader

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// aheadBatches is how many batches may wait for one subscriber.
	aheadBatches = 2
	// stretchTime is when a stretch gives back its connection, however well the subscriber keeps up.
	stretchTime = 250 * time.Millisecond
)

// Lookahead serves one subscriber that asks for batch after batch, with only its cursor changing.
// While that one is behind, it reads the next batches during the sending of this one. It uses only
// memory and connections that nobody else wants, and never waits for the subscriber.
//
// One goroutine uses it, and must Close it.
type Lookahead struct {
	feed *Feed
	// stretch is nil unless batches are being read ahead, or wait to be taken.
	stretch *stretch
}

// stretch is consecutive batches from one reading. So each but the first takes one round trip.
type stretch struct {
	// ready is closed when no more will come.
	ready     chan *earlyBatch
	abandoned atomic.Bool
}

// earlyBatch was read before it was asked for.
type earlyBatch struct {
	// from is the cursor that it answers.
	from string
	view *view
	// batch has no Events. The memory budget can drop events until room is reclaimed.
	batch  feed.Batch
	events []feed.Event
	room   *claim
	// last says that the stretch ends here.
	last bool
}

// Lookahead starts nothing until it is asked for a batch.
func (f *Feed) Lookahead() *Lookahead { return &Lookahead{feed: f} }

// Batch is Feed.Batch. Reading ahead ends with ctx.
func (l *Lookahead) Batch(ctx context.Context, req *feed.Request, fresh bool) (answer *Answer, err error) {
	if !fresh {
		answer = l.take(ctx, req)
	}
	if answer == nil {
		l.Close()
		if answer, err = l.feed.Batch(ctx, req, fresh); err != nil {
			return nil, err
		}
	}
	if l.stretch == nil && answer.FromTable && leadsOn(&answer.Batch) {
		l.start(ctx, *req, answer)
	}
	return answer, nil
}

// Close gives up what was read ahead. It lets a read in progress finish, since to break it off costs a connection.
func (l *Lookahead) Close() {
	if l.stretch == nil {
		return
	}
	l.stretch.abandoned.Store(true)
	for early := range l.stretch.ready {
		early.room.release()
	}
	l.stretch = nil
}

// leadsOn reports whether another batch can follow at once.
func leadsOn(b *feed.Batch) bool { return b.More && (!b.IDs.Empty() || b.Skipped) }

// take returns nil unless the next early batch is still a good answer to the request.
func (l *Lookahead) take(ctx context.Context, req *feed.Request) *Answer {
	if l.stretch == nil {
		return nil
	}
	early, ok := <-l.stretch.ready
	if !ok {
		return nil
	}
	if early.last {
		l.stretch = nil
	}
	f := l.feed
	if !early.room.reclaim() || !early.answers(req, f.view.Load()) {
		early.room.release()
		return nil
	}
	early.room.settle(feed.SizeOf(early.events))
	f.metrics.delivered.Add(float64(len(early.events)))
	return &Answer{
		Batch: early.batch, Rows: f.newParcel(ctx, early.events, early.room, nil),
		Condition: early.view.Condition, FromTable: true, Changed: early.view.changed,
	}
}

// answers lets rows wait for any time within a run. Only "up to date" has to rest on a recent read.
func (e *earlyBatch) answers(req *feed.Request, now *view) bool {
	return !now.NeedsFreshRead(req) && now.Condition == e.view.Condition && req.Cursor.String() == e.from &&
		(e.batch.More || time.Since(e.view.Tail.ReadAt) < RecentRead)
}

// start begins a stretch after an answer, unless the next batch needs more than a read of the table, or less.
func (l *Lookahead) start(ctx context.Context, req feed.Request, after *Answer) {
	f, v := l.feed, l.feed.view.Load()
	req.Start, req.Cursor = feed.AtCursor, after.Cursor
	if v.NeedsFreshRead(&req) || time.Since(v.Tail.ReadAt) >= RecentRead || v.check(req.Filter) != nil {
		return
	}
	bytes := 0
	after.Rows.Look(func(events []feed.Event) { bytes = feed.SizeOf(events) })
	if room := f.roomAhead(v, &req, bytes); room != nil {
		l.stretch = &stretch{ready: make(chan *earlyBatch, aheadBatches)}
		go l.stretch.run(ctx, f, v, &req, room)
	}
}

// roomAhead claims room for a batch of about so many bytes. It returns nil if that one is not to be read ahead.
func (f *Feed) roomAhead(v *view, req *feed.Request, bytes int) *claim {
	if _, inMemory := v.Tail.FromMemory(req); inMemory || f.reader.pool.load().waiting > 0 {
		return nil
	}
	return f.reader.memory.spare(bytes)
}

// run takes over req and room. It ends at any error, which the subscriber's own request then meets and reports.
func (s *stretch) run(ctx context.Context, f *Feed, v *view, req *feed.Request, room *claim) {
	defer close(s.ready)
	_ = f.duringRun(ctx, v, tableTimeout, func(ctx context.Context) error {
		return f.borrow(ctx, briefUse, func(conn *pgx.Conn) error {
			f.metrics.tableReads.Inc()
			r, err := v.begin(ctx, conn, briefLockWait)
			if err != nil {
				return err
			}
			defer r.Close(ctx)
			r.Shared = &f.reader.memory.shared
			for backlog, ends := store.NewBacklog(r), time.Now().Add(stretchTime); room != nil; {
				r.Room = room.fits
				batch, err := v.Tail.FromTable(ctx, backlog, req)
				if err != nil {
					return err
				}
				early, bytes := newEarlyBatch(v, req, batch, room), feed.SizeOf(batch.Events)
				req.Cursor, room = batch.Cursor, nil
				// There is a place in ready for this batch, and there must be one for the next.
				if leadsOn(&batch) && len(s.ready)+1 < aheadBatches && time.Now().Before(ends) && !s.abandoned.Load() {
					room = f.roomAhead(v, req, bytes)
				}
				early.last = room == nil
				s.ready <- early
			}
			return nil
		})
	})
	if room != nil {
		room.release()
	}
}

func newEarlyBatch(v *view, req *feed.Request, batch feed.Batch, room *claim) *earlyBatch {
	if batch.Skipped { // the rows that pass share their memory with those that do not
		feed.Detach(batch.Events)
	}
	early := &earlyBatch{from: req.Cursor.String(), view: v, batch: batch, events: batch.Events, room: room}
	early.batch.Events = nil
	room.offer(feed.SizeOf(batch.Events), func() { early.events = nil })
	return early
}
