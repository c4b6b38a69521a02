package store_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

// author is who wrote a page's JSON.
type author string

const (
	bySidecar author = "the sidecar"
	byServer  author = "PostgreSQL"
)

// wantSamePage compares a Backlog's page with a Reading's. Its connection must be new,
// since the statements that it has prepared show who wrote the JSON.
func (s source) wantSamePage(ids idset.Set, limit int, want author) {
	s.t.Helper()
	s.reading(func(r *store.Reading) {
		got, err := store.NewBacklog(r).Events(s.t.Context(), ids, limit)
		pgtest.Must(s.t, err)
		wrote := bySidecar
		if pgtest.Value[bool](s.t, s.conn, `SELECT EXISTS (SELECT FROM pg_prepared_statements WHERE statement LIKE '%to\_jsonb(t.*)%')`) {
			wrote = byServer
		}
		if wrote != want {
			s.t.Errorf("%s wrote the JSON, want %s", wrote, want)
		}
		usual, err := r.Events(s.t.Context(), ids, limit)
		pgtest.Must(s.t, err)
		if len(got.Events) != len(usual.Events) || got.Cut != usual.Cut || len(got.Events) == 0 {
			s.t.Fatalf("got %d rows, cut %t; want %d, cut %t", len(got.Events), got.Cut, len(usual.Events), usual.Cut)
		}
		for i, e := range got.Events {
			if !reflect.DeepEqual(e, usual.Events[i]) {
				s.t.Fatalf("row %d differs:\n got %.500s\nwant %.500s", e.ID, e.Row, usual.Events[i].Row)
			}
		}
	})
}

const (
	anyTime = `'0001-01-01'::timestamp + random() * 3652058 * interval '1 day'`
	times   = `infinity,-infinity,0001-01-01,9999-12-31 23:59:59.999999,1999-12-31 23:59:59.999999,2000-01-01,1582-10-10 00:00:00.1,2024-02-29 01:02:03.00045`
)

// typeCases have values at the edges of a type, and an expression for others, of the number n.
var typeCases = []struct{ columnType, edges, random string }{
	{"boolean", "t,f", "random() < 0.5"},
	{"smallint", "0,-1,-32768,32767,128,255", "(random() - 0.5) * 65000"},
	{"integer", "0,-1,-2147483648,2147483647", "(random() - 0.5) * 4e9"},
	{"bigint", "0,-1,-9223372036854775808,9223372036854775807", "(random() - 0.5) * 1e19"},
	{"numeric", "0,0.00,-0.0,1e4,1e8,10000.0001,0.00001,-0.5,1e-300,1e300,9999.99990", "round((random() - 0.5)::numeric * 10::numeric ^ (n % 41 - 20), n % 23)"},
	{"numeric(9,2)", "0,1,-0.01", "random() * 1e6"},
	{"text", ",\",\\,</b>&,\u2028é😀\x7f", "chr(n) || 'a' || chr(n % 40 + 1) || chr(n * 50)"},
	{"varchar(9)", ", a ", "chr(n)"},
	{"char(3)", ",a", "chr(n)"},
	{"uuid", "00000000-0000-0000-0000-000000000000", "gen_random_uuid()"},
	{"jsonb", `null,1.50,1e30,"a\n",[],{},[[{}]]`, `jsonb_build_object('bb', chr(n), 'c', ARRAY[random(), n], chr(n), '{"x": null}'::jsonb)`},
	{"date", times, anyTime},
	{"timestamp", times, anyTime},
	{"timestamptz", times, anyTime},
	{"timestamptz(2)", "2000-01-01 12:00+05:30", anyTime},
	{"float8", "0,-0,1e20,1e-300,NaN,-Infinity", "random() * 10 ^ (n % 41 - 20)"},
	{"json", `null,1.50,{ "a" :1e2},"\u00e9"`, `json_build_object('b', n, 'a', chr(n), 'b', random())`},
	{"bytea", `,\x00ff`, "sha256(n::text::bytea)"},
	{"interval", "0,-1 mon 2 days", "random() * interval '1 year'"},
	{"text[]", "{},{NULL}", "ARRAY[[chr(n), NULL], ['a', '']]"},
	{"information_schema.cardinal_number", "0", "n"},
}

func TestABacklogWritesEachTypeAsPostgreSQLDoes(t *testing.T) {
	t.Parallel()
	for _, c := range typeCases {
		t.Run(c.columnType, func(t *testing.T) {
			t.Parallel()
			db := databaseWith(t, "", fmt.Sprintf(`SET TimeZone = 'UTC'; CREATE TABLE events (id bigserial PRIMARY KEY, item %[1]s);
				INSERT INTO events (item) SELECT unnest(string_to_array($$%[2]s$$, ',') || NULL::text)::%[1]s;
				INSERT INTO events (item) SELECT %[3]s FROM generate_series(1, 1000) n`, c.columnType, c.edges, c.random))
			openSource(t, db.DSN(), store.Source{}).wantSamePage(everyID, 2000, bySidecar)
		})
	}
}

