package integration

import (
	"bufio"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestFiltersByTableAndScope(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema+eventsTable, "tenants users --scope tenant_id", "--feed", "events")
	all, one, both, tenants := s.copyOf(""), s.copyOf("scope=1"), s.copyOf("scope=1&scope=2&table=users"), s.copyOf("table=tenants")
	late := s.copyOf("scope=1")
	one.equals("users", `SELECT * FROM users WHERE id = 1`)
	one.equals("tenants")

	held := s.db.Connect(t)
	pgtest.Exec(t, held, `BEGIN; UPDATE users SET name = 'al' WHERE id = 1`)
	s.write(`UPDATE users SET name = 'x' WHERE id > 1`, `INSERT INTO tenants VALUES (3, 'three')`)
	one.gets("insert tenants [3]")
	pgtest.Exec(t, held, `COMMIT`)
	s.write(`UPDATE users SET tenant_id = 2 WHERE id = 1`)
	one.gets("update users [1]@1", "delete users [1]@1")
	both.gets("update users [1]@1", "update users [2]@2", "delete users [1]@1", "insert users [1]@2")
	tenants.gets("insert tenants [3]")
	if got := all.follows(); len(got) != 6 {
		t.Errorf("with no filter: %q", got)
	}

	// From the table, a row at a time, past a long stretch of other scopes' rows.
	s.write(`INSERT INTO users SELECT id, 2 FROM generate_series(10, 2500) id`, `TRUNCATE users`)
	s.restart()
	late.filter.Set("limit", "1")
	late.gets("update users [1]@1", "insert tenants [3]", "delete users [1]@1", "truncate users null")

	events := func(cursor, filter string) reply {
		return s.get(changesPath + "/events?cursor=" + cursor + "&" + filter)
	}
	for _, wider := range []string{"", "table=users", "scope=1&scope=2", "scope=1&scope=3&table=users"} {
		s.refusal(events(both.cursor, wider), api.CodeBadCursor)
	}
	narrowed := decodeReply[api.Batch](t, s.call(http.MethodPost, changesPath+"/events",
		fmt.Sprintf(`{"cursor": %q, "tables": ["users"], "scopes": ["1"], "limit": 10000}`, both.cursor)), http.StatusOK)
	s.refusal(events(narrowed.Cursor, both.filter.Encode()), api.CodeBadCursor)
	if packed := decodeReply[api.Batch](t, events("oldest", "scope=1&table=users&pack=true&limit=2"), http.StatusOK); len(packed.Events) != 1 || packed.IDs.Count() != 2 {
		t.Errorf("packed: %+v", packed)
	}
	for path, phrase := range map[string]string{
		changesPath + "/snapshot?table=user":                                    "no table `user`",
		changesPath + "/events?cursor=now&scope=%00":                            "not text",
		changesPath + "/stream?cursor=now&scope=" + strings.Repeat("x", 70_000): "at most",
		eventsPath + "/events?cursor=now&scope=1":                               "has no scopes",
		eventsPath + "/snapshot?table=events":                                   "leave out table",
	} {
		if refusal := s.refusal(s.get(path), api.CodeBadRequest); !strings.Contains(refusal.Message, phrase) {
			t.Errorf("%.80s: %s", path, refusal.Message)
		}
	}

	s.write(`INSERT INTO users VALUES (7, 2), (8, 1)`)
	tail := rig.Spawn(t, rig.Command{Args: []string{"tail", changesFeed, "--url", s.URL(), "--table", "users", "--scope", "1"}})
	rig.Eventually(t, "tail prints the last row", func() bool { return strings.Contains(tail.Stdout(), `"key": [8]`) })
	if lines := strings.Count(tail.Stdout(), "\n"); lines != 4 {
		t.Errorf("tail printed %s", tail.Stdout())
	}
}

