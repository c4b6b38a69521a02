package store_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const oneEvent = `INSERT INTO events (item) VALUES ('tea')`

// parking is a reader, and a writer whose triggers know of a proxy.
type parking struct {
	installation
	reader, writer *pgx.Conn
	table          *store.Table
	backend        store.Backend
}

func newParking(in installation, feedTable string) *parking {
	t := in.t
	p := &parking{installation: in, writer: pgtest.Connect(t, in.DSN()+"&gapless.notices=on")}
	var err error
	p.reader, err = store.ConnectReader(t.Context(), store.Server{DSN: in.DSN()})
	pgtest.Must(t, err)
	t.Cleanup(func() { store.Disconnect(t.Context(), p.reader) })
	p.table, err = store.Inspect(t.Context(), p.reader, store.Source{Table: feedTable})
	pgtest.Must(t, err)
	p.backend, err = store.Identify(t.Context(), p.reader)
	pgtest.Must(t, err)
	return p
}

// installTracking sets up events, and tracks users.
func installTracking(t *testing.T) installation {
	t.Helper()
	in := install(t, plainEvents+`CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1)`)
	script, err := store.Tracking{Tables: []string{"users"}, Into: "changes"}.Script(t.Context(), in.conn)
	pgtest.Must(t, err)
	pgtest.Must(t, script.Run(t.Context(), in.conn))
	return in
}

func (p *parking) read() string {
	tail, err := store.ReadTail(p.t.Context(), p.reader, p.table, p.backend, feed.TailQuery{IDs: everyID, Limit: 10, Behind: p.writer.PgConn().PID()})
	if err != nil {
		return err.Error()
	}
	return feed.IDsOf(tail.Events).String()
}

// park returns once a read waits for the writer, which it then does for as long as it takes.
func (p *parking) park() <-chan string {
	pgtest.Exec(p.t, p.reader, "SET lock_timeout = 0")
	found := make(chan string, 1)
	go func() { found <- p.read() }()
	rig.Eventually(p.t, "the read is parked", func() bool {
		return len(found) > 0 || pgtest.Value[bool](p.t, p.conn, `SELECT pg_blocking_pids($1) <> '{}'`, p.backend.PID)
	})
	return found
}

func TestAParkedReadSeesTheCommitAndHoldsUpNoWriter(t *testing.T) {
	t.Parallel()
	p := newParking(install(t, plainEvents), "events")
	if !p.table.CanPark {
		t.Fatal("the triggers are not seen to take the lock")
	}
	pgtest.Exec(t, p.writer, "SET lock_timeout = 1; BEGIN; "+oneEvent+" RETURNING id")
	found := p.park()
	pgtest.Exec(t, p.writer, oneEvent+"; LOCK events; ALTER TABLE events ALTER item SET DEFAULT ''; COMMIT")
	if got := <-found; got != "1-2" {
		t.Errorf("the read found %q", got)
	}
}

func TestAReadParksBehindAWriterOfATrackedTable(t *testing.T) {
	t.Parallel()
	p := newParking(installTracking(t), "gapless.changes")
	pgtest.Exec(t, p.writer, "BEGIN; UPDATE users SET id = 2")
	found := p.park()
	pgtest.Exec(t, p.writer, "COMMIT")
	if got := <-found; got != "1-2" || !p.table.CanPark {
		t.Errorf("the read found %q, and CanPark is %v", got, p.table.CanPark)
	}
}

func TestAParkedReadGivesUpQuietly(t *testing.T) {
	t.Parallel()
	p := newParking(install(t, plainEvents+oneEvent), "events")
	pgtest.Exec(t, p.reader, "SET lock_timeout = 50")
	pgtest.Exec(t, p.writer, "BEGIN; "+oneEvent)
	if got := p.read(); got != "1" {
		t.Errorf("the read found %q", got)
	}
	if strings.Contains(p.Server.Log(), "gapless.writer") {
		t.Error("the wait is in the server's log")
	}
}

func TestAWriterThatCannotHaveItsLockGoesOn(t *testing.T) {
	t.Parallel()
	p := newParking(installTracking(t), "events")
	const writes = oneEvent + "; UPDATE users SET id = id + 1"
	pgtest.Exec(t, p.conn, "SELECT pg_advisory_lock(1734439020, $1)", p.writer.PgConn().PID())
	pgtest.Exec(t, p.writer, "SET statement_timeout = '20s'") // no trigger can catch that
	pgtest.Exec(t, p.writer, writes)

	p.exec(`REVOKE EXECUTE ON FUNCTION pg_try_advisory_xact_lock(int, int) FROM PUBLIC`)
	logger := pgtest.Value[string](t, p.conn, `SELECT min(tgfoid::regproc::text) FROM pg_trigger WHERE tgrelid = 'users'::regclass AND tgfoid::regproc::text ~ 'log_'`)
	role := p.connectAsNewRole(`GRANT pg_read_all_data, pg_write_all_data TO :role; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA gapless TO :role;
		ALTER FUNCTION ` + logger + ` OWNER TO :role`)
	pgtest.Exec(t, role, "SET gapless.notices = on; "+writes)
	p.want("SELECT count(*) FROM events", "2")
}

func TestATransactionThatHoldsTheLockCanBePrepared(t *testing.T) {
	t.Parallel()
	p := newParking(install(t, plainEvents), "events")
	pgtest.Exec(t, p.writer, "BEGIN; "+oneEvent+"; PREPARE TRANSACTION '"+p.Name+"'")
	pgtest.Exec(t, p.writer, oneEvent)
	pgtest.Exec(t, p.writer, "COMMIT PREPARED '"+p.Name+"'")
	p.want("SELECT count(*) FROM events", "2")
}

func TestNoReadParksBehindTheTriggersOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents)
	in.exec(`DO $$BEGIN EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS $body$BEGIN RETURN NULL; END$body$',
		(SELECT tgfoid::regproc FROM pg_trigger WHERE tgname = 'gapless_inserted')); END$$`)
	if newParking(in, "events").table.CanPark {
		t.Error("they are taken to lock")
	}
}
