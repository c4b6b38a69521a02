package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// slowCommits makes a commit take as many milliseconds as its rows' pause.
const slowCommits = `
CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(NEW.pause / 1000.0); RETURN NULL; END';
ALTER TABLE events ADD pause int NOT NULL DEFAULT 0;
CREATE CONSTRAINT TRIGGER dawdle AFTER INSERT ON events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION dawdle()`

func serveFar(t *testing.T, db *pgtest.DB, args ...string) *waitSidecar {
	t.Helper()
	return serveWaits(t, db, append(args, "--upstream", db.DSNAt(rig.NewDelay(t, db.Server.Addr(), 4*time.Millisecond).Addr()))...)
}

func (s *site) readsAhead(outcome string) float64 {
	s.t.Helper()
	return s.metric(`gapless_reads_ahead_total{feed="events",outcome="` + outcome + `"}`)
}

func commitValue(t *testing.T, c *warnedConn, value int64, pause int, commit string) {
	t.Helper()
	pgtest.Exec(t, c.Conn, "BEGIN")
	pgtest.Exec(t, c.Conn, `INSERT INTO events (value, pause) VALUES ($1, $2) RETURNING id`, value, pause)
	pgtest.Exec(t, c.Conn, commit)
}

// The server keeps back its reply while the statement after COMMIT waits, and nothing polls.
func TestAFarCommitIsDeliveredBeforeItsReply(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		db := prepare(siteOn(t, registerDatabase(t), slowCommits)).db
		here, there := serveFar(t, db), serveFar(t, db)
		writer, gate := here.connect(t, ""), db.Connect(t)
		for _, at := range []*waitSidecar{here, there} {
			rig.Eventually(t, "a read is in time", func() bool {
				for range 3 {
					commitValue(t, writer, 0, 0, "COMMIT")
				}
				pgtest.Exec(t, gate, "SELECT pg_advisory_lock(1)")
				pgtest.Exec(t, writer.Conn, "BEGIN")
				id := pgtest.Value[int64](t, writer.Conn, `INSERT INTO events (value) VALUES (0) RETURNING id`)
				subscriber := at.follow(api.CursorNow)
				reply := writer.PgConn().Exec(t.Context(), "COMMIT; SELECT pg_advisory_xact_lock(1)")
				delivered := decodeReply[api.Batch](t, at.events(subscriber.cursor, "wait=500ms"), http.StatusOK).IDs.Contains(id)
				pgtest.Exec(t, gate, "SELECT pg_advisory_unlock(1)")
				pgtest.Must(t, reply.Close())
				return delivered
			})
		}
	})
}

func TestAFarWaitHoldsWhetherOrNotItsReadWasInTime(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		db := prepare(siteOn(t, registerDatabase(t), slowCommits)).db
		here, there := serveFar(t, db, "--wait", "all"), serveFar(t, db)
		caches, writer := []*registerCache{here.cache("here"), there.cache("there")}, here.connect(t, "")
		for _, cache := range caches {
			cache.pause.Store(int64(5 * time.Millisecond))
		}
		var value int64
		rig.Eventually(t, "reads have been in time, and too early", func() bool {
			for _, pause := range []int{0, 0, 0, 60} {
				value++
				commitValue(t, writer, value, pause, "COMMIT")
				for _, cache := range caches {
					cache.mustHold(t, value)
				}
				value++
				pgtest.Exec(t, writer.Conn, `INSERT INTO events (value, pause) VALUES ($1, $2) RETURNING id`, value, pause)
				for _, cache := range caches {
					cache.mustHold(t, value)
				}
			}
			return here.readsAhead("in_time") >= 4 && here.readsAhead("too_early") >= 4
		})
		if text := writer.warned(); text != "" {
			t.Error(text)
		}
	})
}

func TestAReadThatWasTooEarlyIsMadeAgainWithNoPoll(t *testing.T) {
	t.Parallel()
	db := siteOn(t, registerDatabase(t), slowCommits).db
	here, there := serveFar(t, db), serveWaits(t, db)
	writer, subscribers := here.connect(t, ""), []*follower{here.follow(api.CursorNow), there.follow(api.CursorNow)}
	var rows int64
	rig.Eventually(t, "reads have been too early", func() bool {
		for _, pause := range []int{0, 0, 40} {
			rows++
			commitValue(t, writer, 0, pause, "COMMIT")
			for _, s := range subscribers {
				if got := s.next("wait=30s").IDs.String(); got != fmt.Sprint(rows) {
					t.Fatalf("got %q, want %d", got, rows)
				}
			}
		}
		return here.readsAhead("too_early") >= 3
	})
}

func TestAFeedGoesOnIfItsReadsMayNoLongerPark(t *testing.T) {
	t.Parallel()
	db := siteOn(t, registerDatabase(t), slowCommits).setup().db
	db.Exec(t, `CREATE ROLE `+db.Name+` LOGIN IN ROLE pg_read_all_data`)
	far := db.DSNAt(rig.NewDelay(t, db.Server.Addr(), 4*time.Millisecond).Addr())
	here := serveWaits(t, db, "--upstream", far+"&user="+db.Name)
	writer := here.connect(t, "")
	for _, sql := range []string{"SELECT", "REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC"} {
		db.Exec(t, sql)
		want := here.readsAhead("in_time") + 3
		rig.Eventually(t, "reads are in time", func() bool {
			commitValue(t, writer, 0, 0, "COMMIT")
			return here.readsAhead("in_time") >= want
		})
	}
	if log := here.Log(); strings.Contains(log, "plpgsql") {
		t.Errorf("the feed was refused:\n%s", log)
	}
}
