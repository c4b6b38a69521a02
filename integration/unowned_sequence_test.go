package integration

import (
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// The table has no primary key, and another column that setup could take for the id.
func TestUnownedSequenceWithSetup(t *testing.T) {
	t.Parallel()
	for name, partitions := range map[string]string{"plain": ";", "partitioned": byItem} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, `CREATE SEQUENCE loose; CREATE TABLE events (other serial, id bigint, item text)`+partitions+`SELECT setval('events_other_seq', 500)`)
			config := saveAs(t, "config.yaml", "feeds: [{table: events, sequence: loose}]")
			run := func(args string, phrases ...string) {
				t.Helper()
				administer(t, s.db.DSN(), append(strings.Fields(args), "--config", config), 0, phrases...)
			}
			run("setup")
			run("check", "column id, sequence public.loose", "pruning is recorded exactly")
			s.serve("--config", config)

			f, slow := s.follow(api.CursorOldest), s.db.Connect(t)
			pgtest.Exec(t, slow, "BEGIN;"+insertByNextval)
			s.exec(insertByNextval)
			f.expect("2")
			behind := f.copyOn(s)
			pgtest.Exec(t, slow, "COMMIT")
			f.expect("1")
			run("prune events --through 1", "deleted 1 row")
			wantAnswer(t, s.db, `SELECT array_agg((lo, hi, exact)) FROM gapless.pruned`, `{"(1,1,t)"}`)
			f.expect("")
			s.restart()
			behind.expectReload(api.ReasonPruned)

			// Where the triggers cannot tell which ids went, everyone reloads.
			for i, removal := range []string{
				`BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE events; COMMIT`,
				insertByNextval + `; ALTER TABLE events RENAME id TO n; DELETE FROM events; ALTER TABLE events RENAME n TO id`,
			} {
				f = s.follow(api.CursorNow)
				s.exec(removal)
				if got := s.events(f.cursor); got.status != api.CodeSnapshotRequired.Status() {
					t.Fatalf("removal %d: got %d %s", i, got.status, got.body)
				}
			}
			wantAnswer(t, s.db, `SELECT count(*) FROM gapless.pruned`, "1")
		})
	}
}
