//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/httpapi/statuspage"
	"github.com/gapless-feed/gapless/internal/idset"
)

// stagedPage is the status page drawing statuses that the test makes up, for
// the cases that are slow to reach on a real sidecar.
type stagedPage struct {
	*browser
	status atomic.Pointer[api.Status]
}

func newStagedPage(t *testing.T) *stagedPage {
	t.Helper()
	p := &stagedPage{}
	p.show()
	mux := http.NewServeMux()
	// Below a prefix, as a reverse proxy would serve it.
	mux.Handle("GET /gapless/{$}", statuspage.Handler())
	mux.HandleFunc("GET /gapless/v1/status", func(w http.ResponseWriter, r *http.Request) {
		if status := p.status.Load(); status != nil {
			_ = json.NewEncoder(w).Encode(status)
			return
		}
		<-r.Context().Done()
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p.browser = newBrowser(t)
	p.forbidComplaints()
	p.do(chromedp.Navigate(server.URL + "/gapless/"))
	return p
}

func (p *stagedPage) show(feeds ...api.FeedStatus) {
	status := api.Status{Version: "v1.2.3", Feeds: []api.FeedStatus{}}
	for _, feed := range feeds {
		feed.Transactions = append([]api.TransactionStatus{}, feed.Transactions...)
		feed.Subscribers = append([]api.SubscriberStatus{}, feed.Subscribers...)
		status.Feeds = append(status.Feeds, feed)
	}
	p.status.Store(&status)
}

func (p *stagedPage) hang() { p.status.Store(nil) }

func stagedFeed(floor, last int64) api.FeedStatus {
	return api.FeedStatus{Name: "events", State: api.StateLive, Generation: "5f0c9d2e", Floor: floor, KnownFrom: floor, Last: last}
}

func TestPageStrip(t *testing.T) {
	t.Parallel()
	p := newStagedPage(t)
	p.expectTexts("main", "This sidecar serves no feed. Name a table with --feed.")
	expect := func(feed api.FeedStatus, cells ...string) {
		t.Helper()
		p.show(feed)
		p.expectAll(".strip li", "title", cells...)
	}

	feed := stagedFeed(1, 20)
	feed.Open, feed.Dead = idset.Of(12), idset.Of(11, 19)
	feed.Transactions = []api.TransactionStatus{{IDs: idset.Of(12, 22)}, {IDs: idset.Of(3, 21, 22)}}
	expect(feed, "1–10: 10 ids committed", "11: dead", "12: open", "13–18: 6 ids committed", "19: dead", "20: committed", "21: open", "22: open")
	p.expectTexts(".strip li", "✓ 10", "✕", "?", "✓ 6", "✕", "✓", "?", "?")

	t.Log("ids from before the sidecar knew are not called committed")
	feed = stagedFeed(1, 100)
	feed.KnownFrom, feed.Open = 96, idset.Of(50)
	expect(feed, "1–49: 49 ids settled", "50: open", "51–95: 45 ids settled", "96–100: 5 ids committed")

	t.Log("pruning has passed an open id")
	feed = stagedFeed(30, 31)
	feed.Open = idset.Of(20)
	expect(feed, "20: open", "30: committed", "31: committed")

	t.Log("the whole id space")
	feed = stagedFeed(-5, math.MaxInt64)
	feed.Open = idset.Between(math.MinInt64, -6).Union(idset.Of(math.MaxInt64 - 1))
	feed.Dead = idset.Between(1, math.MaxInt64-3)
	expect(feed,
		"-9223372036854775808–-6: 9,223,372,036,854,775,803 ids open",
		"-5–0: 6 ids committed",
		"1–9223372036854775804: 9,223,372,036,854,775,804 ids dead",
		"9223372036854775805: committed", "9223372036854775806: open", "9223372036854775807: committed")
	p.screenshot("huge-ids")

	t.Log("an empty table")
	expect(stagedFeed(1, 0))
}

func TestPageLayout(t *testing.T) {
	t.Parallel()
	p := newStagedPage(t)
	const ranges = 20_000
	long := strings.Repeat("W", api.MaxNameBytes)
	crowded := stagedFeed(math.MaxInt64-2*ranges, math.MaxInt64)
	crowded.Name, crowded.State, crowded.Reason = long[:63], api.StatePaused, "pid 4711 holds more than 20,000 open ranges; end its transaction"
	var open idset.Builder
	for i := range int64(ranges) {
		open.Add(math.MaxInt64 - 1 - 2*i)
	}
	crowded.Open, crowded.OldestOpenMS = open.Set(), 7_380_000
	crowded.Transactions = []api.TransactionStatus{
		{PID: 12, Application: "report", Proxied: true, Rows: 3, AgeMS: 1_999},
		{PID: 4711, Application: long[:63], Proxied: true, Rows: ranges, IDs: crowded.Open, AgeMS: 7_380_000},
		{AgeMS: 61_000},
	}
	crowded.Subscribers = []api.SubscriberStatus{{Name: "far", Remote: true, Leased: true}, {Name: long, Instance: long[:32], LagIDs: 12_345, LagMS: 30_000}}
	for i := range 998 {
		crowded.Subscribers = append(crowded.Subscribers, api.SubscriberStatus{Name: fmt.Sprint("web-", i), CaughtUp: true, Leased: true})
	}
	p.show(api.FeedStatus{Name: "orders", State: api.StateRefused, Reason: "orders_id_seq has CACHE 20; run ALTER SEQUENCE orders_id_seq CACHE 1"}, crowded)

	p.expectTexts(".title .badge", "refused", "paused")
	p.expectTexts(".holders td:nth-child(2)", "4711", "prepared", "12")
	p.expectTexts(".holders td:nth-child(4)", "2 h 3 min", "1 min 1 s", "1.9 s")
	p.expectTexts(".subscribers tbody tr:nth-child(-n+3) td:nth-child(n+2)", "behind no lease", "12,345 ids, 30 s", "other sidecar", "–", "caught up", "–")
	p.expectTexts(".subscribers .pager span", "1–20 of 1,000")
	p.expectAll(".strip li:last-child", "title", "9223372036854775807: committed")

	backgrounds := map[string]bool{}
	for width, scheme := range map[int64]string{320: "light", 600: "dark", 1400: "dark"} {
		p.prefer(scheme)
		p.do(chromedp.EmulateViewport(width, 800))
		p.await(`Array.from(document.querySelectorAll(".strip li")).every(cell => cell.clientWidth >= 16)`)
		p.screenshot(fmt.Sprint("crowded-", width))
		p.forbidOverflow(width)
		backgrounds[evaluate[string](p.browser, `getComputedStyle(document.body).backgroundColor`)] = true
	}
	if len(backgrounds) != 2 {
		t.Errorf("light and dark have the backgrounds %v", backgrounds)
	}
}

func TestPageOverTime(t *testing.T) {
	t.Parallel()
	p := newStagedPage(t)
	feed := stagedFeed(1, 10)
	p.show(feed)
	p.expectTexts("figcaption span", "0 events/s", "last minute, peak 0")
	evaluate[bool](p.browser, `getSelection().selectAllChildren(document.querySelector("h2 bdi")), true`)

	feed.Events, feed.Last = 500, 510
	p.show(feed)
	p.await(`/peak [1-9]/.test(document.querySelector("figcaption").textContent)`)
	if selected := evaluate[string](p.browser, `String(getSelection())`); selected != "events" {
		t.Errorf("after a refresh the selection is %q", selected)
	}

	t.Log("a restart is not a negative rate")
	feed.Events = 0
	p.show(feed)
	p.expectTexts("figcaption span", "0 events/s", "last minute, peak 0")

	t.Log("a sidecar that accepts a request and then says nothing")
	p.hang()
	p.expectAll("#trouble", "textContent.split('.')[0]", "The sidecar does not answer")
	p.screenshot("silent")
	p.show(feed)
	p.expectTexts("#trouble", "")
}

func TestPageKeepsStillWhileRowsComeAndGo(t *testing.T) {
	t.Parallel()
	p := newStagedPage(t)
	feed := stagedFeed(1, 10)
	behind := func(name string, ms int64) api.SubscriberStatus {
		return api.SubscriberStatus{Name: name, Leased: true, LagIDs: 1, LagMS: ms}
	}
	feed.Subscribers = []api.SubscriberStatus{behind("a", 20), behind("b", 60_000), behind("c", 60_001), behind("d", 20)}
	feed.Transactions = []api.TransactionStatus{{PID: 1}, {PID: 2}, {PID: 3}, {PID: 4}, {PID: 5}, {PID: 6}, {PID: 7}}
	p.show(feed)
	p.expectTexts(".subscribers td > bdi", "c", "b", "a", "d")
	p.expectTexts(".kind h3", "2 subscribers behind")
	evaluate[bool](p.browser, `getSelection().selectAllChildren(document.querySelector(".subscribers tr:last-child td > bdi")), true`)
	const height = `document.querySelector(".feed").offsetHeight`
	before := evaluate[int](p.browser, height)

	t.Log("two ages cross, the selected row moves up, and the holders end")
	feed.Subscribers = []api.SubscriberStatus{behind("a", 20), behind("b", 61_001), behind("c", 61_000), behind("d", 9_000)}
	feed.Transactions = nil
	p.show(feed)
	p.expectTexts(".subscribers td > bdi", "c", "b", "d", "a")
	if selected := evaluate[string](p.browser, `String(getSelection())`); selected != "d" {
		t.Errorf("the selection is %q", selected)
	}
	if after := evaluate[int](p.browser, height); after != before {
		t.Errorf("the card's height went from %d to %d", before, after)
	}
}

func TestPageCallsOnlyWhatLastsATrouble(t *testing.T) {
	t.Parallel()
	p := newStagedPage(t)
	feed := stagedFeed(1, 100)
	feed.Open, feed.OldestOpenMS = idset.Of(50), 60_000
	feed.Consumers = []api.ConsumerStatus{
		{Name: "abandoned", IdleMS: 60_000},
		{Name: "at the open id", Holder: "h", Needs: new(int64(50)), LagIDs: 2},
		{Name: "between holders", IdleMS: 300},
		{Name: "hung", Holder: "h", Needs: new(int64(7)), LagIDs: 93},
	}
	down := api.FeedStatus{Name: "orders", State: api.StateUnavailable, Reason: "no answer", Subscribers: []api.SubscriberStatus{{Name: "bereft"}}}
	p.show(feed, down)
	p.expectTexts(".kind .what", "no answer", "Id 50 is open, for 1 min 0 s. Its holder is not known.",
		"abandoned has had no holder for 1 min 0 s", "hung h does not advance, and is 93 ids behind")
	p.expectTexts(".kind h3", "1 feed unavailable", "1 long hold on ids", "2 consumers or sinks stalled")
	p.expectTexts(".consumers .badge", "no holder", "stalled", "running", "no holder")
}
