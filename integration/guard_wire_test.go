package integration

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	heldAt3   = "R 1 2 3 [SELECT 3] I"
	allBut4   = "R 1 2 3 5 6 [SELECT 5] I"
	pollAfter = "SELECT id FROM events WHERE id > $1 ORDER BY id"
)

func TestGuardedPollsWaitAtTheLowestOpenID(t *testing.T) {
	onEachRoute(t, eventsTable, func(t *testing.T, g guarded) {
		end, w := g.gapAt4(), g.poller()
		dialWire(t, g.dsn).want(allBut4, query(pollAll))
		w.want(heldAt3, query(pollAll))
		w.want(heldAt3, query("SELECT * FROM events"))
		w.want("R 2 3 [SELECT 2] R 4 [SELECT 1] R [SELECT 0] I",
			query(`SELECT e.* FROM public."events" e WHERE e.id >= 2 AND item <> '' ORDER BY 1, id; SELECT 4; SELECT id FROM events WHERE id > 3 ORDER BY id LIMIT 1`))
		w.want("R 5 [SELECT 1] R 5 [SELECT 1] I", query("SELECT id FROM events WHERE id = 5; SELECT count(*) FROM events"))
		w.want("P B 2 3 [SELECT 2] I", run(pollAfter, "1"), syncs)

		w.want("P ParameterDescription R I", messages{&pgproto3.Parse{Name: "poll", Query: pollAfter}, &pgproto3.Describe{ObjectType: 'S', Name: "poll"}}, syncs)
		w.want("B R #3 [SELECT 1] I", messages{
			&pgproto3.Bind{PreparedStatement: "poll", Parameters: [][]byte{[]byte("2")}, ResultFormatCodes: []int16{1}},
			&pgproto3.Describe{ObjectType: 'P'}, &pgproto3.Execute{},
		}, syncs)
		w.want("B 3 [SELECT 1] P B 7 [SELECT 1] I B [SELECT 0] I P ERROR:22012 I B 2 3 [SELECT 2] I",
			runNamed("poll", "2"), run("SELECT 7"), syncs, runNamed("poll", "3"), syncs,
			run("SELECT 1/0"), runNamed("poll", "0"), run("SELECT max(id) FROM events"), syncs, runNamed("poll", "1"), syncs)
		w.want("[PREPARE] R 3 [SELECT 1] I P B 2 3 [SELECT 2] I", query("PREPARE p AS "+pollAfter+"; EXECUTE p(2)"), run("EXECUTE p(1)"), syncs)

		end("COMMIT")
		w.want("B 4 5 6 [SELECT 3] I", runNamed("poll", "3"), syncs)
		end = g.holder()
		g.insert(1)
		w.want("B [SELECT 0] I", runNamed("poll", "6"), syncs)
		end("ROLLBACK")
		w.await("B 8 [SELECT 1] I", runNamed("poll", "6"), syncs)
		w.want("R 0 [SELECT 1] I", query("SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'gapless%'"))
	})
}

func TestGuardedStartingPointsCursorsAndCopies(t *testing.T) {
	onEachRoute(t, eventsTable, func(_ *testing.T, g guarded) {
		end, w := g.gapAt4(), g.poller()
		const top = "SELECT id FROM events ORDER BY id DESC LIMIT $1"
		w.want("R 3 [SELECT 1] R 3 [SELECT 1] I", query("SELECT max(id) FROM events; SELECT * FROM events ORDER BY id DESC FETCH FIRST ROW ONLY -- top"))
		w.want("P B 3 [SELECT 1] P B 3 [SELECT 1] P B 6 5 [SELECT 2] I", run("SELECT coalesce(max(id), $1) FROM events", "0"), run(top, "1"), run(top, "2"), syncs)
		w.want("P I", messages{&pgproto3.Parse{Query: top, ParameterOIDs: []uint32{23}}}, syncs)
		for range 2 { // the unnamed statement outlives what the proxy sends
			w.want("B 3 [SELECT 1] I", messages{
				&pgproto3.Bind{ParameterFormatCodes: []int16{1}, Parameters: [][]byte{{0, 0, 0, 1}}}, &pgproto3.Execute{},
			}, syncs)
		}
		w.want("CopyOutResponse 1 2 3 CopyDone [COPY 3] I", query("COPY ("+pollAll+") TO STDOUT"))
		w.want("[BEGIN] [DECLARE CURSOR] R 1 2 3 [FETCH 3] [COMMIT] I", query("BEGIN; DECLARE c CURSOR FOR "+pollAll+"; FETCH ALL c; COMMIT"))
		end("COMMIT")
		w.want("R 6 [SELECT 1] I", query("SELECT max(id) FROM events"))
		w.want("R 0 [SELECT 1] I", query("SELECT count(*) FROM pg_prepared_statements"))
	})
}

