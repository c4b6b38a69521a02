package sqlscan

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

// verdictOn judges the first table in the text that has one of the tests' names.
func verdictOn(text string) (verdict string, q *Query, r Reading) {
	ids := map[string]string{
		"events": "id", "Events": "Id", "kine": "id", "registered_entries_events": "id", "solid_cable_messages": "id",
		"domain_event_entry": "global_index", "domainevententry": "globalindex",
	}
	mentions := Mentions([]byte(text), Options{}, func(name []byte) bool { return ids[string(name)] != "" }, nil)
	q = ReadQuery([]byte(text), Options{})
	for _, m := range mentions {
		if r = q.Reads(m.Table, name(ids[m.Name])); r.Shape != NoPoll {
			break
		}
	}
	switch {
	case r.Shape == Unguardable:
		verdict = string(r.Problem)
	case r.Shape == Poll && r.Ascending:
		verdict = "ascending"
	case r.Shape == Poll:
		verdict = "unordered"
	case r.Shape == Opaque:
		verdict = "opaque"
	}
	if r.LimitParameter != 0 {
		verdict += " if 1"
	}
	return cmp.Or(verdict, "none"), q, r
}

var polls = map[string][]string{
	"ascending": {
		"SELECT * FROM events WHERE id > 5 ORDER BY id", "select id,item from public.events where id>=$1 order by id asc limit 100;",
		"SELECT * FROM events ORDER BY id", "SELECT id FROM events ORDER BY id LIMIT 10", "(SELECT id FROM ONLY events e WHERE 5 < e.id ORDER BY (e.id))",
		`SELECT "e"."Id" FROM "Events" AS "e" WHERE "e"."Id" > '5'::bigint ORDER BY "e"."Id" NULLS FIRST, item`,
		"SELECT id n FROM events WHERE id::int8>-1 AND (item = 'a' OR item IS NOT DISTINCT FROM 'b') ORDER BY n FETCH FIRST 5 ROWS ONLY",
		"SELECT item, id FROM events WHERE CAST(id AS bigint) > CAST($1 AS bigint) ORDER BY 2 OFFSET 0 ROWS FETCH NEXT $2 ROWS ONLY",
		"SELECT * FROM shop.public.events WHERE id BETWEEN 1 AND 9 AND item <> '' ORDER BY public.events.id FOR UPDATE",
		"SELECT * FROM events WHERE id > (SELECT last FROM cursors WHERE name = 'a') ORDER BY id -- FROM x, y",
		"SELECT id, CASE WHEN a > 1 AND b THEN 1 END AS end, e.from, extract(year FROM at) FROM events e WHERE id > 1 ORDER BY id",
		`SELECT * FROM events WHERE NOT ("events"."id" <= 5) ORDER BY id USING <`, "SELECT * FROM events * WHERE NOT (id < 5 OR item = 'z') ORDER BY id",
		"SELECT * FROM events WHERE id OPERATOR(pg_catalog.>) 0 ORDER BY id", "SELECT * FROM events WHERE 1=1 AND (true) ORDER BY id LIMIT 5", "TABLE events ORDER BY id",
		"PREPARE p (bigint) AS SELECT * FROM events WHERE id > $1 ORDER BY id",
		// SPIRE, through GORM
		`SELECT * FROM "registered_entries_events"  WHERE (id > $1) ORDER BY id asc`, `SELECT * FROM "registered_entries_events"   ORDER BY id asc`,
		// kine
		`SELECT (SELECT MAX(rkv.id) AS id FROM kine AS rkv), (SELECT MAX(crkv.prev_revision) AS prev_revision FROM kine AS crkv WHERE crkv.name = 'compact_rev_key'),
			kv.id AS theid, kv.name AS thename, kv.value FROM kine AS kv WHERE kv.name LIKE $1 AND kv.id > $2 ORDER BY kv.id ASC LIMIT 500`,
		// Axon, through JDBC and through Hibernate
		"SELECT globalIndex, payload FROM DomainEventEntry WHERE (globalIndex > $1 AND globalIndex <= $2) OR globalIndex IN ($3,$4) ORDER BY globalIndex ASC",
		"select d1_0.global_index,d1_0.type from domain_event_entry d1_0 where d1_0.global_index in ($1,$2) or d1_0.global_index>$3 order by 1 fetch first $4 rows only",
		// Solid Cable, through ActiveRecord
		`SELECT "solid_cable_messages".* FROM "solid_cable_messages" WHERE "solid_cable_messages"."channel_hash" IN ($1, $2) AND "solid_cable_messages"."id" >= $3
			ORDER BY "solid_cable_messages"."id" ASC /*application='Shop'*/`,
		// SQLAlchemy and Django
		"SELECT events.id AS events_id, events.item AS events_item \nFROM events \nWHERE events.id > $1::INTEGER ORDER BY events.id \n LIMIT $2::INTEGER",
		`SELECT "events"."id" AS "id", "events"."item" FROM "events" WHERE ("events"."id" > 5 AND NOT ("events"."item" = 'x')) ORDER BY 1 ASC LIMIT 21`,
	},
	"unordered": {
		"SELECT * FROM events", "table only events", "SELECT DISTINCT id FROM events WHERE id > 1 LIMIT ALL", "SELECT * FROM events WHERE id > 1 ORDER BY id DESC",
		"SELECT id, item AS n FROM events WHERE id > 1 ORDER BY n", `SELECT * FROM "registered_entries_events"  WHERE (id > $1)`,
		"SELECT item AS id, id AS n FROM events WHERE id > 1 ORDER BY id",
	},
	"opaque": {
		"SELECT max(DISTINCT id) FROM events WHERE 1 = 1", "SELECT id FROM events ORDER BY id USING > LIMIT 1",
		"SELECT max(id) FROM events", "SELECT coalesce(pg_catalog.MAX(e.id), 0) + 1 AS next FROM events e", "SELECT min(id), max(id) FROM events WHERE id > 4",
		"SELECT id FROM events ORDER BY id DESC LIMIT 1", "SELECT item FROM events ORDER BY id DESC FETCH FIRST ROW ONLY",
		`SELECT MAX("solid_cable_messages"."id") FROM "solid_cable_messages"`,
		`DECLARE "c" NO SCROLL CURSOR WITH HOLD FOR SELECT * FROM events WHERE id > 3`, "COPY (SELECT * FROM events ORDER BY id) TO STDOUT",
	},
	"opaque if 1": {`SELECT * FROM "events" ORDER BY "events"."id" DESC LIMIT $1`, "SELECT id FROM events ORDER BY id DESC LIMIT $2::INTEGER"},
	"none": {
		"SELECT * FROM events WHERE id = 5", "SELECT * FROM events WHERE id < $1 ORDER BY id", "SELECT * FROM events WHERE id IN (1, 2) OR id = ANY($1)",
		"SELECT count(*) FROM events", "SELECT item FROM events ORDER BY id", "SELECT * FROM events LIMIT 10", "SELECT * FROM events ORDER BY item",
		"SELECT * FROM events WHERE item = 'id > 5' ORDER BY id", "SELECT * FROM events ORDER BY id DESC LIMIT 10", "SELECT * FROM events WHERE n > 5",
		"SELECT * FROM users WHERE id > 5", "SELECT events FROM users WHERE id > 5", "SELECT * FROM events(1) WHERE id > 5", `SELECT * FROM "EVENTS" WHERE id > 5`,
		"SELECT * FROM events WHERE id <> 5 AND data->'id' @> '1'", "SELECT item, max(id) FROM events GROUP BY item", "SELECT * INTO t FROM events WHERE id > 5",
		"SELECT * FROM events e JOIN users u ON u.id = e.user_id WHERE u.id > 5", "COPY (SELECT * FROM events) TO STDOUT", "COPY events TO STDOUT",
		"DECLARE _pg_dump_cursor CURSOR FOR SELECT * FROM ONLY public.events", "SELECT * FROM users WHERE id > 5 AND EXISTS (SELECT FROM events)",
		"SELECT * FROM events ORDER BY id DESC LIMIT 1 OFFSET 9", "SELECT * FROM events WHERE 5 > id", "SELECT * FROM events WHERE NOT id > 5",
		"SELECT count(*), max(id) FROM events", "SELECT * FROM events WHERE 1 = 0", "SELECT * FROM events WHERE NOT (id BETWEEN 1 AND 5 OR id = 9)",
	},
	"join": {
		"SELECT e.id FROM events e JOIN users u ON u.id = e.user_id WHERE e.id > 5", "SELECT * FROM users, events WHERE events.id > 5",
		"SELECT * FROM users u JOIN events e ON e.id > u.last", "SELECT * FROM (users JOIN events e USING (n)) WHERE e.id > 5",
		"SELECT e.id FROM events e, unnest(e.tags) WHERE id > 5", "SELECT x FROM events e (x) WHERE x > 5",
	},
	"nested": {
		"WITH new AS (SELECT * FROM events WHERE id > 5) SELECT * FROM new", "SELECT id FROM events WHERE id > 5 UNION ALL SELECT 1",
		"SELECT * FROM (SELECT * FROM events) e WHERE e.id > 5", "SELECT json_agg(e) FROM (SELECT * FROM events WHERE id > 5) e",
		"SELECT coalesce((SELECT max(id) FROM events), 0)", "TABLE events ORDER BY id DESC LIMIT 1",
	},
	"no_id": {
		"SELECT item FROM events WHERE id > 5", "SELECT count(*) FROM events WHERE id > 5", "SELECT id::text FROM events WHERE id > 5",
		"SELECT id + 0 AS id FROM events WHERE id > 5", "SELECT row_to_json(e) FROM events e WHERE id > 5",
	},
	"limit_without_order": {
		"SELECT * FROM events WHERE id > 5 LIMIT 10", "SELECT * FROM events WHERE id > 5 ORDER BY item, id LIMIT 10",
		"SELECT * FROM events WHERE id > 5 ORDER BY id DESC LIMIT 10", "SELECT * FROM events WHERE id > 5 OFFSET 3",
	},
	"loose_bound": {
		"SELECT * FROM events WHERE id > 5 OR item = 'a'", "SELECT * FROM events WHERE id - 1 > 5", "SELECT * FROM events WHERE NOT (id <= 5 AND item = 'a')",
		"SELECT * FROM events WHERE (id > 0) IS TRUE", "SELECT * FROM events WHERE CASE WHEN $1 THEN id > 0 ELSE true END",
		"SELECT * FROM events WHERE coalesce(id > $1, true)",
		"SELECT * FROM events WHERE (at, id) > ($1, $2) ORDER BY at, id", "SELECT * FROM events WHERE $1 IS NULL OR id > $1",
	},
	"grouped": {
		"SELECT max(id) FROM events WHERE id > 5 GROUP BY item", "SELECT DISTINCT ON (item) * FROM events WHERE id > 5",
		"SELECT id, count(*) OVER () FROM events WHERE id > 5",
	},
	"filtered_start": {"SELECT max(id) FROM events WHERE item = 'a'", "SELECT * FROM events WHERE item = 'a' ORDER BY id DESC LIMIT 1"},
	"skip_locked":    {"SELECT * FROM events WHERE id > 5 ORDER BY id LIMIT 5 FOR UPDATE SKIP LOCKED"},
	"sql_prepare":    {"PREPARE p AS SELECT max(id) FROM events"},
	"too_long":       {"SELECT * FROM events WHERE " + strings.Repeat("(", 201) + "id > 5" + strings.Repeat(")", 201)},
}

