package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// In these tests, rows commit at ids that the feed has passed, or the sequence changes under it.

func TestRewoundSequence(t *testing.T) {
	const (
		restart, restartAhead = `ALTER SEQUENCE events_id_seq RESTART`, `ALTER SEQUENCE events_id_seq RESTART WITH 101`
		setBack, setAhead     = `SELECT setval('events_id_seq', 1, false)`, `SELECT setval('events_id_seq', 100)`
	)
	refused := func(s *site) { s.t.Helper(); s.refusal(s.events(api.CursorNow), api.CodeUnavailable) }
	for name, c := range map[string]struct {
		rewind, repair string
		meanwhile      func(*site)
	}{
		"restarted":                   {restart, restartAhead, refused},
		"set back":                    {setBack, setAhead, refused},
		"restarted between two reads": {restart, restartAhead, func(*site) {}},
		"restarted, sidecar down":     {restart, restartAhead, func(s *site) { s.Kill() }},
		"set back, sidecar starts":    {setBack, setAhead, func(s *site) { pgtest.Must(s.t, s.Restart()); refused(s) }},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
				s := prepare(newSite(t, eventsTable))
				s.insert(100)
				s.exec(`DELETE FROM events WHERE id <= 90`)
				f := s.serve("--poll", "1h").follow(api.CursorNow)
				s.exec(c.rewind)
				s.insert(3)
				c.meanwhile(s)
				s.exec(c.repair)
				if s.Process().Ended() {
					s.restart()
				}
				s.afterReconnect()
				f.expectReload(api.ReasonGeneration)
				s.follow(api.CursorOldest).expect("1-3,91-100")
			})
		})
	}
}

func TestRewoundSequenceFillsADeadID(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve("--poll", "1h")
	s.insert(1)
	s.look()
	s.holder()("ROLLBACK")
	s.insert(1)
	s.look()
	s.awaitOpen(3, "")
	f := s.follow(api.CursorNow)
	s.exec(`ALTER SEQUENCE events_id_seq RESTART WITH 2; INSERT INTO events DEFAULT VALUES; ALTER SEQUENCE events_id_seq RESTART WITH 4`)
	f.expectReload(api.ReasonGeneration)
}

func TestRolledBackIDThatTheSequenceHandsOutLater(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	s.insert(1)
	f := s.follow(api.CursorNow)
	conn := s.proxied("fixtures")
	for _, sql := range []string{"BEGIN", "INSERT INTO events VALUES (2) RETURNING id", "ROLLBACK", "SELECT 1"} {
		pgtest.Exec(t, conn, sql)
	}
	f.expect("")
	end := s.holder()
	s.insert(1)
	f.expect("3")
	end("COMMIT")
	f.expect("2")
}

func TestDefaultMovesToAnotherSequence(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, `CREATE SEQUENCE shared; CREATE SEQUENCE own START 6;
			CREATE TABLE events (id bigint PRIMARY KEY DEFAULT nextval('shared'), item text)`))
		s.insert(5)
		s.exec(`SELECT setval('shared', 1000)`)
		f := s.serve().follow(api.CursorNow)
		s.exec(`ALTER TABLE events ALTER id SET DEFAULT nextval('own')`)
		end := s.holder()
		s.insert(1)
		if f.expectOrReload("7") {
			f = s.follow(api.CursorNow)
		}
		before := s.reads("locks")
		rig.Eventually(t, "the locks were listed again", func() bool { f.expect(""); return s.reads("locks") >= before+3 })
		end("COMMIT")
		f.expect("6")
	})
}

func TestRowAtADeadIDMakesEverySubscriberReload(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setup bool
		sql   string
		// stored says that the breach outlives every sidecar.
		stored bool
	}{
		"without setup":        {},
		"read-only by default": {setup: true, sql: `ALTER ROLE %s SET default_transaction_read_only = on`, stored: true},
		"not allowed to write": {setup: true, sql: `REVOKE EXECUTE ON FUNCTION gapless.new_generation FROM PUBLIC, %s`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, eventsTable)
			role := s.db.Name + "_reader"
			s.exec(fmt.Sprintf(`CREATE ROLE %s LOGIN; GRANT SELECT ON events, events_id_seq TO %[1]s`, role))
			if c.setup {
				s.setup().exec(fmt.Sprintf(c.sql, role))
			}
			upstream := strings.Replace(s.db.DSN(), pgtest.Superuser+"@", role+"@", 1)
			peer := siteOn(t, s.db, "").serve("--upstream", upstream)
			s.serve("--upstream", upstream).insert(1)
			conn := s.proxied("orm")
			s.hold(conn)
			pgtest.Exec(t, conn, "ROLLBACK")
			s.insert(1)
			s.awaitOpen(3, "")
			f := s.follow(api.CursorNow)

			pgtest.Exec(t, conn, `INSERT INTO events VALUES (2) RETURNING id`)
			f.expectReload(api.ReasonGeneration)
			reloaded := s.follow(api.CursorOldest)
			reloaded.expect("1-3")
			toldOn := func(s *site) {
				t.Helper()
				rig.Eventually(t, "the sidecar knows", func() bool { return s.events(f.cursor).status == http.StatusGone })
				reloaded.copyOn(s).expect("")
			}
			toldOn(peer)
			s.restart()
			toldOn(s)

			peer.Kill()
			s.restart()
			reloaded.expect("")
			if c.stored {
				f.expectReload(api.ReasonGeneration)
			}
		})
	}
}

const widenSerial = `ALTER TABLE events ALTER id TYPE bigint; ALTER SEQUENCE events_id_seq AS bigint`

// A sidecar cannot tell this from a harmless DELETE and widening between two of its reads.
func TestWideningHidesNoRestartWhoseRowsWereDeleted(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, `CREATE TABLE events (id serial PRIMARY KEY, item text)`)).serve()
		s.insert(3)
		f := s.follow(api.CursorNow)
		s.exec(`BEGIN; LOCK events; DELETE FROM events; ALTER SEQUENCE events_id_seq RESTART;
			INSERT INTO events SELECT FROM generate_series(1, 3); DELETE FROM events; ` + widenSerial + `; COMMIT`)
		f.expectReload(api.ReasonGeneration)
	})
}

func TestWideningTheIDReloadsNoConnectedSubscriber(t *testing.T) {
	for name, c := range map[string]struct{ id, first, widen string }{
		"serial":        {id: "serial", widen: widenSerial},
		"identity":      {id: "int GENERATED ALWAYS AS IDENTITY", widen: `ALTER TABLE events ALTER id TYPE bigint`},
		"emptied first": {id: "serial", first: `DELETE FROM events`, widen: widenSerial},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
				s := prepare(newSite(t, `CREATE TABLE events (id `+c.id+` PRIMARY KEY, item text)`)).serve()
				s.insert(3)
				f := s.follow(api.CursorNow)
				if c.first != "" {
					s.exec(c.first)
					f.expect("")
					s.awaitCounted(3)
					f.expect("")
				}
				s.exec(c.widen)
				f.expect("")
				s.insert(1)
				f.expect("4")
				s.restart()
				f.expect("")
			})
		})
	}
}
