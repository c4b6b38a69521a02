package store_test

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

func TestSetupRecordsRemovals(t *testing.T) {
	const plain, partitioned = plainEvents + tenEvents, partitionedEvents + tenEvents
	cases := []struct {
		name, schema, sql string
		want              []string
	}{
		{"runs", plain, `DELETE FROM events WHERE id IN (1, 2, 3, 5, 9, 10)`, []string{"events 1-3", "events 5-5", "events 9-10"}},
		{"no row", plain, `DELETE FROM events WHERE id > 10`, nil},
		{"rolled back", plain, `BEGIN; DELETE FROM events; ROLLBACK`, nil},
		{"as a replica", plain, `SET session_replication_role = replica; DELETE FROM events WHERE id < 3; TRUNCATE events`,
			[]string{"events 1-2", "events 3-10 span"}},
		{"cascade", `CREATE TABLE items (item text PRIMARY KEY); INSERT INTO items VALUES ('tea');` + plain +
			`ALTER TABLE events ADD FOREIGN KEY (item) REFERENCES items ON DELETE CASCADE`,
			`DELETE FROM items`, []string{"events 1-10"}},
		{"the ends of bigint", plainEvents + `INSERT INTO events VALUES (-9223372036854775808), (-9223372036854775807), (9223372036854775807)`,
			`DELETE FROM events`, []string{"events -9223372036854775808--9223372036854775807", "events 9223372036854775807-9223372036854775807"}},
		{"identity", `CREATE TABLE events (id smallint GENERATED ALWAYS AS IDENTITY, item text);` + tenEvents,
			`ALTER TABLE events RENAME id TO n; DELETE FROM events`, []string{"events 1-10"}},
		{"through the root", partitioned, `DELETE FROM events WHERE id BETWEEN 4 AND 7`, []string{"events 4-7"}},
		{"from a partition", partitioned, `DELETE FROM high WHERE id < 8; TRUNCATE low`, []string{"events 1-5 span", "events 6-7"}},
		{"truncate stops at the top row", plain + `SELECT nextval('events_id_seq')`, `TRUNCATE events`, []string{"events 1-10 span"}},
		{"truncate of nothing", plainEvents + `SELECT nextval('events_id_seq')`, `TRUNCATE events`, nil},
		{"truncate of an unused table in a snapshot", plainEvents, `BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE events; COMMIT`, nil},
		{"renamed", plain, `ALTER TABLE events RENAME id TO "a'b"; ALTER TABLE events ADD id serial; UPDATE events SET id = -id;
			ALTER TABLE events RENAME TO log; DELETE FROM log WHERE "a'b" < 3; TRUNCATE log`, []string{"log 1-2", "log 3-10 span"}},
		{"another sequence", plain, `DROP SEQUENCE events_id_seq CASCADE; ALTER TABLE events ALTER id TYPE int, ALTER id ADD GENERATED ALWAYS AS IDENTITY;
			DELETE FROM events`, []string{"events 1-10"}},
		{"no id any more", plain, `ALTER TABLE events DROP id; DELETE FROM events; TRUNCATE events`, nil},
		{"an id that is no number", plain, `ALTER TABLE events ALTER id DROP DEFAULT, ALTER id TYPE text USING 'x' || id; DELETE FROM events`, nil},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			in := install(t, c.schema)
			in.exec(c.sql)
			in.wantRecords(c.want...)
		})
	}
}

func TestSetupRecordsWhatAnOldSnapshotRemoves(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	in := installation{DB: db, t: t, conn: db.Connect(t)}
	in.exec(`CREATE TABLE events (other serial, id bigserial PRIMARY KEY, item text); SELECT setval('events_other_seq', 70);` + tenEvents)
	old := db.Connect(t)
	pgtest.Exec(t, old, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)

	in.setUp()
	in.exec(tenEvents + `ALTER TABLE events RENAME id TO n`)
	pgtest.Exec(t, old, `DELETE FROM events WHERE n = 2; TRUNCATE events; COMMIT`)
	in.wantRecords("events 2-2", "events 1-20 span")
}