func TestGuardedPortalsInPieces(t *testing.T) {
	onEachRoute(t, eventsTable, func(_ *testing.T, g guarded) {
		end, w := g.gapAt4(), g.poller()
		open := func(sql string) messages {
			return messages{&pgproto3.Parse{Query: sql}, &pgproto3.Bind{DestinationPortal: "p"}}
		}
		piece := func(rows uint32) messages { return messages{&pgproto3.Execute{Portal: "p", MaxRows: rows}} }
		w.want("P B 1 2 PortalSuspended 3 [SELECT 1] [SELECT 0] I", open(pollAll), piece(2), piece(2), piece(2), syncs)
		// An empty piece would end a driver's reading, with 3 still to come.
		w.want("P B 3 2 PortalSuspended 1 [SELECT 1] I", open(pollAll+" DESC"), piece(2), piece(2), syncs)

		// The snapshot is from the Bind, and so must the frontier be.
		w.want("[BEGIN] T P B T", query("BEGIN"), open(pollAll), syncs)
		end("COMMIT")
		g.awaitOpen(6, "")
		w.want("[SAVEPOINT] [ROLLBACK] T 1 2 3 [SELECT 3] T", query("SAVEPOINT a; ROLLBACK TO a"), piece(0), syncs)
	})
}

func TestGuardAtEachIsolationLevel(t *testing.T) {
	onEachRoute(t, eventsTable, func(_ *testing.T, g guarded) {
		end := g.gapAt4()
		asked, serializable, committed, imported := g.poller(), g.poller(), g.poller(), g.poller()
		g.exec("ALTER DATABASE " + g.db.Name + " SET default_transaction_isolation = 'repeatable read'")
		unseen, implicit := g.poller(), g.poller()
		unseen.want(heldAt3, query(pollAll))
		for w, begin := range map[*wire]string{
			asked: "BEGIN ISOLATION LEVEL REPEATABLE READ", serializable: "BEGIN ISOLATION LEVEL SERIALIZABLE", committed: "BEGIN", unseen: "BEGIN",
		} {
			w.want("[BEGIN] R 1 [SELECT 1] T", query(begin+"; SELECT 1"))
		}
		implicit.send(messages{&pgproto3.Parse{Query: "SELECT 1"}, &pgproto3.Flush{}})
		if _, err := implicit.Frontend.Receive(); err != nil {
			g.t.Fatal(err)
		}

		// These snapshots have 5 and 6 but not 4, which every frontier from now on passes.
		other := g.poller()
		other.want(heldAt3, query(pollAll))
		end("COMMIT")
		other.want("R 1 2 3 4 5 6 [SELECT 6] I", query(pollAll))
		g.awaitOpen(6, "")
		for _, w := range []*wire{asked, serializable, unseen} {
			w.want("R 1 2 3 [SELECT 3] T P B 3 [SELECT 1] T", query(pollAll), run("SELECT max(id) FROM events"), syncs)
			w.want("[COMMIT] R 1 2 3 4 5 6 [SELECT 6] T", query("COMMIT AND CHAIN; "+pollAll))
		}
		implicit.want("P B 1 2 3 [SELECT 3] I", run(pollAfter, "0"), syncs)
		imported.want("[BEGIN] T", query("BEGIN ISOLATION LEVEL REPEATABLE READ"))
		snapshot := transcript(asked.exchange(query("SELECT pg_export_snapshot()"))[1:2])
		imported.want("[SET] T ERROR:40001 E", query("SET TRANSACTION SNAPSHOT '"+snapshot+"'"), query(pollAll))

		// At READ COMMITTED, one long transaction goes on past a rollback.
		g.holder()("ROLLBACK")
		g.insert(1)
		committed.await("R 8 [SELECT 1] T", query("SELECT id FROM events WHERE id > 6 ORDER BY id"))
	})
}

