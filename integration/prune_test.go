package integration

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// hereAndAfterRestart checks the sidecar that watched it all, then one that saw nothing.
func (s *site) hereAndAfterRestart(check func()) {
	s.t.Helper()
	check()
	s.restart()
	check()
}

func TestPrunedThroughThree(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(8)
		at2, at3 := s.at(2), s.at(3)
		s.exec(`DELETE FROM events WHERE id <= 3`)
		s.hereAndAfterRestart(func() {
			at3.copyOn(s).expect("4-8")
			at2.expectReload(api.ReasonPruned)
			if batch := at3.copyOn(s).next("subscriber=a", "ack="+at2.cursor); batch.IDs.String() != "4-8" || batch.LeaseMS != 0 {
				t.Errorf("with an older ack: %+v", batch)
			}
			s.follow(api.CursorOldest).expect("4-8")
			if floor := s.status().Floor; floor != 4 {
				t.Errorf("the floor is %d", floor)
			}
			s.refusal(s.get("/v1/feeds/events/rows?ids=3-4"), api.CodeSnapshotRequired)
			if rows := decodeReply[api.Rows](t, s.get("/v1/feeds/events/rows?ids=4-5,8-99"), http.StatusOK); rows.IDs.String() != "4-5,8" {
				t.Errorf("/rows gave %s", rows.IDs)
			}
		})
		s.awaitLog("cursor_high=2 cursor_open_ranges=0 floor=4 last=8")
	})
}

func TestAllPruned(t *testing.T) {
	for _, prune := range []string{"DELETE FROM events", "TRUNCATE events", "BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE events; COMMIT"} {
		t.Run(prune, func(t *testing.T) {
			withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
				s := prepare(newSite(t, eventsTable)).serve()
				followers := []*follower{s.follow(api.CursorNow)}
				s.insert(8)
				before, at8 := followers[0], s.at(8)
				s.exec(prune)
				followers = []*follower{at8}
				s.hereAndAfterRestart(func() {
					at8.copyOn(s).expect("")
					before.expectReload(api.ReasonPruned)
					oldest := s.follow(api.CursorOldest)
					oldest.expect("")
					followers = append(followers, oldest, s.follow(api.CursorNow))
					if floor := s.status().Floor; floor != 9 {
						t.Errorf("the floor is %d", floor)
					}
				})
				s.insert(1)
				s.hereAndAfterRestart(func() {
					for _, f := range followers {
						f.copyOn(s).expect("9")
					}
					before.expectReload(api.ReasonPruned)
				})
			})
		})
	}
}

func TestPrunedThroughFiftyWithALateForty(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(39)
		end := s.holder()
		s.insert(20)
		lacking40 := s.follow(api.CursorNow)
		end("COMMIT")
		at49, at50 := s.at(49), s.at(50)
		s.exec(`DELETE FROM events WHERE id <= 50`)
		s.hereAndAfterRestart(func() {
			at49.expectReload(api.ReasonPruned)
			at50.copyOn(s).expect("51-60")
			lacking40.expectReload(api.ReasonPruned)
		})
	})
}

func TestPruningPassesAnOpenID(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(19)
		at19, end := s.at(19), s.holder()
		s.insert(1)
		caughtUp := s.follow(api.CursorNow)
		s.exec(`DELETE FROM events`)
		var fresh []*follower
		s.hereAndAfterRestart(func() {
			oldest := s.follow(api.CursorOldest)
			oldest.expect("")
			fresh = append(fresh, oldest, s.follow(api.CursorNow))
			at19.expectReload(api.ReasonPruned)
		})
		unread := fresh[3].copyOn(s)
		end("COMMIT")
		fresh[3].expect("20")
		rig.Eventually(t, "all is settled", func() bool { return s.status().Open.Empty() })
		fresh[2].expect("20")
		// The lowest row is now 20, and 21 is gone all the same.
		at19.expectReload(api.ReasonPruned)
		caughtUp.expect("20")
		s.restart()
		caughtUp.expect("")
		s.exec(`DELETE FROM events`)
		unread.expectReload(api.ReasonPruned)
	})
}

