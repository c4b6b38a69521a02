package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

// Each event sets a register to a value. A register's values only grow.
const registerSchema = `CREATE TABLE events (id bigserial PRIMARY KEY, register int NOT NULL DEFAULT 0, value bigint NOT NULL)`

const setRegisterZero = `INSERT INTO events (value) VALUES ($1)`

func registerDatabase(t *testing.T) *pgtest.DB {
	db := pgtest.Database(t)
	db.Exec(t, registerSchema)
	return db
}

// waitSidecar never polls, and by default no lease or wait of its runs out, so
// whatever it does is done because it was told.
type waitSidecar struct{ *site }

func serveWaits(t *testing.T, db *pgtest.DB, args ...string) *waitSidecar {
	t.Helper()
	return &waitSidecar{siteOn(t, db, "").serve(append([]string{"--poll", "1h", "--lease", "10m", "--wait-timeout", "1m"}, args...)...)}
}

// waitAnswer is any answer of POST /wait.
type waitAnswer struct {
	api.WaitResponse
	Error  api.Error `json:"error"`
	status int
}

func (s *waitSidecar) wait(audience string, timeout time.Duration) waitAnswer {
	s.t.Helper()
	r := s.call(http.MethodPost, "/v1/feeds/events/wait", fmt.Sprintf(`{"for": %s, "timeout": %q}`, audience, timeout))
	answer := waitAnswer{status: r.status}
	pgtest.Must(s.t, json.Unmarshal(r.body, &answer))
	return answer
}

func (s *waitSidecar) confirms(audience string, names ...string) {
	s.t.Helper()
	if got := s.wait(audience, rig.Patience); got.status != http.StatusOK || got.Confirmed == nil || !slices.Equal(got.Confirmed, names) {
		s.t.Fatalf("a wait for %s gave %+v; want %v confirmed", audience, got, names)
	}
}

func (s *waitSidecar) cannotComplete(audience string, names ...string) {
	s.t.Helper()
	got := s.wait(audience, rig.Patience)
	if got.status != http.StatusConflict || got.Error.Code != api.CodeCannotComplete || !slices.Equal(got.Error.Missing, names) {
		s.t.Fatalf("a wait for %s gave %+v; want cannot_complete for %v", audience, got, names)
	}
}

// misses retries, since on a busy machine a short wait may miss others as well.
func (s *waitSidecar) misses(audience string, names ...string) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprint("a wait misses just ", names), func() bool {
		got := s.wait(audience, 150*time.Millisecond)
		if got.status != http.StatusGatewayTimeout || got.Error.Code != api.CodeWaitTimeout {
			s.t.Fatalf("a wait for %s gave %+v; want wait_timeout", audience, got)
		}
		return slices.Equal(got.Error.Missing, names)
	})
}

// handSubscriber is a named subscriber that makes a request only when told to.
type handSubscriber struct {
	at                     *waitSidecar
	name, instance, cursor string
}

func (s *waitSidecar) join(name, instance string) *handSubscriber {
	s.t.Helper()
	h := &handSubscriber{at: s, name: name, instance: instance, cursor: api.CursorNow}
	h.catchUp()
	return h
}

// fetch acknowledges the cursor, and returns the next batch without taking it.
func (h *handSubscriber) fetch(more ...string) (status int, batch api.Batch) {
	h.at.t.Helper()
	r := h.at.events(h.cursor, append(more, "subscriber="+h.name, "instance="+h.instance)...)
	pgtest.Must(h.at.t, json.Unmarshal(r.body, &batch))
	return r.status, batch
}

func (h *handSubscriber) ack(cursor string) reply {
	h.at.t.Helper()
	return h.at.call(http.MethodPost, "/v1/feeds/events/ack", fmt.Sprintf(`{"subscriber": %q, "cursor": %q}`, h.name, cursor))
}