func TestGuardFollowsItsSetting(t *testing.T) {
	onEachRoute(t, eventsTable, func(t *testing.T, g guarded) {
		g.gapAt4()
		dialWire(t, g.dsn+"&gapless.guard=true").want(heldAt3, query(pollAll))
		dialWire(t, g.dsn).want("[SET] R 3 [SELECT 1] "+heldAt3, query("SET gapless.guard = on; SELECT max(id) FROM events; "+pollAll))
		dialWire(t, g.dsn).want("P P B [SET] B 1 2 3 [SELECT 3] I",
			messages{&pgproto3.Parse{Name: "poll", Query: pollAll}}, run("SET gapless.guard TO 'on'"), runNamed("poll"), syncs)

		w := dialWire(t, g.dsn)
		const on, off = "B 3 [SELECT 1]", "B 3 5 6 [SELECT 3]"
		w.want("P I", messages{&pgproto3.Parse{Name: "poll", Query: pollAfter}}, syncs)
		for _, step := range [][2]string{
			{"BEGIN; SET LOCAL gapless.guard = on", on}, {"COMMIT", off},
			{"SELECT set_config('gapless.guard', 'on', false)", on}, {"BEGIN; SAVEPOINT a; RESET gapless.guard", off}, {"ROLLBACK TO a", on},
			{"SET gapless.guard = off; ROLLBACK", on}, {"RESET ALL", off}, {"SET gapless.guard = maybe", on},
		} {
			if got := transcript(w.exchange(query(step[0]), runNamed("poll", "2"), syncs)); !strings.HasSuffix(got[:len(got)-2], step[1]) {
				t.Errorf("after %s: %s", step[0], got)
			}
		}
		w.said("write on or off")
	})
}

func TestGuardByDefault(t *testing.T) {
	t.Parallel()
	g := guardedOn(t, pgtest.Database(t), "plain", eventsTable, "--guard", "on")
	g.gapAt4()
	dialWire(t, g.dsn).want(heldAt3, query(pollAll))
	dialWire(t, g.dsn+"&gapless.guard=off").want(allBut4, query(pollAll))

	copied := pgtest.Database(t)
	copied.Exec(t, eventsTable+"; INSERT INTO events VALUES (1), (9)")
	dialWire(t, copied.DSNAt(g.ProxyAddr)).want("R 1 9 [SELECT 2] I", query(pollAll))
}

func TestGuardHidesTheTransactionsOwnEvents(t *testing.T) {
	onEachRoute(t, eventsTable, func(_ *testing.T, g guarded) {
		g.insert(1)
		w := g.poller()
		w.want("[BEGIN] [INSERT 0 1] R 1 [SELECT 1] T", query("BEGIN; INSERT INTO events DEFAULT VALUES; "+pollAll))
		w.want("[COMMIT] I R 2 [SELECT 1] I", query("COMMIT"), query(strings.Replace(pollAll, "0", "1", 1)))
	})
}

