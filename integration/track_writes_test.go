package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const itemColumns = `CREATE TABLE items (id int PRIMARY KEY, tenant text, n int NOT NULL DEFAULT 0)`

func TestTrackEveryKindOfWrite(t *testing.T) {
	bothKinds(t, func(t *testing.T, partition func(table, key string) string) {
		s := newTrackedSite(t, itemColumns+partition("items", "id"), "items --scope tenant")
		all, ofA := s.copyOf(""), s.copyOf("scope=a")
		step := func(want string, statements ...string) {
			t.Helper()
			s.write(statements...)
			all.gets(strings.FieldsFunc(strings.NewReplacer("[", "items [").Replace(want), func(r rune) bool { return r == ';' })...)
			all.equals("items")
			ofA.follows()
			ofA.equals("items", `SELECT * FROM items WHERE tenant = 'a'`)
		}
		step("insert [1]@a;insert [2]@b;insert [3]", `INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, NULL)`)
		step("update [1]@a", `UPDATE items SET n = 1 WHERE id = 1`)
		step("", `UPDATE items SET n = n`, `UPDATE items SET n = n WHERE id = 1`, `DELETE FROM items WHERE false`)
		step("delete [1]@a;insert [4]@a", `UPDATE items SET id = 4 WHERE id = 1`)
		step("delete [2]@b;insert [2]@a", `UPDATE items SET tenant = 'a' WHERE id = 2`)
		step("update [2]@a", `INSERT INTO items VALUES (2, 'a') ON CONFLICT (id) DO UPDATE SET n = 7`)
		step("update [2]@a", `BEGIN`, `SAVEPOINT s`, `DELETE FROM items`, `ROLLBACK TO s`, `UPDATE items SET n = 8 WHERE id = 2`, `COMMIT`)
		step("insert [9]@a;delete [9]@a", `BEGIN`, `INSERT INTO items VALUES (9, 'a')`, `DELETE FROM items WHERE id = 9`, `COMMIT`)
		step("insert [9]@a;update [9]@a;delete [9]@a",
			`DO $$ BEGIN INSERT INTO items VALUES (9, 'a'); UPDATE items SET n = 1 WHERE id = 9; DELETE FROM items WHERE id = 9; END $$`)
		step("insert [5]@a;update [5]@a;delete [5]@a", `SET session_replication_role = replica`,
			`INSERT INTO items VALUES (5, 'a')`, `UPDATE items SET n = 2 WHERE id = 5`, `DELETE FROM items WHERE id = 5`, `RESET session_replication_role`)
		step("truncate items null;insert [6]@a", `TRUNCATE items; INSERT INTO items VALUES (6, 'a')`)

		_, err := s.conn.PgConn().CopyFrom(t.Context(), strings.NewReader("7\ta\t0\n8\tb\t0\n"), `COPY items FROM STDIN`)
		pgtest.Must(t, err)
		step("insert [7]@a;insert [8]@b")

		// PostgreSQL chooses the order of these triggers, so only the outcome is fixed.
		for _, statement := range []string{
			`INSERT INTO items VALUES (7, 'b'), (10, 'a') ON CONFLICT (id) DO UPDATE SET tenant = excluded.tenant`,
			`WITH gone AS (DELETE FROM items WHERE id = 6 RETURNING id) INSERT INTO items SELECT id, 'a', 1 FROM gone`,
			`WITH gone AS (DELETE FROM items WHERE id = 6 RETURNING id), back AS (INSERT INTO items SELECT id, 'b', 2 FROM gone RETURNING id) SELECT * FROM back`,
			`MERGE INTO items USING (VALUES (6), (7), (11)) v (id) ON items.id = v.id WHEN MATCHED AND v.id = 6 THEN DELETE
				WHEN MATCHED THEN UPDATE SET tenant = 'a' WHEN NOT MATCHED THEN INSERT VALUES (v.id, 'a')`,
			`INSERT INTO items SELECT id, chr(97 + id % 2) FROM generate_series(100, 1300) id`,
			`UPDATE items SET id = id + 5000 * (id % 3), tenant = chr(97 + id % 4), n = id % 2 WHERE id >= 100`,
			`UPDATE items SET n = 5 WHERE id = 7; UPDATE items SET tenant = chr(97 + id % 3); DELETE FROM items WHERE id >= 100`,
		} {
			if strings.HasPrefix(statement, "MERGE") && pgtest.Value[int](t, s.conn, `SELECT current_setting('server_version_num')::int`) < 150000 {
				continue
			}
			s.write(statement)
			all.follows()
			step("")
		}
	})
}

