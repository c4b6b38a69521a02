//go:build slow || integration

package integration

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// In these tests, a partition leaves with an event while a lower id stays in another.

// monthly has ids 1 and 2 in January's partition, and 3 in February's, where new rows go.
const monthly = `CREATE TABLE events (id bigserial, item text DEFAULT 'feb', PRIMARY KEY (id, item)) PARTITION BY LIST (item);
	CREATE TABLE jan PARTITION OF events FOR VALUES IN ('jan'); CREATE TABLE feb PARTITION OF events DEFAULT;
	CREATE TABLE mar PARTITION OF events FOR VALUES IN ('mar');
	INSERT INTO events (item) VALUES ('jan'), ('jan'), ('feb')`

func TestPartitionLeavesWithAnUnreadRow(t *testing.T) {
	for name, c := range map[string]struct {
		leave string
		down  bool
	}{
		"dropped":               {leave: `DROP TABLE jan`},
		"detached":              {leave: `ALTER TABLE events DETACH PARTITION jan`},
		"dropped, sidecar down": {leave: `DROP TABLE jan`, down: true},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
				s := prepare(newSite(t, monthly)).serve()
				f := s.follow(api.CursorNow)
				if c.down {
					s.Kill()
				}
				s.exec(`INSERT INTO events (item) VALUES ('jan'), ('feb'); ` + c.leave)
				if c.down {
					s.restart()
				}
				f.expectReload(api.ReasonPruned)
			})
		})
	}
}

func TestRowCommitsIntoAPartitionThatIsBeingDetached(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, monthly+`; ALTER TABLE events DETACH PARTITION feb; ALTER TABLE events ATTACH PARTITION feb FOR VALUES IN ('feb')`)).serve()
		f, writer, admin := s.follow(api.CursorNow), s.db.Connect(t), s.db.Connect(t)
		pgtest.Exec(t, writer, `BEGIN; INSERT INTO events (item) VALUES ('jan')`)
		s.exec(`INSERT INTO events DEFAULT VALUES`)
		f.expect("5")

		detached := make(chan error, 1)
		go func() {
			_, err := admin.Exec(t.Context(), `ALTER TABLE events DETACH PARTITION jan CONCURRENTLY`)
			detached <- err
		}()
		observer := s.db.Connect(t)
		rig.Eventually(t, "the partition is hidden", func() bool {
			return pgtest.Value[bool](t, observer, `SELECT bool_or(inhdetachpending) FROM pg_inherits`)
		})
		f.expectReload(api.ReasonPruned)
		reloaded := s.follow(api.CursorNow)

		pgtest.Exec(t, writer, `COMMIT`)
		pgtest.Must(t, <-detached)
		s.awaitOpen(5, "")
		reloaded.expectReload(api.ReasonPruned)
	})
}

func TestNoReloadWhenAPartitionLeavesWithRowsThatWereRead(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, monthly)).serve()
		f := s.follow(api.CursorNow)
		s.exec(`INSERT INTO events (item) VALUES ('jan'), ('mar')`)
		f.expect("4-5")
		s.exec(`DROP TABLE jan; INSERT INTO events DEFAULT VALUES`)
		f.expect("6")
		s.exec(`DROP TABLE mar; INSERT INTO events DEFAULT VALUES`)
		f.expect("7")
	})
}
