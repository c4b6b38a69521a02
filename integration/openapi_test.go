package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

type specCall struct{ method, path, body string }

// cursorCalls are the calls that take a cursor, under a feed's path.
func cursorCalls(from string) []specCall {
	return []specCall{
		{http.MethodGet, "/events?cursor=" + from, ""},
		{http.MethodPost, "/events", fmt.Sprintf(`{"cursor": %q}`, from)},
		{http.MethodGet, "/stream?cursor=" + from, ""},
		{http.MethodPost, "/ack", fmt.Sprintf(`{"subscriber": "acker", "cursor": %q}`, from)},
	}
}

// liveCalls are the calls that need a live feed.
func liveCalls(from string) []specCall {
	return append(cursorCalls(from),
		specCall{http.MethodGet, "/rows?ids=1-2,5", ""},
		specCall{http.MethodGet, "/snapshot", ""},
		specCall{http.MethodPost, "/wait", `{"for": "all", "timeout": "50s"}`})
}

// feedCalls are all the calls under a feed's path.
func feedCalls(from string) []specCall {
	return append(liveCalls(from), specCall{http.MethodDelete, "/subscribers/acker", ""})
}

func consumerCalls(name string) []specCall {
	path := "/consumers/" + name
	return []specCall{
		{http.MethodPost, path + "/hold", `{"holder": "a"}`},
		{http.MethodPost, path + "/advance", `{"epoch": 1}`},
		{http.MethodPost, path + "/release", `{"epoch": 1}`},
		{http.MethodPost, path + "/skip", `{"id": 1}`},
		{http.MethodPost, path + "/reset", ""},
		{http.MethodDelete, path, ""},
	}
}

var operatorCalls = []specCall{
	{http.MethodGet, "/", ""}, {http.MethodGet, "/v1/status", ""}, {http.MethodGet, "/metrics", ""}, {http.MethodGet, "/openapi.yaml", ""},
}

var probeCalls = []specCall{{http.MethodGet, "/healthz", ""}, {http.MethodGet, "/readyz", ""}}

func (w watched) newRequest(method, path, body string) *http.Request {
	w.t.Helper()
	request, err := http.NewRequestWithContext(w.t.Context(), method, w.URL()+path, strings.NewReader(body))
	pgtest.Must(w.t, err)
	request.Header.Set("Content-Type", "application/json")
	return request
}

func (c *specChecker) expectEach(w watched, code api.Code, prefix string, calls ...specCall) {
	c.t.Helper()
	for _, call := range calls {
		c.expect(code, w.newRequest(call.method, prefix+call.path, call.body))
	}
}

// TestOpenAPI provokes the answers that the document lists.
func TestOpenAPI(t *testing.T) {
	t.Parallel()
	w := newWatched(t, pgtest.Database(t))
	c := newSpecChecker(t, w.get("/openapi.yaml").body)

	beforeAll := w.follow(api.CursorNow).cursor
	w.insert(5)
	now := w.follow(api.CursorNow).cursor
	c.expectEach(w, "", watchedFeed, feedCalls(now)...)
	c.expectEach(w, "", "", probeCalls...)
	c.expectEach(w, "", watchedFeed,
		specCall{http.MethodGet, "/events?cursor=oldest&limit=2&order=id&wait=1s", ""},
		specCall{http.MethodGet, "/events?cursor=oldest&pack=true", ""},
		specCall{http.MethodGet, "/stream?cursor=oldest&limit=2&pack=true&wait=1s", ""})

	specConsumers(c)
	specRefusals(c, w, now)
	specWaits(c, w)
	specLostEvents(c, w, beforeAll, now)
	specGuards(c, w, now)
	c.statuses["leave 503"] = true // only past the limit on requests in progress
	c.expectAllSeen()
}

func TestOpenAPIDescribesARowWithAnError(t *testing.T) {
	t.Parallel()
	w := watched{newSite(t, `CREATE TABLE events (id bigserial PRIMARY KEY, item json);
		INSERT INTO events (item) VALUES (`+tooDeepJSON+`)`).serve()}
	c := newSpecChecker(t, w.get("/openapi.yaml").body)
	for _, path := range []string{"/events?cursor=oldest", "/stream?cursor=oldest", "/rows?ids=1", "/snapshot"} {
		if body := c.expect("", w.newRequest(http.MethodGet, watchedFeed+path, "")); !strings.Contains(string(body), `"row":null,"error":"`) {
			t.Errorf("%s: got %.200s", path, body)
		}
	}
}

func specRefusals(c *specChecker, w watched, now string) {
	c.expectEach(w, api.CodeBadCursor, watchedFeed, cursorCalls("damaged")...)
	c.expectEach(w, api.CodeBadRequest, watchedFeed,
		specCall{http.MethodGet, "/events", ""},
		specCall{http.MethodGet, "/rows?ids=9-1", ""},
		specCall{http.MethodGet, "/snapshot?limit=1", ""},
		specCall{http.MethodDelete, "/subscribers/all", ""},
		specCall{http.MethodPost, "/wait", `{"timeout": "5"}`})
	c.expectEach(w, api.CodeUnknownFeed, "/v1/feeds/nothing", feedCalls(now)...)
	c.expectEach(w, api.CodeNotFound, "", specCall{http.MethodGet, "/v2/status", ""})
	c.expectEach(w, api.CodeMethodNotAllowed, "", specCall{http.MethodPut, "/v1/status", ""})
}

