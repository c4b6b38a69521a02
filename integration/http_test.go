package integration

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const eventsPath = "/v1/feeds/events"

func (s *site) configFile(text string) string {
	path := filepath.Join(s.t.TempDir(), "config.yaml")
	pgtest.Must(s.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// open starts a request whose body the test reads as it comes.
func (s *site) open(path string, header http.Header) *bufio.Reader {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.URL()+path, nil)
	pgtest.Must(s.t, err)
	req.Header = header
	resp, err := http.DefaultClient.Do(req) //nolint:bodyclose // the test's context closes it
	pgtest.Must(s.t, err)
	if resp.StatusCode != http.StatusOK {
		s.t.Fatalf("GET %s: %s", path, resp.Status)
	}
	return bufio.NewReader(resp.Body)
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	good := s.follow(api.CursorNow).cursor
	for query, code := range map[string]api.Code{
		"":                                 api.CodeBadRequest,
		"cursor=now&limit=0":               api.CodeBadRequest,
		"cursor=now&limit=10001":           api.CodeBadRequest,
		"cursor=now&limit=many":            api.CodeBadRequest,
		"cursor=now&wait=5":                api.CodeBadRequest,
		"cursor=now&wait=-1s":              api.CodeBadRequest,
		"cursor=now&order=time":            api.CodeBadRequest,
		"cursor=now&pack=true":             api.CodeBadRequest,
		"cursor=now&limt=5":                api.CodeBadRequest,
		"cursor=now&cursor=oldest":         api.CodeBadRequest,
		"cursor=now&order=id&subscriber=a": api.CodeBadRequest,
		"cursor=now&subscriber=a,b":        api.CodeBadRequest,
		"cursor=12":                        api.CodeBadCursor,
		"cursor=" + good[:len(good)-4]:     api.CodeBadCursor,
		"cursor=" + strings.ToLower(good):  api.CodeBadCursor,
		"cursor=now&subscriber=a&ack=x":    api.CodeBadCursor,
	} {
		if s.refusal(s.get(eventsPath+"/events?"+query), code).Message == "" {
			t.Errorf("%s: no message", query)
		}
	}
	for _, body := range []string{`{`, `[]`, `{"cursor": "now"} {}`, `{"cursor": "now", "wait": 5}`, `{"cursor": "` + strings.Repeat("A", 3<<20) + `"}`} {
		s.refusal(s.call(http.MethodPost, eventsPath+"/events", body), api.CodeBadRequest)
	}
	s.refusal(s.call(http.MethodPost, eventsPath+"/events", `{"cursor": "`+strings.Repeat("A", 1<<20+4)+`"}`), api.CodeBadCursor)
	for _, ids := range []string{"", "5-3", "1%3BDROP", "1,,2"} {
		s.refusal(s.get(eventsPath+"/rows?ids="+ids), api.CodeBadRequest)
	}
	s.refusal(s.get("/v1/feeds/other/events?cursor=now"), api.CodeUnknownFeed)
	s.refusal(s.get("/v2"), api.CodeNotFound)
	s.refusal(s.get(eventsPath+"/ack"), api.CodeMethodNotAllowed)

	empty := s.call(http.MethodPost, eventsPath+"/events", `{"cursor": "`+good+`", "limit": 5, "wait": "1ms"}`)
	if !bytes.HasPrefix(empty.body, []byte(`{"events":[],"ids":[],`)) {
		t.Errorf("an empty batch is %s", empty.body)
	}
	s.insert(api.MaxLimit + 1)
	s.refusal(s.get(eventsPath+"/rows?ids=1-1000000000000"), api.CodeBadRequest)
}

func TestRowIsWhatToJSONBGives(t *testing.T) {
	t.Parallel()
	s := newSite(t, `CREATE TABLE events (id bigserial PRIMARY KEY, amount numeric, at timestamptz, doc json, raw bytea, item text)`).serve()
	f := s.follow(api.CursorNow)
	s.exec(`INSERT INTO events VALUES (DEFAULT, 12345678901234567890.123456789, now(), E'{\n"a": [1e3]}', '\x00ff', E'<"\n\\ é 😀')`)
	want := pgtest.Value[string](t, s.db.Connect(t), `SELECT to_jsonb(e)::text FROM events e`)
	for _, batch := range []api.Batch{f.next(), s.follow(api.CursorOldest).next()} {
		if got := string(batch.Events[0].Row); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	live := s.follow(api.CursorNow)
	s.exec(`INSERT INTO events (item) SELECT repeat('x', CASE WHEN n = 4 THEN 6e6 WHEN n < 8 THEN 1.5e6 ELSE 9000 END::int) FROM generate_series(1, 900) n`)
	for _, f := range []*follower{live, s.follow(api.CursorOldest)} {
		for more := true; more; {
			r := s.events(f.cursor)
			batch := decodeReply[api.Batch](t, r, http.StatusOK)
			pgtest.Must(t, f.take(batch))
			if more = batch.More; len(r.body) > 4<<20+64<<10 && len(batch.Events) > 1 {
				t.Errorf("ids %s came in %d bytes", batch.IDs, len(r.body))
			}
		}
		if f.got.String() != "1-900" {
			t.Errorf("got %s", f.got)
		}
	}
}

func TestPackingClaimsOnlyWhatItDelivers(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable))
		s.serve("--config", s.configFile("feeds:\n  - table: events\n    key: item\n"))
		small, whole := s.follow(api.CursorNow, "pack=true", "limit=7"), s.follow(api.CursorNow, "pack=true")
		s.exec(`INSERT INTO events (item) SELECT CASE WHEN n IN (1, 100) THEN 'a' ELSE n::text END FROM generate_series(1, 100) n`)
		small.expect("1-100")
		s.follow(api.CursorOldest, "pack=true", "limit=7").expect("1-100")
		events := whole.next().Events
		if last := events[len(events)-1]; len(events) != 99 || last.ID != 100 || last.IDs.String() != "1,100" || events[0].IDs.String() != "2" {
			t.Errorf("%d events, ending in %+v", len(events), last)
		}
	})
}

