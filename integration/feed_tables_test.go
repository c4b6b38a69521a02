package integration

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestTablesThatMeetThePremise(t *testing.T) {
	t.Parallel()
	tables := map[string]string{
		`plain`:           `(id serial PRIMARY KEY, item text)`,
		`small`:           `(id smallserial PRIMARY KEY, item text)`,
		`always`:          `(n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, item text)`,
		`beside_uuid`:     `(id uuid PRIMARY KEY DEFAULT gen_random_uuid(), seq bigserial UNIQUE, item text)`,
		`unindexed`:       `(id serial, item text)`,
		`borrowed`:        `(id int PRIMARY KEY DEFAULT nextval('loose'), item text)`,
		`aliases`:         `(id serial PRIMARY KEY, t int, r int, e int, lo int, hi int, item text)`,
		`app.events`:      `(id serial PRIMARY KEY, item text)`,
		`"It's; \ ""X"""`: `("Odd ""id""" serial PRIMARY KEY, item text)`,
		`parts`: `(id bigserial, item text, PRIMARY KEY (id, item)) PARTITION BY LIST (item);
			CREATE TABLE parts_a PARTITION OF parts FOR VALUES IN ('a'); CREATE TABLE parts_b PARTITION OF parts DEFAULT`,
	}
	s, args := newSite(t, `CREATE SCHEMA app; CREATE SEQUENCE loose`), []string{"--poll", "1h"}
	for name, definition := range tables {
		s.exec("CREATE TABLE " + name + definition)
		args = append(args, "--feed", name)
	}
	s.launch(args...)
	rig.Eventually(t, "all are ready", func() bool { return s.get("/readyz").status == http.StatusOK })
	for name := range tables {
		path := "/v1/feeds/" + url.PathEscape(name) + "/events?cursor="
		slow := s.proxied("slow")
		pgtest.Exec(t, slow, fmt.Sprintf(`BEGIN; INSERT INTO %s (item) VALUES ('a') RETURNING *`, name))
		s.exec(fmt.Sprintf(`INSERT INTO %s (item) VALUES ('b'), ('a')`, name))
		first := decodeReply[api.Batch](t, s.get(path+"oldest"), http.StatusOK)
		pgtest.Exec(t, slow, "COMMIT")
		second := decodeReply[api.Batch](t, s.get(path+first.Cursor), http.StatusOK)
		if first.IDs.String() != "2-3" || second.IDs.String() != "1" || !strings.Contains(string(second.Events[0].Row), `"item": "a"`) {
			t.Errorf("%s: got %s, then %+v", name, first.IDs, second)
		}
	}
}

func TestTablesThatBreakThePremise(t *testing.T) {
	t.Parallel()
	tables := []struct{ name, schema, fix string }{
		{"cached", `CREATE TABLE cached (id serial PRIMARY KEY); ALTER SEQUENCE cached_id_seq CACHE 20`, "ALTER SEQUENCE public.cached_id_seq CACHE 1"},
		{"cycling", `CREATE TABLE cycling (id int GENERATED ALWAYS AS IDENTITY (CYCLE))`, "NO CYCLE"},
		{"descending", `CREATE TABLE descending (id int GENERATED ALWAYS AS IDENTITY (INCREMENT BY -1))`, "INCREMENT BY 1"},
		{"bare", `CREATE TABLE bare (id int PRIMARY KEY)`, "AS IDENTITY"},
		{"uuids", `CREATE TABLE uuids (id uuid PRIMARY KEY)`, "ADD COLUMN"},
		{"twins", `CREATE TABLE twins (a serial, b serial)`, "one of a, b"},
		{"scrambled", `CREATE SEQUENCE s; CREATE TABLE scrambled (id bigint PRIMARY KEY DEFAULT nextval('s') # 5)`, "plain nextval"},
		{"unlogged", `CREATE UNLOGGED TABLE unlogged (id serial PRIMARY KEY)`, "SET LOGGED"},
		{"viewed", `CREATE VIEW viewed AS SELECT 1 AS id`, "not a table"},
		{"explicit", `CREATE TABLE explicit (id serial PRIMARY KEY); INSERT INTO explicit VALUES (50)`, "RESTART WITH 51"},
	}
	s := newSite(t, "")
	var args []string
	for _, table := range tables {
		s.exec(table.schema)
		args = append(args, "--feed", table.name)
	}
	s.launch(args...)
	for i, table := range tables {
		var status api.FeedStatus
		rig.Eventually(t, table.name+" is refused", func() bool {
			status = decodeReply[api.Status](t, s.get("/v1/status"), http.StatusOK).Feeds[i]
			return status.State == api.StateRefused
		})
		refusal := s.refusal(s.get("/v1/feeds/"+table.name+"/events?cursor=now"), api.CodeUnavailable)
		if !strings.Contains(status.Reason, table.fix) || !strings.Contains(refusal.Message, table.fix) {
			t.Errorf("%s: %q and %q do not both say %q", table.name, status.Reason, refusal.Message, table.fix)
		}
		if check := rig.Run(t, "check", "--upstream", s.db.DSN(), "--feed", table.name); check.Status != 1 || !strings.Contains(check.Stdout+check.Stderr, table.fix) {
			t.Errorf("%s: check ended with %+v", table.name, check)
		}
	}
	pgtest.Exec(t, s.proxied("fixer"), tables[0].fix)
	s.awaitState(api.StateLive)
}

