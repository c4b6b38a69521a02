package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/proxy"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	insert    = "INSERT INTO events DEFAULT VALUES"
	returning = insert + " RETURNING id"
	// clash fails only at the commit.
	clash = "INSERT INTO other (n) VALUES (-1), (-1)"
)

// step is what a client sends up to one ReadyForQuery, and what is heard by then.
type step struct {
	send  []message
	heard string
}

func simple(sql, heard string) step { return step{[]message{query(sql)}, heard} }

func piped(heard string, messages ...message) step {
	return step{append(messages, syncMessage), heard}
}

var transcripts = map[string][]step{
	"reads": {
		simple("SELECT id FROM events", ""),
		simple("BEGIN; SELECT count(*) FROM events; SHOW work_mem; COMMIT", ""),
		simple("COPY events TO STDOUT", ""),
		simple("SELECT add_event()", ""),
		{pipeline("SELECT id FROM events FOR UPDATE", ""), ""},
	},
	"autocommit": {
		simple(returning, "returned 1, counted 1, ended, wrote"),
		simple("INSERT INTO public.EVENTS SELECT 'x' FROM generate_series(1, 3) RETURNING item, id AS renamed", "returned 2-4, counted 3, ended, wrote"),
		simple(`insert into "events" default values`, "counted 1, ended, wrote"),
		simple(insert+" RETURNING id + 0 AS id", "counted 1, ended, wrote"),
		simple("WITH x AS (SELECT 1) INSERT INTO events SELECT 'x' FROM x RETURNING *", "returned 7, counted 1, ended, wrote"),
	},
	"rows that are not an insert's own": {
		simple(insert, "counted 1, ended, wrote"),
		simple("UPDATE events SET item = 'y' RETURNING id", "wrote"),
		simple("WITH x AS ("+returning+") SELECT id FROM x", "wrote"),
		simple("INSERT INTO other (n) SELECT id FROM events RETURNING id, (SELECT id FROM events LIMIT 1)", "wrote"),
		simple("DELETE FROM events RETURNING id", "wrote"),
	},
	"ways to begin and end": {
		simple("/* a /* nested */ comment */ -- and another\n BEGIN", ""),
		simple(returning, "returned 1, counted 1"),
		simple("END", "ended, wrote"),
		simple("START TRANSACTION; "+returning+"; ABORT", "returned 2, counted 1, ended, wrote"),
		simple("BEGIN; "+returning+"; COMMIT AND CHAIN", "returned 3, counted 1, ended, wrote"),
		simple(returning+"; ROLLBACK AND CHAIN; "+returning, "returned 4, counted 1, ended, wrote, returned 5, counted 1"),
		simple("SELECT $x$; COMMIT; $$ $x$, '; COMMIT', E'\\'; COMMIT' AS \";\"", ""),
		simple("SELECT 1/0", ""),
		simple("COMMIT", "ended, wrote"),
	},
	"savepoints": {
		simple("BEGIN; "+returning+"; SAVEPOINT a; "+returning, "returned 1, counted 1, returned 2, counted 1"),
		simple("ROLLBACK TO a", ""),
		simple("SELECT 1/0", ""),
		{pipeline("ROLLBACK WORK TO SAVEPOINT a"), ""},
		simple("SELECT 1; ROLLBACK TO a; RELEASE a", ""),
		simple("ROLLBACK AND CHAIN", "ended, wrote"),
		simple("SAVEPOINT a; "+returning+"; ROLLBACK", "returned 3, counted 1, abandoned, wrote"),
	},
	"implicit transactions": {
		simple(returning+"; "+returning+"; SELECT 1/0", "returned 1, counted 1, returned 2, counted 1, ended, wrote"),
		simple(returning+"; BEGIN", "returned 3, counted 1"),
		simple("COMMIT; "+returning, "ended, wrote, returned 4, counted 1, ended, wrote"),
		{pipeline(returning, clash), "returned 5, counted 1, ended, wrote"},
		{pipeline(returning, "BEGIN"), "returned 6, counted 1"},
		simple(clash, ""),
		{pipeline("COMMIT"), "ended, wrote"},
	},
	"a COMMIT whose tag comes before the commit": {
		piped("", parse("c", "COMMIT")),
		simple("BEGIN; "+returning, "returned 1, counted 1"),
		{pipeline("EXECUTE c"), "abandoned, wrote"},
	},
	"procedures": {
		simple("DO $$ BEGIN "+insert+"; COMMIT; "+insert+"; END $$", "wrote"),
		simple("CREATE PROCEDURE p() BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; "+insert+"; END; "+insert, "counted 1, ended, wrote"),
		simple("CALL p()", "wrote"),
	},
	"described once": {
		piped("", parse("s", "INSERT INTO events DEFAULT VALUES RETURNING item, id"), describe('S', "s")),
		piped("returned 1, counted 1, ended, wrote", bind("", "s"), execute("", 0)),
		piped("returned 2, counted 1, ended, wrote", bind("", "s", 1), execute("", 0)),
		piped("returned 3, counted 1, ended, wrote", bind("", "s", 0, 1), execute("", 0)),
		piped("returned 4, counted 1, ended, wrote", bind("", "s", 1, 0), execute("", 0)),
	},
	"described under another search path": {
		simple("CREATE SCHEMA tenant; CREATE TABLE tenant.events (item text, id bigserial)", "wrote"),
		piped("", parse("s", returning), describe('S', "s")),
		simple("SET search_path = tenant", ""),
		piped("noticed 1, counted 1, ended, wrote", bind("", "s"), execute("", 0)),
		piped("wrote", bind("", "s"), describe('P', ""), execute("", 0)),
	},
	"an error in a pipeline": {
		piped("", parse("read", "SELECT id FROM events"), parse("write", returning), describe('S', "write")),
		piped("", append(extended("SELECT 1/0"), parse("read", returning), query(returning), bind("", "write"), execute("", 0))...),
		piped("returned 1, counted 1, ended, wrote", bind("", "write"), execute("", 0), bind("", "read"), execute("", 0)),
	},
	"names": {
		piped("", parse("a", "SELECT id FROM events"), parse("b", returning), describe('S', "b")),
		piped("", parse("b", "SELECT 1")),
		piped("", parse("c", "nonsense")),
		piped("returned 1, counted 1, ended, wrote", bind("a", "b"), bind("b", "a"), execute("a", 0), execute("b", 0)),
		simple("DEALLOCATE ALL; PREPARE b AS SELECT id FROM events; PREPARE a (text) AS INSERT INTO events VALUES ($1)", ""),
		simple("EXECUTE a('x')", "counted 1, ended, wrote"),
		simple("DEALLOCATE a; PREPARE a AS "+returning+"; EXECUTE a", "returned 3, counted 1, ended, wrote"),
		piped("wrote", bind("", "b"), execute("", 1)),
		piped("", &pgproto3.Close{ObjectType: 'S', Name: "a"}, parse("a", "SELECT id FROM events"), bind("", "a"), execute("", 1)),
	},
	"a suspended portal": {
		piped("", parse("s", "INSERT INTO events SELECT 'x' FROM generate_series(1, 3) RETURNING id"), describe('S', "s")),
		piped("returned 1-2, counted 2, returned 3, counted 1, ended, wrote", bind("p", "s"), execute("p", 2), execute("p", 2)),
		piped("returned 4, counted 1, ended, wrote", bind("", "s"), execute("", 1)),
	},
	"copy": {
		{[]message{query("COPY events (item) FROM STDIN"), copyData("a\nb\n"), copyDone}, "counted 2, ended, wrote"},
		piped("counted 1, ended, wrote", append(pipeline("COPY events (item) FROM STDIN"), copyData("a\n"), syncMessage, flush, copyDone)...),
		piped("wrote", append(pipeline("COPY events (id) FROM STDIN"), copyData("nonsense\n"), copyData("1\n"), copyDone)...),
		piped("wrote", append(pipeline("COPY events (item) FROM STDIN"), &pgproto3.CopyFail{Message: "no"})...),
		{pipeline(returning), "returned 4, counted 1, ended, wrote"},
	},
}

