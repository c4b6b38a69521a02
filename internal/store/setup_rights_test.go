package store_test

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

const insufficientPrivilege = "42501"

func TestSetupNeedsNoNewGrants(t *testing.T) {
	t.Parallel()
	in := install(t, `ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;`+plainEvents)
	app := in.connectAsNewRole(`GRANT INSERT, DELETE, TRUNCATE ON events TO :role; GRANT USAGE ON events_id_seq TO :role`)
	pgtest.Exec(t, app, `SET gapless.notices = on;`+tenEvents+`DELETE FROM events;`+tenEvents+`TRUNCATE events`)
	in.wantRecords("events 1-10", "events 1-20 span")
}

func TestSetupTruncateCoversRowsThatAPolicyHides(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents+tenEvents+`ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON events USING (id < 3)`)
	pgtest.Exec(t, in.connectAsNewRole(`GRANT SELECT, TRUNCATE ON events TO :role`), `TRUNCATE events`)
	in.wantRecords("events 1-10 span")
}

func TestSetupRecordsAreReadOnlyToOthers(t *testing.T) {
	t.Parallel()
	in := install(t, `ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO PUBLIC;`+plainEvents)
	app := in.connectAsNewRole(``)
	pgtest.Exec(t, app, `TABLE gapless.version; TABLE gapless.feeds; TABLE gapless.pruned; CREATE TEMP TABLE mine (id serial)`)
	for _, sql := range []string{
		`INSERT INTO gapless.pruned VALUES ('events', 1, 2, true)`,
		`DELETE FROM gapless.pruned`,
		`UPDATE gapless.feeds SET generation = 7`,
		`DELETE FROM gapless.version`,
		`SELECT setval('gapless.last_fold', 5)`,
		`SELECT gapless.fold('events', 1000)`,
		`CREATE TRIGGER mine AFTER DELETE ON mine REFERENCING OLD TABLE gapless_old EXECUTE FUNCTION gapless.deleted('id')`,
		`CREATE TRIGGER mine BEFORE TRUNCATE ON mine EXECUTE FUNCTION gapless.truncated('id')`,
	} {
		wantSQLState(t, app, sql, insufficientPrivilege)
	}
}

func TestSetupIgnoresASpanThatTheCallerSet(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents+tenEvents)
	in.exec(`BEGIN ISOLATION LEVEL REPEATABLE READ; SET gapless.truncating = '{3,4}'; TRUNCATE events; COMMIT`)
	in.wantRecords("events 1-10 span")
}

func TestNewGeneration(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents)
	app := in.connectAsNewRole(``)
	const bump = `SELECT gapless.new_generation('events', 0);`
	wantSQLState(t, app, bump, insufficientPrivilege)
	in.exec(`GRANT SELECT ON events TO PUBLIC`)
	pgtest.Exec(t, app, bump+bump)
	in.want(`SELECT generation FROM gapless.feeds`, "1")
}

func TestSetupByTheTablesOwner(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	in := installation{DB: db, t: t, conn: db.Connect(t)}
	in.conn = in.connectAsNewRole(plainEvents + tenEvents + `ALTER TABLE events OWNER TO :role; CREATE SCHEMA gapless AUTHORIZATION :role`)
	in.setUp()
	pgtest.Must(t, store.SetupScript(0, eventsTarget).Run(t.Context(), db.Connect(t)))
	in.setUp()
	in.exec(`BEGIN ISOLATION LEVEL SERIALIZABLE; DELETE FROM events WHERE id = 1; TRUNCATE events; COMMIT`)
	in.wantRecords("events 1-1", "events 1-10 span")
}
