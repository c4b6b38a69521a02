//go:build integration

package integration

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const (
	crowdFeeds       = 200
	crowdSubscribers = 1000
	// crowdStuck of the subscribers stop acknowledging.
	crowdStuck = 30
	// crowdLate is the one that never catches up far enough for a lease.
	crowdLate = "<b>search-indexer"
)

// crowdedPage is a sidecar with many feeds and subscribers, and a browser on its page.
type crowdedPage struct {
	*browser
	site *site
}

// The subtests share one page, and each leaves its filter empty.
func TestPageWithACrowd(t *testing.T) {
	t.Parallel()
	s := serveCrowd(t)
	holder := troubleCrowd(s)
	b := newBrowser(t)
	b.forbidComplaints()
	b.do(chromedp.Navigate(s.URL()))
	b.expectTexts(".totals > :not(.pager)", "200 feeds", "1,000 subscribers")
	b.expectTexts(".kind h3", "1 feed refused", "1 consumer or sink failing", "1 subscriber with no lease", "1 long hold on ids",
		"30 subscribers behind", "1 consumer or sink stalled", "1 poller held back", "1 poll not guarded")
	b.expectTexts(".kind li:first-child > .link", "tenant_142.events", "events", "events", "tenant_77.events", "events", "events", "tenant_77.events", "events")
	b.expectAll(".kind:nth-child(4) .what", "textContent.split(',')[0]", fmt.Sprintf("nightly-import pid %d holds id 1", holder))
	b.expectTexts(".kind:nth-child(3) b", crowdLate)

	for _, step := range []struct {
		name string
		run  func(crowdedPage)
	}{
		{"every kind of trouble is on the first screen", crowdedPage.checkFirstScreen},
		{"every feed and subscriber can be reached", crowdedPage.checkPaging},
		{"the filter finds names", crowdedPage.checkFilter},
		{"a refresh disturbs nothing", crowdedPage.checkRefresh},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(crowdedPage{&browser{t, b.ctx}, s}) }) {
			return
		}
	}
}