func TestTranscripts(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		direct := s.db.Connect(t)
		for name, steps := range transcripts {
			t.Run(name, func(t *testing.T) {
				pgtest.Exec(t, direct, "TRUNCATE events, other RESTART IDENTITY")
				w := dialWire(t, s.addr).negotiate(s.trust).login(s.db.Name)
				for i, step := range steps {
					replies := w.do(step.send...)
					equal(t, fmt.Sprintf("step %d, with the replies %s", i+1, replies), s.take(), step.heard)
				}
			})
		}
		equal(t, "connections that lost track", s.metric("observing_limits_total", "requests_in_flight"), 0)
	})
}

func TestIDsOfEveryWidthOnATableWatchedLate(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := s.login("application_name", "first")
		for typ, id := range map[string]string{"int2": "-32768", "int4": "2147483647", "int8": "-9223372036854775808"} {
			w.sql(fmt.Sprintf("CREATE TABLE of_%s (n int DEFAULT 7, id %[1]s)", typ))
			w.do(parse(typ, fmt.Sprintf("INSERT INTO of_%s (id) VALUES ('%s') RETURNING *", typ, id)), describe('S', typ), syncMessage)
			s.watch("of_"+typ, 2)
			s.take()
			for format := range int16(2) {
				w.do(bind("", typ, format), execute("", 0), syncMessage)
				s.heard("returned " + id + ", counted 1, ended, wrote")
			}
		}
	})
}

