//go:build slow || integration

package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

var (
	guardSeed   = flag.Uint64("guard-seed", 1, "seed of the generated statements")
	guardRounds = flag.Int("guard-rounds", 600, "how many statements to generate")
)

// generated is a statement, and what the guard owes it.
type generated struct {
	sql        string
	parameters []string
	// A poll sees the table up to the frontier. Any other sees all of it, with a warning if warned.
	isPoll, warned bool
}

type generator struct{ *rand.Rand }

func (g generator) of(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) statement(withParameters bool) (s generated) {
	from, qualifier := g.of("events", `"events"`, "EVENTS", "ONLY events"), g.of("", "events.")
	if g.IntN(2) == 0 {
		from, qualifier = from+g.of(" e", " AS e", ` "e"`), g.of("", "e.", `"e".`)
	}
	id := qualifier + g.of("id", `"id"`, "ID")
	number := func(n int) string {
		if withParameters && g.IntN(2) == 0 {
			s.parameters = append(s.parameters, fmt.Sprint(n))
			return fmt.Sprintf(g.of("$%d", "$%d::int8", "CAST($%d AS integer)"), len(s.parameters))
		}
		return fmt.Sprintf(g.of("%d", "'%d'", "%d::bigint", "(%d)"), n)
	}
	bound := func() string {
		return fmt.Sprintf(g.of("%s > %s", "%s>=%s", "(%s > %s)", "%[2]s < %[1]s", "%s::int8 > %s", "%s BETWEEN %s AND 55"), id, number(g.IntN(45)))
	}
	other := g.of("item <> 'id > 5'", "(item < '8' OR item IS NULL)", "length(item) BETWEEN 1 AND 40", "NOT "+id+" = 7", id+" < 50")
	columns := g.of("*", id, qualifier+"*", "item, "+id+" AS n", "upper(item) u, "+id+", (SELECT 1)", "CASE WHEN "+id+" > 9 THEN 1 END, "+id)
	order, limit := "ORDER BY "+id+g.of("", " ASC", " NULLS LAST, item"), g.of("", "LIMIT 7", "FETCH FIRST 12 ROWS ONLY", "LIMIT 9 OFFSET 2", "LIMIT ALL")
	where := ""
	switch kind := g.IntN(14); kind {
	case 0, 1:
		s.isPoll, where = true, bound()
	case 2, 3:
		s.isPoll, where = true, fmt.Sprintf(g.of("%s AND %s", "%[2]s and %[1]s", "(%s AND %s)"), bound(), other)
	case 4:
		s.isPoll = true
	case 5:
		s.isPoll, where, order, limit = true, bound(), "ORDER BY "+g.of("item", id+" DESC"), ""
	case 6:
		s.isPoll, columns, order, limit = true, fmt.Sprintf(g.of("max(%s)", "coalesce(MAX(%s), 0) AS top"), id), "", ""
	case 7:
		s.isPoll, order, limit = true, "ORDER BY "+id+" DESC", g.of("LIMIT "+number(1)+" ", "FETCH NEXT ROW ONLY ")
		if strings.HasPrefix(limit, "FETCH") {
			s.parameters = nil
		}
	case 8:
		where = fmt.Sprintf(g.of("%s = %s", "%s <= %s", "%s IN (44, %s)", "%s <> %s"), id, number(g.IntN(60)))
	case 9:
		where = other
	case 10:
		columns, order, limit = g.of("count(*)", "min("+id+")", "1/0", "nothing"), "", ""
	case 11:
		s.warned, where, columns = true, bound(), g.of("item", id+" + 1")
	case 12:
		s.warned, where, order, limit = true, bound(), "ORDER BY item", "LIMIT 20"
	case 13:
		s.warned, where = true, bound()+" OR item < '3'"
	}
	if where != "" {
		where = "WHERE " + where
	}
	for _, part := range []string{g.of("SELECT", "select", "/* a poll; */ SELECT"), columns, "FROM", from, where, order, limit} {
		s.sql += part + g.of(" ", " ", "\n\t", " /* FROM users */ ", " -- id > 0\n")
	}
	return s
}

// exchange sends a statement in one of the protocol's ways.
func (g generator) exchange(round int) (generated, messages) {
	if g.IntN(3) == 0 {
		s := g.statement(false)
		return s, query(g.of("", "", "SELECT 1;") + s.sql + g.of("", ";", "; SELECT 2"))
	}
	s := g.statement(true)
	name, portal := g.of("", fmt.Sprint("s", round)), g.of("", "p")
	bind := &pgproto3.Bind{PreparedStatement: name, DestinationPortal: portal, ResultFormatCodes: []int16{int16(g.IntN(2))}}
	for _, parameter := range s.parameters {
		bind.Parameters = append(bind.Parameters, []byte(parameter))
	}
	all := messages{&pgproto3.Parse{Name: name, Query: s.sql}}
	if g.IntN(2) == 0 && !strings.Contains(s.sql, "nothing") {
		all = append(all, &pgproto3.Describe{ObjectType: 'S', Name: name}, &pgproto3.Sync{})
	}
	if all = append(all, bind); g.IntN(2) == 0 {
		all = append(all, &pgproto3.Describe{ObjectType: 'P', Name: portal})
	}
	for range g.IntN(3) {
		all = append(all, &pgproto3.Execute{Portal: portal, MaxRows: uint32(1 + g.IntN(15))})
	}
	return s, append(all, &pgproto3.Execute{Portal: portal}, &pgproto3.Sync{})
}

// The oracle for a poll is PostgreSQL itself, on a copy of the table that ends at the frontier.
func TestGuardDiffersOnlyAboveTheFrontier(t *testing.T) {
	onEachRoute(t, eventsTable, func(t *testing.T, g guarded) {
		g.insert(10)
		g.holder()("ROLLBACK")
		g.insert(19)
		g.awaitOpen(30, "")
		g.holder()
		g.insert(29)
		g.awaitOpen(60, "31")
		g.exec("CREATE SCHEMA cut; CREATE TABLE cut.events AS SELECT * FROM events WHERE id <= 30")
		proxied, whole, cut := g.poller(), dialWire(t, g.db.DSN()), dialWire(t, g.db.DSN()+"&search_path=cut")
		oids := pgtest.Column[uint32](t, g.db.Connect(t), "SELECT unnest('{cut.events,events}'::regclass[])::oid")

		random := generator{rand.New(rand.NewPCG(*guardSeed, 0))}
		for round := range *guardRounds {
			s, sent := random.exchange(round)
			oracle := whole
			if s.isPoll {
				oracle = cut
			}
			got, want := proxied.exchange(sent), oracle.exchange(sent)
			for _, m := range want {
				if description, ok := m.(*pgproto3.RowDescription); ok {
					for i, field := range description.Fields {
						if field.TableOID == oids[0] {
							description.Fields[i].TableOID = oids[1]
						}
					}
				}
			}
			if warning := slices.IndexFunc(got, func(m pgproto3.BackendMessage) bool { _, ok := m.(*pgproto3.NoticeResponse); return ok }); s.warned {
				if warning < 0 {
					t.Fatalf("round %d: no warning for %s", round, s.sql)
				}
				got = slices.Delete(got, warning, warning+1)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("round %d: %s %q\ngot  %s\nwant %s\n%.2000s", round, s.sql, s.parameters, transcript(got), transcript(want), diff)
			}
		}
	})
}
