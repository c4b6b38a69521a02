package conformance_test

import (
	"strconv"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	suite "github.com/gapless-feed/gapless/sdk/conformance"
)

func TestLateCommit(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		// A double cannot tell these ids from their neighbours.
		s.exec(`CREATE TABLE events (id bigint GENERATED ALWAYS AS IDENTITY (START 9007199254740993) PRIMARY KEY)`)
		url := s.serve("--feed", "events").URL()
		mirror, subscription := s.open(mirrorOf(url, "")), s.open(suite.Request{Do: suite.Subscribe, URL: url, Feed: "events"})
		subscription.do(suite.Sync)

		slow := s.db.Connect(t)
		pgtest.Exec(t, slow, `BEGIN; INSERT INTO events DEFAULT VALUES; UPDATE users SET name = 'slow' WHERE id = 1`)
		s.exec(`INSERT INTO events DEFAULT VALUES; UPDATE users SET name = 'quick' WHERE id = 2`)
		mirror.awaitEqual()
		subscription.expectEvents("9007199254740994")

		pgtest.Exec(t, slow, `COMMIT`)
		mirror.awaitEqual()
		subscription.expectEvents("9007199254740994", "9007199254740993")
		s.exec(`INSERT INTO events DEFAULT VALUES`)
		subscription.expectEvents("9007199254740994", "9007199254740993", "9007199254740995")
	})
}

// largeTransaction makes three changes more than a batch can hold.
var largeTransaction = `DELETE FROM users WHERE id = 1;
	INSERT INTO users SELECT n, 1, 'many', n FROM generate_series(3, 3 + ` + strconv.Itoa(api.MaxLimit) + `) n;
	UPDATE teams SET name = 'the last row'`

func TestTransactionLargerThanABatch(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		relay := newRelay(t, s.serve())
		mirror, before := s.open(mirrorOf(relay.URL, "")), s.tables()
		mirror.do(suite.Changes)

		lastBatch := relay.hold("the last row")
		s.exec(largeTransaction)
		lastBatch.awaitReached()
		expect(t, "a view between two batches of one transaction", before, mirror.do(suite.Read).Tables)
		expect(t, "the index meanwhile", nil, mirror.must(suite.Request{Do: suite.Find, Table: "users", Name: "many"}).Rows)
		expect(t, "the callbacks meanwhile", nil, mirror.do(suite.Changes).Changes)

		lastBatch.open()
		mirror.expectSynced()
		expect(t, "the number of callbacks", api.MaxLimit+3, len(mirror.do(suite.Changes).Changes))
	})
}

func TestReload(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		sidecar := s.serve()
		relay := newRelay(t, sidecar)
		mirror := s.open(mirrorOf(relay.URL, ""))
		subscription := s.open(suite.Request{Do: suite.Subscribe, URL: sidecar.URL(), Feed: changes})
		subscription.do(suite.Sync)
		mirror.do(suite.Changes)

		// No event tells of these changes.
		snapshot := relay.hold(`"cat"`)
		s.exec(`ALTER TABLE users DISABLE TRIGGER USER;
			DELETE FROM users WHERE id = 2; INSERT INTO users VALUES (3, 1, 'cat', 5);
			ALTER TABLE users ENABLE TRIGGER USER`)
		rig.Administer(t, s.db.DSN(), "track", "users", "teams")
		snapshot.awaitReached()
		mirror.expectFailure(read, suite.Stale)

		snapshot.open()
		mirror.expectSynced()
		expect(t, "the callbacks of a reload", []suite.Change{
			{Table: "users", Old: &suite.Row{ID: "2", Name: "bob", Balance: "20"}},
			{Table: "users", New: &suite.Row{ID: "3", Name: "cat", Balance: "5"}},
		}, mirror.do(suite.Changes).Changes)
		expect(t, "the index after a reload", nil, mirror.must(suite.Request{Do: suite.Find, Table: "users", Name: "bob"}).Rows)
		s.exec(`UPDATE teams SET balance = 0`)
		mirror.awaitEqual()

		// With no way to load, a subscription must say so, and not start afresh.
		subscription.expectFailure(suite.Request{Do: suite.Sync}, suite.Failure(api.CodeSnapshotRequired))
	})
}