func TestTrackEndsOnTheRowAsItIs(t *testing.T) {
	bothKinds(t, func(t *testing.T, partition func(table, key string) string) {
		// The user's triggers sort before ours, so theirs are logged first.
		s := newTrackedSite(t, itemColumns+partition("items", "id")+`
			CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				CASE coalesce(NEW.n, -OLD.n)
				WHEN 1 THEN UPDATE items SET n = 100 WHERE id = NEW.id;
				WHEN 2 THEN UPDATE items SET n = 100, tenant = 'b' WHERE id = NEW.id;
				WHEN 3 THEN DELETE FROM items WHERE id = NEW.id;
				WHEN -4 THEN INSERT INTO items VALUES (OLD.id, 'b', 100);
				ELSE END CASE;
				RETURN NULL;
			END $$;
			CREATE TRIGGER a_again AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION again();
			INSERT INTO items SELECT id, 'a' FROM generate_series(1, 4) id`, "items --scope tenant")
		all, ofA, ofB := s.copyOf(""), s.copyOf("scope=a"), s.copyOf("scope=b")
		agree := func(statements ...string) {
			t.Helper()
			s.write(statements...)
			for c, where := range map[*tableCopy]string{all: "true", ofA: "tenant = 'a'", ofB: "tenant = 'b'"} {
				c.follows()
				c.equals("items", `SELECT * FROM items WHERE `+where)
			}
		}
		for n := 1; n <= 4; n++ {
			agree(fmt.Sprintf(`UPDATE items SET n = %d WHERE id = %[1]d`, n))
			agree(fmt.Sprintf(`INSERT INTO items VALUES (10 + %d, 'a', %[1]d)`, n))
		}
		agree(`DELETE FROM items WHERE id = 4`)
		agree(`INSERT INTO items SELECT id, 'a', id % 5 FROM generate_series(20, 40) id`, `DELETE FROM items WHERE id >= 20 AND n = 4`)
		agree(`SET session_replication_role = replica; ALTER TABLE items DISABLE TRIGGER a_again; RESET session_replication_role`)

		// Each key is left with the row that was above it, which is in the other scope.
		agree(`TRUNCATE items`, `INSERT INTO items SELECT id, chr(97 + id % 2) FROM generate_series(1, 6) id`)
		agree(`UPDATE items SET id = id - 1`)
		agree(`UPDATE items SET n = 9; UPDATE items SET id = id - 1`)

		// This snapshot still shows the row 0 that another transaction deletes.
		s.write(`BEGIN ISOLATION LEVEL REPEATABLE READ`, `TABLE items`)
		s.exec(`DELETE FROM items WHERE id = 0`)
		agree(`INSERT INTO items VALUES (0, 'b', 50); DELETE FROM items WHERE id = 0 AND n = 50`, `COMMIT`)
	})
}

func TestTrackAnyKey(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, `
		CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE TABLE by_uuid (id uuid PRIMARY KEY, n int);
		CREATE TABLE by_three (n int, word text COLLATE loose, amount numeric, tags text[], PRIMARY KEY (amount, word, tags) INCLUDE (n));
		CREATE TABLE by_time (at timestamptz, share float8, span interval, days daterange, raw bytea, price money, doc json, PRIMARY KEY (at, share));
		CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree ON UPDATE CASCADE ON DELETE CASCADE, twin int REFERENCES tree ON UPDATE CASCADE)`,
		"by_uuid by_three by_time tree")
	c := s.copyOf("")
	s.write(`INSERT INTO by_uuid VALUES ('A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11')`, `INSERT INTO by_three VALUES (1, 'Tea', 1.0, '{a}')`)
	c.gets(`insert by_uuid ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]`, `insert by_three [1.0,"Tea",["a"]]`)

	// These keys are equal, but are written differently.
	s.write(`UPDATE by_three SET amount = 1.00`, `UPDATE by_three SET n = 2; UPDATE by_three SET word = 'TEA'`)
	c.gets(`delete by_three [1.0,"Tea",["a"]]`, `insert by_three [1.00,"Tea",["a"]]`,
		`update by_three [1.00,"Tea",["a"]]`, `delete by_three [1.00,"Tea",["a"]]`, `insert by_three [1.00,"TEA",["a"]]`)
	c.equals("by_three")

	s.write(`SET timezone = 'Asia/Kathmandu'; SET extra_float_digits = -5; SET datestyle = German; SET intervalstyle = iso_8601; SET bytea_output = escape`,
		`INSERT INTO by_time SELECT '2026-01-02 03:04:05+00', 0.1::float8 + 0.2, '1 day', '[2026-01-02,2026-02-03)', 'a', 1.5, '{"a": 1}'`)
	s.exec(`SET timezone = 'America/Lima'; UPDATE by_time SET doc = '{"a": "a\u0000b", "b": "\ud83d",
		"c": 1e200000}'`)
	c.gets(`insert by_time ["2026-01-02T03:04:05+00:00",0.30000000000000004]`, `update by_time ["2026-01-02T03:04:05+00:00",0.30000000000000004]`)
	c.equals("by_time")
	if loaded := s.copyOf(""); fmt.Sprint(loaded.rows) != fmt.Sprint(c.rows) {
		t.Errorf("a snapshot has\n%v, and the events gave\n%v", loaded.rows, c.rows)
	}

	// A cascade changes a row several times, all in one firing.
	for _, statement := range []string{`INSERT INTO tree VALUES (1, 1, 1), (2, 1, 1), (3, 2, 1)`, `UPDATE tree SET id = id + 10`, `DELETE FROM tree WHERE id = 12`} {
		s.write(statement)
		c.follows()
		c.equals("tree")
	}
}

