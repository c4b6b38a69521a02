package sink

import (
	"context"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

const (
	// longPoll is how soon an idle sink notices a Redis that was emptied.
	longPoll = time.Second
	// A cache gets up to this much in one piece, so that it never shows part of a transaction.
	// Beyond it, the cache is not fresh until it has caught up.
	wholeEvents = 100_000
	wholeBytes  = 32 << 20
)

// haul is what one or more batches brought.
type haul struct {
	events []feed.Event
	bytes  int
	cursor cursor.Cursor
	more   bool
	lease  time.Duration
	// took is the time spent on reads that did not wait for events.
	took time.Duration
	err  error
}

// follow delivers from the session's checkpoint on, and returns only with an error. While it
// is behind, it reads the next haul as it writes one.
func (s *session) follow(ctx context.Context) error {
	ask, err := s.firstRequest()
	if err != nil {
		return err
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	ahead, stopReading := context.WithCancel(ctx)
	defer stopReading()

	// Until it has caught up it has no name, so that no commit waits for a sink that is far behind.
	joined := false
	for h := s.read(ctx, ask, s.cache != nil); ; {
		if h.err != nil {
			if err := s.outlast(ctx, h.err); err != nil {
				return err
			}
			h = s.read(ctx, ask, s.cache != nil)
			continue
		}
		moved := ask.Start != feed.AtCursor || !sameProgress(ask.Cursor, h.cursor)
		ask = s.requestFrom(h.cursor)
		var next haul
		if h.more {
			reading.Go(func() { next = s.read(ahead, ask, false) })
		}
		if err := s.deliver(ctx, &h, moved); err != nil {
			s.wasted(h.took)
			return err
		}
		if h.more {
			if joined { // it grants nothing that is used, and a refusal shows in the read too
				_, _ = s.Subscriptions.Ack(ctx, s.hold.feed, s.member, h.cursor)
			}
			reading.Wait()
			h = next
			continue
		}
		// An answer comes at once while there is a lease to be had, which readers are waiting for.
		if ask.Member = s.member; joined {
			ask.Wait = longPoll
		}
		joined, h.events = true, nil
		h = s.read(ctx, ask, s.cache != nil)
	}
}

// requestFrom has no name, and does not wait.
func (s *session) requestFrom(c cursor.Cursor) subscribe.Request {
	return subscribe.Request{Request: feed.Request{Cursor: c, Limit: api.MaxLimit, Filter: s.Filter}}
}

func (s *session) firstRequest() (subscribe.Request, error) {
	if s.at.Cursor == api.CursorOldest {
		ask := s.requestFrom(cursor.Cursor{})
		ask.Start = feed.AtOldest
		return ask, nil
	}
	from, err := cursor.Parse(s.at.Cursor)
	if !s.Filter.Within(from.Filter) {
		// A cache has been loaded under these settings. Any other sink takes the new tables and scopes from here on.
		from.Filter = s.Filter
	}
	return s.requestFrom(from), err
}

// sameProgress reports whether an old cursor is as good as a new one to resume from.
func sameProgress(old, latest cursor.Cursor) bool {
	return old.History == latest.History && old.SetupID == latest.SetupID && sameLife(old, latest) && old.High == latest.High && old.Open.Equal(latest.Open)
}

// outlast waits out a feed that cannot be read, and keeps the session: the lease may outlast it too.
func (s *session) outlast(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil, subscribe.RefusesCursor(err), api.HasCode(err, api.CodeBadRequest):
		return err
	case s.FindFeed(s.Feed) != s.hold.feed:
		return errFeedReplaced
	}
	s.failed(err.Error())
	if !backoff.Sleep(ctx, min(s.retry.Next(), longPoll/2)) {
		return ctx.Err()
	}
	return nil
}

// read returns one batch, or with whole, as many as it takes to end at one instant.
func (s *session) read(ctx context.Context, ask subscribe.Request, whole bool) (h haul) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		began := time.Now()
		batch, err := s.Subscriptions.Next(ctx, s.hold.feed, ask)
		if ask.Member.Name == "" {
			h.took += time.Since(began)
		}
		for left := err == nil; left && err == nil; {
			left, err = batch.Rows.Take(ctx, func(events []feed.Event) int {
				h.events, h.bytes = append(h.events, events...), h.bytes+feed.SizeOf(events)
				return len(events)
			})
		}
		if err != nil {
			return haul{err: err}
		}
		h.cursor, h.more, h.lease = batch.Cursor, batch.More, max(h.lease, batch.Lease)
		if !h.more || !whole || len(h.events) >= wholeEvents || h.bytes >= wholeBytes {
			return h
		}
		ask = s.requestFrom(h.cursor)
	}
}
