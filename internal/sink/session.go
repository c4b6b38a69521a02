package sink

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/sink/naming"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

const (
	schemaTimeout = 30 * time.Second
	// writeGrace lets a write finish at a shutdown, so that the next holder need not repeat it.
	writeGrace = 2 * time.Second
	// loadPatience is how long commits wait for a cache that is being loaded.
	loadPatience = time.Second
)

// session is one connection to the destination.
type session struct {
	*tenure
	conn delivery.Conn
	// cache is conn, if that is one.
	cache  delivery.Cache
	schema naming.Schema
	// at is what the destination has.
	at store.Checkpoint
	// sound says that conn has not failed.
	sound bool
}

// session returns only with an error.
func (t *tenure) session(ctx context.Context) error {
	if err := t.pinStart(ctx); err != nil {
		return err
	}
	conn, err := t.Connect(ctx)
	if err != nil {
		return err
	}
	s := &session{tenure: t, conn: conn}
	s.cache, _ = conn.(delivery.Cache)
	defer s.close(ctx)
	if err := s.resume(ctx); err != nil {
		return err
	}
	for {
		if s.at.Cursor == "" {
			if err := s.load(ctx); err != nil {
				return err
			}
		}
		err := s.follow(ctx)
		if s.cache == nil || !errors.Is(err, delivery.ErrLoad) && !subscribe.RefusesCursor(err) {
			return err
		}
		t.Logger.Info("loading again", "cause", causeOf(err))
		if err := s.resume(ctx); err != nil { // the tables may have changed
			return err
		}
		s.at.Cursor, s.rest = "", 0
	}
}

// pinStart stores where a first run begins, before the destination is tried: it may be down for long.
func (t *tenure) pinStart(ctx context.Context) error {
	start := t.hold.checkpoint()
	if start.Cursor != "" || t.Kind() == api.SinkRedis {
		return nil
	}
	if start.Cursor = api.CursorOldest; t.FromNow {
		now, err := t.now(ctx)
		if err != nil {
			return err
		}
		start.Cursor = now.String()
	}
	t.hold.reach(start)
	return t.hold.save(ctx)
}

// resume chooses the checkpoint. The destination's own is the truth about what it has, unless
// the sink was reset after that was written.
func (s *session) resume(ctx context.Context) (err error) {
	if s.schema, err = s.readSchema(ctx); err != nil {
		return err
	}
	stored, err := s.conn.Resume(ctx, s.schema)
	if err != nil {
		return err
	}
	switch s.at = s.hold.checkpoint(); {
	case stored != nil && stored.Reset >= s.at.Reset:
		s.at = *stored
	case s.cache != nil:
		s.at = store.Checkpoint{Reset: s.at.Reset}
	case stored == nil && s.Kind() == api.SinkNATS && s.at.Cursor != api.CursorOldest && s.failingSince.IsZero():
		s.Logger.Info("the stream has no cursor, so it is new or has lost its messages; going on from the cursor in the database")
	}
	s.hold.reach(s.at)
	return nil
}

func (s *session) readSchema(ctx context.Context) (schema naming.Schema, err error) {
	f := s.hold.feed
	if _, err := s.now(ctx); err != nil { // the feed's table is then as it is now
		return schema, err
	}
	err = borrow(ctx, f, schemaTimeout, func(ctx context.Context, conn *pgx.Conn) (err error) {
		schema, err = f.Target().Table.Schema(ctx, conn, f.Name(), f.Config().Source(), s.Filter)
		return err
	})
	return schema, err
}

func (s *session) load(ctx context.Context) error {
	if err := s.hold.await(ctx, s.hold.valid); err != nil {
		return err
	}
	s.sound = false
	if err := s.cache.Distrust(ctx); err != nil {
		return err
	}
	s.loads.Add(1)
	began, left := time.Now(), make(chan struct{})
	leaving := time.AfterFunc(loadPatience, func() {
		defer close(left)
		s.leave()
	})
	loaded, err := s.cache.Load(ctx, loadSource{s}, s.at.Reset)
	if !leaving.Stop() {
		<-left
	}
	if errors.Is(err, errTablesChanged) {
		s.Logger.Info("loading again", "cause", err)
		if err := s.resume(ctx); err != nil {
			return err
		}
		return s.load(ctx)
	}
	if err != nil {
		s.wasted(time.Since(began))
		return err
	}
	s.at, s.sound = loaded, true
	s.hold.reach(loaded)
	s.Logger.Info("loaded", "took", time.Since(began).Round(time.Millisecond))
	return nil
}

func (t *tenure) now(ctx context.Context) (cursor.Cursor, error) {
	if t.FindFeed(t.Feed) != t.hold.feed {
		return cursor.Cursor{}, errFeedReplaced
	}
	batch, err := t.Subscriptions.Next(ctx, t.hold.feed, subscribe.Request{Request: feed.Request{Start: feed.AtNow, Limit: 1, Filter: t.Filter}})
	if err != nil {
		return cursor.Cursor{}, err
	}
	return batch.Cursor, nil
}

var errTablesChanged = errors.New("the tables changed during the load")

// loadSource implements delivery.Source. Keys are made by the schema from before the load, and a
// cursor is silent about a change in between. So it gives out none until the schema is seen to hold.
type loadSource struct{ *session }

func (l loadSource) Now(ctx context.Context) (cursor.Cursor, error) {
	at, err := l.now(ctx)
	if err == nil {
		err = l.checkSchema(ctx)
	}
	return at, err
}

func (l loadSource) Snapshot(ctx context.Context, w reader.SnapshotWriter) (cursor.Cursor, error) {
	at, err := l.hold.feed.Snapshot(ctx, l.Filter, w)
	if err == nil {
		err = l.checkSchema(ctx)
	}
	return at, err
}

func (l loadSource) checkSchema(ctx context.Context) error {
	after, err := l.readSchema(ctx)
	if err == nil && !reflect.DeepEqual(after, l.schema) {
		return errTablesChanged
	}
	return err
}

// close gives up the lease if the hold is ending, so that it delays no commit. If a cache's
// readers cannot be told, they may go on trusting it, and so the lease must run out.
func (s *session) close(ctx context.Context) {
	defer s.conn.Close()
	if ctx.Err() == nil {
		return
	}
	ctx, cancel := lingering(ctx, writeGrace)
	defer cancel()
	if s.cache == nil || s.sound && s.hold.valid() && s.cache.Distrust(ctx) == nil {
		s.leave()
	}
}
