package sidecar

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/config"
	"github.com/gapless-feed/gapless/internal/follow"
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlname"
	"github.com/gapless-feed/gapless/internal/store"
)

// followed is a full sidecar as its followers use it.
type followed struct {
	feeds *feedSet
	// ready is what /readyz asks beside the feeds.
	ready           func() error
	upstream, reads follow.Place
}

func newFollowed(cfg config.Config, feeds *feedSet, ready func() error) *followed {
	// A connection string that cannot be read is reported by whoever connects with it.
	upstream, _ := follow.PlaceOf(cfg.Upstream)
	reads, _ := follow.PlaceOf(cfg.OwnServer().DSN)
	return &followed{feeds: feeds, ready: ready, upstream: upstream, reads: reads}
}

// Health implements follow.Sidecar.
func (s *followed) Health() follow.Health {
	backend, lost := s.feeds.reader.Backend()
	h := follow.Health{Database: backend.Database, Address: backend.Address, Direct: backend.Direct, Reads: s.reads}
	if backend.PID != 0 {
		h.Server = follow.NewServerID(backend.Database, backend.ServerStarted)
	}
	if s.feeds.pooled && s.upstream != s.reads || backend.PID != 0 && !backend.Direct {
		h.Pooler = s.upstream
	}
	if lost != nil {
		h.Lost = lost.Error()
	} else if err := s.unready(); err != nil {
		h.Unready = err.Error()
	}
	if err := s.feeds.hub.Held(); err != nil {
		h.Held = err.Error()
	}
	return h
}

// unready returns the first of the reasons that /readyz would give.
func (s *followed) unready() error {
	for _, f := range s.feeds.all() {
		if err := f.Ready(); err != nil {
			return err
		}
	}
	return s.ready()
}

// tables returns what the followers should watch.
func (s *followed) tables() (tables []follow.Table) {
	for _, f := range s.feeds.all() {
		if found := f.Target().Table; found != nil {
			table := follow.Table{Feed: f.Name(), ID: sqlname.Unquote(found.ID)}
			for _, r := range found.Relations {
				table.Relations = append(table.Relations, follow.Relation(r))
			}
			tables = append(tables, table)
		}
	}
	return tables
}

// Wake implements follow.Sidecar.
func (s *followed) Wake(wake follow.Wake) {
	if len(wake.Written)+len(wake.Deleted) > 0 {
		written, deleted := setOf(wake.Written), setOf(wake.Deleted)
		for _, f := range s.feeds.all() {
			if deleted[f.Name()] {
				f.Deleted()
			}
			if written[f.Name()] {
				f.Named(wake.Named[f.Name()])
			}
		}
	}
	if wake.Wrote {
		s.feeds.reader.Wrote() // a trigger may have written to any feed
		s.feeds.hub.Wrote()
	}
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

// Wait implements follow.Sidecar.
func (s *followed) Wait(ctx context.Context, audience api.Audience) error {
	return s.feeds.hub.WaitEverywhere(ctx, audience)
}

// Ask implements follow.Sidecar.
func (s *followed) Ask(ctx context.Context, question frontier.Question) (frontier.Answer, error) {
	return s.feeds.Ask(ctx, question)
}

// LookUp implements follow.Sidecar.
func (s *followed) LookUp(ctx context.Context, logins []follow.Login) (follow.Lookup, error) {
	asked := make([]store.Login, len(logins))
	for i, login := range logins {
		asked[i] = store.Login(login)
	}
	var found store.FoundBackends
	err := s.feeds.reader.Borrow(ctx, func(conn *pgx.Conn) (err error) {
		found, err = store.LookUpBackends(ctx, conn, asked)
		return err
	})
	lookup := follow.Lookup{Server: follow.NewServerID(found.Database, found.ServerStarted), Uptime: api.Duration(found.Uptime)}
	for _, b := range found.Backends {
		lookup.Backends = append(lookup.Backends, follow.Backend{Login: follow.Login(b.Login), ClientPort: b.ClientPort, Age: api.Duration(b.Age)})
	}
	return lookup, err
}
