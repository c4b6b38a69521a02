package proxy_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/proxy"
	"github.com/gapless-feed/gapless/tracker"
)

// batch is what a client sends up to one ReadyForQuery.
type batch = []message

// inEveryProtocol returns the statements as separate queries, as one query, as
// separate extended requests, and as one pipeline.
func inEveryProtocol(statements ...string) [][]batch {
	var queries, requests []batch
	for _, sql := range statements {
		queries, requests = append(queries, batch{query(sql)}), append(requests, pipeline(sql))
	}
	return [][]batch{queries, {{query(strings.Join(statements, ";"))}}, requests, {pipeline(statements...)}}
}

func once(batches ...batch) [][]batch { return [][]batch{batches} }

func TestOutcomes(t *testing.T) {
	t.Parallel()
	const (
		upsert  = "INSERT INTO events (id) VALUES (-1) ON CONFLICT (id) DO UPDATE SET item = 'x' RETURNING id"
		failure = "SELECT 1/0"
	)
	s := newStack(t, eventLoop, proxy.Options{})
	direct := s.db.Connect(t)
	pgtest.Exec(t, direct, "INSERT INTO events (id) VALUES (-1)")
	var heard []tracker.Observation
	s.locked(func() { s.onSight = func(o tracker.Observation) { heard = append(heard, o) } })
	long := returning + "; SELECT '" + strings.Repeat("x", 2<<20) + "'"

	for name, c := range map[string]struct {
		ways [][]batch
		want tracker.Outcome
	}{
		"autocommit":            {inEveryProtocol(returning), tracker.Committed},
		"commit":                {inEveryProtocol("BEGIN", returning, "COMMIT"), tracker.Committed},
		"do nothing":            {inEveryProtocol(insert + " ON CONFLICT DO NOTHING RETURNING id"), tracker.Committed},
		"released, committed":   {inEveryProtocol("BEGIN", "SAVEPOINT a", returning, "RELEASE a", "COMMIT"), tracker.Committed},
		"undone before any id":  {inEveryProtocol("BEGIN", "SAVEPOINT a", "ROLLBACK TO a", returning, "COMMIT"), tracker.Committed},
		"a procedure in BEGIN":  {inEveryProtocol("BEGIN", returning, "DO 'BEGIN END'", "COMMIT"), tracker.Committed},
		"prepared in SQL":       {inEveryProtocol("PREPARE p AS "+returning, "EXECUTE p")[:2], tracker.Committed},
		"a suspended portal":    {once(batch{parse("", returning), describe('S', ""), bind("", ""), execute("", 1), syncMessage}), tracker.Committed},
		"rollback":              {inEveryProtocol("BEGIN", returning, "ROLLBACK"), tracker.RolledBack},
		"released, rolled back": {inEveryProtocol("BEGIN", "SAVEPOINT a", returning, "RELEASE a", "ROLLBACK"), tracker.RolledBack},
		"the commit fails":      {inEveryProtocol("BEGIN", returning, clash, "COMMIT"), tracker.RolledBack},
		"autocommit fails":      {once(pipeline(returning, clash)), tracker.RolledBack},
		"an error in a query":   {once(batch{query(returning + ";" + failure)}), tracker.RolledBack},
		"an error in a batch":   {once(pipeline(returning, failure)), tracker.RolledBack},
		"commit after an error": {once(pipeline("BEGIN", returning, failure), pipeline("COMMIT")), tracker.RolledBack},
		"a timeout in BEGIN": {
			once(pipeline("BEGIN", returning, "SET LOCAL statement_timeout = 10", "SELECT pg_sleep(9)"), pipeline("ROLLBACK")), tracker.RolledBack,
		},
		"undone, rolled back": {once(pipeline("BEGIN", "SAVEPOINT a", returning, "ROLLBACK TO a", "ROLLBACK")), tracker.RolledBack},

		"undone, committed":      {inEveryProtocol("BEGIN", "SAVEPOINT a", returning, "ROLLBACK TO a", "COMMIT"), tracker.OutcomeUnknown},
		"an upsert":              {inEveryProtocol("BEGIN", upsert, returning, "ROLLBACK"), tracker.OutcomeUnknown},
		"a prepared upsert":      {inEveryProtocol("PREPARE p AS "+upsert, "BEGIN", "EXECUTE p", "ROLLBACK")[:2], tracker.OutcomeUnknown},
		"a procedure commits":    {once(pipeline(returning, "DO 'BEGIN COMMIT; END'", failure)), tracker.OutcomeUnknown},
		"it commits, then fails": {once(pipeline(returning, "DO 'BEGIN COMMIT; PERFORM 1/0; END'")), tracker.OutcomeUnknown},
		"a procedure rolls back": {once(pipeline(returning, "DO 'BEGIN ROLLBACK; END'")), tracker.OutcomeUnknown},
		"maintenance":            {once(pipeline(returning, "ANALYZE", failure)), tracker.OutcomeUnknown},
		"text that was not seen": {once(batch{query(long)}), tracker.OutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			for way, batches := range c.ways {
				w := loginAt(t, s.addr, s.db.Name)
				for _, b := range batches {
					w.do(b...)
				}
				var got []tracker.Observation
				s.locked(func() { got, heard = heard, nil })
				first, last := got[0], got[len(got)-1]
				if first.Kind != tracker.Returned || last.Kind != tracker.Ended || last.Outcome != c.want {
					t.Fatalf("way %d: heard %+v, want outcome %v", way, got, c.want)
				}
				exists := pgtest.Value[bool](t, direct, "SELECT EXISTS (SELECT FROM events WHERE id = $1)", first.IDs.Lo)
				if c.want != tracker.OutcomeUnknown && exists != (c.want == tracker.Committed) {
					t.Errorf("way %d: the outcome is %v, but the row exists: %v", way, c.want, exists)
				}
			}
		})
	}
}

