// Package consumer serves the consumers of a sidecar's feeds: named cursors in the database, each
// held by one process at a time. The database alone decides who that is, so any sidecar can answer.
package consumer

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/store"
)

const statementTimeout = 10 * time.Second

// Options configure a Service. All are required.
type Options struct {
	Feeds func() []*reader.Feed
	// Hold is how long a silent holder keeps a consumer.
	Hold time.Duration
	// Complete adds to a feed's stored consumers what only this sidecar knows.
	Complete func(feedName string, stored []api.ConsumerStatus) []api.ConsumerStatus
}

// Service is safe for concurrent use, and a prometheus.Collector. An error from it that is no *api.Error is worth a retry.
type Service struct {
	opts    Options
	listing listing
	// inUse says that this sidecar has met a consumer.
	inUse atomic.Bool
}

// New returns a service that asks the database only when it is asked itself.
func New(opts Options) *Service {
	return &Service{opts: opts, listing: listing{turn: make(chan struct{}, 1)}}
}

// change runs one of the store's changes on the feed's table.
func (s *Service) change(ctx context.Context, f *reader.Feed, work func(context.Context, *pgx.Conn, *store.Table) error) error {
	table := f.Target().Table
	if table == nil {
		return api.Errorf(api.CodeUnavailable, "feed %s has not found its table; /v1/status says why. Retry", f.Name())
	}
	err := f.Borrow(ctx, func(conn *pgx.Conn) error {
		// To cancel a statement would cost the connection.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementTimeout)
		defer cancel()
		return work(ctx, conn, table)
	})
	if err == nil {
		s.inUse.Store(true)
	} else if refusal, ok := errors.AsType[*store.RefusalError](err); ok {
		return api.Errorf(api.CodeNotSetUp, "%v", refusal)
	}
	return err
}

// Hold gives the consumer to a holder, unless another has it. token is as in store.Claimant.
func (s *Service) Hold(ctx context.Context, f *reader.Feed, name, token, holder string) (api.Hold, error) {
	var held store.Consumer
	err := s.change(ctx, f, func(ctx context.Context, conn *pgx.Conn, table *store.Table) (err error) {
		held, err = table.Hold(ctx, conn, name, store.Claim{Claimant: store.Claimant{Token: token}, Holder: holder, Length: s.opts.Hold})
		return err
	})
	return api.Hold{Epoch: held.Epoch, Cursor: held.Cursor, HoldMS: s.opts.Hold.Milliseconds()}, err
}

// Advance stores a cursor and renews the hold, or with release, gives it up.
func (s *Service) Advance(ctx context.Context, f *reader.Feed, name, token string, req api.AdvanceRequest, release bool) (api.Advanced, error) {
	progress := store.Progress{
		Claimant: store.Claimant{Token: token}, Epoch: req.Epoch, Step: req.Step, Checkpoint: store.Checkpoint{Cursor: req.Cursor}, Problem: req.Problem,
	}
	if !release {
		progress.Length = s.opts.Hold
	}
	return api.Advanced{HoldMS: progress.Length.Milliseconds()}, s.change(ctx, f, func(ctx context.Context, conn *pgx.Conn, table *store.Table) error {
		_, err := store.Advance(ctx, conn, table.Consumer(name), progress)
		return err
	})
}

// Reset is store.ResetConsumer, and also takes api.CursorNow.
func (s *Service) Reset(ctx context.Context, f *reader.Feed, name, to string) error {
	if to == api.CursorNow {
		now, err := f.Batch(ctx, &feed.Request{Start: feed.AtNow, Limit: 1}, true)
		if err != nil {
			return err
		}
		to = now.Cursor.String()
	}
	return s.change(ctx, f, func(ctx context.Context, conn *pgx.Conn, table *store.Table) error {
		return store.ResetConsumer(ctx, conn, table.Consumer(name), to)
	})
}

// Drop is store.DropConsumer.
func (s *Service) Drop(ctx context.Context, f *reader.Feed, name string) error {
	return s.change(ctx, f, func(ctx context.Context, conn *pgx.Conn, table *store.Table) error {
		return store.DropConsumer(ctx, conn, table.Consumer(name))
	})
}

// Skip is store.SkipEvent.
func (s *Service) Skip(ctx context.Context, f *reader.Feed, name string, id int64) error {
	return s.change(ctx, f, func(ctx context.Context, conn *pgx.Conn, table *store.Table) error {
		return store.SkipEvent(ctx, conn, table.Consumer(name), id)
	})
}
