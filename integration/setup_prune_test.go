package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	idsLeft     = `SELECT string_agg(id::text, ' ' ORDER BY id) FROM events`
	insertThree = `INSERT INTO events SELECT FROM generate_series(1, 3);`
)

func TestPruneCommandDeletesInBatches(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY); INSERT INTO events SELECT FROM generate_series(1, 12)`)
	administer(t, db.DSN(), strings.Fields("setup --feed events"), 0)
	administer(t, db.DSN(), strings.Fields("prune events --through 10 --batch 4"), 0, "4 rows so far", "deleted 10 rows, through id 10")
	wantAnswer(t, db, `SELECT array_agg(lo || '-' || hi ORDER BY xid) FROM gapless.pruned`, "{1-4,5-8,9-10}")
	administer(t, db.DSN(), strings.Fields("prune events --through 10"), 0, "deleted 0 rows")
	administer(t, db.DSN(), strings.Fields("prune events --through 9223372036854775807"), 0, "deleted 2 rows")
	administer(t, db.DSN(), strings.Fields("prune events --through 99"), 0, "deleted 0 rows")
}

func TestPruneCommandStopsAtAnOpenID(t *testing.T) {
	for _, c := range []struct {
		name, prepare, left string
		setup               bool
	}{
		{name: "plain", left: "5 6 7"},
		{name: "steps of 3", prepare: `ALTER SEQUENCE events_id_seq INCREMENT 3;`, left: "13 16 19"},
		{name: "pruned before", prepare: insertThree + `DELETE FROM events;`, left: "4 5 6 8 9 10"},
		{name: "pruned before, with records", prepare: insertThree + `DELETE FROM events;`, setup: true, left: "8 9 10"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.Database(t)
			db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY)`)
			if c.setup {
				administer(t, db.DSN(), strings.Fields("setup --feed events"), 0)
			}
			db.Exec(t, c.prepare+insertThree)
			holder := pgtest.Connect(t, db.DSN()+"&application_name=billing")
			pgtest.Exec(t, holder, `BEGIN; SELECT nextval('events_id_seq')`)
			db.Exec(t, insertThree)

			// The second run finds the open id below the lowest row.
			prune := strings.Fields("prune events --through 100")
			for range 2 {
				administer(t, db.DSN(), prune, 0, "stopped short", fmt.Sprintf(`pid %d (application "billing")`, holder.PgConn().PID()))
				wantAnswer(t, db, idsLeft, c.left)
			}
			pgtest.Exec(t, holder, `ROLLBACK`)
			administer(t, db.DSN(), prune, 0)
			wantAnswer(t, db, idsLeft, "NULL")
		})
	}
}

func TestPruneCommandIgnoresAHolderAboveItsRange(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY);`+insertThree)
	pgtest.Exec(t, db.Connect(t), `BEGIN;`+insertThree)
	result := administer(t, db.DSN(), strings.Fields("prune events --through 100"), 0, "deleted 3 rows")
	if result.Stderr != "" {
		t.Fatalf("prune complained: %s", result.Stderr)
	}
}

func TestPruneCommandByAge(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY, due timestamptz DEFAULT '2001-01-01', at timestamptz, item text);
		INSERT INTO events (at) SELECT now() - hours * interval '1 hour' FROM unnest('{60, NULL, 50, 30, 20, NULL, 2, 40, 0}'::int[]) hours`)
	config := saveAs(t, "config.yaml", "feeds: [{table: events, name: news, time: at, snapshot: [stock]}]")

	administer(t, db.DSN(), strings.Fields("prune events --older-than 1h"), 1, "name one of due, at in --time")
	administer(t, db.DSN(), strings.Fields("prune events --older-than 1h --time item"), 1, "item of public.events is not a timestamp")
	administer(t, db.DSN(), []string{"prune", "stock", "--older-than", "1h", "--config", config}, 2, "did you mean the feed news")
	administer(t, db.DSN(), []string{"prune", "news", "--older-than", "2d", "--config", config}, 0, "deleted 3 rows")
	administer(t, db.DSN(), strings.Fields("prune events --older-than 25h --time at"), 0, "deleted 1 row,")
	db.Exec(t, `ALTER TABLE events RENAME at TO created_at`)
	administer(t, db.DSN(), strings.Fields("prune events --older-than 12h"), 0, "from column created_at")
	wantAnswer(t, db, idsLeft, "6 7 8 9")
}

