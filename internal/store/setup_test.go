package store_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const triggerRows = `SELECT string_agg(format('%s/%s/%s', oid, xmin, tgenabled), ' ' ORDER BY oid) FROM pg_trigger WHERE tgrelid IN ('events'::regclass, 'low'::regclass)`

func TestSetupRepeatedAddsOnlyWhatIsMissing(t *testing.T) {
	t.Parallel()
	in := install(t, partitionedEvents)
	before := pgtest.Value[string](t, in.conn, triggerRows)
	in.exec(`CREATE TABLE later PARTITION OF events DEFAULT; ALTER TABLE high DISABLE TRIGGER gapless_deleted`)
	in.setUp()
	in.want(triggerRows, before)
	in.exec(`INSERT INTO events VALUES (7), (200); DELETE FROM later; DELETE FROM high`)
	in.wantRecords("events 7-7", "events 200-200")
	in.want(`SELECT generation FROM gapless.feeds`, "0")
}

func TestSetupRepeatedNeedsNoLockOnTheTable(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents)
	pgtest.Exec(t, in.Connect(t), `BEGIN;`+tenEvents+`DELETE FROM events`)
	in.setUp()
}

func TestSetupOfAnotherIDColumnStartsAGeneration(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents+tenEvents)
	in.exec(`ALTER TABLE events RENAME id TO n`)
	pgtest.Must(t, store.SetupScript(0, store.SetupTarget{Table: "public.events", ID: "n"}).Run(t.Context(), in.conn))
	in.want(`SELECT generation FROM gapless.feeds`, "0")
	in.exec(`ALTER TABLE events ADD id bigint GENERATED ALWAYS AS IDENTITY (START 101)`)
	in.setUp()
	in.want(`SELECT generation FROM gapless.feeds`, "1")
	in.exec(`DELETE FROM events`)
	in.wantRecords("events 101-110")
}

func TestSetupFromManyPlacesAtOnce(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	db.Exec(t, partitionedEvents+`ALTER DATABASE `+db.Name+` SET default_transaction_isolation = serializable`)
	var runs errgroup.Group
	start := make(chan struct{})
	for range 6 {
		conn := db.Connect(t)
		runs.Go(func() error {
			<-start
			return store.SetupScript(0, eventsTarget).Run(t.Context(), conn)
		})
	}
	close(start)
	pgtest.Must(t, runs.Wait())
	if n := pgtest.Value[int](t, db.Connect(t), `SELECT count(*) FROM pg_trigger`); n != 10 {
		t.Fatalf("got %d triggers, want 9 on the tables and one on gapless.feeds", n)
	}
}

func TestSetupGivesUpOnABusyTable(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	in := installation{DB: db, t: t, conn: db.Connect(t)}
	in.exec(plainEvents)
	pgtest.Exec(t, db.Connect(t), `BEGIN;`+tenEvents)
	if err := store.SetupScript(time.Microsecond, eventsTarget).Run(t.Context(), in.conn); !errors.Is(err, store.ErrBusy) {
		t.Fatalf("got %v, want ErrBusy", err)
	}
	in.want(`to_regnamespace('gapless') IS NULL`, "true")
}

func TestSetupDelaysNoWriterWhileAPartitionIsVacuumed(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	writer, vacuum, admin := db.Connect(t), db.Connect(t), db.Connect(t)
	pgtest.Exec(t, writer, partitionedEvents+`SET lock_timeout = 1`)
	for _, script := range []store.Script{store.SetupScript(0, eventsTarget), store.RemoveScript(0, "public.events")} {
		pgtest.Exec(t, vacuum, `BEGIN; LOCK high IN SHARE UPDATE EXCLUSIVE MODE`)
		var run errgroup.Group
		run.Go(func() error { return script.Run(t.Context(), admin) })
		rig.Eventually(t, "the script to wait", func() bool {
			return pgtest.Value[bool](t, writer, `SELECT pg_blocking_pids($1) <> '{}'`, admin.PgConn().PID())
		})
		pgtest.Exec(t, writer, tenEvents)
		pgtest.Exec(t, vacuum, `COMMIT`)
		pgtest.Must(t, run.Wait())
	}
}

