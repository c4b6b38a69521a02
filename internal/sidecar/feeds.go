package sidecar

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/proxy"
	"github.com/gapless-feed/gapless/tracker"
)

// feedSet runs the configured feeds, and joins them to the proxy and the hub.
type feedSet struct {
	reader *reader.Reader
	hub    *confirm.Hub
	// pooled says that applications reach the database through a pooler.
	pooled bool
	// defaultWait is the audience of connections that choose none.
	defaultWait api.Audience
	// watch tells the proxy what to look for.
	watch func(proxy.Watch)
	// database is the feeds', if proxied connections name it as the reader does; otherwise "".
	database atomic.Pointer[string]
	byName   atomic.Pointer[map[string]*reader.Feed]
}

func newFeedSet(cfg config.Config, hub *confirm.Hub, log *slog.Logger, registry prometheus.Registerer) *feedSet {
	s := &feedSet{hub: hub, pooled: cfg.Direct != "", defaultWait: cfg.Wait, watch: func(proxy.Watch) {}}
	s.database.Store(new(""))
	s.byName.Store(&map[string]*reader.Feed{})
	s.reader = reader.New(context.Background(), reader.Options{
		Server: cfg.OwnServer(), Connections: cfg.DBConnections - 1, Pooled: s.pooled, Poll: cfg.Poll, Epochs: hub,
		Logger: log, Metrics: reader.NewMetrics(registry), Listed: s.listed, Changed: s.rewatch,
	}, cfg.Feeds...) // a reader that starts with none would tell the guard that there are none
	hub.SetWake(s.reader.Wrote)
	return s
}

func (s *feedSet) all() []*reader.Feed { return s.reader.Feeds() }

func (s *feedSet) named(name string) *reader.Feed { return (*s.byName.Load())[name] }

func (s *feedSet) listed(feeds []*reader.Feed) {
	confirmed, byName := make([]confirm.Feed, len(feeds)), make(map[string]*reader.Feed, len(feeds))
	for i, f := range feeds {
		confirmed[i], byName[f.Name()] = f, f
	}
	s.byName.Store(&byName)
	s.hub.SetFeeds(confirmed)
}

// rewatch gives the proxy what the feeds now know of their tables.
func (s *feedSet) rewatch() {
	s.hub.FeedsChanged()
	var database string
	if backend, _ := s.reader.Backend(); backend.Direct && !s.pooled {
		database = backend.Database
	}
	s.database.Store(&database)
	feeds := s.all()
	watch := proxy.Watch{AskForNotices: database != "" && len(feeds) > 0}
	for _, f := range feeds {
		found := f.Target().Table
		if found == nil {
			continue
		}
		table := proxy.Table{Database: database, Sink: f, HasRules: found.HasRules}
		for _, r := range found.Relations {
			table.Relations = append(table.Relations, proxy.Relation(r))
		}
		watch.Tables = append(watch.Tables, table)
	}
	s.watch(watch)
}

// Wrote implements proxy.Commits. A trigger may have written to any feed.
func (s *feedSet) Wrote(session *tracker.Session) {
	if !s.elsewhere(session) {
		s.reader.Wrote()
		s.hub.Wrote()
	}
}

// Await implements proxy.Commits.
func (s *feedSet) Await(ctx context.Context, session *tracker.Session, audience api.Audience) error {
	switch {
	case !s.elsewhere(session):
		return s.hub.WaitThrough(ctx, audience, ahead.Seen(ctx))
	case audience.Equal(s.defaultWait):
		return nil // --wait is not meant for the server's other databases
	}
	return fmt.Errorf("this commit did not wait: the sidecar serves no feed of database %q; "+
		"connect through one that does, or set gapless.wait to off", session.Database)
}

// elsewhere reports whether a connection is known to be to another database than the feeds'.
func (s *feedSet) elsewhere(session *tracker.Session) bool {
	own := *s.database.Load()
	return own != "" && own != session.Database
}
