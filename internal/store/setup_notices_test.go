package store_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// hearNotices returns a function that runs SQL and returns the notices it raised.
func (in installation) hearNotices() func(sql string) []string {
	in.t.Helper()
	config, err := pgx.ParseConfig(in.DSN())
	pgtest.Must(in.t, err)
	var heard []string
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		heard = append(heard, n.Severity+" "+n.Code+" "+n.Message)
	}
	conn, err := pgx.ConnectConfig(in.t.Context(), config)
	pgtest.Must(in.t, err)
	in.t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return func(sql string) []string {
		in.t.Helper()
		heard = nil
		pgtest.Exec(in.t, conn, sql)
		return heard
	}
}

func TestSetupNoticesNameInsertedIDs(t *testing.T) {
	t.Parallel()
	in := install(t, partitionedEvents+`
		CREATE TABLE rest PARTITION OF events DEFAULT;
		CREATE TABLE orders (id serial, event bigint);
		CREATE FUNCTION emit() RETURNS bigint LANGUAGE sql AS 'INSERT INTO events DEFAULT VALUES RETURNING id'`)
	run := in.hearNotices()
	steps := []struct{ sql, table, ids string }{
		{`INSERT INTO events DEFAULT VALUES`, "", ""},
		{`SET gapless.notices = on; SET client_min_messages = error`, "", ""},
		{`INSERT INTO events DEFAULT VALUES`, "events", "2"},
		{`INSERT INTO low DEFAULT VALUES`, "low", "3"},
		{tenEvents, "events", "4-13"},
		{`INSERT INTO events SELECT 1 WHERE false`, "", ""},
		{`INSERT INTO events VALUES (-4), (-3), (-1), (0), (50)`, "events", "-4--3,-1-0,50"},
		{`COPY events (item) FROM PROGRAM 'seq 3'`, "events", "14-16"},
		{`INSERT INTO events DEFAULT VALUES RETURNING item`, "events", "17"},
		{`INSERT INTO orders (event) VALUES (emit()) RETURNING id`, "events", "18"},
		{`WITH e AS (INSERT INTO events DEFAULT VALUES RETURNING id) SELECT 1`, "events", "19"},
		{`INSERT INTO events DEFAULT VALUES; INSERT INTO orders DEFAULT VALUES RETURNING id`, "events", "20"},
		{`INSERT INTO events SELECT generate_series(1000, 9000, 2)`, "events", "1000-9000"},
		{`ALTER TABLE events RENAME id TO n;` + tenEvents + `INSERT INTO events DEFAULT VALUES`, "", ""},
	}
	for _, step := range steps {
		var want []string
		if step.table != "" {
			oid := pgtest.Value[uint32](t, in.conn, `SELECT $1::text::regclass::oid`, step.table)
			want = []string{fmt.Sprintf("INFO GL001 gapless 1 %d %s", oid, step.ids)}
		}
		if got := run(step.sql); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", step.sql, got, want)
		}
	}
}

func TestSetupRaisesNoNoticeForAReturnedID(t *testing.T) {
	t.Parallel()
	run := install(t, plainEvents).hearNotices()
	run(`SET gapless.notices = on`)
	for _, sql := range []string{
		`INSERT INTO events (item) VALUES ('tea') RETURNING id;`,
		"insert into public.events(item) values ('tea')\nreturning *",
		`INSERT INTO "events" ("item") VALUES ('tea') RETURNING "events"."id"`,
	} {
		// A statement that the machine delays raises the notice after all.
		var heard []string
		for range 100 {
			if heard = run(sql); heard == nil {
				break
			}
		}
		if heard != nil {
			t.Errorf("%s: raised %s", sql, strings.Join(heard, "; "))
		}
	}
}