func TestCaughtUpSubscriberOutlivesRollbacksAndPruning(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		f := s.follow(api.CursorNow)
		s.holder()("ROLLBACK")
		rig.Eventually(t, "the cursor has learnt of the rollback", func() bool { f.expect(""); return f.parsed().Clear == 1 })
		s.restart()
		f.expect("")
		s.insert(1)
		f.expect("2")
		// Without setup, only the proxy's word tells this rollback from a row that is deleted unread.
		writer := s.proxied("writer")
		s.hold(writer)
		pgtest.Exec(t, writer, "ROLLBACK")
		s.exec(`DELETE FROM events`)
		s.insert(1)
		f.expect("4")
		s.awaitOpen(4, "")
		f.expect("")
		s.exec(`DELETE FROM events`)
		s.restart()
		f.expect("")
	})
}

func TestHolesAboveASurvivingRowAreDead(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(3)
		f := s.at(3)
		s.Kill()
		s.holder()("ROLLBACK")
		s.insert(2)
		s.exec(`DELETE FROM events WHERE id <= 2`)
		s.restart()
		f.copyOn(s).expect("5-6")

		// With no row left that the cursor holds, only the records can tell 4 from a pruned row.
		s.exec(`DELETE FROM events WHERE id = 3`)
		if s.status().Setup {
			f.expect("5-6")
		} else {
			f.expectReload(api.ReasonPruned)
		}
	})
}

func TestLossIsNotHiddenByALingeringHolder(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(2)
		at2, end := s.at(2), s.holder()
		s.insert(1)
		lacking3 := s.follow(api.CursorNow)
		s.Kill()
		end("COMMIT")
		s.insert(4)
		s.exec(`DELETE FROM events WHERE id <= 4`)
		s.holder() // it might have 3
		s.restart()
		at2.expectReload(api.ReasonPruned)
		lacking3.expectReload(api.ReasonPruned)
	})
}

func TestRowsPrunedWhileTheSidecarWasFrozen(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(1)
		f := s.follow(api.CursorNow)
		s.Signal(syscall.SIGSTOP)
		thaw := time.After(2500 * time.Millisecond) // the length of the freeze is the input
		s.insert(3)
		s.exec(`DELETE FROM events WHERE id <= 3`)
		<-thaw
		s.Signal(syscall.SIGCONT)
		s.awaitOpen(4, "")
		f.expectReload(api.ReasonPruned)
	})
}

func TestSetupRecordsWhatNoTailReadSaw(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).setup().serve("--poll", "1h")
	s.insert(5)
	for _, unseen := range []string{
		`INSERT INTO events DEFAULT VALUES; DELETE FROM events WHERE id = 6`,
		`INSERT INTO events DEFAULT VALUES; TRUNCATE events`,
		`SET session_replication_role = replica; INSERT INTO events DEFAULT VALUES; DELETE FROM events`,
		`INSERT INTO events DEFAULT VALUES; ALTER TABLE events DISABLE TRIGGER gapless_deleted;
			DELETE FROM events; ALTER TABLE events ENABLE ALWAYS TRIGGER gapless_deleted`,
	} {
		f := s.follow(api.CursorNow)
		s.exec(unseen)
		f.expectReload(api.ReasonPruned)
		s.follow(api.CursorNow).expect("")
	}
}

func TestSetupTellsADeletionInTheMiddle(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).setup().serve()
	s.insert(8)
	at2, at5, at8 := s.at(2), s.at(5), s.at(8)
	s.exec(`DELETE FROM events WHERE id IN (5, 8)`)
	s.hereAndAfterRestart(func() {
		at2.expectReload(api.ReasonPruned)
		at5.expectReload(api.ReasonPruned)
		at8.copyOn(s).expect("")
		s.follow(api.CursorOldest, "limit=1").expect("1-4,6-7")
		s.refusal(s.get("/v1/feeds/events/rows?ids=5"), api.CodeSnapshotRequired)
	})
}

