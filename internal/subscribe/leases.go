package subscribe

import (
	"context"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/reader"
)

// Service serves a sidecar's subscribers. It is safe for concurrent use. An error
// from it that is no *api.Error is worth a retry.
type Service struct {
	Hub *confirm.Hub
	// Lease is the length of the hub's leases.
	Lease time.Duration
}

// Next returns a subscriber's next batch. If it has a name, that acknowledges its
// cursor and renews its lease.
func (s Service) Next(ctx context.Context, f *reader.Feed, req Request) (batch Batch, err error) {
	switch {
	case req.Member.Name == "":
		return read(ctx, f, req)
	case req.Start == feed.AtCursor:
		batch, err = s.renewAndRead(ctx, f, req)
	default:
		batch, err = s.join(ctx, f, req)
	}
	return batch, s.noteReload(f, req.Member, err)
}

// Push is Next for a batch that the subscriber has not asked for, and so acknowledges nothing.
func (s Service) Push(ctx context.Context, f *reader.Feed, req Request) (Batch, error) {
	batch, err := read(ctx, f, req)
	return batch, s.noteReload(f, req.Member, err)
}

// Ack acknowledges a cursor, and returns the lease that was granted, or 0.
func (s Service) Ack(ctx context.Context, f *reader.Feed, member confirm.Member, ack cursor.Cursor) (time.Duration, error) {
	grant, err := s.renew(ctx, f, member, ack)
	return grant.Lease, s.noteReload(f, member, err)
}

// Leave ends a member's lease. With no instance, it ends those of every instance of the name.
func (s Service) Leave(f *reader.Feed, member confirm.Member) { s.Hub.Leave(f.Name(), member) }

// Subscribers lists a feed's named subscribers on all sidecars.
func (s Service) Subscribers(f *reader.Feed) []api.SubscriberStatus {
	return s.Hub.Subscribers(f.Name())
}

// Wait returns the subscribers that have applied all that had committed before the
// call, once the whole audience has.
func (s Service) Wait(ctx context.Context, f *reader.Feed, audience api.Audience) ([]string, error) {
	if err := f.Recheck(ctx); err != nil {
		return nil, err
	}
	return s.Hub.Wait(ctx, f.Name(), audience)
}

func (s Service) renewAndRead(ctx context.Context, f *reader.Feed, req Request) (Batch, error) {
	ack := req.Cursor
	if req.Ack != nil {
		ack = *req.Ack
	}
	// A refused ack only withholds the lease: the cursor may hold what it lacks.
	grant, err := s.renew(ctx, f, req.Member, ack)
	if err != nil && (req.Ack == nil || !RefusesCursor(err)) {
		return Batch{}, err
	}
	if req.Wait = min(req.Wait, s.Lease/3); grant.Joined && grant.Lease > 0 {
		req.Wait = 0 // its readers are refused until it has this answer
	}
	batch, err := read(ctx, f, req)
	batch.Lease = grant.Lease
	return batch, err
}

// join serves a named subscriber that has no cursor yet.
func (s Service) join(ctx context.Context, f *reader.Feed, req Request) (Batch, error) {
	req.Wait = 0
	batch, err := read(ctx, f, req)
	if err != nil {
		return batch, err
	}
	ack := batch.Cursor
	if !batch.IDs.Empty() {
		ack.Position = cursor.Position{High: batch.IDs.Min() - 1, Open: ack.Open.Through(batch.IDs.Min() - 1)} // it has applied none of them
	}
	grant, err := s.renew(ctx, f, req.Member, ack)
	batch.Lease = grant.Lease
	return batch, err
}

func (s Service) renew(ctx context.Context, f *reader.Feed, member confirm.Member, ack cursor.Cursor) (confirm.Grant, error) {
	ack, err := f.Vouch(ctx, ack)
	if err != nil {
		return confirm.Grant{}, err
	}
	// Writers cannot confirm a lease on a feed that cannot be read, so it must run out.
	if !f.ReadLately() {
		s.Hub.Acknowledge(f.Name(), member, ack)
		if live, err := f.ReadAgain(ctx); !live {
			return confirm.Grant{}, err
		}
	}
	return s.Hub.Renew(ctx, f.Name(), member, ack)
}

// noteReload tells the hub if err sends a named subscriber to reload, and returns err.
func (s Service) noteReload(f *reader.Feed, member confirm.Member, err error) error {
	if member.Name != "" && RefusesCursor(err) {
		s.Hub.Reloading(f.Name(), member)
	}
	return err
}

// RefusesCursor reports whether only a reload helps.
func RefusesCursor(err error) bool {
	return api.HasCode(err, api.CodeSnapshotRequired, api.CodeCursorAhead)
}
