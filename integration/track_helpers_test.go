package integration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	changesFeed = "gapless.changes"
	changesPath = "/v1/feeds/" + changesFeed

	shopSchema = `
		CREATE TABLE tenants (id int PRIMARY KEY, name text NOT NULL);
		CREATE TABLE users (id bigint PRIMARY KEY, tenant_id int REFERENCES tenants ON DELETE CASCADE, name text, secret text);
		INSERT INTO tenants VALUES (1, 'one'), (2, 'two');
		INSERT INTO users VALUES (1, 1, 'ann', 'hush'), (2, 2, 'bob', 'hush'), (3, NULL, 'cy', 'hush');`
)

// trackedSite is a database with tracked tables, and a sidecar that serves their changes.
type trackedSite struct {
	*site
	// conn writes past the proxy, and judge reads with the sidecar's output settings.
	conn, judge *pgx.Conn
}

// newTrackedSite runs gapless track with the words of command.
func newTrackedSite(t *testing.T, schema, command string, serve ...string) *trackedSite {
	t.Helper()
	s := &trackedSite{site: newSite(t, schema)}
	s.conn, s.judge = s.db.Connect(t), pgtest.Connect(t, s.db.DSN()+"&timezone=UTC")
	s.track(command)
	s.serve(append(serve, "--feed", changesFeed)...)
	return s
}

func (s *site) track(command string, phrases ...string) {
	s.t.Helper()
	administer(s.t, s.db.DSN(), strings.Fields("track "+command), 0, phrases...)
}

func (s *site) checkTracked(status int, phrases ...string) string {
	s.t.Helper()
	return administer(s.t, s.db.DSN(), []string{"check", "--feed", changesFeed}, status, phrases...).Stdout
}

// write sends each statement by itself.
func (s *trackedSite) write(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		pgtest.Exec(s.t, s.conn, statement)
	}
}

// trackedChange is the row of an event.
type trackedChange struct {
	Table, Op string
	Key, Data json.RawMessage
	Scope     *string
}

func (c trackedChange) String() string {
	text := fmt.Sprintf("%s %s %s", c.Op, c.Table, canonical(c.Key))
	if c.Scope != nil {
		text += "@" + *c.Scope
	}
	return text
}

// canonical writes equal JSON alike, and keeps numbers as they are written.
func canonical(text []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return err.Error()
	}
	out, _ := json.Marshal(value)
	return string(out)
}

// tableCopy holds tracked tables by the manual's rules for plain HTTP.
type tableCopy struct {
	site   *trackedSite
	filter url.Values
	header []string
	cursor string
	rows   map[string]map[string]string
	// seen is every byte that it was sent.
	seen bytes.Buffer
}

// copyOf takes a filter as a query, such as table=users&scope=1.
func (s *trackedSite) copyOf(filter string, header ...string) *tableCopy {
	s.t.Helper()
	query, err := url.ParseQuery(filter)
	pgtest.Must(s.t, err)
	c := &tableCopy{site: s, filter: query, header: header}
	c.load()
	return c
}

// get waits out a feed that is looking at its tables again.
func (c *tableCopy) get(route string, query url.Values) (r reply) {
	c.site.t.Helper()
	rig.Eventually(c.site.t, "the feed answers", func() bool {
		r = c.site.call(http.MethodGet, changesPath+route+"?"+query.Encode(), "", c.header...)
		return r.status != http.StatusServiceUnavailable
	})
	c.seen.Write(r.body)
	return r
}

func (c *tableCopy) put(table string, key, row []byte) {
	if c.rows[table] == nil {
		c.rows[table] = map[string]string{}
	}
	c.rows[table][canonical(key)] = canonical(row)
}

func (c *tableCopy) load() {
	t := c.site.t
	t.Helper()
	r := c.get("/snapshot", c.filter)
	c.rows, c.cursor = map[string]map[string]string{}, ""
	for text := range bytes.Lines(r.body) {
		if line := decodeReply[api.SnapshotLine](t, reply{r.status, text}, http.StatusOK); line.Cursor == "" {
			c.put(line.Table, line.Key, line.Row)
		} else {
			c.cursor = line.Cursor
		}
	}
	if c.cursor == "" {
		t.Fatalf("the snapshot has no cursor: %.500s", r.body)
	}
}

func (c *tableCopy) next() reply {
	query := maps.Clone(c.filter)
	query.Set("cursor", c.cursor)
	return c.get("/events", query)
}

// catchUp returns the events that it has applied, unless it had to reload.
func (c *tableCopy) catchUp() (events []string, reloaded bool) {
	t := c.site.t
	t.Helper()
	for more := true; more; {
		r := c.next()
		if r.status == http.StatusGone {
			c.load()
			return nil, true
		}
		batch := decodeReply[api.Batch](t, r, http.StatusOK)
		if batch.IDs.Count() != int64(len(batch.Events)) {
			t.Fatalf("%d events came with the ids %s", len(batch.Events), batch.IDs)
		}
		for _, event := range batch.Events {
			var change trackedChange
			pgtest.Must(t, json.Unmarshal(event.Row, &change))
			switch events = append(events, change.String()); change.Op {
			case "insert", "update":
				c.put(change.Table, change.Key, change.Data)
			case "delete":
				delete(c.rows[change.Table], canonical(change.Key))
			case "truncate":
				delete(c.rows, change.Table)
			default:
				t.Fatalf("cannot apply %s: %s", event.Row, event.Error)
			}
		}
		c.cursor, more = batch.Cursor, batch.More
	}
	return events, false
}

// follows wants no reload.
func (c *tableCopy) follows() []string {
	c.site.t.Helper()
	events, reloaded := c.catchUp()
	if reloaded {
		c.site.t.Fatalf("the copy was told to reload")
	}
	return events
}

// gets wants exactly these events, each as "op table [key]@scope".
func (c *tableCopy) gets(want ...string) {
	c.site.t.Helper()
	if got := c.follows(); !slices.Equal(got, want) {
		c.site.t.Fatalf("got events\n%q, want\n%q", got, want)
	}
}

func (c *tableCopy) reloads() {
	c.site.t.Helper()
	if events, reloaded := c.catchUp(); !reloaded {
		c.site.t.Fatalf("the copy got %q, and was not told to reload", events)
	}
}

// equals compares a table with a query's rows; by default, with all of the table of that name.
func (c *tableCopy) equals(table string, query ...string) {
	t := c.site.t
	t.Helper()
	want := pgtest.Column[string](t, c.site.judge, "SELECT to_json(t.*)::text FROM ("+cmp.Or(append(query, "TABLE "+table)...)+") t")
	for i, row := range want {
		want[i] = canonical([]byte(row))
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Values(c.rows[table])); !slices.Equal(got, want) {
		t.Fatalf("the copy of %s has\n%.2000s, want\n%.2000s", table, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// bothKinds runs a test on a plain table, which has statement triggers, and on a partitioned
// one, which has row triggers. What partition returns ends a CREATE TABLE.
func bothKinds(t *testing.T, test func(t *testing.T, partition func(table, key string) string)) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		test(t, func(string, string) string { return ";" })
	})
	t.Run("partitioned", func(t *testing.T) {
		t.Parallel()
		test(t, func(table, key string) string {
			return fmt.Sprintf(` PARTITION BY RANGE (%s); CREATE TABLE %s_all PARTITION OF %[2]s DEFAULT;`, key, table)
		})
	})
}