func TestRemovalsThatFireNoTrigger(t *testing.T) {
	t.Parallel()
	const partitioned = `CREATE TABLE events (id bigserial PRIMARY KEY, item text) PARTITION BY RANGE (id);
		CREATE TABLE old PARTITION OF events FOR VALUES FROM (1) TO (5); CREATE TABLE new PARTITION OF events DEFAULT`
	const middle = `CREATE TABLE events (id bigserial PRIMARY KEY, item text) PARTITION BY LIST (id);
		CREATE TABLE three PARTITION OF events FOR VALUES IN (3); CREATE TABLE rest PARTITION OF events DEFAULT`
	const unrecorded = `ALTER TABLE events DISABLE TRIGGER gapless_deleted; DELETE FROM events WHERE id = %d;
		ALTER TABLE events ENABLE ALWAYS TRIGGER gapless_deleted`
	for name, c := range map[string]struct{ schema, removal string }{
		"dropped partition":  {partitioned, `DROP TABLE old`},
		"detached partition": {partitioned, `ALTER TABLE events DETACH PARTITION old`},
		"middle partition":   {middle, `DROP TABLE three; CREATE TABLE newer PARTITION OF events FOR VALUES IN (99)`},
		"disabled trigger":   {eventsTable, fmt.Sprintf(unrecorded, 3)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.schema).setup()
			s.insert(8)
			at2, at4 := s.serve().at(2), s.at(4)
			s.exec(c.removal)
			s.hereAndAfterRestart(func() {
				at2.expectReload(api.ReasonPruned)
				at4.copyOn(s).expect("5-8")
			})
		})
	}
}

func TestSetupAndRemovalWhileServing(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	s.insert(4)
	at1, f := s.at(1), s.at(4)
	s.exec(`DELETE FROM events WHERE id <= 2`)
	s.setup()
	rig.Eventually(t, "the feed has seen the setup", func() bool { return s.status().Setup })
	at1.expectReload(api.ReasonPruned)
	s.insert(1)
	f.expect("5")
	rig.Administer(t, s.db.DSN(), "setup", "--remove", "--feed", "events")
	pgtest.Exec(t, s.proxied("writer"), `INSERT INTO events DEFAULT VALUES`)
	f.expect("6")
	if strings.Contains(s.Log(), "state=unavailable") {
		t.Error("the feed was interrupted")
	}
}

// The survivor committed after the pruning, so it says nothing of the ids above it.
func TestLateSurvivorIsNoFloor(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable)).serve()
		s.insert(19)
		f, commit20 := s.at(19), s.holder()
		s.Kill()
		s.insert(1)
		s.exec(`DELETE FROM events`)
		commit20("COMMIT")
		s.holder() // it might have 21
		s.restart()
		f.expectReload(api.ReasonPruned)
	})
}

func TestWaitDoesNotPassOverTruncatedEvents(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).setup().serve("--poll", "1h", "--lease", "1m")
	f := s.follow(api.CursorNow)
	rig.Eventually(t, "it has a lease", func() bool { return f.next("subscriber=a").LeaseMS > 0 })
	s.exec(`INSERT INTO events DEFAULT VALUES; TRUNCATE events`)
	s.refusal(s.call(http.MethodPost, eventsPath+"/wait", `{"for": ["a"], "timeout": "300ms"}`), api.CodeWaitTimeout)
}

// With no setup and no older row, a new sidecar cannot tell a held id from a pruned one.
func TestDoubtAboutAnOpenIDCostsOneReload(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	f, end := s.follow(api.CursorNow), s.holder()
	s.insert(1)
	s.restart()
	f.expectReload(api.ReasonPruned)
	f = s.follow(api.CursorNow)
	rig.Eventually(t, "it has a lease", func() bool { return f.next("subscriber=a").LeaseMS > 0 })
	s.holder()("ROLLBACK")
	s.insert(1)
	f.expect("4")
	end("COMMIT")
	s.awaitOpen(4, "")
	f.expect("1")
}
