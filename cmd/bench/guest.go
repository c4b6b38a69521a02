package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// The guest measures count what sidecars cost the database. A role of their own
// tells their connections and statements from the benchmark's.
const (
	guestRole = "guest"
	// applicationRole is no superuser, so the reserved connections are not for it.
	applicationRole = "application"

	manyFeeds     = 200
	tenantPattern = "tenant_*.events"

	// settling is how long a sidecar gets to finish starting before it counts as idle.
	settling = 2 * time.Second
)

// asGuest runs a measure on a server of its own, with PostgreSQL's default of 100
// connections. It may be restarted, and all its work is that measure's.
func asGuest(run func(context.Context, *lab) ([]row, error)) func(context.Context, *lab) ([]row, error) {
	return func(ctx context.Context, shared *lab) (rows []row, err error) {
		l := &lab{options: shared.options, dir: shared.dir, measure: shared.measure, fixtures: map[string]*database{}}
		if l.server, err = startServer(l.fsync, 100, nil); err != nil {
			return nil, err
		}
		defer l.server.Close()
		err = l.admin(ctx, `
			CREATE EXTENSION pg_stat_statements;
			CREATE ROLE `+applicationRole+` LOGIN;
			CREATE ROLE `+guestRole+` LOGIN IN ROLE pg_read_all_data, pg_read_all_stats;
			ALTER ROLE `+guestRole+` SET pg_stat_statements.track = 'top';
			ALTER ROLE `+guestRole+` SET pg_stat_statements.track_utility = on`)
		if err != nil {
			return nil, err
		}
		return run(ctx, l)
	}
}

// window is how long statements and CPU time are counted.
func (l *lab) window() time.Duration { return 2 * l.duration() }

func asRole(role, dsn string) string {
	return strings.Replace(dsn, "//"+pgtest.Superuser+"@", "//"+role+"@", 1)
}

// guest is a sidecar that reads as guestRole.
var guest = route{"Gapless", startGuest}

// startGuest returns once all of the database's feeds are live.
func startGuest(ctx context.Context, db *database) (*relay, error) {
	args := []string{"--upstream", asRole(guestRole, db.dsn()), "--feed", feedName}
	if len(db.feeds) > 1 {
		args = append(args, "--feed", tenantPattern)
	}
	via, err := serve(ctx, db, args...)
	if err != nil {
		return nil, err
	}
	err = via.awaitFeeds(ctx, "every feed live", func(feeds []api.FeedStatus) bool {
		return len(feeds) == len(db.feeds) && !slices.ContainsFunc(feeds, func(f api.FeedStatus) bool { return f.State != api.StateLive })
	})
	if err != nil {
		via.stop()
	}
	return via, err
}

// insertInto returns a statement for the event table that writes to another feed's.
func insertInto(feed, sql string) string { return strings.Replace(sql, feedName, feed, 1) }

// growTo adds tenants until the database has so many feeds, and gives every feed so many events.
func (db *database) growTo(ctx context.Context, feeds, events int) error {
	return pgx.BeginFunc(ctx, db.conn, func(tx pgx.Tx) (err error) {
		for err == nil && len(db.feeds) < feeds {
			schema := fmt.Sprint("tenant_", len(db.feeds))
			table := schema + "." + feedName
			db.feeds = append(db.feeds, table)
			_, err = tx.Exec(ctx, "CREATE SCHEMA "+schema+"; "+insertInto(table, createEvents))
		}
		for _, feed := range db.feeds {
			if err == nil {
				_, err = tx.Exec(ctx, insertInto(feed, insertEvents), events)
			}
		}
		return err
	})
}

// commitToEach writes one event to every feed.
func (db *database) commitToEach(ctx context.Context, dsn string) error {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, feed := range db.feeds {
		if _, err := conn.Exec(ctx, insertInto(feed, insertEvent)); err != nil {
			return err
		}
	}
	return nil
}

// restart restarts the server, and returns when it accepted connections again.
func (db *database) restart(ctx context.Context) (ready time.Time, err error) {
	err = errors.Join(db.conn.Close(ctx), db.lab.server.Restart())
	ready = time.Now()
	if err != nil {
		return ready, err
	}
	conn, err := pgx.Connect(ctx, db.dsn())
	if err == nil {
		db.conn = conn
	}
	return ready, err
}

// rest lets time pass, unless the run is interrupted.
func rest(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

// steadily takes so many steps, one every pace. It makes up for a slow step, so
// that contenders do the same work in the same time.
func steadily(ctx context.Context, steps int, pace time.Duration, step func(i int) error) error {
	began := time.Now()
	for i := range steps {
		if err := errors.Join(step(i), rest(ctx, time.Until(began.Add(time.Duration(i+1)*pace)))); err != nil {
			return err
		}
	}
	return nil
}

// repeatedly calls step in the background, with a pause in between. Once stop has
// returned, step runs no more. Calling stop again does nothing.
func repeatedly(ctx context.Context, pause time.Duration, step func()) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for step(); rest(ctx, pause) == nil; {
			step()
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
