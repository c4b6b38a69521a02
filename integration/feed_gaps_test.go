package integration

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func (f *follower) parsed() cursor.Cursor {
	c, err := cursor.Parse(f.cursor)
	pgtest.Must(f.site.t, err)
	return c
}

func TestIDHeldSinceBeforeTheSidecarStarted(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable))
		s.insert(19)
		end := s.holder()
		s.insert(1)
		s.exec(`DELETE FROM events WHERE id < 20`)
		s.serve()
		now, oldest := s.follow(api.CursorNow), s.follow(api.CursorOldest)
		oldest.expect("21")
		end("COMMIT")
		now.expect("20")
		oldest.expect("20")
		s.awaitOpen(21, "")
		now.expect("")
		oldest.expect("")
	})
}

func TestLowerIDCommitsAfterTheSubscriberResumesOnANewSidecar(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(1) // without setup, this older row is what shows that nothing was pruned meanwhile
		f := s.follow(api.CursorNow)
		end := s.holder()
		s.insert(1)
		f.expect("3")
		s.restart()
		f.expect("")
		end("COMMIT")
		f.expect("2")
		f.expect("")
	})
}

func TestSlowTransactionHoldsBackNobody(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve("--lease", "1s", "--wait-timeout", "100ms")
	f := s.follow(api.CursorNow)
	end := s.holder()
	for range 20 {
		s.insert(1000)
	}
	f.expect("2-20001")
	// Longer than the lease, the wait, the poll, the query timeout and the silence limit.
	rig.Eventually(t, "the id has been open for 6 s", func() bool { return s.status().OldestOpenMS > 6000 })
	f.expect("")
	end("COMMIT")
	f.expect("1")
}

func TestNextvalLongBeforeTheInsert(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	f, slow := s.follow(api.CursorNow), s.db.Connect(t)
	pgtest.Exec(t, slow, `BEGIN; SELECT nextval('events_id_seq')`)
	s.insert(1)
	f.expect("2")
	s.awaitFences()
	pgtest.Exec(t, slow, `INSERT INTO events VALUES (currval('events_id_seq')); COMMIT`)
	f.expect("1")
}

// awaitFences gives the feed several chances to close a gap wrongly.
func (s *site) awaitFences() {
	s.t.Helper()
	before := s.reads("locks")
	rig.Eventually(s.t, "the locks were listed again", func() bool { return s.reads("locks") >= before+3 })
}

func TestGapFromBeforeStartClosesBesideAnIdleTransaction(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable+`; CREATE TABLE other (n serial)`)
	s.insert(1)
	s.holder()("ROLLBACK")
	s.insert(1)
	pgtest.Exec(t, s.db.Connect(t), `BEGIN; INSERT INTO other DEFAULT VALUES; SELECT count(*) FROM events`)
	s.serve().awaitOpen(3, "")
	s.follow(api.CursorOldest, "order=id").expect("1,3")
	if scans := s.reads("startup_scan"); scans != 0 {
		t.Errorf("the start made %v scans with no holder", scans)
	}
}