func TestFilterOfAnEventTable(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE events (id serial PRIMARY KEY, shop uuid, doc json); CREATE TABLE stock (shop uuid); CREATE TABLE units (name text);
		INSERT INTO stock VALUES (md5('a')::uuid), (md5('b')::uuid); INSERT INTO units VALUES ('kg')`)
	s.serve("--config", saveAs(t, "config.yaml", "feeds: [{table: events, scope: shop, snapshot: [stock, units]}]"))
	const a = "scope=0cc175b9-c0f1-b6a8-31c3-99e269772661"
	f := s.follow(api.CursorNow, a, "scope=nonsense")
	s.exec(`INSERT INTO events (shop, doc) VALUES (md5('a')::uuid, '1'), (md5('b')::uuid, '"\u0000"'), (NULL, '1'), (md5('a')::uuid, '"\u0000"')`)
	f.expect("1,4")
	if body := string(s.get(eventsPath + "/snapshot?scope=nonsense&" + a).body); !strings.Contains(body, "0cc175b9") || !strings.Contains(body, `"rows":2`) {
		t.Errorf("the snapshot is %s", body)
	}
}

// openStream returns a function that reads the data of the stream's next event.
func (s *site) openStream(path string, header ...string) func() string {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.URL()+path, nil)
	pgtest.Must(s.t, err)
	if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	resp, err := http.DefaultClient.Do(req)
	pgtest.Must(s.t, err)
	s.t.Cleanup(func() { resp.Body.Close() })
	lines := bufio.NewReader(resp.Body)
	return func() string {
		s.t.Helper()
		for {
			line, err := lines.ReadString('\n')
			pgtest.Must(s.t, err)
			if data, ok := strings.CutPrefix(line, "data: "); ok {
				return data
			}
		}
	}
}

func TestFilteredSubscribersSleepThroughOtherScopes(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema, "tenants users --scope tenant_id", "--lease", "1h")
	s.write(`UPDATE users SET name = 'first'`)
	named := s.copyOf("scope=1")
	named.filter.Set("subscriber", "one")
	named.gets()
	next := s.openStream(changesPath + "/stream?cursor=now&scope=1&wait=1h")
	next()
	wait := func(timeout string) reply {
		return s.call(http.MethodPost, changesPath+"/wait", `{"for": ["one"], "timeout": "`+timeout+`"}`)
	}

	// A writer does not wait for a subscriber that gets none of its rows.
	s.write(`UPDATE users SET name = 'other' WHERE id > 1`)
	decodeReply[api.WaitResponse](t, wait("1m"), http.StatusOK)
	s.write(`UPDATE users SET name = 'own' WHERE id = 1`)
	s.refusal(wait("100ms"), api.CodeWaitTimeout)
	if data := next(); !strings.Contains(data, `"own"`) || strings.Contains(data, "other") {
		t.Fatalf("the stream sent %s", data)
	}

	// Nor is the loss of those rows any loss to one that slept through them.
	s.write(`UPDATE users SET name = 'pruned' WHERE id = 2`)
	s.awaitOpen(7, "")
	s.write(`DELETE FROM gapless.changes`, `UPDATE tenants SET name = 'shared' WHERE id = 2`)
	if data := next(); !strings.Contains(data, `"shared"`) {
		t.Fatalf("the stream sent %s", data)
	}
	s.write(`ALTER TABLE users ADD age int`)
	if data := next(); !strings.Contains(data, `"error"`) {
		t.Fatalf("the stream sent %s", data)
	}
}

func TestATokenSeesOnlyItsScopes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	configure := func(scopes string) string {
		saveSetting(t, filepath.Join(dir, "token"), "tenant-secret")
		saveSetting(t, filepath.Join(dir, "config.yaml"), fmt.Sprintf("token: root-secret\ntokens: [{name: tenant, file: %s/token, can: [admin], scopes: %s}]", dir, scopes))
		return filepath.Join(dir, "config.yaml")
	}
	s := &trackedSite{site: newSite(t, shopSchema+eventsTable)}
	s.conn, s.judge = s.db.Connect(t), s.db.Connect(t)
	s.track("tenants users --scope tenant_id")
	s.launch("--config", configure("[1]"), "--feed", changesFeed, "--feed", "events").awaitReadiness(http.StatusOK)
	behind := &trackedSite{site: newSite(t, ""), conn: s.conn, judge: s.judge}
	behind.Sidecar = rig.Serve(t, "--upstream", s.db.DSN(), "--follow", s.URL(), "--follow-token", "root-secret", "--config", configure("[1]"))
	behind.awaitReadiness(http.StatusOK)

	token := []string{"Authorization", "Bearer tenant-secret"}
	copies := []*tableCopy{s.copyOf("", token...), behind.copyOf("", token...)}
	s.write(`UPDATE users SET name = name || '!'`)
	for _, c := range copies {
		c.gets("update users [1]@1")
		c.equals("users", `SELECT * FROM users WHERE id = 1`)
		get := func(path string) reply { return c.site.call(http.MethodGet, path, "", token...) }
		if rows := decodeReply[api.Rows](t, get(changesPath+"/rows?ids=1-3"), http.StatusOK); len(rows.Events) != 1 || rows.IDs.Count() != 1 {
			t.Errorf("/rows gave %+v", rows)
		}
		for _, path := range []string{changesPath + "/snapshot?scope=2", changesPath + "/events?cursor=oldest&scope=1&scope=9", "/v1/status", "/metrics", "/"} {
			s.refusal(get(path), api.CodeForbidden)
		}
		for _, path := range []string{eventsPath + "/events?cursor=oldest", eventsPath + "/snapshot", eventsPath + "/rows?ids=1", changesPath + "/rows?ids=1-20000"} {
			s.refusal(get(path), api.CodeBadRequest)
		}
		if strings.Contains(c.seen.String(), "bob") {
			t.Errorf("the token was sent %s", c.seen.String())
		}
	}

	next := s.openStream(changesPath+"/stream?cursor=now&wait=1h", token...)
	next()
	configure("[2]")
	s.Signal(syscall.SIGHUP)
	if data := next(); !strings.Contains(data, "rights have changed") {
		t.Errorf("the stream sent %s", data)
	}
}