func TestSessionsAndLostConnections(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		conn := pgtest.Connect(t, s.dsn()+"&application_name=first")
		pgtest.Exec(t, conn, "SET application_name = 'second'")
		pgtest.Exec(t, conn, "BEGIN; "+returning)
		s.heard("returned 1, counted 1")
		s.locked(func() {
			equal(t, "session", fmt.Sprint(s.session.PID, s.session.Application, s.session.Database, s.session.Server),
				fmt.Sprint(conn.PgConn().PID(), "second", s.db.Name, s.db.Server.Addr()))
		})

		pid := conn.PgConn().PID()
		equal(t, "relays its own backend", s.proxy.Relays(pid), true)
		equal(t, "relays another", s.proxy.Relays(s.db.Connect(t).PgConn().PID()), false)

		s.proxy.SetWatch(proxy.Watch{})
		pgtest.Must(t, conn.PgConn().Conn().Close())
		s.awaitConnections(0)
		rig.Eventually(t, "the backend is forgotten", func() bool { return !s.proxy.Relays(pid) })
		s.heard("abandoned, wrote")
	})
}

func TestAnotherDatabaseIsNotObserved(t *testing.T) {
	t.Parallel()
	s := newStack(t, eventLoop, proxy.Options{})
	// A clone has the same OIDs.
	pgtest.Exec(t, pgtest.Connect(t, s.db.Server.DSN()), fmt.Sprintf("CREATE DATABASE %s_clone TEMPLATE %[1]s", s.db.Name))
	loginAt(t, s.addr, s.db.Name+"_clone").sql(returning)
	s.heard("wrote")
}

func TestPreparedTransactions(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := s.login("gapless.wait", "all")
		contains(t, w.sql("BEGIN; "+returning+"; PREPARE TRANSACTION '"+s.db.Name+"'"), "C(PREPARE TRANSACTION) Z(I)")
		s.heard("returned 1, counted 1, abandoned")
		w.expect("C(COMMIT PREPARED) Z(I)", query("COMMIT PREPARED '"+s.db.Name+"'"))
		s.heard("wrote, await all")
	})
}