func TestTrackKeepsExcludedColumnsOut(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema, "tenants users --exclude users.secret")
	c := s.copyOf("")
	s.write(`UPDATE users SET secret = 'hush!'`, `UPDATE users SET secret = 'hush?' WHERE id = 1`, `INSERT INTO users VALUES (4, 1, 'di', 'hush')`)
	c.gets("insert users [4]")
	for _, migration := range []string{
		`ALTER TABLE users RENAME secret TO hidden`, `ALTER TABLE users ADD secret text DEFAULT 'hush'`, `ALTER TABLE users ADD age int DEFAULT 3`,
	} {
		s.write(migration)
		c.reloads()
		s.write(`UPDATE users SET hidden = hidden || 'hush'`, `UPDATE users SET name = name || '!' WHERE id = 1`)
		c.gets("update users [1]")
	}
	c.equals("users", `SELECT id, tenant_id, name, age FROM users`)
	s.checkTracked(0, "without hidden, secret", "makes its triggers slower; run gapless track users")
	wantAnswer(t, s.db, `SELECT count(*) FROM gapless.changes c WHERE c::text LIKE '%hush%'`, "0")

	// What was logged before a column was excluded goes too.
	s.track("users --exclude users.name", "without name, hidden, secret")
	wantAnswer(t, s.db, `SELECT count(*) FROM gapless.changes`, "0")
	c.reloads()
	c.equals("users", `SELECT id, tenant_id, age FROM users`)
	if strings.Contains(c.seen.String(), "hush") || strings.Contains(s.checkTracked(0), "warning") {
		t.Errorf("the copy was sent %s", c.seen.String())
	}
}

func TestTrackedWritesLookAsTheyDid(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, `CREATE TABLE notes (id bigint GENERATED ALWAYS AS IDENTITY (START 700) PRIMARY KEY, n int);
		CREATE TYPE mood AS ENUM ('calm', 'cross');
		CREATE FUNCTION fussy(mood) RETURNS json LANGUAGE sql AS $$ SELECT to_json(1 / ($1 = 'calm')::int) $$;
		CREATE CAST (mood AS json) WITH FUNCTION fussy;
		CREATE TABLE moods (id int PRIMARY KEY, mood mood)`, "notes moods")
	role := s.db.Name + "_app"
	s.write(`CREATE ROLE ` + role + ` LOGIN; GRANT ALL ON notes TO ` + role + `; GRANT USAGE ON SEQUENCE notes_id_seq TO ` + role)
	app := pgtest.Connect(t, s.db.DSN()+"&user="+role+"&timezone=Asia/Tokyo")
	for _, statement := range []string{`INSERT INTO notes DEFAULT VALUES`, `UPDATE notes SET n = 1`, `TRUNCATE notes`} {
		pgtest.Exec(t, app, statement)
		if got := pgtest.Value[string](t, app, `SELECT lastval() || current_setting('timezone') || current_setting('enable_seqscan')`); got != "700Asia/Tokyoon" {
			t.Errorf("after %s the session has %s", statement, got)
		}
	}

	// Many subtransaction ids would slow every other connection.
	pgtest.Exec(t, app, `BEGIN; DO $$ BEGIN FOR n IN 1 .. 100 LOOP INSERT INTO notes (n) VALUES (n), (n); END LOOP; END $$; COMMIT`)
	wantAnswer(t, s.db, `SELECT count(DISTINCT xmin::text) FROM gapless.changes WHERE op = 'insert' AND data ->> 'n' IS NOT NULL`, "1")

	// To read either row again would make one of these fail.
	other := s.db.Connect(t)
	for _, statement := range []string{`BEGIN ISOLATION LEVEL SERIALIZABLE`, `INSERT INTO notes (n) VALUES (1), (2)`, `INSERT INTO notes (n) VALUES (3)`, `COMMIT`} {
		pgtest.Exec(t, app, statement)
		pgtest.Exec(t, other, statement)
	}

	c := s.copyOf("table=notes")
	s.write(`BEGIN`, `INSERT INTO moods VALUES (1, 'cross')`, `ROLLBACK`)
	c.gets()
	s.write(`INSERT INTO moods VALUES (1, 'cross')`)
	c.reloads()
}

func TestTrackTellsOnlyTheProxyItsIDs(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema, "users")
	for _, dsn := range []string{s.db.DSN(), s.db.DSNAt(s.ProxyAddr)} {
		settings, err := pgconn.ParseConfig(dsn)
		pgtest.Must(t, err)
		settings.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { t.Errorf("the application got %s", notice.Message) }
		conn, err := pgconn.ConnectConfig(t.Context(), settings)
		pgtest.Must(t, err)
		defer conn.Close(t.Context())
		pgtest.Must(t, conn.Exec(t.Context(), `BEGIN; INSERT INTO users VALUES (pg_backend_pid() + 10)`).Close())
	}
	rig.Eventually(t, "the status shows the proxied writer's id", func() bool {
		return slices.ContainsFunc(s.status().Transactions, func(txn api.TransactionStatus) bool { return txn.Proxied && txn.IDs.String() == "2" })
	})
}
