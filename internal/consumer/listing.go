package consumer

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/store"
)

// listingPatience is how long a caller waits for the database, before it makes do with the latest list.
const listingPatience = time.Second

// listing is the consumers of all feeds, read in one statement.
type listing struct {
	// turn is held by whoever reads.
	turn   chan struct{}
	latest atomic.Pointer[list]
}

type list struct {
	readAt  time.Time
	byTable map[string][]store.Consumer
	byOID   map[uint32][]store.Consumer
}

// refresh reads through any of the feeds that is set up. If none is, there are no consumers.
func (l *listing) refresh(ctx context.Context, feeds []*reader.Feed, notBefore time.Time) {
	i := slices.IndexFunc(feeds, func(f *reader.Feed) bool { t := f.Target().Table; return t != nil && t.SetupID != 0 })
	if i < 0 {
		l.latest.Store(nil)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listingPatience)
	defer cancel()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return
	}
	if latest := l.latest.Load(); latest != nil && latest.readAt.After(notBefore) {
		return
	}
	_ = feeds[i].Borrow(ctx, func(conn *pgx.Conn) error {
		next := &list{time.Now(), map[string][]store.Consumer{}, map[uint32][]store.Consumer{}}
		all, err := store.ListConsumers(ctx, conn)
		for _, c := range all {
			next.byTable[c.Table], next.byOID[c.OID] = append(next.byTable[c.Table], c), append(next.byOID[c.OID], c)
		}
		if err == nil {
			l.latest.Store(next)
		}
		return err
	})
}

// Lister returns a function that describes each feed's consumers as they were at most maxAge ago.
func (s *Service) Lister(ctx context.Context, maxAge time.Duration) func(*reader.Feed) []api.ConsumerStatus {
	s.listing.refresh(ctx, s.opts.Feeds(), time.Now().Add(-maxAge))
	latest := s.listing.latest.Load()
	return func(f *reader.Feed) []api.ConsumerStatus {
		var statuses []api.ConsumerStatus
		if table := f.Target().Table; table != nil && latest != nil {
			seen := map[string]bool{}
			for _, c := range slices.Concat(latest.byTable[table.Name], latest.byOID[table.OID]) {
				if !seen[c.Name] {
					c.Left -= time.Since(latest.readAt)
					status := Describe(c)
					status.LagIDs = f.Behind(c.Position())
					seen[c.Name], statuses = true, append(statuses, status)
				}
			}
		}
		if statuses = s.opts.Complete(f.Name(), statuses); len(statuses) > 0 {
			s.inUse.Store(true)
		}
		return statuses
	}
}

// Describe says all of a consumer but its lag, which takes a feed.
func Describe(c store.Consumer) api.ConsumerStatus {
	status := api.ConsumerStatus{Name: c.Name, Sink: c.Sink, Epoch: c.Epoch, Problem: c.Problem, Refused: c.Refused}
	if c.Held() {
		status.Holder = c.Holder
	} else {
		status.IdleMS = max(-c.Left, 0).Milliseconds()
	}
	if c.Cursor != "" && c.Cursor != api.CursorOldest {
		status.Needs = new(c.Needs())
	}
	return status
}
