package store_test

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

func TestOnlyAnInsteadRuleOnInsertCounts(t *testing.T) {
	t.Parallel()
	conn := pgtest.Database(t).Connect(t)
	pgtest.Exec(t, conn, "CREATE TABLE events (id bigserial PRIMARY KEY)")
	for rule, want := range map[string]bool{
		"ON DELETE TO events DO INSTEAD NOTHING": false,
		"ON INSERT TO events DO ALSO NOTIFY x":   false,
		"ON INSERT TO events DO INSTEAD NOTHING": true,
	} {
		pgtest.Exec(t, conn, "CREATE OR REPLACE RULE r AS "+rule)
		table, err := store.Inspect(t.Context(), conn, store.Source{Table: "events", ID: "id"})
		pgtest.Must(t, err)
		if table.HasRules != want {
			t.Errorf("%s: HasRules is %v", rule, table.HasRules)
		}
	}
}