func TestGuardKnowsWhichTableANameIs(t *testing.T) {
	const schema = `CREATE SCHEMA other; CREATE TABLE other.events AS SELECT unnest('{1,9}'::int[]) AS id;
		CREATE SCHEMA t1; CREATE TABLE t1.events (item text, "Seq" serial PRIMARY KEY);
		CREATE TABLE events (id bigserial, item text NOT NULL DEFAULT 'tea')` + byItem + `CREATE INDEX ON events (id)`
	onEachRoute(t, schema, func(t *testing.T, g guarded) {
		g.gapAt4()
		held := g.db.Connect(t)
		pgtest.Exec(t, held, "BEGIN; INSERT INTO t1.events DEFAULT VALUES")
		g.exec("INSERT INTO t1.events DEFAULT VALUES")
		w := g.poller()
		w.want(heldAt3, query("SELECT id FROM events_rest WHERE id > 0"))
		w.want("[SET] I P B 1 9 [SELECT 2] I R 9 [SELECT 1] I", query("SET search_path = other"), run(pollAll), syncs, query("SELECT max(id) FROM events"))
		w.want("[SET] I", query("SET search_path = public"))
		w.want(heldAt3, query(pollAll))
		w.want("[SET] I", query("SET search_path = other"))
		w.want("R 1 9 [SELECT 2] I", query(pollAll))
		w.want("[SET] "+heldAt3, query("SET search_path = public; "+pollAll))
		w.want("[SET] R 1 9 [SELECT 2] I", query("SET search_path = other; "+pollAll))
		w.want("[SET] WARNING R 6 [SELECT 1] I", query("SET search_path = public; SELECT max(id) FROM public.events"))
		w.said("send it by itself")
		w.want("P B [SET] P B [SELECT 0] I", run("SET search_path = t1"), run(`SELECT "Seq" FROM events WHERE "Seq" > 0`), syncs)
		w.want("R  [SELECT 1] I", query(`SELECT max("Seq") FROM events`))

		// Neither of these looks like a change of the search path.
		w.want("[SET] R 1 9 [SELECT 2] I", query("SET search_path = other; "+pollAll))
		w.want("R 1 9 [SELECT 2] I", query(pollAll))
		w.exchange(query("UPDATE pg_settings SET setting = 'public' WHERE name = 'search_path'"))
		w.want(heldAt3, query(pollAll))
		w.want(heldAt3, query(pollAll))
		w.want("[SELECT 1] I R 9 [SELECT 1] I", query("SELECT 9 AS id INTO TEMP events"), query(pollAll))

		// The name is of no table until the query runs, and may be of several feeds.
		w = dialWire(t, g.dsn+guardOption+"&search_path=nowhere")
		w.want("[SET] WARNING R 6 [SELECT 1] I", query("SET search_path = public; SELECT max(id) FROM events"))
		w.exchange(query("SET client_encoding = SJIS"))
		w.want(heldAt3, query("SELECT id FROM events WHERE item <> E'\x95\x5c' AND id > 0 ORDER BY id"))
	}, "--feed", "events", "--feed", "t*.events")
}

func TestGuardRightAfterAMigration(t *testing.T) {
	onEachRoute(t, "", func(t *testing.T, g guarded) {
		w, held := g.poller(), g.db.Connect(t)
		w.want("ERROR:42P01 I", query(pollAll))
		migrate := func(sql, table string) {
			g.exec(sql + "CREATE TABLE " + table + " (id bigserial PRIMARY KEY); INSERT INTO " + table + " DEFAULT VALUES")
			pgtest.Exec(t, held, "BEGIN; INSERT INTO "+table+" DEFAULT VALUES")
			g.exec("INSERT INTO " + table + " DEFAULT VALUES")
		}
		migrate("", "events")
		if got := transcript(w.exchange(query(pollAll))); got != "R 1 [SELECT 1] I" {
			t.Errorf("a new table: %s: %s", got, w.last)
		}
		pgtest.Exec(t, held, "COMMIT")
		migrate("CREATE SCHEMA t2; ", "t2.log")
		w.want("R 1 [SELECT 1] I", query("SELECT * FROM t2.log"))
		pgtest.Exec(t, held, "COMMIT")

		// The old table's frontier is 3.
		w.want(heldAt3, query(pollAll))
		migrate("DROP TABLE events; ", "events")
		if got := transcript(w.exchange(query(pollAll))); got != "R 1 [SELECT 1] I" && got != "WARNING R [SELECT 0] I" {
			t.Errorf("a table that was replaced: %s", got)
		}
		w.want("R 1 [SELECT 1] I", query(pollAll))

		// A poll that has to ask for a frontier asks about the table that it knew.
		pgtest.Exec(t, held, "COMMIT")
		migrate("DROP TABLE events; ", "events")
		dialWire(t, g.dsn).want("[CREATE TABLE] I", query("CREATE TABLE sign_of_news ()"))
		if got := transcript(w.exchange(query(pollAll))); got != "R 1 [SELECT 1] I" && got != "WARNING R [SELECT 0] I" {
			t.Errorf("a table that was replaced again: %s", got)
		}
	}, "--feed", "events", "--feed", "t*.log")
}

