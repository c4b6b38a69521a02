package integration

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// administer runs check, setup or prune on db, and wants the exit status and, in
// its output, each phrase.
func administer(t *testing.T, dsn string, args []string, status int, phrases ...string) rig.Result {
	t.Helper()
	result := rig.Run(t, append(args, "--upstream", dsn)...)
	output := result.Stdout + result.Stderr
	if result.Status != status {
		t.Fatalf("gapless %q exited with %d, want %d:\n%s", args, result.Status, status, output)
	}
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			t.Fatalf("gapless %q did not say %q:\n%s", args, phrase, output)
		}
	}
	return result
}

func saveAs(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	pgtest.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// runPostgresTool runs a program such as psql, which must succeed, and returns its output.
func runPostgresTool(t *testing.T, db *pgtest.DB, program string, args ...string) string {
	t.Helper()
	result := rig.RunCommand(t, rig.Command{Binary: rig.Require(t, db.Server.Program(program)), Args: args})
	if result.Status != 0 {
		t.Fatalf("%s exited with %d:\n%s", program, result.Status, result.Stderr)
	}
	return result.Stdout
}

func wantAnswer(t *testing.T, db *pgtest.DB, query, want string) {
	t.Helper()
	conn := db.Connect(t)
	defer conn.Close(t.Context())
	if got := pgtest.Value[string](t, conn, "SELECT coalesce(("+query+")::text, 'NULL')"); got != want {
		t.Fatalf("%s: got %s, want %s", query, got, want)
	}
}

func TestCheckReportsEveryFeed(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE good (id serial PRIMARY KEY); CREATE TABLE slow (id serial);
		CREATE TABLE cached (id int GENERATED ALWAYS AS IDENTITY (CACHE 20) PRIMARY KEY)`)
	administer(t, db.DSN(), strings.Fields("check --feed cached --feed absent --feed good"), 1,
		"cached: refused", "fix: run ALTER SEQUENCE public.cached_id_seq CACHE 1", "absent: refused", "good: ok", "cannot serve cached, absent")
	administer(t, db.DSN(), strings.Fields("check --feed slow"), 0, "slow: ok", "not set up", "warning: no index")
	administer(t, db.DSN(), []string{"check", "--config", saveAs(t, "config.yaml", "feeds: [{table: good, snapshot: [stock]}]")}, 1,
		"stock: the table does not exist")
	db.Exec(t, `INSERT INTO slow VALUES (7)`)
	administer(t, db.DSN(), strings.Fields("check --feed slow"), 1, "RESTART WITH 8")
	administer(t, db.DSN(), []string{"check"}, 2, "--feed")
	administer(t, db.DSN()+"&dbname=nowhere", strings.Fields("check --feed good"), 1, "nowhere", "--upstream")
}

func TestCheckAsksForSetupAgain(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY) PARTITION BY RANGE (id)`)
	setup, check := strings.Fields("setup --feed events"), strings.Fields("check --feed events")
	administer(t, db.DSN(), setup, 0, "events: set up")
	for change, lacking := range map[string]string{
		`CREATE TABLE later PARTITION OF events DEFAULT`: "on later;",
		`ALTER TABLE events RENAME id TO n`:              "on events",
	} {
		db.Exec(t, change)
		administer(t, db.DSN(), check, 0, lacking, "run gapless setup again")
		administer(t, db.DSN(), setup, 0)
		administer(t, db.DSN(), check, 0, "pruning is recorded exactly")
	}
}

func TestSetupChangesNothingIfAFeedIsRefused(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE good (id serial); CREATE TABLE bad (id uuid PRIMARY KEY);
		CREATE ROLE `+db.Name+` LOGIN; GRANT SELECT ON good TO `+db.Name)
	administer(t, db.DSN(), strings.Fields("setup --feed good --feed bad"), 1, "feed bad", "ADD COLUMN")
	administer(t, db.DSN()+"&user="+db.Name, strings.Fields("setup --feed good"), 1, "the role that owns")
	administer(t, db.DSN(), strings.Fields("setup --feed good --lock-timeout 5"), 2, "no unit")
	wantAnswer(t, db, `to_regnamespace('gapless')`, "NULL")
}

func TestSetupRemoveWorksOnBrokenAndDroppedTables(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE broken (id serial); CREATE TABLE dropped (id serial)`)
	administer(t, db.DSN(), strings.Fields("setup --feed broken --feed dropped"), 0)
	db.Exec(t, `ALTER SEQUENCE broken_id_seq CYCLE`)
	administer(t, db.DSN(), strings.Fields("setup --remove --feed broken"), 0, "broken: setup removed")
	wantAnswer(t, db, `SELECT feed FROM gapless.feeds`, "dropped")
	db.Exec(t, `DROP TABLE dropped`)
	administer(t, db.DSN(), strings.Fields("setup --remove --feed dropped"), 0, "no such table")
	wantAnswer(t, db, `to_regnamespace('gapless')`, "NULL")
}

