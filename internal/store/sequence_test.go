package store_test

import (
	"errors"
	"testing"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// A refusal must be a breach if a row can have committed at a settled id meanwhile,
// since the fix does not bring that row to anyone.
func TestRefusalSaysWhetherRowsMayBeLost(t *testing.T) {
	t.Parallel()
	conn := pgtest.Database(t).Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE events (id bigserial PRIMARY KEY)")
	for change, want := range map[string]bool{
		"ALTER SEQUENCE events_id_seq CACHE 20":                                               true,
		"ALTER SEQUENCE events_id_seq CYCLE":                                                  true,
		"ALTER SEQUENCE events_id_seq INCREMENT -1":                                           true,
		"ALTER SEQUENCE events_id_seq INCREMENT 50; ALTER TABLE events ALTER id DROP DEFAULT": true,
		"ALTER TABLE events ALTER id SET DEFAULT -nextval('events_id_seq')":                   true,
		"CREATE TABLE child (id bigserial) INHERITS (events)":                                 true,
		"ALTER TABLE events SET UNLOGGED":                                                     false,
	} {
		pgtest.Exec(t, conn, "BEGIN; "+change)
		_, err := store.Inspect(t.Context(), conn, store.Source{Table: "events"})
		if refusal, ok := errors.AsType[*store.RefusalError](err); !ok || refusal.Breach != want {
			t.Errorf("%s: got %#v, want a refusal whose Breach is %t", change, err, want)
		}
		pgtest.Exec(t, conn, "ROLLBACK")
	}
}