func TestABacklogGivesTheSamePagesOfAnyTable(t *testing.T) {
	t.Parallel()
	const (
		usual = `CREATE TABLE events (id bigserial PRIMARY KEY, a int DEFAULT 1, b int DEFAULT 1, item text DEFAULT 'tea', at timestamptz, price numeric);`
		fill  = `INSERT INTO events SELECT FROM generate_series(1, 300);`
	)
	for name, c := range map[string]struct {
		encoding, schema string
		// later runs once the table has been inspected.
		later    string
		settings store.Source
		want     author
	}{
		"odd names": {want: bySidecar, schema: `CREATE TABLE events (id serial PRIMARY KEY, t int, "é" int, zz int, "Z" int, "a""\b'%s" int,
			gone int, twice int GENERATED ALWAYS AS (2 * id) STORED); ALTER TABLE events DROP gone;` + fill + `ALTER TABLE events ADD late int DEFAULT 7`},
		"a key, a scope and a fingerprint": {want: bySidecar, schema: usual + fill, settings: store.Source{Key: "a", Scope: "item", Fingerprint: []string{"b"}}},
		"a partition with its columns in another order": {want: bySidecar, schema: `
			CREATE TABLE events (id bigserial PRIMARY KEY, a int DEFAULT 1, b text DEFAULT 'b') PARTITION BY RANGE (id);
			CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (50); CREATE TABLE high (b text, id bigint NOT NULL, a int);
			ALTER TABLE events ATTACH PARTITION high FOR VALUES FROM (50) TO (1000);` + fill},
		"types of the user's": {want: bySidecar, schema: usual + `CREATE TYPE pair AS (z int, a timestamptz); CREATE TYPE mood AS ENUM ('ok');
			CREATE FUNCTION shown(mood) RETURNS json LANGUAGE sql AS $$SELECT '{"b": 1, "a": 2}'::json$$; CREATE CAST (mood AS json) WITH FUNCTION shown(mood);
			ALTER TABLE events ADD p pair DEFAULT (1, now()), ADD empty pair DEFAULT (NULL, NULL), ADD m mood DEFAULT 'ok', ADD acl aclitem;` + fill},
		"another encoding": {want: byServer, encoding: "LATIN1", schema: usual + `ALTER TABLE events ADD U&"\00e9" int;` + fill},
		"a year BC":        {want: byServer, schema: usual + fill + `UPDATE events SET at = '0001-12-31 BC' WHERE id = 30`},
		"a far year":       {want: byServer, schema: usual + fill + `UPDATE events SET at = '294276-01-01' WHERE id = 30`},
		"NaN":              {want: byServer, schema: usual + fill + `UPDATE events SET price = 'NaN' WHERE id = 30`},
		"a large row":      {want: byServer, schema: usual + fill + `UPDATE events SET item = repeat('x', 50000) WHERE id = 30`},
		"a faulty key": {want: byServer, encoding: "SQL_ASCII", settings: store.Source{Key: "item"},
			schema: usual + fill + `UPDATE events SET item = E'\xff' WHERE id = 30`},
		"a new column":   {want: byServer, schema: usual + fill, later: `ALTER TABLE events ADD acl aclitem`},
		"a lost column":  {want: byServer, schema: usual + fill, later: `ALTER TABLE events DROP a`},
		"a new name":     {want: byServer, schema: usual + fill, later: `ALTER TABLE events RENAME a TO c`},
		"a changed type": {want: byServer, schema: usual + fill, later: `ALTER TABLE events ALTER a TYPE float4`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := databaseWith(t, c.encoding, c.schema)
			s := openSource(t, db.DSN(), c.settings)
			if c.later != "" {
				db.Exec(t, c.later)
			}
			s.wantSamePage(idset.Of(2, 3).Union(idset.Above(10)).Minus(idset.Of(20)), 200, c.want)
		})
	}
}

func TestInspectionsAgreeOnReadsUntilAColumnChanges(t *testing.T) {
	t.Parallel()
	db := databaseWith(t, "", `CREATE TABLE events (id bigserial PRIMARY KEY, a int)`)
	inspect := func() *store.Table { return openSource(t, db.DSN(), store.Source{}).table }
	first := inspect()
	if !first.SameReads(inspect()) {
		t.Error("they differ with no change")
	}
	if db.Exec(t, "ALTER TABLE events DROP a"); first.SameReads(inspect()) {
		t.Error("they agree after a change")
	}
}

func TestABacklogReusesOnlyAnswersThatCoverTheQuestion(t *testing.T) {
	t.Parallel()
	in := install(t, `CREATE TABLE events (id bigserial PRIMARY KEY); INSERT INTO events SELECT FROM generate_series(1, 20)`)
	in.exec("DELETE FROM events WHERE id <= 10")
	s := openSource(t, in.DSN(), store.Source{})
	s.reading(func(r *store.Reading) {
		backlog := store.NewBacklog(r)
		for _, c := range []struct {
			above int64
			since cursor.Snapshot
			want  string
		}{{5, "", "6-10"}, {7, "", "8-10"}, {2, "", "3-10"}, {2, r.Header().Snapshot, ""}} {
			if got, err := backlog.Pruned(t.Context(), idset.Above(c.above), c.since); err != nil || got.All().String() != c.want {
				t.Errorf("pruned, for %+v: got %s, %v", c, got.All(), err)
			}
		}
		for _, c := range []struct {
			above, limit int64
			want         string
		}{{0, 1, "11"}, {0, 1, "11"}, {0, 2, "11-12"}, {15, 2, "16-17"}} {
			if got, err := backlog.Present(t.Context(), idset.Above(c.above), c.limit); err != nil || got.String() != c.want {
				t.Errorf("present, for %+v: got %s, %v", c, got, err)
			}
		}
	})
}