func TestPruneCommandBadInput(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY);`+insertThree+`CREATE ROLE `+db.Name+` LOGIN; GRANT SELECT ON events TO `+db.Name)
	for args, phrase := range map[string]string{
		"events":                             "either --through",
		"events --through 1 --older-than 1h": "either --through",
		"events --through 1e3":               "not an id",
		"events --older-than 12":             "no unit",
		"events --older-than 0d":             "--older-than",
		"events --through 1 --batch 0":       "--batch",
		"events --through 1 --time-zone UTC": "--older-than",
		"--through 1":                        "name one feed",
	} {
		administer(t, db.DSN(), strings.Fields("prune "+args), 2, phrase)
	}
	administer(t, db.DSN(), strings.Fields("prune absent --through 1"), 1, "does not exist")
	administer(t, db.DSN(), strings.Fields("prune events --older-than 1h"), 1, "no timestamp column")
	administer(t, db.DSN()+"&user="+db.Name, strings.Fields("prune events --through 1"), 1, "GRANT DELETE")
	wantAnswer(t, db, idsLeft, "1 2 3")
}

func TestPruneCommandKeepsFinishedBatchesWhenInterrupted(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY);`+insertThree+insertThree)
	pgtest.Exec(t, db.Connect(t), `BEGIN; SELECT FROM events WHERE id = 4 FOR UPDATE`)
	prune := rig.Spawn(t, rig.Command{Args: strings.Fields("prune events --through 6 --batch 2 --upstream " + db.DSN())})
	rig.Eventually(t, "the first batch", func() bool { return strings.Contains(prune.Stderr(), "2 rows so far") })
	if err := prune.Stop(); err == nil || !strings.Contains(prune.Stdout(), "deleted 2 rows, through id 2") {
		t.Fatalf("an interrupted prune ended with %v and said %q", err, prune.Stdout())
	}
	wantAnswer(t, db, idsLeft, "3 4 5 6")
}

// Over TLS, a cancel request takes round trips, which the command must not cut short by exiting.
func TestInterruptedCommandLeavesNoStatementRunning(t *testing.T) {
	t.Parallel()
	db := pgtest.NewServer(t, pgtest.Options{TLS: pgtest.NewCertificate(t)}).Database(t)
	db.Exec(t, `CREATE TABLE events (id serial PRIMARY KEY);`+insertThree+`
		CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3600); RETURN NULL; END';
		CREATE TRIGGER linger AFTER DELETE ON events EXECUTE FUNCTION linger()`)
	observer := db.Connect(t)
	running := func() bool {
		return pgtest.Value[bool](t, observer, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')`)
	}
	dsn := strings.Replace(db.DSNAt(rig.NewDelay(t, db.Server.Addr(), 20*time.Millisecond).Addr()), "sslmode=disable", "sslmode=require", 1)
	prune := rig.Spawn(t, rig.Command{Args: strings.Fields("prune events --through 2 --upstream " + dsn)})
	rig.Eventually(t, "the DELETE runs", running)
	if prune.Stop() == nil {
		t.Error("an interrupted prune reported success")
	}
	rig.Eventually(t, "the DELETE has been cancelled", func() bool { return !running() })
	wantAnswer(t, db, idsLeft, "1 2 3")
}

// The first batch stops short of a crowd of gaps, with no row, so the request goes on with a
// cursor that its subscriber has never seen.
func TestPruningDoesNotRefuseAStartAtTheOldest(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).setup().serve()
	slow := s.db.Connect(t)
	pgtest.Exec(t, slow, "BEGIN; INSERT INTO events (id) SELECT id FROM (SELECT nextval('events_id_seq') id FROM generate_series(1, 600)) n WHERE id % 2 = 1")
	s.exec("INSERT INTO events (id) SELECT generate_series(2, 600, 2); DELETE FROM events WHERE id < 500")
	before, answered := s.reads("table"), make(chan reply, 1)
	go func() {
		r, _ := request(t.Context(), http.MethodGet, s.URL()+"/v1/feeds/events/events?cursor=oldest", "")
		answered <- r
	}()
	rig.Eventually(t, "the request has read the table", func() bool { return s.reads("table") > before })
	pgtest.Exec(t, slow, "DELETE FROM events WHERE id < 500; COMMIT")
	if batch := decodeReply[api.Batch](t, <-answered, http.StatusOK); batch.IDs.Min() != 500 {
		t.Errorf("it began with %s", batch.IDs)
	}
}
