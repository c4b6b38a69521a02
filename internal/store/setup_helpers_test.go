package store_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

const (
	plainEvents       = `CREATE TABLE events (id bigserial PRIMARY KEY, item text);`
	partitionedEvents = `
		CREATE TABLE events (id bigserial PRIMARY KEY, item text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF events FOR VALUES FROM (1) TO (6);
		CREATE TABLE high PARTITION OF events FOR VALUES FROM (6) TO (100);`
	tenEvents = `INSERT INTO events (item) SELECT 'tea' FROM generate_series(1, 10);`
)

var eventsTarget = store.SetupTarget{Table: "public.events", ID: "id"}

// installation is a database whose table events has been set up.
type installation struct {
	*pgtest.DB
	t    *testing.T
	conn *pgx.Conn
}

func install(t *testing.T, schema string) installation {
	t.Helper()
	db := pgtest.Database(t)
	in := installation{DB: db, t: t, conn: db.Connect(t)}
	in.exec(schema)
	in.setUp()
	return in
}

func (in installation) exec(sql string) {
	in.t.Helper()
	pgtest.Exec(in.t, in.conn, sql)
}

func (in installation) setUp() {
	in.t.Helper()
	pgtest.Must(in.t, store.SetupScript(0, eventsTarget).Run(in.t.Context(), in.conn))
}

// wantRecords compares the prune records, each written as "table lo-hi" with
// " span" after one that is not exact.
func (in installation) wantRecords(want ...string) {
	in.t.Helper()
	got := pgtest.Column[string](in.t, in.conn, `
		SELECT format('%s %s-%s%s', feed, lo, hi, CASE WHEN NOT exact THEN ' span' END)
		FROM gapless.pruned ORDER BY hi, lo`)
	if !slices.Equal(got, want) {
		in.t.Fatalf("prune records: got %q, want %q", got, want)
	}
}

func (in installation) want(query, want string) {
	in.t.Helper()
	if got := pgtest.Value[string](in.t, in.conn, "SELECT ("+query+")::text"); got != want {
		in.t.Fatalf("%s: got %s, want %s", query, got, want)
	}
}

// connectAsNewRole logs in as a role that has only the grants, in which :role
// stands for it.
func (in installation) connectAsNewRole(grants string) *pgx.Conn {
	in.t.Helper()
	role := in.Name + "_app"
	in.exec("CREATE ROLE " + role + " LOGIN;" + strings.ReplaceAll(grants, ":role", role))
	return pgtest.Connect(in.t, in.DSN()+"&user="+role)
}

func wantSQLState(t *testing.T, conn *pgx.Conn, sql, code string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql)
	if refused, ok := errors.AsType[*pgconn.PgError](err); !ok || refused.Code != code {
		t.Errorf("%s: got %v, want SQLSTATE %s", sql, err, code)
	}
}
