package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/pgtest"
	"github.com/gapless-feed/gapless/internal/rig"
)

const (
	watchedTable = `CREATE TABLE events (id bigserial PRIMARY KEY, item text)`
	watchedFeed  = "/v1/feeds/events"
	// watchedItem is in every row, and must not show where an operator looks.
	watchedItem   = "confidential-item"
	watchedInsert = `INSERT INTO events (item) VALUES ('` + watchedItem + `') RETURNING id`
)

// watched is a sidecar with the live feed "events", as an operator sees it.
type watched struct {
	*rig.Sidecar
	t     *testing.T
	db    *pgtest.DB
	token string
}

func newWatched(t *testing.T, db *pgtest.DB, token string, flags ...string) *watched {
	t.Helper()
	db.Exec(t, watchedTable)
	config := filepath.Join(t.TempDir(), "config.yaml")
	pgtest.Must(t, os.WriteFile(config, []byte("feeds: [{table: events, key: item}]"), 0o600))
	flags = append([]string{"--upstream", db.DSN(), "--config", config, "--lease", "10m"}, flags...)
	if token != "" {
		flags = append(flags, "--token", token)
	}
	w := &watched{rig.Serve(t, flags...), t, db, token}
	w.awaitState(api.StateLive)
	return w
}

func (w *watched) request(method, path, body string) *http.Request {
	w.t.Helper()
	request, err := http.NewRequestWithContext(w.t.Context(), method, w.URL()+path, strings.NewReader(body))
	pgtest.Must(w.t, err)
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	if w.token != "" {
		request.Header.Set("Authorization", "Bearer "+w.token)
	}
	return request
}

// call returns the body of an answer that must have this status.
func (w *watched) call(status int, method, path, body string) []byte {
	w.t.Helper()
	response, err := http.DefaultClient.Do(w.request(method, path, body))
	pgtest.Must(w.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		w.t.Fatalf("%s %s: got %d %s (%v), want %d", method, path, response.StatusCode, answer, err, status)
	}
	return answer
}

func (w *watched) get(path string) []byte {
	w.t.Helper()
	return w.call(http.StatusOK, http.MethodGet, path, "")
}

func (w *watched) read(query string) (batch api.Batch) {
	w.t.Helper()
	pgtest.Must(w.t, json.Unmarshal(w.get(watchedFeed+"/events?"+query), &batch))
	return batch
}

// join returns the cursor of a new subscriber that is caught up and holds a lease.
func (w *watched) join(name string) string {
	w.t.Helper()
	cursor := w.read("cursor=now").Cursor
	rig.Eventually(w.t, "a lease for "+name, func() bool {
		batch := w.read("cursor=" + cursor + "&subscriber=" + url.QueryEscape(name))
		cursor = batch.Cursor
		return batch.LeaseMS > 0 && len(batch.Events) == 0
	})
	return cursor
}

func (w *watched) feedStatus() api.FeedStatus {
	w.t.Helper()
	var status api.Status
	pgtest.Must(w.t, json.Unmarshal(w.get("/v1/status"), &status))
	return status.Feeds[0]
}

func (w *watched) awaitFeed(what string, holds func(api.FeedStatus) bool) {
	w.t.Helper()
	rig.Eventually(w.t, what, func() bool { return holds(w.feedStatus()) })
}

func (w *watched) awaitState(state api.State) {
	w.t.Helper()
	w.awaitFeed("the feed to be "+string(state), func(feed api.FeedStatus) bool { return feed.State == state })
}

// proxied connects through the proxy, with this application name.
func (w *watched) proxied(application string) *pgx.Conn {
	w.t.Helper()
	return pgtest.Connect(w.t, w.db.DSNAt(w.ProxyAddr)+applicationParameter(application))
}

func (w *watched) direct(application string) *pgx.Conn {
	w.t.Helper()
	return pgtest.Connect(w.t, w.db.DSN()+applicationParameter(application))
}

func applicationParameter(name string) string {
	return "&application_name=" + strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
}

// hold takes an id in a transaction that it leaves open.
func (w *watched) hold(conn *pgx.Conn) *pgx.Conn {
	w.t.Helper()
	pgtest.Exec(w.t, conn, "BEGIN; "+watchedInsert)
	return conn
}

// settleFirstEvent commits id 1, and waits until nothing below it is open.
func (w *watched) settleFirstEvent() {
	w.t.Helper()
	w.db.Exec(w.t, watchedInsert)
	w.awaitFeed("id 1 to be settled", func(feed api.FeedStatus) bool { return feed.Last == 1 && feed.Open.Empty() })
}
