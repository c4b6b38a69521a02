package integration

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	// watchedItem is in every row, and must not show where an operator looks.
	watchedItem   = "confidential-item"
	watchedTable  = `CREATE TABLE events (id bigserial PRIMARY KEY, item text DEFAULT '` + watchedItem + `')`
	watchedInsert = `INSERT INTO events DEFAULT VALUES RETURNING id`
	watchedFeed   = "/v1/feeds/events"
)

// watched is a site as an operator sees it. Its leases outlast any test.
type watched struct{ *site }

func newWatched(t *testing.T, db *pgtest.DB, flags ...string) watched {
	t.Helper()
	config := filepath.Join(t.TempDir(), "config.yaml")
	pgtest.Must(t, os.WriteFile(config, []byte("{lease: 10m, feeds: [{table: events, key: item}]}"), 0o600))
	return watched{siteOn(t, db, watchedTable).serve(append(flags, "--config", config)...)}
}

// answer returns the body of an answer that must have this status.
func (w watched) answer(status int, method, path, body string, header ...string) string {
	w.t.Helper()
	r := w.call(method, path, body, header...)
	if r.status != status {
		w.t.Fatalf("%s %s: got %d %s, want %d", method, path, r.status, r.body, status)
	}
	return string(r.body)
}

func (w watched) text(path string) string {
	w.t.Helper()
	return w.answer(http.StatusOK, http.MethodGet, path, "")
}

// join returns a new subscriber that is caught up and holds a lease.
func (w watched) join(name string) *follower {
	w.t.Helper()
	f := w.follow(api.CursorNow, "subscriber="+url.QueryEscape(name))
	rig.Eventually(w.t, "a lease for "+name, func() bool { return f.next().LeaseMS > 0 })
	return f
}

// holding is hold, for a caller that goes on with the connection.
func (w watched) holding(conn *pgx.Conn) *pgx.Conn {
	w.t.Helper()
	w.hold(conn)
	return conn
}

// settleFirstEvent commits id 1, and waits until nothing below it is open.
func (w watched) settleFirstEvent() {
	w.t.Helper()
	w.exec(watchedInsert)
	w.awaitOpen(1, "")
}