func TestEveryKindOfHoleClosesWithNoMoreTraffic(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE events (id serial PRIMARY KEY, item text UNIQUE)`).serve("--poll", "1h")
	f, conn, killed := s.follow(api.CursorNow), s.proxied("holes"), s.proxied("killed")
	pgtest.Exec(t, killed, `SET track_activities = off`) // once a holder is seen to idle, later holes close without it
	s.hold(killed)
	pgtest.Exec(t, conn, `BEGIN; INSERT INTO events (item) VALUES ('rolled back'); ROLLBACK`)
	pgtest.Exec(t, conn, `BEGIN; INSERT INTO events (item) VALUES ('a'); SAVEPOINT s; INSERT INTO events (item) VALUES ('b'); ROLLBACK TO s; COMMIT`)
	pgtest.Exec(t, conn, `INSERT INTO events (item) VALUES ('a'), ('c') ON CONFLICT DO NOTHING`)
	f.expect("3,6")
	if open := f.parsed().Open.String(); open != "1-2,4-5" {
		t.Fatalf("the cursor carries %q", open)
	}
	long := f.cursor
	pgtest.Must(t, killed.PgConn().Conn().Close())
	s.awaitOpen(6, "")
	f.expect("")
	if open := f.parsed().Open; !open.Empty() || len(f.cursor) >= len(long) {
		t.Errorf("the cursor went from %d to %d bytes and carries %q", len(long), len(f.cursor), open)
	}
}

func TestWitnessClosesAGapWhileAnotherWriterStaysOpen(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	end, conn := s.holder(), s.proxied("witnessed")
	s.hold(conn)
	pgtest.Exec(t, conn, "ROLLBACK")
	conn.Close(t.Context())
	s.insert(1)
	s.awaitOpen(3, "1")
	if closed := s.metric(`gapless_gaps_closed_total{feed="events",proof="witness"}`); closed != 1 {
		t.Errorf("the witness closed %v gaps", closed)
	}
	end("COMMIT")
	s.follow(api.CursorOldest).expect("1,3")
}

func TestWhatIsNoWitness(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtest.Options{})
	s := siteOn(t, server.Database(t), eventsTable)
	clone := &pgtest.DB{Server: server, Name: "clone"}
	pgtest.Exec(t, pgtest.Connect(t, server.DSN()), `CREATE DATABASE clone TEMPLATE `+s.db.Name)
	s.setup().serve()
	f, end := s.follow(api.CursorNow), s.holder()

	// The clone's table has the same OID, and hands out the same id.
	other := pgtest.Connect(t, clone.DSNAt(s.ProxyAddr))
	s.hold(other)
	pgtest.Exec(t, other, "ROLLBACK")
	conn := s.proxied("forger")
	pgtest.Exec(t, conn, `DO $$ BEGIN RAISE INFO USING ERRCODE = 'GL001', MESSAGE = 'gapless 1 ' || 'events'::regclass::oid || ' 1'; END $$`)
	s.hold(conn)
	pgtest.Exec(t, conn, `PREPARE TRANSACTION 'late'`)
	s.insert(1)
	f.expect("3")
	s.awaitFences()
	end("COMMIT")
	s.exec(`COMMIT PREPARED 'late'`)
	f.expect("1-2")
}

func TestPreparedTransactionAcrossARestartOfPostgreSQL(t *testing.T) {
	t.Parallel()
	server := pgtest.NewServer(t, pgtest.Options{})
	s := siteOn(t, server.Database(t), eventsTable).serve()
	s.insert(1)
	f := s.follow(api.CursorNow)
	s.holder()(`PREPARE TRANSACTION 'late'`)
	s.insert(1)
	f.expect("3")

	pgtest.Must(t, server.Stop())
	s.awaitState(api.StateUnavailable)
	s.refusal(s.events(f.cursor), api.CodeUnavailable)
	s.refusal(s.get("/readyz"), api.CodeUnavailable)
	pgtest.Must(t, server.Start())
	s.awaitState(api.StateLive)
	s.awaitFences()
	f.expect("")
	s.exec(`COMMIT PREPARED 'late'`)
	f.expect("2")
}

func TestSequenceThatStepsOrJumps(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	s.insert(1)
	f := s.follow(api.CursorNow)
	s.exec(`ALTER SEQUENCE events_id_seq INCREMENT BY 3`)
	end := s.holder()
	s.insert(3000)
	for f.next().More {
		if len(f.cursor) > 150 {
			t.Fatalf("the cursor has %d bytes", len(f.cursor))
		}
	}
	if f.got.Count() != 3000 {
		t.Fatalf("got %d of 3000 events", f.got.Count())
	}
	s.exec(`SELECT setval('events_id_seq', 1e12::bigint - 3)`)
	s.insert(1)
	f.expect("1000000000000")
	end("COMMIT")
	f.expect("4")
	s.awaitOpen(1e12, "")
}

func TestStrictOrderWaitsAtTheLowestOpenID(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	f := s.follow(api.CursorNow, "order=id")
	s.insert(1)
	commit, rollBack := s.holder(), s.holder()
	s.insert(2)
	f.expect("1")
	commit("COMMIT")
	f.expect("2")
	rollBack("ROLLBACK")
	s.awaitOpen(5, "")
	f.expect("4-5")
}

func TestLateEventComesAheadOfNewerOnes(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	f, end := s.follow(api.CursorNow, "limit=1"), s.holder()
	s.insert(1)
	f.expect("2")
	s.insert(1)
	s.awaitOpen(3, "1")
	end("COMMIT")
	if batch := f.next(); batch.IDs.String() != "1" || !batch.More {
		t.Errorf("got %s with more=%v, want 1 and more", batch.IDs, batch.More)
	}
	f.expect("3")
}

func TestProxiedCommitWakesTheFeedAndSelectsDoNot(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve("--poll", "1h")
	s.insert(1)
	f, conn := s.follow(api.CursorNow), s.proxied("api")
	before := s.reads("tail")
	for range 200 {
		pgtest.Value[int64](t, conn, `SELECT id FROM events WHERE id = $1`, 1)
		pgtest.Exec(t, conn, `BEGIN; SELECT * FROM events; COMMIT`)
	}
	id := s.hold(conn)
	txns := s.status().Transactions
	if len(txns) != 1 || txns[0].PID != conn.PgConn().PID() || txns[0].Application != "api" || !txns[0].Proxied ||
		txns[0].Rows != 1 || txns[0].IDs.String() != fmt.Sprint(id) {
		t.Errorf("the status lists %+v", txns)
	}
	if reads := s.reads("tail") - before; reads != 0 {
		t.Errorf("SELECTs and an uncommitted insert caused %v tail reads", reads)
	}

	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	f.next() // so that the long poll below starts on a recent read, and makes none
	answered := make(chan reply)
	go func() {
		r, _ := request(ctx, http.MethodGet, s.URL()+"/v1/feeds/events/events?wait=1h&cursor="+f.cursor, "")
		answered <- r
	}()
	pgtest.Exec(t, conn, "COMMIT")
	if batch := decodeReply[api.Batch](t, <-answered, http.StatusOK); batch.IDs.String() != "2" {
		t.Errorf("the waiting subscriber got %s", batch.IDs)
	}
}

func TestStartOnALargeTableScansOnlyIfAHolderLingers(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE events (id bigserial PRIMARY KEY) WITH (autovacuum_enabled = false);
		INSERT INTO events SELECT FROM generate_series(1, 450000); ALTER TABLE events ADD item text`)
	s.serve("--poll", "1h").follow(api.CursorNow)
	pgtest.Must(t, s.Stop())
	// The server's own count: backends report theirs when they exit.
	conn := s.db.Connect(t)
	rig.Eventually(t, "the sidecar's backends are gone", func() bool {
		return pgtest.Value[int](t, conn, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()`) == 1
	})
	var touched int
	rig.Eventually(t, "the sidecar's reads are counted", func() bool {
		touched = pgtest.Value[int](t, conn, `SELECT t.seq_tup_read + i.idx_tup_read FROM pg_stat_user_tables t JOIN pg_stat_user_indexes i USING (relid)`)
		return touched > 0
	})
	if touched > 100 {
		t.Errorf("the start read %d rows or index entries", touched)
	}

	end := s.holder()
	s.insert(1)
	s.exec(`DELETE FROM events WHERE id IN (200000, 200001, 300000)`)
	s.restart()
	s.awaitOpen(450002, "200000-200001,300000,450001")
	f := s.follow(api.CursorNow)
	end("COMMIT")
	f.expect("450001")
}

func TestTooManyOpenRangesPauseTheFeedAndDropNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ work, advice string }{
		"busy":      {`SELECT pg_advisory_xact_lock(1)`, "with nothing lost"},
		"untracked": {`SET track_activities = off`, "turn track_activities on"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, eventsTable+`; ALTER SEQUENCE events_id_seq INCREMENT BY 2`).serve()
			s.insert(1)
			s.look() // so row 1 is known to be older than the others
			f, conn, gate := s.follow(api.CursorOldest, "limit=10000"), s.proxied("culprit"), s.db.Connect(t)
			pgtest.Exec(t, gate, `SELECT pg_advisory_lock(1)`)
			s.hold(conn)
			work := conn.PgConn().Exec(t.Context(), c.work)
			rig.Eventually(t, "the holder is not seen to idle", func() bool {
				return pgtest.Value[bool](t, gate, `SELECT state IN ('active', 'disabled') FROM pg_stat_activity WHERE pid = $1`, conn.PgConn().PID())
			})
			s.insert(24_000)
			reason := s.awaitState(api.StatePaused).Reason
			if !strings.Contains(reason, fmt.Sprint("pid ", conn.PgConn().PID())) || !strings.Contains(reason, "culprit") || !strings.HasSuffix(reason, c.advice) {
				t.Errorf("the reason is %q", reason)
			}
			for r := s.events(f.cursor); r.status != http.StatusServiceUnavailable; r = s.events(f.cursor) {
				batch := decodeReply[api.Batch](t, r, http.StatusOK)
				if pgtest.Must(t, f.take(batch)); !batch.More {
					t.Fatal("a paused feed said that it was up to date")
				}
			}
			pgtest.Exec(t, gate, `SELECT pg_advisory_unlock(1)`)
			pgtest.Must(t, work.Close())
			pgtest.Exec(t, conn, "COMMIT")
			s.awaitState(api.StateLive)
			f.expect(s.tableIDs().Minus(f.got).String())
		})
	}
}

func TestSilentLinkStopsUpToDateAndRecovers(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	link := rig.NewLink(t, s.db.Server.Addr())
	s.serve("--upstream", s.db.DSNAt(link.Addr()))
	f := s.follow(api.CursorNow)
	link.Silence()
	s.insert(1)
	s.refusal(s.events(f.cursor), api.CodeUnavailable)
	s.refusal(s.events(f.cursor, "wait=10ms"), api.CodeUnavailable)
	s.refusal(s.get("/readyz"), api.CodeUnavailable)
	link.Heal()
	s.awaitState(api.StateLive)
	f.expect("1")
}

func TestLockedTableDelaysTheFeedButReloadsNobody(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	s.insert(2)
	f, conn := s.at(1), s.db.Connect(t)
	pgtest.Exec(t, conn, `BEGIN; ALTER TABLE events ALTER item TYPE varchar(99) USING upper(item), ADD note text`)
	if reason := s.awaitState(api.StateUnavailable).Reason; !strings.Contains(reason, "locked") {
		t.Errorf("the reason is %q", reason)
	}
	pgtest.Exec(t, conn, `INSERT INTO events DEFAULT VALUES; COMMIT`)
	s.awaitState(api.StateLive)
	f.expect("2-3")
	s.exec(`ALTER TABLE events DROP note; INSERT INTO events DEFAULT VALUES`)
	f.expect("4")
}

func TestReusedIDIsReported(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(1)
		f, conn := s.follow(api.CursorNow), s.proxied("orm")
		s.hold(conn)
		pgtest.Exec(t, conn, "ROLLBACK")
		s.insert(1)
		s.awaitOpen(3, "")
		f.expect("3")

		const reused = `gapless_reused_ids_total{feed="events"}`
		pgtest.Exec(t, conn, `INSERT INTO events VALUES (1) ON CONFLICT (id) DO UPDATE SET item = 'upsert' RETURNING id`)
		pgtest.Exec(t, conn, `BEGIN; INSERT INTO events VALUES (2) RETURNING id; ROLLBACK`)
		if f.expect(""); s.metric(reused) != 0 {
			t.Fatal("an upsert or a rollback counted as a reused id")
		}
		pgtest.Exec(t, conn, `INSERT INTO events VALUES (2) RETURNING id`)
		s.awaitLog("proven dead")
		if count := s.metric(reused); count != 1 {
			t.Errorf("counted %v reused ids", count)
		}
		if s.awaitState(api.StateLive).Setup {
			f.expectReload(api.ReasonGeneration)
			s.follow(api.CursorOldest).expect("1-3")
		}
	})
}

func TestEmptyLongPollEndsOnTime(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	f, began := s.follow(api.CursorNow), time.Now()
	if batch := f.next("wait=200ms"); batch.More || len(batch.Events) > 0 || time.Since(began) < 200*time.Millisecond {
		t.Errorf("after %v: %+v", time.Since(began), batch)
	}
}
