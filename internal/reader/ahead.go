package reader

import (
	"context"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// The first round trips are measured with a rest between, as reads come: a backend that is awake answers sooner.
	measureRest = 5 * time.Millisecond
	// measureEvery is how often one is measured after those.
	measureEvery = 10 * time.Second
)

// distance is the link's latest round trips. A busy machine only adds to one, so the shortest counts.
type distance struct {
	trips [4]time.Duration
	count int
	dueAt time.Time
}

// measure returns when it is next due.
func (d *driver) measure(ctx context.Context) time.Time {
	m, began := &d.distance, time.Now()
	if began.Before(m.dueAt) || d.ask(ctx, d.conn.Ping) != nil {
		return m.dueAt
	}
	m.trips[m.count%len(m.trips)] = time.Since(began)
	m.count, m.dueAt = m.count+1, time.Now().Add(measureRest)
	if m.count >= len(m.trips) {
		d.roundTrip.Store(int64(slices.Min(m.trips[:])))
		m.dueAt = began.Add(measureEvery)
	}
	return m.dueAt
}

// RoundTrip implements ahead.Feed.
func (f *Feed) RoundTrip() time.Duration { return time.Duration(f.reader.roundTrip.Load()) }

// CanPark implements ahead.Feed.
func (f *Feed) CanPark() bool {
	table := f.Target().Table
	return table != nil && table.CanPark && !f.parkFailed.Load()
}

// ReadAhead implements ahead.Feed.
func (f *Feed) ReadAhead(behind uint32) ahead.Read {
	return readAhead{f, f.inbox.RequestReadBehind(behind)}
}

// unpark is for a step that has been tried, or that runs where a wait for a lock is not brief.
func unpark(step feed.Step) (wasParked bool) {
	read, ok := step.(*feed.ReadTail)
	if ok {
		wasParked, read.Query.Behind = read.Query.Behind != 0, 0
	}
	return wasParked
}

type readAhead struct {
	*Feed
	ticket feed.Ticket
}

func (r readAhead) Cover(end tracker.Observation, rows idset.Range) {
	r.inbox.Cover(end, rows, r.ticket)
	r.reader.wroteBeside(r.Feed)
}

func (r readAhead) Saw(ctx context.Context, rows idset.Range) cursor.Instant {
	if v, err := r.await(ctx, r.ticket, anyRead); err == nil && v.Found(rows) {
		return v.Tail.Instant(v.serverStarted())
	}
	return cursor.Instant{}
}

func (v *view) serverStarted() int64 { return v.target.Backend.ServerStarted.UnixMicro() }
