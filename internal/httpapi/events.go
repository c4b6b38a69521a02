package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
)

func (s *server) events(w http.ResponseWriter, r *http.Request, f *feed.Feed) error {
	req, err := readEventsRequest(w, r)
	if err != nil {
		return err
	}
	sub, err := newSubscription(req)
	if err != nil {
		return err
	}
	batch, lease, err := s.firstBatch(r.Context(), f, sub)
	if err != nil {
		return s.noteReload(f, sub.member, err)
	}
	batchBody(batch, lease).send(w)
	return nil
}

// firstBatch answers a subscriber's request, which renews its lease if it has a name.
func (s *server) firstBatch(ctx context.Context, f *feed.Feed, sub subscription) (batch feed.Batch, lease time.Duration, err error) {
	if sub.member.Name == "" {
		batch, err = f.Read(ctx, sub.Request)
		return batch, 0, err
	}
	if sub.Start != feed.AtCursor {
		return s.joinAtStart(ctx, f, sub)
	}
	ack := sub.Cursor
	if sub.ack != nil {
		ack = *sub.ack
	}
	// A refused ack only withholds the lease: the cursor may hold what it lacks.
	grant, err := s.renew(ctx, f, sub.member, ack)
	if err != nil && (sub.ack == nil || !refusesCursor(err)) {
		return batch, 0, err
	}
	if sub.Wait = min(sub.Wait, s.Lease/3); grant.Joined && grant.Lease > 0 {
		sub.Wait = 0 // its readers are refused until it has this answer
	}
	batch, err = f.Read(ctx, sub.Request)
	return batch, grant.Lease, err
}

// joinAtStart serves a named subscriber that has no cursor yet.
func (s *server) joinAtStart(ctx context.Context, f *feed.Feed, sub subscription) (feed.Batch, time.Duration, error) {
	sub.Wait = 0
	batch, err := f.Read(ctx, sub.Request)
	if err != nil {
		return batch, 0, err
	}
	ack := batch.Cursor
	if !batch.IDs.Empty() {
		ack.Position = cursor.Position{High: batch.IDs.Min() - 1, Open: ack.Open.Through(batch.IDs.Min() - 1)} // it has applied none of them
	}
	grant, err := s.renew(ctx, f, sub.member, ack)
	return batch, grant.Lease, err
}

func (s *server) renew(ctx context.Context, f *feed.Feed, member confirm.Member, ack cursor.Cursor) (confirm.Grant, error) {
	ack, err := f.Vouch(ctx, ack)
	if err != nil {
		return confirm.Grant{}, err
	}
	return s.Hub.Renew(ctx, f.Name(), member, ack)
}

// noteReload tells the hub if err sends a named subscriber to reload, and returns err.
func (s *server) noteReload(f *feed.Feed, member confirm.Member, err error) error {
	if member.Name != "" && refusesCursor(err) {
		s.Hub.Reloading(f.Name(), member)
	}
	return err
}

func refusesCursor(err error) bool {
	code := answerFor(err).Code
	return code == api.CodeSnapshotRequired || code == api.CodeCursorAhead
}

func rows(w http.ResponseWriter, r *http.Request, f *feed.Feed) error {
	var ids idset.Set
	err := parameters{"ids": func(value string) (err error) {
		ids, err = idset.Parse(value)
		return err
	}}.read(r)
	switch {
	case err != nil:
		return err
	case ids.Empty():
		return badRequest("ids is required: a list such as 10-11,13")
	case len(ids.Ranges()) > api.MaxLimit:
		return badRequest("ids has %d ranges, over the limit of %d; ask for fewer at a time", len(ids.Ranges()), api.MaxLimit)
	}
	events, err := f.Rows(r.Context(), ids)
	if err == nil {
		rowsBody(events).send(w)
	}
	return err
}
