package integration

import (
	"fmt"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// In these tests, a subscription from oldest begins while a DELETE is under way, and no setup records it.

// beginsWith subscribes from oldest, and wants these ids in the first batch.
func (s *site) beginsWith(want string, limit int) *follower {
	s.t.Helper()
	f := s.follow(api.CursorOldest, fmt.Sprint("limit=", limit))
	if batch := f.next(); batch.IDs.String() != want {
		s.t.Fatalf("the first batch has %s, want %s", batch.IDs, want)
	}
	return f
}

// The prune cannot see the late row, which commits after its snapshot, and before the subscription begins.
func TestRowThatCommitsDuringAPruneIsNoEvidenceToANewSubscriber(t *testing.T) {
	t.Parallel()
	const deleteRows = `DELETE FROM events WHERE id <= 10;`
	for level, prune := range map[string]struct{ begin, end string }{
		"read committed":  {`BEGIN;` + deleteRows, `COMMIT`},
		"repeatable read": {`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`, deleteRows + `COMMIT`},
	} {
		for _, late := range []int{1, 4} {
			for _, startsMeanwhile := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s, row %d, sidecar starts meanwhile %v", level, late, startsMeanwhile), func(t *testing.T) {
					watchedOrNot(t, func(t *testing.T, between func(*site)) {
						s := newSite(t, eventsTable).serve()
						s.insert(late - 1)
						commitLate, pruner := s.holder(), s.db.Connect(t)
						s.insert(12 - late)
						s.look()
						pgtest.Exec(t, pruner, prune.begin)
						if commitLate("COMMIT"); startsMeanwhile {
							s.restart()
						}
						s.look()
						s.status() // lists the locks
						f := s.beginsWith("1-5", 5)
						pgtest.Exec(t, pruner, prune.end)
						between(s)
						f.expectOrReload("6-12")
					})
				})
			}
		}
	}
}

func TestNewSubscriberPassesTheGapAboveARowThatAPruneLeft(t *testing.T) {
	watchedOrNot(t, func(t *testing.T, between func(*site)) {
		// The rows come in one read, so they leave memory together. Otherwise 5 to 10 might be served from there.
		s := newSite(t, eventsTable).serve("--poll", "1h")
		s.insert(3)
		commit4, pruner := s.holder(), s.db.Connect(t)
		s.insert(8)
		pgtest.Exec(t, pruner, `BEGIN; DELETE FROM events WHERE id <= 10`)
		commit4("COMMIT")
		s.look()
		pgtest.Exec(t, pruner, `COMMIT`)
		between(s)
		s.beginsWith("4", 1).expect("11-12")
	})
}

func TestPruneThatHasYetToDeleteARowIsWatchedToo(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	commit1, gate, pruner := s.holder(), s.db.Connect(t), s.db.Connect(t)
	s.insert(11)
	pgtest.Exec(t, gate, `SELECT pg_advisory_lock(1)`)
	pruned := make(chan error, 1)
	go func() {
		_, err := pruner.Exec(t.Context(), `DELETE FROM events WHERE id <= (SELECT 10 FROM pg_advisory_xact_lock(1))`)
		pruned <- err
	}()
	rig.Eventually(t, "the DELETE waits, with no xid", func() bool {
		return pgtest.Value[bool](t, gate, `SELECT wait_event IS NOT DISTINCT FROM 'advisory' AND backend_xid IS NULL FROM pg_stat_activity WHERE pid = $1`, pruner.PgConn().PID())
	})
	commit1("COMMIT")
	s.restart()
	f := s.beginsWith("1-5", 5)
	pgtest.Exec(t, gate, `SELECT pg_advisory_unlock(1)`)
	pgtest.Must(t, <-pruned)
	f.expectOrReload("6-12")
}

const oddRows = `INSERT INTO events (id) SELECT generate_series(1, 9, 2); SELECT setval('events_id_seq', 9)`

// The server is its own, since an open transaction in any database would be older than the rows.
func TestEndOfALongQueryReloadsNoSubscriberOfOlderRows(t *testing.T) {
	t.Parallel()
	s := siteOn(t, pgtest.NewServer(t, pgtest.Options{}).Database(t), eventsTable)
	s.exec(oddRows)
	query := s.db.Connect(t)
	pgtest.Exec(t, query, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	f := s.serve().beginsWith("1", 1)
	pgtest.Exec(t, query, `COMMIT`)
	f.expect("3,5,7,9")
}

// The sidecar starts beside each of these transactions, on a table whose gaps it has not seen arise.
func TestOpenWriterDoesNotKeepASubscriberFromPassingOldGaps(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sql      string
		endsSoon bool
		want     string
	}{
		"an update":              {sql: `UPDATE events SET item = 'x' WHERE id = 3`, want: "3,5,7,9"},
		"a DELETE of some rows":  {sql: `DELETE FROM events WHERE id <= 5`, want: "3,5,7,9"},
		"a DELETE of no row":     {sql: `DELETE FROM events WHERE id < 0`, endsSoon: true, want: "3,5,7,9"},
		"a writer with no xid":   {sql: `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; DELETE FROM events WHERE id < 0`, want: "3,5,7,9"},
		"an insert":              {sql: `INSERT INTO events DEFAULT VALUES`, want: "3,5,7,9"},
		"an insert that commits": {sql: `INSERT INTO events DEFAULT VALUES`, endsSoon: true, want: "3,5,7,9-10"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, eventsTable)
			s.exec(oddRows)
			writer := s.db.Connect(t)
			pgtest.Exec(t, writer, "BEGIN; "+c.sql)
			f := s.serve().beginsWith("1", 1)
			if c.endsSoon {
				pgtest.Exec(t, writer, "COMMIT")
				s.look()
			}
			f.expect(c.want)
		})
	}
}