func specConsumers(c *specChecker) {
	const job = watchedFeed + "/consumers/job"
	w := watched{newSite(c.t, "").launch()}
	c.expectEach(w, api.CodeUnavailable, watchedFeed, consumerCalls("job")...)
	w.exec(eventsTable)
	w.awaitState(api.StateLive)
	c.expectEach(w, api.CodeNotSetUp, watchedFeed, consumerCalls("job")...)
	c.expectEach(w, api.CodeBadRequest, watchedFeed, consumerCalls("all")...)
	c.expectEach(w, api.CodeUnknownFeed, "/v1/feeds/nothing", consumerCalls("job")...)
	w.setup().restart()

	held := decodeReply[api.Hold](c.t, reply{http.StatusOK, c.expect("", w.newRequest(http.MethodPost, job+"/hold", `{"holder": "a"}`))}, http.StatusOK)
	progress := fmt.Sprintf(`{"epoch": %d, "step": 1, "cursor": %q, "problem": "stuck"}`, held.Epoch, w.follow(api.CursorNow).cursor)
	c.expectEach(w, api.CodeHeld, job, specCall{http.MethodPost, "/hold", `{"holder": "b"}`})
	c.expectEach(w, "", job, specCall{http.MethodPost, "/advance", progress}, specCall{http.MethodPost, "/release", progress})
	c.expectEach(w, "", "", specCall{http.MethodGet, "/v1/status", ""})
	c.expectEach(w, api.CodeDeposed, job, specCall{http.MethodPost, "/advance", progress}, specCall{http.MethodPost, "/release", progress})
	w.exec(`UPDATE gapless.consumers SET refused = 7`)
	orders := []specCall{{http.MethodPost, "/skip", `{"id": 7}`}, {http.MethodPost, "/reset", `{"to": "now"}`}, {http.MethodDelete, "", ""}}
	c.expectEach(w, "", job, orders...)
	c.expectEach(w, api.CodeNotFound, job, orders...)
}

func specWaits(c *specChecker, w watched) {
	at := w.join("stuck").cursor
	c.expectEach(w, "", watchedFeed,
		specCall{http.MethodPost, "/wait", `{"for": ["stuck"], "timeout": "50s"}`},
		specCall{http.MethodPost, "/events", fmt.Sprintf(`{"cursor": %q, "ack": %[1]q, "subscriber": "other", "instance": "i1"}`, at)})
	holder := w.holding(w.proxied("api"))
	w.exec(watchedInsert)
	c.expectEach(w, api.CodeWaitTimeout, watchedFeed, specCall{http.MethodPost, "/wait", `{"for": ["stuck"], "timeout": "200ms"}`})
	c.expectEach(w, api.CodeCannotComplete, watchedFeed, specCall{http.MethodPost, "/wait", `{"for": ["nobody"], "timeout": "50s"}`})

	rig.Eventually(c.t, "a status with every kind of entry", func() bool {
		feed := w.status()
		return len(feed.Transactions) > 0 && len(feed.Subscribers) > 0 && !feed.Open.Empty()
	})
	c.expectEach(w, "", "", operatorCalls...)
	pgtest.Exec(c.t, holder, "COMMIT")
}

// unvouched returns a cursor that a sidecar must check against the table, as it
// must one from another sidecar.
func unvouched(t *testing.T, text string) cursor.Cursor {
	t.Helper()
	c, err := cursor.Parse(text)
	pgtest.Must(t, err)
	c.Issuer = 0
	return c
}

func specLostEvents(c *specChecker, w watched, beforeAll, now string) {
	future := unvouched(c.t, now)
	future.High, future.Clear, future.Issued = 1000, 1000, 1000
	beforeAll, now = unvouched(c.t, beforeAll).String(), unvouched(c.t, now).String()
	c.expectEach(w, api.CodeCursorAhead, watchedFeed, cursorCalls(future.String())...)

	w.exec("DELETE FROM events WHERE id <= 3")
	rig.Eventually(c.t, "the floor to rise", func() bool { return w.status().Floor == 4 })
	c.expectEach(w, api.CodeSnapshotRequired, watchedFeed, append(cursorCalls(beforeAll), specCall{http.MethodGet, "/rows?ids=1", ""})...)
	asEventSource := w.newRequest(http.MethodGet, watchedFeed+"/stream?cursor="+beforeAll, "")
	asEventSource.Header.Set("Accept", "text/event-stream")
	if event := c.expect("", asEventSource); !strings.Contains(string(event), `"snapshot_required"`) {
		c.t.Errorf("an EventSource with a pruned cursor got %s", event)
	}

	w.exec("DROP TABLE events")
	w.awaitState(api.StateWaiting)
	c.expectEach(w, api.CodeUnavailable, watchedFeed, liveCalls(now)...)
	c.expectEach(w, api.CodeUnavailable, "", specCall{http.MethodGet, "/readyz", ""})
	c.expectEach(w, "", "", specCall{http.MethodGet, "/v1/status", ""})
}

func specGuards(c *specChecker, w watched, now string) {
	for prefix, calls := range map[string][]specCall{watchedFeed: append(feedCalls(now), consumerCalls("job")...), "": operatorCalls} {
		for _, call := range calls {
			request := w.newRequest(call.method, prefix+call.path, call.body)
			request.Host = "elsewhere.test"
			c.expect(api.CodeForbidden, request)
		}
	}
	pgtest.Must(c.t, w.Restart("--token", "a-token-that-is-not-sent"))
	c.expectEach(w, api.CodeUnauthorized, watchedFeed, append(feedCalls(now), consumerCalls("job")...)...)
	c.expectEach(w, api.CodeUnauthorized, "", operatorCalls...)
}