// catchUp returns once it has acknowledged everything and holds a lease.
func (h *handSubscriber) catchUp() {
	h.at.t.Helper()
	rig.Eventually(h.at.t, h.name+" has a lease", func() bool {
		status, batch := h.fetch()
		if status != http.StatusOK {
			h.at.t.Fatalf("%s was answered %d", h.name, status)
		}
		h.cursor = batch.Cursor
		return len(batch.Events) == 0 && batch.LeaseMS > 0
	})
}

// registerCache is a Go subscriber that holds the registers.
type registerCache struct {
	*client.Subscription
	registers [4]atomic.Int64
	// pause is how long Apply takes over events; holding gate stops it altogether.
	pause atomic.Int64
	gate  sync.RWMutex
}

func quietClient(t *testing.T, urls ...string) *client.Client {
	c, err := client.New(strings.Join(urls, ","), client.WithLogger(slog.New(slog.DiscardHandler)))
	pgtest.Must(t, err)
	return c
}

func startRegisterCache(t *testing.T, name string, urls ...string) *registerCache {
	c := &registerCache{}
	var err error
	c.Subscription, err = quietClient(t, urls...).Subscribe("events", client.Handler{Apply: c.apply}, client.Options{Name: name})
	pgtest.Must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := c.Run(t.Context()); err != nil && t.Context().Err() == nil {
			t.Errorf("cache %s stopped: %v", name, err)
		}
	})
	t.Cleanup(running.Wait)
	return c
}

func (s *waitSidecar) cache(name string) *registerCache {
	s.t.Helper()
	c := startRegisterCache(s.t, name, s.URL())
	rig.Eventually(s.t, "the cache is fresh", func() bool { return c.Fresh() == nil })
	return c
}

func (c *registerCache) apply(_ context.Context, batch client.Batch) error {
	c.gate.RLock()
	defer c.gate.RUnlock()
	if len(batch.Events) > 0 {
		time.Sleep(time.Duration(c.pause.Load()))
	}
	for _, event := range batch.Events {
		var row struct{ Register, Value int64 }
		if err := json.Unmarshal(event.Row, &row); err != nil {
			return err
		}
		c.registers[row.Register].Store(max(c.registers[row.Register].Load(), row.Value))
	}
	return nil
}

func (c *registerCache) read(register int) (int64, error) {
	err := c.Fresh()
	return c.registers[register].Load(), err
}

func (c *registerCache) mustHold(t *testing.T, want int64) {
	t.Helper()
	if got, err := c.read(0); err != nil || got != want {
		t.Fatalf("the cache holds %d, %v; want %d", got, err, want)
	}
}

// warnedConn is an application's connection that keeps its warnings.
type warnedConn struct {
	*pgx.Conn
	warnings []*pgconn.Notice
}

func dialWarned(ctx context.Context, dsn string) (*warnedConn, error) {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	c := &warnedConn{}
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		if n.Severity == "WARNING" && n.Code == "01000" {
			c.warnings = append(c.warnings, n)
		}
	}
	c.Conn, err = pgx.ConnectConfig(ctx, config)
	return c, err
}

const waitAllOption = "&options=-c%20gapless.wait%3Dall"

func (s *waitSidecar) connect(t *testing.T, options string) *warnedConn {
	t.Helper()
	c, err := dialWarned(t.Context(), s.db.DSNAt(s.ProxyAddr)+options)
	pgtest.Must(t, err)
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// warned returns the text of the warnings since it was last called.
func (c *warnedConn) warned() string {
	var text strings.Builder
	for _, n := range c.warnings {
		text.WriteString(n.Message + "\n")
	}
	c.warnings = nil
	return text.String()
}

// set writes register 0 and returns how long that took. There must be no warning.
func (c *warnedConn) set(t *testing.T, value int64) time.Duration {
	t.Helper()
	began := time.Now()
	pgtest.Exec(t, c.Conn, setRegisterZero, value)
	if text := c.warned(); text != "" {
		t.Fatalf("writing %d warned: %s", value, text)
	}
	return time.Since(began)
}