func TestSetupRefusals(t *testing.T) {
	t.Parallel()
	in := install(t, partitionedEvents+`CREATE TABLE parent (id serial); CREATE TABLE child () INHERITS (parent)`)
	refused := func(script store.Script, want string) {
		t.Helper()
		if err := script.Run(t.Context(), in.conn); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused(store.SetupScript(0, store.SetupTarget{Table: "public.low", ID: "id"}), "set up its root table, public.events")
	refused(store.SetupScript(0, store.SetupTarget{Table: "public.parent", ID: "id"}), "table inheritance")
	in.exec(`UPDATE gapless.version SET version = 2`)
	refused(store.SetupScript(0, eventsTarget), "has version 2")
	refused(store.RemoveScript(0, "public.events"), "use a newer gapless")
}

func TestRemoveTakesOnlyItsFeedsAndThenTheSchema(t *testing.T) {
	t.Parallel()
	in := install(t, partitionedEvents+tenEvents+`CREATE TABLE other (id serial); CREATE TABLE doomed (id serial)`)
	more := store.SetupScript(0, store.SetupTarget{Table: "public.other", ID: "id"}, store.SetupTarget{Table: "public.doomed", ID: "id"})
	pgtest.Must(t, more.Run(t.Context(), in.conn))
	in.exec(`DELETE FROM events; ALTER TABLE events DETACH PARTITION low; DROP TABLE doomed; INSERT INTO other DEFAULT VALUES; DELETE FROM other`)

	pgtest.Must(t, store.RemoveScript(0, "public.events").Run(t.Context(), in.conn))
	in.want(`SELECT string_agg(tgrelid::regclass::text, ' ' ORDER BY tgrelid::regclass::text) FROM pg_trigger`, "gapless.feeds other other other")
	in.wantRecords("other 1-1")
	for range 2 {
		pgtest.Must(t, store.RemoveScript(0, "public.other").Run(t.Context(), in.conn))
		in.want(`SELECT (count(*), to_regnamespace('gapless')) FROM pg_trigger`, "(0,)")
	}
}

func TestRemoveSparesOthersObjectsInTheSchema(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents+`CREATE SCHEMA gapless; CREATE TABLE gapless.mine ()`)
	pgtest.Must(t, store.RemoveScript(0, "public.events").Run(t.Context(), in.conn))
	in.want(`SELECT string_agg(relname, ' ') FROM pg_class WHERE relnamespace = 'gapless'::regnamespace`, "mine")
}

// schemaShape lists what sidecars, triggers and dumps of other releases rely on.
const schemaShape = `
	SELECT format('%s.%s %s%s%s', attrelid::regclass, attname, atttypid::regtype,
		CASE WHEN attnotnull THEN ' not null' END, ' default ' || pg_get_expr(adbin, adrelid))
	FROM pg_attribute JOIN pg_class c ON c.oid = attrelid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
	WHERE relnamespace = 'gapless'::regnamespace AND relkind IN ('r', 'S') AND attnum > 0
	UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'gapless'
	UNION ALL SELECT format('%s(%s)%s%s', oid::regproc, pg_get_function_arguments(oid), ' returns ' || pg_get_function_result(oid),
		CASE WHEN prosecdef THEN ' security definer' END)
	FROM pg_proc WHERE pronamespace = 'gapless'::regnamespace
	UNION ALL SELECT format('%s; enabled %s', pg_get_triggerdef(oid), tgenabled) FROM pg_trigger
	UNION ALL SELECT 'version ' || version FROM gapless.version`

// A released golden file never changes. An addition is a new revision, with a file of its own.
func TestSetupSchemaVersion1(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents)
	got := pgtest.Column[string](t, in.conn, `SELECT regexp_replace(line, '\s+', ' ', 'g') FROM (`+schemaShape+`) shape (line)`)
	var want []string
	for _, name := range []string{"setup_v1", "setup_revision2", "setup_revision3"} {
		golden, err := os.ReadFile("testdata/" + name + ".golden")
		pgtest.Must(t, err)
		want = append(want, strings.Split(strings.TrimSpace(string(golden)), "\n")...)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
		t.Fatalf("the schema differs from version 1 and its revisions (-want +got):\n%s", diff)
	}
}

func TestSetupLeavesDeletesWorkingWhereStatisticsAreHidden(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	in := installation{DB: db, t: t, conn: db.Connect(t)}
	in.exec(`REVOKE EXECUTE ON FUNCTION pg_stat_get_bgwriter_stat_reset_time FROM PUBLIC`)
	in.conn = in.connectAsNewRole(`GRANT CREATE ON DATABASE ` + db.Name + ` TO :role; GRANT CREATE ON SCHEMA public TO :role`)
	in.exec(plainEvents + tenEvents)
	in.setUp()
	in.exec(`DELETE FROM events`)
	in.wantRecords("events 1-10")
}
