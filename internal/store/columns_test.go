package store_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// Reading a default locks its table. For a table of many columns, the planner
// would rather read every default in the database once than look up each column's.
func TestInspectionWaitsForNoOtherTable(t *testing.T) {
	t.Parallel()
	db := pgtest.Database(t)
	var columns strings.Builder
	for i := range 300 {
		fmt.Fprintf(&columns, ", c%d int", i)
	}
	db.Exec(t, "CREATE TABLE events (id bigserial PRIMARY KEY"+columns.String()+"); CREATE TABLE other (id bigserial); ANALYZE")
	pgtest.Exec(t, db.Connect(t), "BEGIN; LOCK other")

	conn := pgtest.Connect(t, db.DSN()+"&lock_timeout=1s")
	_, err := store.Inspect(t.Context(), conn, store.Source{Table: "events"})
	pgtest.Must(t, err)
}