// serverEvent reads one server-sent event.
func serverEvent(t *testing.T, stream *bufio.Reader) map[string]string {
	t.Helper()
	fields := map[string]string{}
	for {
		line, err := stream.ReadString('\n')
		pgtest.Must(t, err)
		if line == "\n" {
			return fields
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		fields[name] = value
	}
}

func TestStream(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	s.insert(2)
	f := s.follow(api.CursorOldest)
	readUntil := func(stream *bufio.Reader, want string) {
		t.Helper()
		for heartbeat := false; !heartbeat; {
			event := serverEvent(t, stream)
			batch := decodeReply[api.Batch](t, reply{http.StatusOK, []byte(event["data"])}, http.StatusOK)
			if pgtest.Must(t, f.take(batch)); event["event"] != "batch" || event["id"] != batch.Cursor {
				t.Fatalf("got %v", event)
			}
			heartbeat = f.got.String() == want && len(batch.Events) == 0
		}
	}
	const path = eventsPath + "/stream?cursor=oldest&wait=20ms"
	stream := s.open(path, http.Header{})
	readUntil(stream, "1-2")
	early := f.cursor
	s.insert(1)
	readUntil(stream, "1-3")
	s.insert(1)
	stream = s.open(path, http.Header{"Last-Event-Id": {f.cursor}})
	readUntil(stream, "1-4")

	s.exec(`DELETE FROM events`)
	s.refusal(s.call(http.MethodGet, path, "", "Last-Event-ID", early), api.CodeSnapshotRequired)
	if event := serverEvent(t, s.open(path, http.Header{"Last-Event-Id": {early}, "Accept": {"text/event-stream"}})); event["event"] != "error" {
		t.Errorf("an EventSource got %v", event)
	}
	s.exec(`TRUNCATE events RESTART IDENTITY`)
	event := serverEvent(t, stream)
	for event["event"] == "batch" {
		event = serverEvent(t, stream)
	}
	if _, err := stream.ReadByte(); !strings.Contains(event["data"], `"reason":"generation"`) || err != io.EOF {
		t.Errorf("the stream ended with %v, then %v", event, err)
	}
}

func TestSnapshotAndItsCursorAreOfOneInstant(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable+`; CREATE TABLE total AS SELECT 0 AS n`))
		s.serve("--config", s.configFile("feeds:\n  - table: events\n    snapshot: [total]\n"))
		s.insert(1)
		start, late, writer := s.follow(api.CursorNow), s.holder(), s.proxied("writer")
		done := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < 1500 && err == nil; i++ {
				_, err = writer.Exec(t.Context(), `UPDATE total SET n = n + 1; INSERT INTO events DEFAULT VALUES`)
			}
			done <- err
		}()
		loaded := map[*follower]int64{}
		for len(done) == 0 || len(loaded) == 0 {
			lines := bytes.Split(bytes.TrimSpace(s.get(eventsPath+"/snapshot").body), []byte("\n"))
			var row, end api.SnapshotLine
			var total struct{ N int64 }
			if len(lines) != 2 || json.Unmarshal(lines[0], &row) != nil || json.Unmarshal(lines[1], &end) != nil ||
				json.Unmarshal(row.Row, &total) != nil || row.Table != "total" || end.Rows != 1 {
				t.Fatalf("the snapshot is %s", lines)
			}
			loaded[&follower{site: s, cursor: end.Cursor, parameters: []string{"limit=10000"}}] = total.N
		}
		pgtest.Must(t, <-done)
		late("COMMIT")
		start.expect("2-1502")
		for f, n := range loaded {
			if f.next(); !f.got.Contains(2) || n+f.got.Count() != 1501 {
				t.Fatalf("a snapshot with %d changes was followed by %s", n, f.got)
			}
		}
	})
}

