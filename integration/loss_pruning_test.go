package integration

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// In these tests, rows are deleted that a subscriber still needs, and no setup records it.

// expectOrReload reads until up to date and wants exactly these new ids, or else an
// order to reload. It reports whether that order came.
func (f *follower) expectOrReload(want string) (reloaded bool) {
	t, before := f.site.t, f.got
	t.Helper()
	for more := true; more; {
		answer := f.site.events(f.cursor, f.parameters...)
		if answer.status == http.StatusGone {
			return true
		}
		batch := decodeReply[api.Batch](t, answer, http.StatusOK)
		pgtest.Must(t, f.take(batch))
		more = batch.More
	}
	if got := f.got.Minus(before).String(); got != want {
		t.Fatalf("got ids %q and no order to reload, want %q", got, want)
	}
	return false
}

// look makes the sidecar read the table's tail.
func (s *site) look() { s.t.Helper(); s.follow(api.CursorNow) }

// outlastSigns returns once the deletion of so many rows can put no later id in doubt.
// PostgreSQL counts them late, and a rise in the count is a sign for two reads.
func (s *site) outlastSigns(deleted int) {
	s.t.Helper()
	s.awaitCounted(deleted)
	s.look()
	s.look()
}

// watchedOrNot runs a test twice; between restarts the sidecar in one of them.
func watchedOrNot(t *testing.T, test func(t *testing.T, between func(*site))) {
	t.Parallel()
	for name, between := range map[string]func(*site){"watched": func(*site) {}, "restarted": (*site).restart} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, between)
		})
	}
}

func TestLateRowBelowThePruningIsNoEvidence(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, between func(*site)) {
		s := newSite(t, eventsTable).serve()
		s.insert(3)
		f, a, b := s.follow(api.CursorNow, "order=id"), s.holder(), s.holder()
		s.insert(7)
		s.look()
		s.exec(`DELETE FROM events WHERE id <= 10`)
		between(s)
		f.expectReload(api.ReasonPruned)
		a("COMMIT")
		f.expectReload(api.ReasonPruned)
		b("COMMIT")
		between(s)
		f.expectReload(api.ReasonPruned)
	})
}

// The DELETE cannot see 4, which commits and is delivered while it runs.
func TestRowThatCommitsDuringAPruneIsNoEvidence(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, between func(*site)) {
		s := newSite(t, eventsTable).serve()
		s.insert(3)
		f, commit4, pruner := s.follow(api.CursorNow), s.holder(), s.db.Connect(t)
		s.insert(8)
		s.look()
		pgtest.Exec(t, pruner, `BEGIN; DELETE FROM events WHERE id <= 10`)
		commit4("COMMIT")
		if batch := f.next("limit=1"); batch.IDs.String() != "4" {
			t.Fatalf("got %s", batch.IDs)
		}
		pgtest.Exec(t, pruner, `COMMIT`)
		between(s)
		f.expectOrReload("5-12")
	})
}

func TestRowsPrunedDuringABriefPause(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		for _, prune := range []string{`DELETE FROM events WHERE id <= 2`, `DELETE FROM events`, `TRUNCATE events`} {
			s := prepare(newSite(t, eventsTable)).serve("--poll", "1h")
			s.insert(1)
			f := s.follow(api.CursorNow)
			s.Signal(syscall.SIGSTOP)
			s.insert(2)
			s.exec(prune)
			s.Signal(syscall.SIGCONT)
			f.expectReload(api.ReasonPruned)
		}
	})
}

func TestOutboxRowsThatAreDeletedAtOnce(t *testing.T) {
	t.Parallel()
	for name, older := range map[string]int{"empty table": 0, "beside a row that is stuck": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, eventsTable)
			s.insert(older)
			// One connection, whose count of deleted rows is therefore published late.
			f, writer := s.serve("--poll", "1h").follow(api.CursorNow), s.db.Connect(t)
			insert := func() { pgtest.Exec(t, writer, `INSERT INTO events (item) VALUES ('sent')`) }
			remove := func() { pgtest.Exec(t, writer, `DELETE FROM events WHERE item = 'sent'`) }
			insert()
			f.next()
			remove()
			f.expect("")
			for range 3 {
				insert()
				remove()
				f.expectReload(api.ReasonPruned)
				f = s.follow(api.CursorNow)
				f.expect("")
			}
		})
	}
}

func TestOutboxIsNoticedByASidecarThatAnotherWarnsFirst(t *testing.T) {
	t.Parallel()
	first := newSite(t, eventsTable)
	first.insert(1)
	second := siteOn(t, first.db, "").serve("--poll", "1h")
	first.serve("--poll", "1h")
	writer := first.db.Connect(t) // one connection, whose count of deleted rows is therefore published late
	insert := func() { pgtest.Exec(t, writer, `INSERT INTO events (item) VALUES ('sent')`) }
	remove := func() { pgtest.Exec(t, writer, `DELETE FROM events WHERE item = 'sent'`) }
	first.holder()("ROLLBACK") // the first sidecar gives this id up, which a deletion out of order then puts in doubt
	insert()
	first.look()
	first.awaitOpen(3, "")
	second.look()
	second.awaitOpen(3, "")
	remove()
	first.look()
	second.awaitLog("another sidecar saw a breach")
	second.awaitState(api.StateLive)

	f := second.follow(api.CursorNow)
	f.expect("")
	insert()
	remove()
	first.insert(1)
	second.look()
	second.awaitOpen(5, "")
	f.expectReload(api.ReasonPruned)
}

