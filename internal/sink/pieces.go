package sink

import (
	"context"
	"errors"
	"slices"

	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/store"
)

// deliver writes a haul in as many pieces as the destination needs. Until the last, the
// checkpoint keeps its cursor, and lists the ids that are done. moved says that the cursor is worth storing.
func (s *session) deliver(ctx context.Context, h *haul, moved bool) error {
	events := h.events
	if done := s.at.Done; !done.Empty() {
		events = slices.DeleteFunc(events, func(e feed.Event) bool { return done.Contains(e.ID) })
	}
	for most, lease := len(events), h.lease; ; lease = 0 {
		piece := s.cut(events[:min(most, len(events))])
		rest := events[len(piece.Events):]
		piece.From, piece.Checkpoint, piece.Moved, piece.Lease = s.at, s.at, moved || len(events) > 0, lease
		if len(rest) > 0 {
			piece.Checkpoint.Done = s.at.Done.Union(feed.IDsOf(piece.Events))
		} else if piece.Whole = !h.more; piece.Moved {
			piece.Checkpoint = store.Checkpoint{Cursor: h.cursor.String(), Done: s.at.Done.Intersect(h.cursor.Needs()), Reset: s.at.Reset}
		}

		err := s.write(ctx, piece)
		switch refusal, refused := errors.AsType[*delivery.RefusalError](err); {
		case refused && len(piece.Events) > 1: // halving finds the event, or a size that passes
			most = len(piece.Events) / 2
		case refused && len(piece.Events) == 1:
			return refusedError{piece.Events[0].ID, refusal}
		case err != nil || len(rest) == 0:
			return err
		default:
			events, most = rest, min(2*most, len(rest))
		}
	}
}

// cut returns the first events that fit in a piece. One that has been refused goes alone.
func (s *session) cut(events []feed.Event) delivery.Piece {
	events = events[:s.conn.Fit(events)]
	if refused := s.hold.refused(); refused != nil {
		if i := slices.IndexFunc(events, func(e feed.Event) bool { return e.ID == *refused }); i >= 0 {
			return delivery.Piece{Events: events[:max(i, 1)], Skip: i == 0 && s.hold.skipped()}
		}
	}
	return delivery.Piece{Events: events}
}

// write sends one piece, and again for as long as the destination is busy.
func (s *session) write(ctx context.Context, piece delivery.Piece) error {
	for {
		// Another sidecar may have the sink by now, and a webhook cannot fence this one.
		if err := s.hold.await(ctx, s.hold.valid); err != nil {
			return err
		}
		writing, cancel := lingering(ctx, writeGrace)
		err := s.conn.Write(writing, piece)
		cancel()
		busy, again := errors.AsType[*delivery.BusyError](err)
		if _, refused := errors.AsType[*delivery.RefusalError](err); !again {
			if s.sound = err == nil || refused; err == nil {
				s.delivered(piece)
			}
			return err
		}
		if s.failed(busy.Reason); busy.Unreachable && s.failingLong() {
			return err
		}
		backoff.Sleep(ctx, max(busy.After, s.resend.Next()))
	}
}

func (s *session) delivered(piece delivery.Piece) {
	s.at = piece.Checkpoint
	s.hold.reach(s.at)
	if piece.Skip {
		s.Logger.Warn("skipped an event, as told", "id", piece.Events[0].ID)
	} else {
		s.events.Add(int64(len(piece.Events)))
	}
	// Events that commit late can pass while one is still refused.
	if refused := s.hold.refused(); refused == nil || piece.Whole || feed.IDsOf(piece.Events).Contains(*refused) {
		s.succeeded()
	}
}