func TestSnapshotHoldsAnEventThatWasPrunedJustBeforeIt(t *testing.T) {
	withAndWithoutSetup(t, func(t *testing.T, prepare func(*site) *site) {
		s := prepare(newSite(t, eventsTable+`; CREATE TABLE total (n int)`))
		s.serve("--poll", "1h", "--config", s.configFile("feeds:\n  - table: events\n    snapshot: [total]\n"))
		s.insert(1)
		s.follow(api.CursorNow)
		late, locker, snapshot := s.holder(), s.db.Connect(t), make(chan reply, 1)
		pgtest.Exec(t, locker, `BEGIN; LOCK total`)
		go func() {
			var r reply
			for r.status != http.StatusOK && t.Context().Err() == nil { // a slow test outlasts the lock timeout
				r, _ = request(t.Context(), http.MethodGet, s.URL()+eventsPath+"/snapshot", "")
			}
			snapshot <- r
		}()
		rig.Eventually(t, "the snapshot waits for its lock", func() bool {
			return pgtest.Value[bool](t, locker, `SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'total'::regclass AND NOT granted
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`)
		})
		s.insert(1)
		s.follow(api.CursorNow)
		s.exec(`DELETE FROM events`)
		late("COMMIT") // the lowest row now hides that 3 was pruned
		pgtest.Exec(t, locker, "COMMIT")
		(&follower{site: s, cursor: decodeReply[api.SnapshotLine](t, <-snapshot, http.StatusOK).Cursor}).expect("")
	})
}

func TestAccess(t *testing.T) {
	t.Parallel()
	open := newSite(t, eventsTable).serve()
	for _, header := range [][]string{{"Origin", "http://evil.example"}, {"Sec-Fetch-Site", "cross-site"}, {"Host", "evil.example:8432"}, {"Host", "0.0.0.0:8432"}} {
		open.refusal(open.call(http.MethodGet, "/v1/status", "", header...), api.CodeForbidden)
		open.refusal(open.call(http.MethodPost, eventsPath+"/wait", "{}", header...), api.CodeForbidden)
	}

	s := siteOn(t, open.db, "").launch("--token", "sesame")
	for _, path := range []string{"/", "/metrics", "/v1/status", "/openapi.yaml", eventsPath + "/events?cursor=now", "/nothing"} {
		s.refusal(s.get(path), api.CodeUnauthorized)
		s.refusal(s.call(http.MethodGet, path, "", "Authorization", "Bearer sesam"), api.CodeUnauthorized)
	}
	rig.Eventually(t, "the probes need no token", func() bool { return s.get("/healthz").status+s.get("/readyz").status == 2*http.StatusOK })
	decodeReply[api.Status](t, s.call(http.MethodGet, "/v1/status", "", "Authorization", "Bearer sesame"), http.StatusOK)
}