func TestSetupFoldsOneHugeDelete(t *testing.T) {
	t.Parallel()
	in := install(t, plainEvents+`INSERT INTO events SELECT generate_series(2, 24000, 2); SELECT setval('events_id_seq', 24000)`)
	in.exec(`DELETE FROM events`)
	in.want(`SELECT (count(*), min(lo)) FROM gapless.pruned WHERE exact AND lo = hi`, "(10000,4002)")
	in.want(`SELECT (lo, hi) FROM gapless.pruned WHERE NOT exact`, "(2,4000)")
}

// foldable has a full set of records, and rows from 100,000 up with holes
// between them. Deleting 512 of those always tries to fold.
func foldable(t *testing.T) installation {
	t.Helper()
	in := install(t, plainEvents+`INSERT INTO events SELECT generate_series(100000, 140000, 2);
		SELECT setval('events_id_seq', 140000); ANALYZE events`)
	in.exec(`INSERT INTO gapless.pruned SELECT 'events', n, n, true FROM generate_series(2, 20000, 2) n`)
	return in
}

func deleteBlock(n int) string {
	return fmt.Sprintf(`DELETE FROM events WHERE id >= %d AND id < %[1]d + 1024;`, 100000+n*4096)
}

func TestSetupFoldNeverHindersADeleter(t *testing.T) {
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			in := foldable(t)
			begin := `SET lock_timeout = '10s'; BEGIN ISOLATION LEVEL ` + level + `; SELECT 1;`
			folder, during, after := in.Connect(t), in.Connect(t), in.Connect(t)
			pgtest.Exec(t, after, begin)
			pgtest.Exec(t, folder, begin+deleteBlock(0))
			pgtest.Exec(t, during, begin+deleteBlock(1))
			pgtest.Exec(t, folder, `COMMIT`)
			pgtest.Exec(t, during, `COMMIT`)
			pgtest.Exec(t, after, deleteBlock(2)+deleteBlock(3)+`COMMIT`)

			pgtest.Exec(t, folder, begin+deleteBlock(4)+`COMMIT`)
			in.want(`SELECT count(*) FROM gapless.pruned WHERE exact`, "10000")
			in.want(`SELECT (lo, hi) FROM gapless.pruned WHERE NOT exact`, "(2,5120)")
		})
	}
}

func TestSetupBoundsTheRecordsOfManySmallDeletes(t *testing.T) {
	t.Parallel()
	in := foldable(t)
	in.exec(`SELECT setval('gapless.last_fold', 1e15::bigint)`) // as after a dump of a busier cluster
	var deleters errgroup.Group
	for worker, level := range []string{"READ COMMITTED", "REPEATABLE READ", "READ COMMITTED", "REPEATABLE READ"} {
		conn := in.Connect(t)
		deleters.Go(func() error {
			for first := 100000 + worker*100; first < 140000; first += 400 {
				sql := fmt.Sprintf(`BEGIN ISOLATION LEVEL %s; DELETE FROM events WHERE id BETWEEN %d AND %[2]d + 99; COMMIT`, level, first)
				if _, err := conn.Exec(t.Context(), sql); err != nil {
					return err
				}
			}
			return nil
		})
	}
	pgtest.Must(t, deleters.Wait())
	in.want(`SELECT count(*) BETWEEN 10000 AND 20000 FROM gapless.pruned`, "true")
	in.want(`SELECT count(*) FROM generate_series(100000, 139998, 2) id
		WHERE id NOT IN (SELECT hi FROM gapless.pruned) AND id > (SELECT max(hi) FROM gapless.pruned WHERE NOT exact)`, "0")
}

func TestSetupLeavesLastvalAndRandomAlone(t *testing.T) {
	t.Parallel()
	in := foldable(t)
	in.exec(`SELECT setseed(0.5)`)
	first := pgtest.Value[string](t, in.conn, `SELECT random()::text`)
	in.exec(`SELECT setseed(0.5), nextval('events_id_seq');` + deleteBlock(0))
	in.want(`lastval()`, "140001")
	in.want(`random()`, first)
}

func TestSetupFoldDropsRecordsFromBeforeARestart(t *testing.T) {
	t.Parallel()
	in := foldable(t)
	in.exec(`TRUNCATE events RESTART IDENTITY; INSERT INTO events (item) SELECT 'tea' FROM generate_series(1, 1024)`)
	in.exec(`DELETE FROM events WHERE id % 2 = 1`)
	in.want(`SELECT (max(hi), bool_and(exact)) FROM gapless.pruned`, "(1024,t)")
}
