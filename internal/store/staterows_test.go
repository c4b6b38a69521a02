package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// wantRowsAsPostgreSQLWrites streams the table things as a tracked one, with its column item in the key.
func wantRowsAsPostgreSQLWrites(t *testing.T, schema string, want author) {
	t.Helper()
	db := databaseWith(t, "", `SET TimeZone = 'UTC'; CREATE TABLE events (id bigserial PRIMARY KEY);`+schema)
	s := openSource(t, db.DSN(), store.Source{})
	tables, err := store.FindStateTables(t.Context(), s.conn, []string{"things"})
	pgtest.Must(t, err)
	var got []string
	s.reading(func(r *store.Reading) {
		pgtest.Must(t, r.Stream(t.Context(), tables[0].WithKey("item", "id"), time.Minute, func(row store.StateRow) error {
			got = append(got, fmt.Sprintf("%s %s", row.Key, row.JSON))
			return nil
		}))
	}, tables...)

	wrote := bySidecar
	if pgtest.Value[bool](t, s.conn, `SELECT EXISTS (SELECT FROM pg_prepared_statements WHERE statement LIKE '%, NULL::bytea' || ' FROM%')`) {
		wrote = byServer
	}
	if wrote != want {
		t.Errorf("%s wrote the JSON, want %s", wrote, want)
	}
	usual := pgtest.Column[string](t, s.conn, `SELECT json_build_array(item, id) || ' ' || to_json(t.*) FROM things t`)
	if diff := cmp.Diff(usual, got); diff != "" || len(got) == 0 {
		t.Errorf("the rows differ (-PostgreSQL +got):\n%.2000s", diff)
	}
}

func TestASnapshotWritesEachTypeAsPostgreSQLDoes(t *testing.T) {
	t.Parallel()
	// One table for all, since a column of each type is also a test of their order.
	schema := `CREATE TABLE things AS SELECT n AS id, n AS gone, ARRAY[n, NULL] AS item`
	for i, c := range typeCases {
		schema += fmt.Sprintf(`, coalesce((string_to_array($$%[3]s$$, ','))[n]::%[2]s, CASE WHEN n > 20 THEN (%[4]s)::%[2]s END) AS "é""%[1]d"`,
			len(typeCases)-i, c.columnType, c.edges, c.random)
	}
	wantRowsAsPostgreSQLWrites(t, schema+` FROM generate_series(1, 1000) n; ALTER TABLE things DROP gone`, bySidecar)
}

func TestASnapshotSendsEachRowOnceWhoeverWritesIt(t *testing.T) {
	t.Parallel()
	const things = `CREATE TABLE things AS SELECT n AS id, 'tea' AS item, now() AS at, 1.50 AS price FROM generate_series(1, 300) n;`
	for name, c := range map[string]struct {
		change string
		want   author
	}{
		"a large row": {`item = repeat('x', 50000)`, bySidecar},
		"a year BC":   {`at = '0001-12-31 BC'`, byServer},
		"NaN":         {`price = 'NaN'`, byServer},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantRowsAsPostgreSQLWrites(t, things+`UPDATE things SET `+c.change+` WHERE id = 30; UPDATE things SET item = NULL WHERE id > 200`, c.want)
		})
	}
}
