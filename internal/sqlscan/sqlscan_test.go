package sqlscan

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func all(text string, options Options) (statements []Statement) {
	scanner := Scan([]byte(text), options)
	for statement, ok := scanner.Next(); ok; statement, ok = scanner.Next() {
		statements = append(statements, statement)
	}
	return statements
}

func name(identifier string) Name { return NameOf([]byte(identifier)) }

func into(kind Kind, schema, table string) Statement {
	return Statement{Kind: kind, Effect: Writes, Table: Table{name(schema), name(table)}}
}

func upserts(table string) Statement {
	statement := into(Insert, "", table)
	statement.Upserts = true
	return statement
}

var appT = Table{name("app"), name("t")}

func sets(change Assignment) Statement { return Statement{Kind: Other, Wait: &change} }

var (
	reads  = Statement{Kind: Other}
	calls  = Statement{Kind: Other, Effect: MayWrite, Shifts: true}
	writes = Statement{Kind: Other, Effect: Writes}
	shifts = Statement{Kind: Other, Shifts: true}
	ddl    = Statement{Kind: Utility, Effect: Writes, Shifts: true}
	ends   = Statement{Kind: End}
)

var examples = []struct {
	want  Statement
	texts []string
}{
	{reads, []string{
		"SELECT 1", "(SELECT 1) UNION (SELECT 2)", "TABLE t", "VALUES (1), (2)", "SHOW gapless.wait", "COPY t (a) TO STDOUT",
		"select count(*), pg_catalog.now(), CAST(a AS numeric(3)) from t where a in (1) and exists (select) for update",
		"SELECT 'f(', \"insert\" -- into f()\n", "WITH x AS (SELECT 1) SELECT * FROM x", "EXPLAIN INSERT INTO t VALUES (1)",
		"SET work_mem = '1MB'", "SET gapless.waiting = 'all'", "SELECT set_config('work_mem', '1MB', false)", "SELECT $1, a$b$c, $2",
	}},
	{Statement{Kind: Other, Begins: true}, []string{"begin", "START TRANSACTION READ ONLY"}},
	{calls, []string{"SELECT f()", `SELECT "F" /**/ (1)`, "SELECT app.count(*)", "SELECT * FROM f(1)", "COPY (SELECT f()) TO STDOUT"}},
	{Statement{Kind: Other, Effect: Writes, Shifts: true}, []string{"SELECT 1 INTO t"}},
	{writes, []string{
		"UPDATE t SET a = 1", "MERGE INTO t USING u ON true WHEN MATCHED THEN DO NOTHING", "EXPLAIN (ANALYZE) INSERT INTO t VALUES (1)",
		"WITH x AS (INSERT INTO t VALUES (1) RETURNING id) SELECT * FROM x",
		"WITH x AS (SELECT 1) UPDATE t SET a = 1", "WITH x AS (UPDATE t SET a = 1) SELECT 1",
	}},
	{Statement{Kind: Other, Effect: Writes, Deletes: Deletes{First: appT}}, []string{
		"DELETE FROM app.t USING a, b", "delete from only (App.T)", "TRUNCATE app.t", "TRUNCATE TABLE ONLY app.t RESTART IDENTITY",
		"WITH x AS (DELETE FROM ONLY app.t) SELECT 1", "WITH x AS (SELECT 1) DELETE FROM app.t",
		"MERGE INTO app.t USING u ON true WHEN MATCHED THEN DELETE",
	}},
	{Statement{Kind: Other, Effect: Writes, Deletes: Deletes{appT, &[]Table{{Name: name("u")}, appT}}}, []string{
		"TRUNCATE app.t *, ONLY u, app.t CASCADE", "WITH x AS (DELETE FROM app.t), y AS (DELETE FROM u) DELETE FROM app.t",
	}},
	{Statement{Kind: Insert, Effect: Writes, Table: Table{Name: name("u")}, Deletes: Deletes{First: appT}}, []string{
		"WITH x AS (DELETE FROM app.t RETURNING *) INSERT INTO u TABLE x",
	}},
	{upserts("t"), []string{
		"INSERT INTO t VALUES (1) ON CONFLICT (a) DO/**/UPDATE SET a = 1", "WITH x AS (SELECT 1) INSERT INTO t TABLE x ON CONFLICT (a) do update SET a = 1",
	}},
	{into(Insert, "", "t"), []string{"INSERT INTO t VALUES ('DO UPDATE') ON CONFLICT DO NOTHING"}},
	{ddl, []string{
		"CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)", "ALTER TABLE t RENAME TO u",
		"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1 AS end; SELECT CASE WHEN true THEN 1 END; END",
	}},
	{shifts, []string{"SET search_path = a, b", "SET LOCAL ROLE x", "SET SESSION AUTHORIZATION x", "RESET search_path", "SELECT set_config($1, $2, true)"}},
	{into(Insert, "", "events"), []string{"INSERT INTO Events(a) VALUES (1)", `insert/**/into"events"default values`, "WITH x AS (SELECT 1) INSERT INTO events TABLE x"}},
	{into(Insert, "App", `a"b`), []string{`INSERT INTO db."App" . "a""b" VALUES (1)`}},
	{into(Insert, "", strings.Repeat("x", 63)), []string{"INSERT INTO " + strings.Repeat("X", 70) + " VALUES (1)"}},
	{into(CopyFrom, "app", "events"), []string{"COPY app.events (a, b) FROM STDIN", "COPY BINARY app.events FROM STDIN"}},
	{Statement{Kind: Procedure, Effect: Writes, Shifts: true}, []string{"CALL p()", "DO $a$ BEGIN COMMIT; $$; END $a$"}},
	{ends, []string{"COMMIT", "END WORK", "ROLLBACK AND CHAIN", "abort transaction", "PREPARE TRANSACTION 'x'", "/* /* ; */ */ ROLLBACK -- TO a\n"}},
	{Statement{Kind: Savepoint, Name: name("a")}, []string{"SAVEPOINT A"}},
	{Statement{Kind: Release, Name: name("savepoint")}, []string{"RELEASE savepoint", "RELEASE SAVEPOINT savepoint"}},
	{Statement{Kind: RollbackTo, Name: name("a")}, []string{"ROLLBACK TO a", `ROLLBACK TRANSACTION/**/TO SAVEPOINT"a"`}},
	{Statement{Kind: Prepare, Name: name("transaction"), Inner: Insert, Table: Table{Name: name("t")}}, []string{"PREPARE transaction (int) AS INSERT INTO t VALUES ($1)"}},
	{Statement{Kind: Execute, Effect: Writes, Name: name("p")}, []string{"EXECUTE p(1)"}},
	{Statement{Kind: Deallocate, Name: name("p")}, []string{"DEALLOCATE PREPARE p"}},
	{Statement{Kind: Other, ResetsAll: true}, []string{"RESET ALL"}},
	{sets(Assignment{Value: "all"}), []string{
		"SET gapless.wait = 'all'", `set session "Gapless"."WAIT" to "all"`, `SET "gapless.wait"=$$all$$`, "SET gapless.wait TO E'all'",
		"SELECT pg_catalog.set_config('gapless.wait', 'all'::text, false)",
	}},
	{sets(Assignment{Value: "a,it's", Local: true}), []string{"SET LOCAL gapless.wait = 'a,it''s'", "SELECT 1, set_config('GAPLESS.wait', 'a,it''s', TRUE)"}},
	{sets(Assignment{Value: "off"}), []string{"SET gapless.wait = OFF"}},
	{sets(Assignment{Default: true}), []string{"SET gapless.wait TO DEFAULT", "RESET gapless.wait", "SELECT set_config('gapless.wait', NULL, 'f')"}},
	{sets(Assignment{Unreadable: true}), []string{
		`SET gapless.wait = E'\x61'`, "SET gapless.wait = U&'a'", "SELECT set_config('gapless.wait', $1, false)",
		"SELECT set_config('gapless.wait', 'a' || 'b', false)", "SELECT set_config('gapless.wait', who, false) FROM t",
	}},
}