func TestNotices(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		s.db.Exec(t, `CREATE FUNCTION raise(code text, version text, ids text, detail text = '') RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			IF current_setting('gapless.notices', true) = 'on' THEN
				RAISE INFO 'gapless % % %', version, 'events'::regclass::oid, ids USING ERRCODE = code, DETAIL = detail;
			END IF; END $$`)
		w := s.login()
		const silent, shown = "T D C(SELECT 1) Z(I)", "T N(01000) D C(SELECT 1) Z(I)"
		for _, c := range []struct{ arguments, replies, heard string }{
			{"'GL001', '1', '3-5,9'", silent, "noticed 3-5, noticed 9, ended, wrote"},
			{"'GL001', '1', '7', repeat('x', 3000000)", silent, "noticed 7, ended, wrote"},
			{"'GL001', '1', 'nonsense'", silent, "wrote"},
			{"'GL001', '2', '7'", silent, "wrote"},
			{"'01000', '1', '7'", shown, ""},
			{"'01000', '1', '7', repeat('x', 3000000)", shown, ""},
		} {
			w.expect(c.replies, query("SELECT raise("+c.arguments+")"))
			s.heard(c.heard)
		}

		s.proxy.SetWatch(proxy.Watch{})
		equal(t, "the setting towards a pooler", pgtest.Value[bool](t, s.connect(), "SELECT current_setting('gapless.notices', true) IS NULL"), true)
	})
}

// The server answers a Sync that a failed COPY had not yet read, so there are two
// ReadyForQuery where there is usually one.
func TestCopyThatFailsBeforeItReads(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		s.db.Exec(t, `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
			CREATE TRIGGER refuse BEFORE INSERT ON other EXECUTE FUNCTION refuse()`)
		w := s.login()
		w.expect("1 2 n G E(P0001) Z(I)", append(append(pipeline("COPY other FROM STDIN"), copyDone, syncMessage), pipeline(returning)...)...)
		w.expect("Z(I)")
		w.expect("1 2 T D C(INSERT 0 1) Z(I)")
		s.heard("wrote, returned 1, counted 1, ended, wrote")
	})
}

func TestPastTheLimitsOnObserving(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		w := s.login()
		padding := " /*" + strings.Repeat("x", 2<<20) + "*/ "
		w.sql("BEGIN; " + returning + "; SAVEPOINT a;" + padding + "ROLLBACK TO a")
		s.heard("returned 1, counted 1, abandoned")
		w.sql("COMMIT")
		s.heard("wrote")
		equal(t, "long texts", s.metric("observing_limits_total", "statement_text"), 1)

		var many []message
		for i := range 17_000 {
			many = append(many, parse(fmt.Sprint("s", i), "SELECT"))
		}
		w.do(append(many, parse("last", returning), syncMessage)...)
		w.do(bind("", "last"), describe('P', ""), execute("", 0), syncMessage)
		s.heard("returned 2, counted 1, ended, wrote")
		equal(t, "statements forgotten", s.metric("observing_limits_total", "statements"), 17_001-16_384)

		w.sql("ALTER SEQUENCE events_id_seq INCREMENT 2; INSERT INTO events SELECT FROM generate_series(1, 17000) RETURNING id")
		heard := s.take()
		equal(t, "ranges", strings.Count(heard, "returned"), 16_384)
		contains(t, heard, "counted 17000, ended, wrote")
	})
}

func TestAPanicEndsOneConnection(t *testing.T) {
	onEveryEngine(t, func(t *testing.T, e engine) {
		s := newStack(t, e, proxy.Options{})
		victim, bystander := s.login(), s.login()
		s.locked(func() { s.onSight = func(tracker.Observation) { panic("a bug") } })
		victim.send(query(returning))
		victim.until(0)
		rig.Eventually(t, "the fault is counted", func() bool { return s.metric("faults_total", "") == 1 })
		s.awaitConnections(1)
		contains(t, s.logged(), "panic: a bug")
		bystander.expect("T D C(SELECT 1) Z(I)", query("SELECT 1"))
	})
}