// A feed that is refused from its start stands for one that has not got to its table yet.
func TestGuardCoversPartitionsBeforeTheirTableIsInspected(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"plain", "follower"} {
		for _, name := range []string{"events", "public.event*"} {
			t.Run(route+" "+name, func(t *testing.T) {
				t.Parallel()
				db := pgtest.Database(t)
				db.Exec(t, `CREATE TABLE events (id bigserial PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF events DEFAULT;
					ALTER SEQUENCE events_id_seq CACHE 5; CREATE TABLE other AS SELECT 7 AS id`)
				w := guardedOn(t, db, route, "", "--feed", name).poller()
				w.want("ERROR:40001 I", query("SELECT id FROM part WHERE id > 0"))
				w.said("CACHE 5")
				w.want("R 7 [SELECT 1] I", query("SELECT id FROM other WHERE id > 0"))
				db.Exec(t, `ALTER SEQUENCE events_id_seq CACHE 1; INSERT INTO events DEFAULT VALUES`)
				pgtest.Exec(t, db.Connect(t), `BEGIN; INSERT INTO events DEFAULT VALUES`)
				db.Exec(t, `INSERT INTO events DEFAULT VALUES`)
				w.want("R 1 [SELECT 1] I", query("SELECT id FROM part WHERE id > 0"))
			})
		}
	}
}

func TestGuardFailsAPollWithoutAFrontier(t *testing.T) {
	onEachRoute(t, eventsTable, func(t *testing.T, g guarded) {
		g.insert(1)
		g.exec("ALTER SEQUENCE events_id_seq CACHE 5")
		g.awaitState("refused")
		simple, extended, cancelled := g.poller(), g.poller(), g.poller()
		simple.want("R 1 [SELECT 1] R 1 [SELECT 1] I", query("SELECT id FROM events WHERE id = 1; SELECT count(*) FROM events"))
		owed := simple.send(query("BEGIN; SELECT 5; " + pollAll + "; SELECT 6"))
		extended.want("P B 5 [SELECT 1] P ERROR:40001 I P B 7 [SELECT 1] I", run("SELECT 5"), run(pollAll), run("SELECT 6"), syncs, run("SELECT 7"), syncs)
		extended.said("CACHE 5")
		if got := transcript(simple.receive(owed)); got != "[BEGIN] R 5 [SELECT 1] ERROR:40001 E" {
			t.Errorf("got %s", got)
		}
		simple.want("ERROR:25P02 E", query(pollAll))
		if failed := g.front.metric("gapless_guard_failed_polls_total"); failed != 2 {
			t.Errorf("%v polls are counted as failed", failed)
		}

		cancelled.send(query(pollAll))
		replies := make(chan string, 1)
		go func() { replies <- transcript(cancelled.receive(1)) }()
		rig.Eventually(t, "a cancel request ends the wait", func() bool { cancelled.cancel(g.front.ProxyAddr); return len(replies) > 0 })
		if got := <-replies; got != "ERROR:57014 I" {
			t.Errorf("got %s", got)
		}

		g.exec("ALTER SEQUENCE events_id_seq CACHE 1")
		simple.want("[ROLLBACK] I R 1 [SELECT 1] I", query("ROLLBACK"), query(pollAll))
		simple.want("[BEGIN] ERROR:22012 E [ROLLBACK] R 1 [SELECT 1] I", query("BEGIN; SELECT 1/0"), query("ROLLBACK; "+pollAll))
	})
}

func (w *wire) cancel(address string) {
	conn, err := net.Dial("tcp", address)
	pgtest.Must(w.t, err)
	defer conn.Close()
	request, _ := (&pgproto3.CancelRequest{ProcessID: w.PID, SecretKey: w.SecretKey}).Encode(nil)
	conn.Write(request)
	io.Copy(io.Discard, conn)
}

// After the restart, 2 and 3 are handed out again.
func TestGuardDropsTheFrontierWithItsGeneration(t *testing.T) {
	onEachRoute(t, eventsTable, func(_ *testing.T, g guarded) {
		g.insert(3)
		w := g.poller()
		w.want(heldAt3, query(pollAll))
		w.want("[TRUNCATE TABLE] I", query("TRUNCATE events RESTART IDENTITY"))
		g.insert(1)
		g.holder()
		g.insert(1)
		w.want("R 1 [SELECT 1] I", query(pollAll))
	})
}

// A standby has the same OIDs, but may lack rows below the primary's frontier.
func TestGuardTakesNoFrontierFromAnotherServer(t *testing.T) {
	t.Parallel()
	db := pgtest.NewServer(t, pgtest.Options{}).Database(t)
	db.Exec(t, eventsTable)
	standby := db.On(pgtest.NewStandby(t, db.Server))
	w := guardedOn(t, db, "plain", "", "--upstream", standby.DSN(), "--direct", db.DSN()).poller()
	w.want("ERROR:40001 I", query(pollAll))
	w.said("another server")
}