func TestStatements(t *testing.T) {
	for _, example := range examples {
		for _, text := range example.texts {
			got := all(";"+text+"; ;COMMIT;", Options{})
			if diff := cmp.Diff([]Statement{example.want, ends}, got); diff != "" {
				t.Errorf("%s (-want +got):\n%s", text, diff)
			}
		}
	}
}

func TestOptions(t *testing.T) {
	for _, c := range []struct {
		text    string
		options Options
		want    []Statement
	}{
		{`SELECT '\'; COMMIT; --'`, Options{}, []Statement{reads, ends}},
		{`SELECT '\'; COMMIT; --'`, Options{Backslashes: true}, []Statement{reads}},
		{"COMMIT; ROLLBACK", Options{Cut: true}, []Statement{ends, {}}},
		{"INSERT INTO t VALUES ('a", Options{Cut: true}, []Statement{upserts("t")}},
		{"DELETE FROM app.t WHERE id IN (1,", Options{Cut: true}, []Statement{{Effect: Writes, Deletes: Deletes{First: appT}}}},
	} {
		if diff := cmp.Diff(c.want, all(c.text, c.options)); diff != "" {
			t.Errorf("%s with %+v (-want +got):\n%s", c.text, c.options, diff)
		}
	}
}

func FuzzScanner(f *testing.F) {
	for _, example := range examples {
		for _, text := range example.texts {
			f.Add(text, false)
		}
	}
	f.Fuzz(func(t *testing.T, text string, backslashes bool) {
		options := Options{Backslashes: backslashes}
		got := all(text, options)
		if len(got) > strings.Count(text, ";")+1 {
			t.Fatalf("%d statements", len(got))
		}
		if diff := cmp.Diff(append([]Statement{ends}, got...), all("/* ' */ END -- $$\n;"+text, options)); diff != "" {
			t.Fatalf("what comes first changes what follows:\n%s", diff)
		}
		// Quoted, no text is a statement of its own.
		for _, quote := range []string{`'`, `"`} {
			quoted := "SELECT " + quote + strings.ReplaceAll(text, quote, quote+quote) + quote + "; END"
			if diff := cmp.Diff([]Statement{reads, ends}, all(quoted, Options{})); diff != "" {
				t.Fatalf("%s:\n%s", quoted, diff)
			}
		}
	})
}

func BenchmarkScanner(b *testing.B) {
	text := []byte("SELECT abalance FROM pgbench_accounts WHERE aid = 4711;")
	b.ReportAllocs()
	for b.Loop() {
		scanner := Scan(text, Options{})
		for _, ok := scanner.Next(); ok; {
			_, ok = scanner.Next()
		}
	}
}