func TestPremiseBrokenWhileServing(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve("--poll", "1h")
	s.insert(1)
	f := s.follow(api.CursorNow)
	s.exec(`ALTER SEQUENCE events_id_seq CACHE 20`)
	first, second := s.db.Connect(t), s.db.Connect(t)
	pgtest.Exec(t, first, `INSERT INTO events DEFAULT VALUES`)
	pgtest.Exec(t, second, `INSERT INTO events DEFAULT VALUES`)
	s.refusal(s.events(f.cursor), api.CodeUnavailable)
	pgtest.Exec(t, first, `INSERT INTO events DEFAULT VALUES; ALTER SEQUENCE events_id_seq CACHE 1`)
	f.expectReload(api.ReasonGeneration)
	f = s.follow(api.CursorOldest)
	f.expect("1-3,22")

	s.exec(`INSERT INTO events VALUES (100)`)
	s.refusal(s.events(f.cursor), api.CodeUnavailable)
	s.insert(1)
	s.exec(`ALTER SEQUENCE events_id_seq RESTART WITH 101`)
	f.expectReload(api.ReasonGeneration)
	s.follow(api.CursorOldest).expect("1-3,22,42,100")
}

func TestStandbyIsRefused(t *testing.T) {
	t.Parallel()
	primary := pgtest.NewServer(t, pgtest.Options{})
	db := primary.Database(t)
	db.Exec(t, eventsTable)
	s := siteOn(t, db.On(pgtest.NewStandby(t, primary)), "").launch()
	if reason := s.awaitState(api.StateRefused).Reason; !strings.Contains(reason, "primary") {
		t.Errorf("the reason is %q", reason)
	}
	pgtest.Value[int](t, s.proxied("reader"), "SELECT count(*) FROM events")
}

func TestTableIsCreatedThroughTheProxy(t *testing.T) {
	t.Parallel()
	s := newSite(t, "").launch("--poll", "1h")
	s.refusal(s.events(api.CursorOldest), api.CodeUnavailable)
	s.awaitState(api.StateWaiting)
	conn := s.proxied("migration")
	pgtest.Exec(t, conn, eventsTable+`; INSERT INTO events DEFAULT VALUES`)
	f := s.follow(api.CursorOldest)
	f.expect("1")
	s.hold(conn)
	if txns := s.status().Transactions; len(txns) != 1 || txns[0].IDs.String() != "2" {
		t.Errorf("the status lists %+v", txns)
	}
}

func TestOrdinaryRole(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	role := s.db.Name + "_reader"
	s.exec(fmt.Sprintf(`CREATE ROLE %s LOGIN; ALTER ROLE %[1]s SET default_transaction_isolation = 'repeatable read'`, role))
	s.launch("--upstream", strings.Replace(s.db.DSN(), pgtest.Superuser+"@", role+"@", 1))
	grant := "GRANT SELECT ON public.events TO " + role
	if reason := s.awaitState(api.StateRefused).Reason; !strings.Contains(reason, grant) {
		t.Fatalf("the reason is %q", reason)
	}
	s.exec(grant)
	f, end := s.follow(api.CursorNow), s.holder()
	s.holder()("ROLLBACK")
	s.insert(1)
	f.expect("3")
	s.awaitFences()
	end("COMMIT")
	f.expect("1")
	s.awaitOpen(3, "")
	f.expect("")
	s.restart()
	f.expect("")

	// With the table empty, only the sequence could tell whether unread rows went too.
	s.exec(`DELETE FROM events`)
	if refusal := s.refusal(s.events(f.cursor), api.CodeSnapshotRequired); !strings.Contains(refusal.Message, "GRANT SELECT ON SEQUENCE") {
		t.Errorf("the message is %q", refusal.Message)
	}
	s.awaitCounted(2)
	f = s.follow(api.CursorNow)
	s.insert(1)
	f.expect("4")
	s.awaitOpen(4, "")
	f.expect("")

	s.exec(`ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY even ON events USING (id % 2 = 0); INSERT INTO events DEFAULT VALUES`)
	if refusal := s.refusal(s.events(f.cursor), api.CodeUnavailable); !strings.Contains(refusal.Message, "BYPASSRLS") {
		t.Errorf("the message is %q", refusal.Message)
	}
	s.exec("ALTER ROLE " + role + " BYPASSRLS")
	f.expect("5")
}
