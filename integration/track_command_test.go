package integration

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// catalogOf sums up a database's objects and rights.
const catalogOf = `SELECT md5(string_agg(entry, ',' ORDER BY entry)) FROM (
	SELECT format('%s %s', oid, coalesce(relacl, acldefault('r', relowner))) FROM pg_class UNION ALL SELECT oid::text FROM pg_proc
	UNION ALL SELECT oid::text FROM pg_type UNION ALL SELECT oid::text FROM pg_namespace WHERE nspname !~ '^pg_.*temp_'
	UNION ALL SELECT format('%s %s', oid, xmin) FROM pg_trigger) entries (entry)`

func TestTrackRefusesWithAFixThatWorks(t *testing.T) {
	t.Parallel()
	s := newSite(t, shopSchema)
	owner := s.db.Name + "_owner"
	s.exec(`CREATE ROLE ` + owner + `; CREATE VIEW names AS SELECT name FROM users; CREATE TABLE keyless (n int); CREATE UNLOGGED TABLE fleeting (id int PRIMARY KEY);
		CREATE TABLE "Lax" (a int, b int, PRIMARY KEY (b, a) DEFERRABLE);
		CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE piece PARTITION OF whole DEFAULT;
		CREATE TABLE guarded (id int PRIMARY KEY); ALTER TABLE guarded OWNER TO ` + owner + `, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	before := pgtest.Value[string](t, s.db.Connect(t), catalogOf)
	var fixes []string
	for command, phrase := range map[string]string{
		"names":                      "public.names is not a table",
		"keyless":                    "has no primary key",
		`"Lax"`:                      "is deferrable",
		"fleeting":                   "is unlogged",
		"guarded":                    "a policy could hide rows",
		"piece":                      "track its root table, whole",
		"absent":                     "does not exist",
		"public.tenants":             "are the same table",
		"users --exclude users.id":   "part of the primary key",
		"users --exclude users.pin":  "exclude one of id, tenant_id, name, secret",
		"users --exclude whole.id":   "not one of the tables to track",
		"users --scope shop --print": "none of the tables has a column shop",
		"users --reader nobody":      "there is no role nobody",
		"users --into pruned":        "gapless.pruned is not a change table",
		"users --scope secret --exclude users.secret": "it is the scope",
	} {
		said := administer(t, s.db.DSN(), strings.Fields("track tenants "+command), 1, phrase).Stderr
		if fix := regexp.MustCompile(`ALTER TABLE .*`).FindString(said); fix != "" {
			fixes = append(fixes, fix)
		}
	}
	for command, phrase := range map[string]string{"": "name the tables", "users --exclude secret": "TABLE.COLUMN",
		"users --into app.changes": "in the schema gapless", "users --remove --exclude users.secret": "remove"} {
		administer(t, s.db.DSN(), strings.Fields("track "+command), 2, phrase)
	}
	wantAnswer(t, s.db, catalogOf, before)
	s.exec(strings.Join(fixes, ";"))
	s.track(`keyless "Lax" fleeting guarded`, `"Lax": tracked, by key b, a`)
}

func TestTrackAsTheOwnerAgainAndAway(t *testing.T) {
	t.Parallel()
	s := &trackedSite{site: newSite(t, "")}
	as := func(role string) string { return s.db.DSN() + "&user=" + s.db.Name + "_" + role }
	s.exec(strings.ReplaceAll(`CREATE ROLE :_owner LOGIN; CREATE ROLE :_reader LOGIN; CREATE ROLE :_other LOGIN;
		GRANT CREATE ON DATABASE : TO :_owner; GRANT CREATE ON SCHEMA public TO :_owner; SET ROLE :_owner;`+shopSchema+`
		CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parts DEFAULT;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO :_other; ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO :_other;
		ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO :_other`, ":", s.db.Name))
	s.conn, s.judge = pgtest.Connect(t, as("owner")), s.db.Connect(t)
	untouched := pgtest.Value[string](t, s.judge, catalogOf)

	track := strings.Fields("track tenants users parts --scope tenant_id --exclude users.secret --reader " + s.db.Name + "_reader")
	script := administer(t, as("owner"), append(track, "--print"), 0).Stdout
	wantAnswer(t, s.db, catalogOf, untouched)
	runPostgresTool(t, s.db, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", saveAs(t, "track.sql", script), as("owner"))
	administer(t, as("reader"), []string{"check", "--feed", changesFeed}, 0, "users: tracked, by key id; scope tenant_id; without secret",
		"tenants: tracked, by key id; every scope gets its rows", "older than 24h")
	s.serve("--feed", changesFeed, "--upstream", as("reader"))
	c := s.copyOf("")

	// It takes no lock that an open transaction could hold up, and keeps what was chosen.
	tracked := pgtest.Value[string](t, s.judge, catalogOf)
	s.write(`BEGIN`, `UPDATE users SET name = 'al' WHERE id = 1`)
	administer(t, as("owner"), track, 0)
	administer(t, as("owner"), strings.Fields("track users"), 0, "scope tenant_id; without secret")
	wantAnswer(t, s.db, catalogOf, tracked)
	administer(t, as("owner"), strings.Fields("track users --remove --lock-timeout 10ms"), 1, "is unchanged", "raise --lock-timeout")
	s.write(`COMMIT`)
	c.gets("update users [1]@1")
	if status := s.status(); len(status.Tracked) != 3 || status.Tracked[2].Scope != "tenant_id" ||
		!strings.Contains(rig.Run(t, "status", "--url", s.URL()).Stdout, "TRACKED") {
		t.Errorf("the status has %+v", status.Tracked)
	}

	other := pgtest.Connect(t, as("other"))
	pgtest.Exec(t, other, `CREATE TEMP TABLE mine (id int PRIMARY KEY)`)
	for _, attempt := range []string{
		`TABLE gapless.changes`, `INSERT INTO gapless.changes ("table", op, shared) VALUES ('users', 'truncate', true)`, `SELECT nextval('gapless.changes_id_seq')`,
		`SELECT gapless.log_loss('{}')`, `DELETE FROM gapless.tracked`, `CREATE TRIGGER t AFTER INSERT ON mine EXECUTE FUNCTION gapless.log_1()`,
	} {
		if _, err := other.Exec(t.Context(), attempt); !isDenied(err) {
			t.Errorf("%s: got %v", attempt, err)
		}
	}
	pgtest.Exec(t, other, `CREATE TRIGGER t AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION gapless.log_3_row(); INSERT INTO mine VALUES (1); DROP TABLE mine`)
	c.gets()

	administer(t, as("owner"), strings.Fields("setup --remove --feed "+changesFeed), 1, "gapless track --remove")
	administer(t, as("owner"), strings.Fields("track parts --remove"), 0, "parts: no longer tracked")
	c.reloads()
	s.write(`DELETE FROM tenants WHERE id = 2`)
	c.gets("delete tenants [2]", "delete users [2]@2")
	administer(t, as("owner"), strings.Fields("track users tenants --remove"), 0)
	wantAnswer(t, s.db, catalogOf, untouched)
	administer(t, as("owner"), strings.Fields("track users --remove"), 0, "users: was not tracked")
	s.checkTracked(1, "run gapless track")
}

func isDenied(err error) bool {
	refused, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refused.Code == "42501"
}

func TestTrackOddNames(t *testing.T) {
	t.Parallel()
	const table, into = `"My $$ app"."it's ""100%s"" \ $body$"`, `"Odd; feed"`
	s := newSite(t, `CREATE SCHEMA "My $$ app"; CREATE TABLE `+table+` ("o.k1" int, r text, shown int, "a.b" text, "tenantId" int, sole int, "select" int, PRIMARY KEY ("o.k1", r))`)
	administer(t, s.db.DSN(), []string{"track", table, "--into", into, "--scope", "tenantId", "--exclude", table + `."a.b"`}, 0, `--feed 'gapless."Odd; feed"'`)
	s.serve("--config", saveAs(t, "config.yaml", `feeds: [{name: `+changesFeed+`, table: 'gapless.`+into+`'}]`))
	tracked := &trackedSite{s, s.db.Connect(t), s.db.Connect(t)}
	c := tracked.copyOf("scope=7")
	tracked.write(`SET standard_conforming_strings = off`, `INSERT INTO `+table+` VALUES (1, 'x', 2, 'hush', 7), (2, 'x', 2, 'hush', 8)`,
		`UPDATE `+table+` SET sole = 1; UPDATE `+table+` SET "tenantId" = 7, "select" = 1`)
	c.follows()
	c.equals(table, `SELECT "o.k1", r, shown, "tenantId", sole, "select" FROM `+table)
	if loaded := tracked.copyOf("scope=7&scope=' OR true --&scope=07"); len(loaded.rows[table]) != 2 {
		t.Errorf("the snapshot has %v", loaded.rows)
	}
	administer(t, s.db.DSN(), []string{"track", table, "--into", into, "--remove"}, 0, "no longer tracked")
	wantAnswer(t, s.db, `to_regnamespace('gapless')`, "NULL")
}

func TestTrackBesideSetupAndThroughADump(t *testing.T) {
	t.Parallel()
	s := newSite(t, shopSchema+eventsTable+`; CREATE TABLE notes (gone int, id int PRIMARY KEY, tenant_id int); ALTER TABLE notes DROP gone`)
	reader := s.db.Name + "_reader"
	s.exec(`CREATE ROLE ` + reader + ` LOGIN; ALTER TABLE users DROP name`)
	administer(t, s.db.DSN(), []string{"setup", "--feed", "events", "--reader", reader}, 0)
	administer(t, s.db.DSN()+"&user="+reader, []string{"check", "--feed", "events"}, 0, "events: ok")
	s.track("users --scope tenant_id --exclude users.secret")
	s.track("notes", "notes: tracked, by key id; scope tenant_id")

	// The dump renumbers the columns.
	restored := &trackedSite{site: newSite(t, "")}
	dump := saveAs(t, "dump.sql", runPostgresTool(t, s.db, "pg_dump", s.db.DSN()))
	runPostgresTool(t, s.db, "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", dump, restored.db.DSN())
	restored.conn, restored.judge = restored.db.Connect(t), restored.db.Connect(t)
	restored.serve("--feed", changesFeed, "--retain", "1s")
	c := restored.copyOf("scope=1")
	restored.write(`INSERT INTO users VALUES (4, 1, 'hush'), (5, 2, 'hush')`, `INSERT INTO notes VALUES (1, 1), (2, 2)`)
	c.gets("insert users [4]@1", "insert notes [1]@1")
	c.equals("users", `SELECT id, tenant_id FROM users WHERE tenant_id = 1`)
	rig.Eventually(t, "the changes are pruned", func() bool { return pgtest.Value[int](t, restored.judge, `SELECT count(*) FROM gapless.changes`) == 1 })
	c.gets()

	s.track("users notes --remove")
	s.serve()
	if !decodeReply[api.Status](t, s.get("/v1/status"), http.StatusOK).Feeds[0].Setup {
		t.Error("the removal took the other feed's setup")
	}
}