func TestOutboxRowThatOnlyTheCountOfDeletionsShows(t *testing.T) {
	t.Parallel()
	for name, older := range map[string]int{"empty table": 0, "beside a row that is stuck": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, eventsTable)
			s.insert(older)
			f, writer := s.serve().follow(api.CursorNow), s.db.Connect(t)
			pgtest.Exec(t, writer, `INSERT INTO events (item) VALUES ('sent'); DELETE FROM events WHERE item = 'sent'`)
			s.insert(1)
			pgtest.Must(t, writer.Close(t.Context())) // which publishes its count
			rig.Eventually(t, "an order to reload", func() bool {
				answer := s.events(f.cursor)
				if answer.status == http.StatusOK {
					pgtest.Must(t, f.take(decodeReply[api.Batch](t, answer, http.StatusOK)))
				}
				return answer.status == http.StatusGone
			})
		})
	}
}

func TestOutboxRowOnAServerThatCountsNoDeletions(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	s.exec(`ALTER DATABASE ` + s.db.Name + ` SET track_counts = off`)
	administer(t, s.db.DSN(), []string{"check", "--feed", "events"}, 0, "track_counts is off")
	f := s.serve().follow(api.CursorNow)
	s.exec(`INSERT INTO events DEFAULT VALUES; DELETE FROM events`)
	s.insert(1)
	s.awaitOpen(2, "")
	f.expectReload(api.ReasonPruned)
}

func TestOutboxRowThatTheProxySawCommit(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	s.insert(1)
	f, writer := s.serve().follow(api.CursorNow), s.proxied("outbox")
	pgtest.Exec(t, writer, `DELETE FROM events WHERE id = $1`, s.hold(writer))
	pgtest.Exec(t, writer, `COMMIT`)
	s.refusal(s.events(f.cursor), api.CodeSnapshotRequired)
}

func TestPrunedIDBesideAHeldOneReloadsAtOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	s.insert(1)
	commit2, _ := s.holder(), s.holder()
	s.insert(1)
	f := s.follow(api.CursorNow)
	s.Kill()
	commit2("COMMIT")
	s.exec(`DELETE FROM events WHERE id <= 2`)
	s.restart()
	f.expectReload(api.ReasonPruned)
	s.refusal(s.events(f.cursor, "subscriber=a"), api.CodeSnapshotRequired)
}

func TestRowDeletedFromTheMiddleAfterItWasRead(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	s.insert(1)
	f := s.follow(api.CursorNow)
	for range 10 { // more than the sidecar keeps in memory
		s.exec(`INSERT INTO events (item) VALUES (repeat('x', 2 << 20))`)
		s.look()
	}
	s.exec(`DELETE FROM events WHERE id = 2`)
	f.expectReload(api.ReasonPruned)
	s.follow(api.CursorOldest, "limit=1").expect("1,3-11")
}

func TestNoReloadWithoutDoubt(t *testing.T) {
	t.Parallel()
	t.Run("a subscriber that is always a little behind", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, eventsTable).serve()
		f := s.follow(api.CursorNow)
		s.insert(1)
		for range 10 {
			s.insert(1)
			f.next("limit=1")
		}
		s.holder()("ROLLBACK")
		s.insert(1)
		s.exec(`DELETE FROM events WHERE id <= 5`)
		s.restart()
		f.expect("11,13")
	})
	t.Run("a new table's first rollback", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, eventsTable).serve()
		f := s.follow(api.CursorNow)
		s.holder()("ROLLBACK")
		s.insert(1)
		s.awaitOpen(2, "")
		f.expect("2")
		s.exec(`DELETE FROM events`)
		f.expect("")
	})
	t.Run("a witnessed rollback on a table that was emptied", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, eventsTable).serve()
		s.insert(1)
		f, conn := s.follow(api.CursorNow), s.proxied("writer")
		s.exec(`DELETE FROM events`)
		s.outlastSigns(1)
		f.expect("")
		s.hold(conn)
		pgtest.Exec(t, conn, "ROLLBACK")
		s.insert(1)
		s.awaitOpen(3, "")
		f.expect("3")
	})
	t.Run("joining two sidecars in turn while an id is held below every row", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, eventsTable).serve()
		s.insert(19)
		end := s.holder()
		s.insert(1)
		s.look()
		s.exec(`DELETE FROM events WHERE id < 20`)
		other := siteOn(t, s.db, "").serve()
		f, ordered := s.follow(api.CursorNow), s.follow(api.CursorOldest, "order=id")
		for _, f.site = range []*site{other, s, other, s} {
			f.expect("")
			ordered.expect("")
		}
		end("COMMIT")
		f.expect("20")
		ordered.expect("20-21")
	})
}