// watchEvents watches the table events, with what the test has set in table.
func (s *stack) watchEvents(table proxy.Table) {
	oid := pgtest.Value[uint32](s.tb, s.db.Connect(s.tb), "SELECT 'events'::regclass::oid")
	table.Relations = []proxy.Relation{{Schema: "public", Name: "events", OID: oid, IDColumn: 2}}
	s.proxy.SetWatch(proxy.Watch{Tables: []proxy.Table{table}})
}

func TestARuleLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	s := newStack(t, eventLoop, proxy.Options{})
	s.db.Exec(t, `CREATE TABLE archive (item text, id bigserial);
		CREATE RULE r AS ON INSERT TO events DO INSTEAD INSERT INTO archive (item) VALUES (new.item) RETURNING archive.*`)
	s.watchEvents(proxy.Table{Sink: s.recorder, HasRules: true})
	var last tracker.Observation
	s.locked(func() { s.onSight = func(o tracker.Observation) { last = o } })
	s.login().sql(returning)
	s.heard("returned 1, counted 1, ended, wrote")
	s.locked(func() { equal(t, "outcome", last.Outcome, tracker.OutcomeUnknown) })
}

type deletionSink struct {
	proxy.Sink
	deleted atomic.Bool
}

func (d *deletionSink) Deleted() { d.deleted.Store(true) }

func TestDeletions(t *testing.T) {
	t.Parallel()
	s := newStack(t, eventLoop, proxy.Options{})
	s.db.Exec(t, "CREATE SCHEMA tenant; CREATE TABLE tenant.events (LIKE events INCLUDING ALL)")
	sink := &deletionSink{Sink: s.recorder}
	s.watchEvents(proxy.Table{Sink: sink})
	direct, w := s.db.Connect(t), s.login()
	w.sql("PREPARE remove AS DELETE FROM events")
	equal(t, "PREPARE alone", sink.deleted.Swap(false), false)
	for sql, want := range map[string]bool{
		"DELETE FROM events":                                           true,
		`DELETE FROM ONLY public."events" e`:                           true,
		"DELETE FROM events RETURNING id":                              true,
		"EXECUTE remove":                                               true,
		"TRUNCATE events":                                              true,
		"TRUNCATE TABLE other, events CASCADE":                         true,
		"WITH x AS (DELETE FROM events) SELECT WHERE false":            true,
		"WITH x AS (DELETE FROM events) DELETE FROM other WHERE false": true,
		"WITH x AS (DELETE FROM events RETURNING *) INSERT INTO tenant.events TABLE x": true,
		"DELETE FROM events WHERE id > 0 /*" + strings.Repeat("x", 2<<20) + "*/":       true,
		"DELETE FROM events WHERE false":                                               false,
		"DELETE FROM events WHERE 1/0 = 1":                                             false,
		"DELETE FROM other USING events":                                               false,
		"DELETE FROM tenant.events":                                                    false,
		"TRUNCATE other, tenant.events":                                                false,
		"UPDATE events SET item = 'DELETE FROM events'":                                false,
	} {
		for _, b := range []batch{{query(sql)}, pipeline(sql)} {
			pgtest.Exec(t, direct, insert+"; INSERT INTO other DEFAULT VALUES; INSERT INTO tenant.events DEFAULT VALUES")
			w.sql("BEGIN")
			w.do(b...)
			equal(t, sql[:min(len(sql), 80)], sink.deleted.Swap(false), want)
			w.sql("ROLLBACK")
		}
	}
}