func TestHangupChangesFeedsAndCertificatesAndDropsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable+`; CREATE TABLE added (id serial PRIMARY KEY); CREATE TABLE removed (id serial PRIMARY KEY)`)
	settings := func(cert *pgtest.Certificate, second string) string {
		return fmt.Sprintf("tls_cert: %s\ntls_key: %s\nhttp_tls_cert: %[1]s\nhttp_tls_key: %[2]s\nfeeds: [events, %s]\n", cert.CertFile, cert.KeyFile, second)
	}
	first, second := pgtest.NewCertificate(t), pgtest.NewCertificate(t)
	path := s.configFile(settings(first, "removed"))
	s.launch("--config", path)
	dsn := func(cert *pgtest.Certificate) string {
		return strings.Replace(s.db.DSNAt(s.ProxyAddr), "disable", "verify-full&sslrootcert="+cert.CAFile, 1)
	}
	serves := func(cert *pgtest.Certificate, feed string) bool {
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: cert.Roots}, DisableKeepAlives: true}
		resp, err := (&http.Client{Transport: transport}).Get("https://" + s.HTTPAddr + "/v1/feeds/" + feed + "/events?cursor=now")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}
	rig.Eventually(t, "the first settings hold", func() bool { return serves(first, "removed") })
	conn := pgtest.Connect(t, dsn(first))
	s.hold(conn)

	pgtest.Must(t, os.WriteFile(path, []byte(settings(&pgtest.Certificate{CertFile: second.CertFile, KeyFile: first.KeyFile}, "added")), 0o600))
	s.Signal(syscall.SIGHUP)
	s.awaitLog("the old settings stay")
	if !serves(first, "removed") || serves(first, "added") {
		t.Error("a bad file changed the settings")
	}
	pgtest.Must(t, os.WriteFile(path, []byte(settings(second, "added")), 0o600))
	s.Signal(syscall.SIGHUP)
	rig.Eventually(t, "the second settings hold", func() bool { return serves(second, "added") && !serves(second, "removed") })
	pgtest.Connect(t, dsn(second))
	s.Signal(syscall.SIGHUP) // with nothing changed
	rig.Eventually(t, "it has reloaded again", func() bool { return strings.Count(s.Log(), "msg=reloaded") == 2 })
	if !serves(second, "events") || !serves(second, "added") || strings.Count(s.Log(), `"feed is live" feed=events`) != 1 {
		t.Error("a feed that stayed was disturbed")
	}
	pgtest.Exec(t, conn, "COMMIT")
}

func TestFeedsServeUntilTheDrainEnds(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable).serve()
	f, first, second := s.follow(api.CursorNow), s.proxied("first"), s.proxied("second")
	s.hold(first)
	s.hold(second)
	s.Signal(syscall.SIGTERM)
	s.awaitLog("draining")
	pgtest.Exec(t, first, "COMMIT")
	f.expect("1")
	s.reads("tail")
	pgtest.Exec(t, second, "COMMIT")
	if status := s.Process().Status(); status != 0 || s.tableIDs().String() != "1-2" {
		t.Errorf("exit status %d, with rows %s", status, s.tableIDs())
	}
}

func TestUnixSocketsOnBothSides(t *testing.T) {
	t.Parallel()
	s := newSite(t, eventsTable)
	dir, err := os.MkdirTemp("", "sock") // a socket's path must be short
	pgtest.Must(t, err)
	defer os.RemoveAll(dir)
	dsn := func(dir string, port int) string {
		return fmt.Sprintf("host=%s port=%d user=%s dbname=%s", dir, port, pgtest.Superuser, s.db.Name)
	}
	s.serve("--upstream", dsn(s.db.Server.SocketDir(), s.db.Server.Port()), "--listen", filepath.Join(dir, ".s.PGSQL.6432"))
	s.restart() // over the socket that the killed process left
	s.holder()
	conn := pgtest.Connect(t, dsn(dir, 6432))
	s.hold(conn)
	pgtest.Exec(t, conn, "ROLLBACK; INSERT INTO events DEFAULT VALUES")
	s.awaitOpen(3, "1")
}
