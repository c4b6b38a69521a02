package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	eventsTable = `CREATE TABLE events (id bigserial PRIMARY KEY, item text NOT NULL DEFAULT 'tea')`
	byItem      = ` PARTITION BY LIST (item); CREATE TABLE events_tea PARTITION OF events FOR VALUES IN ('tea');
		CREATE TABLE events_rest PARTITION OF events DEFAULT;`
	threeWithoutIDs = `INSERT INTO events (item) VALUES ('tea'), ('jam'), ('tea');`
	insertByNextval = `INSERT INTO events (id, item) VALUES (nextval('loose'), 'tea')`
)

// site is a database with a feed named events, and a sidecar.
type site struct {
	t  *testing.T
	db *pgtest.DB
	*rig.Sidecar
}

// newSite makes the database; serve starts the sidecar.
func newSite(t *testing.T, schema string) *site {
	return siteOn(t, pgtest.Database(t), schema)
}

func siteOn(t *testing.T, db *pgtest.DB, schema string) *site {
	t.Helper()
	if schema != "" {
		db.Exec(t, schema)
	}
	return &site{t: t, db: db}
}

// withAndWithoutSetup runs a test twice; prepare runs `gapless setup` in one of them.
func withAndWithoutSetup(t *testing.T, test func(t *testing.T, prepare func(*site) *site)) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		test(t, func(s *site) *site { return s })
	})
	t.Run("setup", func(t *testing.T) {
		t.Parallel()
		test(t, (*site).setup)
	})
}

func (s *site) setup() *site {
	s.t.Helper()
	rig.Administer(s.t, s.db.DSN(), "setup", "--feed", "events")
	return s
}

// launch starts the sidecar without waiting for its feed.
func (s *site) launch(args ...string) *site {
	s.t.Helper()
	if !slices.Contains(args, "--config") && !slices.Contains(args, "--feed") {
		args = append(args, "--feed", "events")
	}
	if !slices.Contains(args, "--upstream") {
		args = append(args, "--upstream", s.db.DSN())
	}
	s.Sidecar = rig.Serve(s.t, args...)
	return s
}

func (s *site) serve(args ...string) *site {
	s.t.Helper()
	s.launch(args...).awaitState(api.StateLive)
	return s
}

// restart kills the sidecar, which forgets all that it has watched.
func (s *site) restart() {
	s.t.Helper()
	pgtest.Must(s.t, s.Restart())
	s.awaitState(api.StateLive)
}

func (s *site) exec(sql string, args ...any) { s.t.Helper(); s.db.Exec(s.t, sql, args...) }

// insert commits n rows, past the proxy.
func (s *site) insert(n int) {
	s.t.Helper()
	s.exec(`INSERT INTO events (item) SELECT md5(random()::text) FROM generate_series(1, $1)`, n)
}

func (s *site) proxied(application string) *pgx.Conn {
	s.t.Helper()
	return pgtest.Connect(s.t, s.db.DSNAt(s.ProxyAddr)+"&application_name="+application)
}

// hold leaves a transaction open with one inserted row, and returns its id.
func (s *site) hold(conn *pgx.Conn) int64 {
	s.t.Helper()
	pgtest.Exec(s.t, conn, "BEGIN")
	return pgtest.Value[int64](s.t, conn, `INSERT INTO events DEFAULT VALUES RETURNING id`)
}

// holder is hold on a new connection that bypasses the proxy.
func (s *site) holder() (end func(how string)) {
	s.t.Helper()
	conn := s.db.Connect(s.t)
	s.hold(conn)
	return func(how string) { s.t.Helper(); pgtest.Exec(s.t, conn, how) }
}

func (s *site) tableIDs() idset.Set {
	s.t.Helper()
	conn := s.db.Connect(s.t)
	defer conn.Close(context.Background())
	return idset.Of(pgtest.Column[int64](s.t, conn, `SELECT id FROM events`)...)
}

// reply is an HTTP answer.
type reply struct {
	status int
	body   []byte
}

func request(ctx context.Context, method, target, body string, header ...string) (reply, error) {
	req, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, data}, err
}

func (s *site) call(method, path, body string, header ...string) reply {
	s.t.Helper()
	r, err := request(s.t.Context(), method, s.URL()+path, body, header...)
	pgtest.Must(s.t, err)
	return r
}

func (s *site) get(path string) reply { s.t.Helper(); return s.call(http.MethodGet, path, "") }

func (s *site) events(cursor string, parameters ...string) reply {
	s.t.Helper()
	return s.get("/v1/feeds/events/events?" + strings.Join(append(parameters, "cursor="+url.QueryEscape(cursor)), "&"))
}

func decodeReply[T any](t *testing.T, r reply, status int) (value T) {
	t.Helper()
	if r.status != status {
		t.Fatalf("got %d %.500s, want %d", r.status, r.body, status)
	}
	pgtest.Must(t, json.Unmarshal(r.body, &value))
	return value
}