// serveCrowd serves the feed events, which has a webhook that refuses everything, and
// the tenants' feeds. Each tenant has four subscribers, and events has the rest.
func serveCrowd(t *testing.T) *site {
	t.Helper()
	hook := newReceiver(t)
	hook.answerWith(func(http.ResponseWriter, hookCall) int { return http.StatusBadRequest })
	s := newSite(t, tenantSchemas(1, crowdFeeds-1)+eventsTable).setup()
	s.launch("--feed", "events", "--feed", "tenant_*.events", "--lease=10m", hook.sink("")).awaitReady()

	c, err := client.New(s.URL(), client.WithTimeout(rig.Patience), client.WithLogger(slog.New(slog.DiscardHandler)))
	pgtest.Must(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	ignore := client.Handler{Apply: func(context.Context, client.Batch) error { return nil }}
	for i := range crowdSubscribers - crowdStuck - 1 { // crowdLate is the last
		feed := "events"
		if tenant := i/4 + 1; tenant < crowdFeeds {
			feed = fmt.Sprintf("tenant_%d.events", tenant)
		}
		subscription, err := c.Subscribe(feed, ignore, client.Options{Name: fmt.Sprint("web-", i)})
		pgtest.Must(t, err)
		running.Go(func() { _ = subscription.Run(t.Context()) })
	}
	for i := range crowdStuck - 1 { // the sink is the last
		watched{s}.join(fmt.Sprint("mailer-", i))
	}
	return s
}

// troubleCrowd causes one trouble of most kinds, and returns the pid that holds an id.
func troubleCrowd(s *site) (holder uint32) {
	s.t.Helper()
	rig.Eventually(s.t, "the sink has a lease", func() bool {
		return slices.ContainsFunc(s.status().Subscribers, func(one api.SubscriberStatus) bool { return one.Name == "hook" && one.Leased })
	})
	s.insert(40)
	s.follow(api.CursorOldest, "limit=1", "subscriber="+url.QueryEscape(crowdLate)).next()
	s.mustHold("billing-1")

	slow := s.proxied("nightly-import")
	pgtest.Exec(s.t, slow, "BEGIN")
	pgtest.Value[int64](s.t, slow, "INSERT INTO tenant_77.events DEFAULT VALUES RETURNING id")
	s.exec("INSERT INTO tenant_77.events SELECT FROM generate_series(1, 12)")
	s.awaitRead("tenant_77.events", 12)
	poller := pgtest.Connect(s.t, s.db.DSNAt(s.ProxyAddr)+guardOption+"&application_name=reports")
	pgtest.Exec(s.t, poller, "SELECT id FROM tenant_77.events WHERE id > 0 ORDER BY id")
	pgtest.Exec(s.t, poller, secretJoin)
	s.exec("ALTER SEQUENCE tenant_142.events_id_seq CACHE 20")
	return slow.PgConn().PID()
}

func (c crowdedPage) checkFirstScreen() {
	for _, screen := range []struct {
		width, height int64
		scheme        string
	}{{375, 740, "light"}, {768, 900, "dark"}, {1280, 640, "light"}} {
		c.prefer(screen.scheme)
		c.do(chromedp.EmulateViewport(screen.width, screen.height))
		c.awaitRefresh()
		c.screenshot(fmt.Sprint("crowd-", screen.width))
		if bottom := evaluate[float64](c.browser, `document.querySelector(".troubles").getBoundingClientRect().bottom`); bottom > float64(screen.height) {
			c.t.Errorf("on a screen of %d by %d the troubles end at %v", screen.width, screen.height, bottom)
		}
		c.forbidOverflow(screen.width)
	}
	// A refresh costs what is drawn, which must not grow with the crowd.
	if n := evaluate[int](c.browser, `document.querySelectorAll("*").length`); n > crowdSubscribers {
		c.t.Errorf("the page has %d elements", n)
	}
}

// countOverPages turns a list's pages from the first to the last, and counts the different texts on them.
func (c crowdedPage) countOverPages(list, items string) int {
	c.t.Helper()
	return evaluate[int](c.browser, fmt.Sprintf(`((list, items) => {
		const seen = new Set(), turn = to => document.querySelector(list + " [aria-label='" + to + " page']")
		for (turn("First").click(); ; turn("Next").click()) {
			document.querySelectorAll(items).forEach(item => seen.add(item.textContent))
			if (turn("Next").ariaDisabled === "true") return turn("First").click(), seen.size
		}
	})(%s, %s)`, jsString(list), jsString(items)))
}

func (c crowdedPage) checkPaging() {
	if n := c.countOverPages(".totals", ".feeds h2"); n != crowdFeeds {
		c.t.Errorf("the pages have %d feeds", n)
	}
	c.click(".kind:nth-child(5) .more")
	if n := c.countOverPages(".whole", ".whole b"); n != crowdStuck {
		c.t.Errorf("the pages have %d subscribers that are behind", n)
	}
	c.screenshot("crowd-behind")
	c.click(".whole .more")

	c.click(".kind:nth-child(3) li .link")
	c.expectTexts(".unfolded h2", "events")
	c.expectTexts(".subscribers tbody tr:first-child td:first-child", crowdLate)
	if n, want := c.countOverPages(".subscribers", ".subscribers td:first-child"), len(c.site.status().Subscribers); n != want {
		c.t.Errorf("the pages have %d of the feed's %d subscribers", n, want)
	}
	c.screenshot("crowd-unfolded")
	c.do(chromedp.EmulateViewport(375, 740))
	c.click(".guard h2")
	c.awaitRefresh()
	c.screenshot("crowd-unfolded-375")
	c.forbidOverflow(375)
	c.do(chromedp.EmulateViewport(1280, 640))
	c.click(".guard .fold")
	c.click(".unfolded .fold")
	c.expectTexts(".unfolded h2")
}

func (c crowdedPage) checkFilter() {
	c.filter("WEB-700")
	c.expectTexts(".unfolded h2", "tenant_176.events")
	c.expectTexts(".subscribers td > bdi", "web-700")
	c.expectTexts(".kind h3")
	c.screenshot("crowd-filtered")

	c.filter("tenant_77.")
	c.expectTexts(".kind h3", "1 long hold on ids", "1 poller held back")
	c.expectTexts(".unfolded h2", "tenant_77.events")
	c.expectTexts(".guard .badge", "1 trouble")

	c.filter("(.*")
	c.expectTexts("main h2", "0 of 200 feeds")
	c.filter("")
	c.expectTexts(".totals h2", "200 feeds")
}

func (c crowdedPage) checkRefresh() {
	c.click(".kind:nth-child(4) li .link")
	c.expectTexts(".feeds .unfolded h2", "tenant_77.events")
	evaluate[bool](c.browser, `getSelection().selectAllChildren(document.querySelector(".holders td:nth-child(2)")), true`)
	const state = `JSON.stringify([document.activeElement.ariaLabel, String(getSelection()), document.querySelector(".pager span").textContent,
		Math.round(document.querySelector(".feeds .unfolded").getBoundingClientRect().top)])`
	before := evaluate[string](c.browser, state)
	c.expectAll(":focus", "ariaLabel", "tenant_77.events")

	c.t.Log("a kind of trouble ends above the reader, and a feed is added just before the one that is open")
	c.site.exec(`ALTER SEQUENCE tenant_142.events_id_seq CACHE 1; CREATE SCHEMA tenant_76b; CREATE TABLE tenant_76b.events (id bigserial PRIMARY KEY)`)
	c.expectTexts(".totals h2", "201 feeds")
	c.expectTexts(".kind:first-child h3", "1 consumer or sink failing")
	want := strings.Replace(before, "of 200", "of 201", 1)
	if after := evaluate[string](c.browser, state); after != want {
		c.t.Errorf("the focus, selection, page and place were %s, and are %s", before, after)
	}
}

func TestPageNamesASubscriberWhoseLeaseHasEnded(t *testing.T) {
	t.Parallel()
	w := watched{newSite(t, eventsTable).serve("--lease=1s")}
	w.join("web-1")
	b := newBrowser(t)
	b.forbidComplaints()
	b.do(chromedp.Navigate(w.URL()))
	b.expectTexts(".kind h3, .kind .link, .kind b", "1 subscriber with no lease", "events", "web-1")
	b.expectAll("title", "text", "Gapless: 1 trouble")

	t.Log("one feed is shown whole, and with no trouble there is nothing above it")
	w.call(http.MethodDelete, watchedFeed+"/subscribers/web-1", "")
	b.expectAll("main > *, .feeds > *", "className", "feeds", "feed unfolded")
}