func TestPolls(t *testing.T) {
	for want, texts := range polls {
		for _, text := range texts {
			got, _, r := verdictOn(text)
			if got != want || r.Shape == Unguardable && r.Problem.Explain() == "" {
				t.Errorf("%s, want %s: %s", got, want, text)
			}
		}
	}
}

func TestBounded(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT max(id) FROM events-- x": `SELECT max(id) FROM events WHERE "id" <= -7 -- x`,
		"COPY (SELECT id FROM events e WHERE id > 1 OR id = 0 /**/ORDER BY id) TO STDOUT": `COPY (SELECT id FROM events e WHERE (id > 1 OR id = 0) AND "id" <= -7  /**/ORDER BY id) TO STDOUT`,
	} {
		if _, q, r := verdictOn(text); string(q.Bounded(r, "id", -7)) != want {
			t.Errorf("%s became %s", text, q.Bounded(r, "id", -7))
		}
	}
}

func TestRedacted(t *testing.T) {
	text := "SELECT a1, 7, \"b\" /* secret */ FROM t\n\tWHERE id>-1.5e3 AND c IN ('secret', E'x\\'', $q$y$q$, $1) -- secret"
	if got, want := ReadQuery([]byte(text), Options{}).Redacted(Options{}), `SELECT a1, ?, "b" FROM t WHERE id>-? AND c IN (?)`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOtherTablesCostNoAllocation(t *testing.T) {
	text, room := []byte("SELECT a, b FROM public.users u JOIN orders o ON o.user_id = u.id WHERE u.id > $1"), make([]byte, maxIdentifier)
	if n := testing.AllocsPerRun(10, func() { Mentions(text, Options{}, func([]byte) bool { return false }, room) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// Comments mean nothing, a bound keeps a statement what it was, and no value is ever shown.
func FuzzPolls(f *testing.F) {
	for _, texts := range polls {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		verdict, q, r := verdictOn(text)
		if again, _, _ := verdictOn("/* FROM events; */ -- (\n" + text); again != verdict {
			t.Errorf("%s, but %s after a comment", verdict, again)
		}
		if r.Shape == Opaque {
			if bounded := string(q.Bounded(r, "id", 7)); len(bounded) <= len(text) || !strings.HasPrefix(bounded, text[:r.conditionFrom]) {
				t.Errorf("it became %s", bounded)
			}
		}
		q.Reads(Table{Name: name("events")}, 0)
		quoted := ReadQuery([]byte("SELECT '"+strings.ReplaceAll(text, "'", "''")+"'"), Options{})
		if q.Redacted(Options{}); quoted.Redacted(Options{}) != "SELECT ?" {
			t.Errorf("a value shows: %s", quoted.Redacted(Options{}))
		}
	})
}

// The time for each tenant must not grow with their number.
func BenchmarkUnionOfTenants(b *testing.B) {
	for _, tenants := range []int{500, 5_000} {
		text := []byte("SELECT 1")
		for i := range tenants {
			text = fmt.Appendf(text, " UNION ALL SELECT count(*) FROM t%d.events", i)
		}
		b.Run(fmt.Sprint(tenants), func(b *testing.B) {
			for b.Loop() {
				q := ReadQuery(text, Options{})
				for _, m := range Mentions(text, Options{}, func([]byte) bool { return true }, nil) {
					q.Reads(m.Table, name("id"))
				}
			}
		})
	}
}