func TestSetupPrintsSQLThatKeepsOddNamesAsText(t *testing.T) {
	t.Parallel()
	const (
		table  = `"a $$ 'b'"."Évents"";$body$ \q :x %s, --"`
		column = "\"$sql$ i'd\\ %1$I\n\"\"\""
	)
	db := pgtest.Database(t)
	db.Exec(t, `CREATE SCHEMA "a $$ 'b'"; CREATE TABLE `+table+` (`+column+` serial PRIMARY KEY, "%d 'at'" timestamptz DEFAULT now())`)
	applyPrinted := func(args ...string) {
		script := administer(t, db.DSN(), append(args, "--print", "--feed", table), 0).Stdout
		file := saveAs(t, "gapless.sql", script)
		runPostgresTool(t, db, "psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", file, "-f", file, db.DSN())
	}
	administer(t, db.DSN(), []string{"setup", "--print", "--feed", table}, 0)
	wantAnswer(t, db, `to_regnamespace('gapless')`, "NULL")

	applyPrinted("setup")
	administer(t, db.DSN(), []string{"check", "--feed", table}, 0, "pruning is recorded exactly")
	insert := `INSERT INTO ` + table + ` ("%d 'at'") SELECT '2001-01-01' FROM generate_series(1, 3);`
	db.Exec(t, insert)
	administer(t, db.DSN(), []string{"prune", table, "--older-than", "1d"}, 0, "deleted 3 rows")
	db.Exec(t, `SET gapless.notices = on;`+insert+`TRUNCATE `+table)
	wantAnswer(t, db, `SELECT array_agg((lo, hi, exact) ORDER BY lo) FROM gapless.pruned`, `{"(1,3,t)","(4,6,f)"}`)

	applyPrinted("setup", "--remove")
	wantAnswer(t, db, `to_regnamespace('gapless')`, "NULL")
}

func TestSetupSurvivesADump(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"--no-owner", "--no-privileges"} {
		source, restored := pgtest.Database(t), pgtest.Database(t)
		source.Exec(t, `CREATE TABLE events (gone int, other serial, id bigserial PRIMARY KEY); SELECT setval('events_other_seq', 50);
			INSERT INTO events (gone) SELECT generate_series(1, 10)`)
		administer(t, source.DSN(), strings.Fields("setup --feed events"), 0)
		source.Exec(t, `DELETE FROM events WHERE id = 1; ALTER TABLE events DROP gone; ALTER TABLE events RENAME id TO n`)

		dump := saveAs(t, "dump.sql", runPostgresTool(t, source, "pg_dump", option, source.DSN()))
		runPostgresTool(t, restored, "psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", dump, restored.DSN())
		restored.Exec(t, strings.ReplaceAll(`CREATE ROLE :app; GRANT ALL ON events, events_id_seq, events_other_seq TO :app; SET ROLE :app;
			SET gapless.notices = on; INSERT INTO events DEFAULT VALUES; DELETE FROM events WHERE n < 4; TRUNCATE events`, ":app", restored.Name))
		wantAnswer(t, restored, `SELECT array_agg(hi ORDER BY hi) FROM gapless.pruned WHERE feed = 'events'::regclass`, "{1,3,11}")
	}
}

func TestSetupAndRemoveUnderALiveFeed(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	f := s.follow(api.CursorOldest)
	s.insert(1)
	f.expect("1")
	for i, args := range []string{"setup --feed events", "setup --feed events --remove"} {
		administer(t, s.db.DSN(), strings.Fields(args), 0)
		rig.Eventually(t, "the sidecar to notice "+args, func() bool {
			f.expect("")
			return s.status().Setup == (i == 0)
		})
		s.insert(1)
		f.expect(strconv.Itoa(i + 2))
	}
}

func TestCheckSaysWhatAFeedCarries(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE events (id serial, item text)`+byItem+threeWithoutIDs+
		`CREATE TABLE parent (id serial); CREATE TABLE child () INHERITS (parent); INSERT INTO child DEFAULT VALUES`)
	check := strings.Fields("check --feed events")
	if report := administer(t, db.DSN(), check, 0, "only inserts", "gapless track").Stdout; strings.Contains(report, "deleted") {
		t.Fatalf("nothing was deleted, but:\n%s", report)
	}
	conn := db.Connect(t)
	pgtest.Exec(t, conn, `DELETE FROM events WHERE id = 2; DELETE FROM parent`)
	pgtest.Must(t, conn.Close(t.Context()))
	var report string
	rig.Eventually(t, "check to see the deletion", func() bool {
		report = administer(t, db.DSN(), check, 0).Stdout
		return strings.Contains(report, "warning: rows are being deleted")
	})
	if !strings.Contains(report, "run gapless setup") {
		t.Fatalf("check does not advise setup:\n%s", report)
	}
	administer(t, db.DSN(), strings.Fields("setup --feed events"), 0)
	if report := administer(t, db.DSN(), check, 0).Stdout; strings.Contains(report, "deleted") {
		t.Fatalf("the advice has outlived setup:\n%s", report)
	}
	// Setup refuses these, so it is no advice for them.
	if report := administer(t, db.DSN(), strings.Fields("check --feed parent --feed events_tea"), 0).Stdout; strings.Contains(report, "run gapless setup") {
		t.Fatalf("check advises a setup that would fail:\n%s", report)
	}
}