// refusal returns the answer's error, which must have this code.
func (s *site) refusal(r reply, code api.Code) *api.Error {
	s.t.Helper()
	refusal := decodeReply[api.ErrorBody](s.t, r, code.Status()).Error
	if refusal.Code != code {
		s.t.Fatalf("got %s, want code %s", r.body, code)
	}
	return refusal
}

func (s *site) status() api.FeedStatus {
	s.t.Helper()
	return decodeReply[api.Status](s.t, s.get("/v1/status"), http.StatusOK).Feeds[0]
}

func (s *site) awaitState(state api.State) (status api.FeedStatus) {
	s.t.Helper()
	rig.Eventually(s.t, "the feed is "+string(state), func() bool { status = s.status(); return status.State == state })
	return status
}

func (s *site) awaitOpen(last int64, open string) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprintf("last is %d with %q open", last, open), func() bool {
		status := s.status()
		return status.Last == last && status.Open.String() == open
	})
}

// awaitCounted returns once PostgreSQL's statistics show so many deleted events.
func (s *site) awaitCounted(deleted int) {
	s.t.Helper()
	conn := s.db.Connect(s.t)
	rig.Eventually(s.t, "the deletion is counted", func() bool {
		return pgtest.Value[int](s.t, conn, `SELECT pg_stat_get_tuples_deleted('events'::regclass)`) == deleted
	})
}

// metric returns the value of the series that is written exactly so.
func (s *site) metric(series string) float64 {
	s.t.Helper()
	for line := range bytes.Lines(s.get("/metrics").body) {
		if text, ok := strings.CutPrefix(string(line), series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			pgtest.Must(s.t, err)
			return value
		}
	}
	s.t.Fatalf("no metric %s", series)
	return 0
}

func (s *site) awaitMetric(series string, holds func(float64) bool) {
	s.t.Helper()
	rig.Eventually(s.t, series+" is as expected", func() bool { return holds(s.metric(series)) })
}

func (s *site) reads(kind string) float64 {
	s.t.Helper()
	return s.metric(`gapless_database_reads_total{feed="events",kind="` + kind + `"}`)
}

func (s *site) awaitLog(phrase string) {
	s.t.Helper()
	rig.Eventually(s.t, "the log says "+phrase, func() bool { return strings.Contains(s.Log(), phrase) })
}

// follower is a subscriber that speaks plain HTTP, and fails on any event that comes twice.
type follower struct {
	site       *site
	cursor     string
	parameters []string
	got        idset.Set
}

// follow resolves oldest or now, and drops what the first batch brings with now.
func (s *site) follow(from string, parameters ...string) *follower {
	s.t.Helper()
	f := &follower{site: s, cursor: from, parameters: parameters}
	if from == api.CursorNow {
		f.next()
	}
	return f
}

// at returns a follower that has read just the first n rows.
func (s *site) at(n int) *follower {
	s.t.Helper()
	f := s.follow(api.CursorOldest, fmt.Sprint("limit=", n))
	f.next()
	f.parameters, f.got = nil, idset.Set{}
	return f
}

// copyOn returns a follower with the same cursor.
func (f *follower) copyOn(s *site) *follower { return &follower{site: s, cursor: f.cursor} }

func (f *follower) next(parameters ...string) api.Batch {
	t := f.site.t
	t.Helper()
	batch := decodeReply[api.Batch](t, f.site.events(f.cursor, append(parameters, f.parameters...)...), http.StatusOK)
	pgtest.Must(t, f.take(batch))
	return batch
}

// take holds a batch to what every batch promises.
func (f *follower) take(batch api.Batch) error {
	var ids idset.Builder
	for i, e := range batch.Events {
		if i > 0 && e.ID <= batch.Events[i-1].ID {
			return fmt.Errorf("event %d follows %d", e.ID, batch.Events[i-1].ID)
		}
		ids.Add(e.ID)
		ids.AddSet(e.IDs)
	}
	if delivered := ids.Set(); !delivered.Equal(batch.IDs) {
		return fmt.Errorf("the batch claims ids %s and delivers %s", batch.IDs, delivered)
	}
	if twice := f.got.Intersect(batch.IDs); !twice.Empty() {
		return fmt.Errorf("ids %s came twice", twice)
	}
	f.got, f.cursor = f.got.Union(batch.IDs), batch.Cursor
	return nil
}

// expect reads until up to date, and wants exactly these new ids.
func (f *follower) expect(want string) {
	f.site.t.Helper()
	before := f.got
	for more := true; more; {
		more = f.next().More
	}
	if got := f.got.Minus(before).String(); got != want {
		f.site.t.Fatalf("got ids %q, want %q", got, want)
	}
}

func (f *follower) expectReload(reason api.Reason) {
	f.site.t.Helper()
	if refusal := f.site.refusal(f.site.events(f.cursor, f.parameters...), api.CodeSnapshotRequired); refusal.Reason != reason {
		f.site.t.Fatalf("reload for %q (%s), want %q", refusal.Reason, refusal.Message, reason)
	}
}

// afterReconnect waits until a feed whose database was replaced answers again.
func (s *site) afterReconnect() {
	s.t.Helper()
	rig.Eventually(s.t, "the feed answers again", func() bool { return s.events(api.CursorNow).status == 200 })
}
