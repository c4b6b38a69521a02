//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

func TestPageShowsASidecar(t *testing.T) {
	t.Parallel()
	const (
		application = `<img src=x onerror="document.title=1">`
		subscriber  = "</bdi><script>document.title=1</script>\u202e 12 \\\" &amp;"
	)
	w := newWatched(t, pgtest.Database(t))
	w.settleFirstEvent()
	w.join(subscriber)
	holder := w.holding(w.proxied(strings.ReplaceAll(url.QueryEscape(application), "+", "%20")))
	pgtest.Exec(t, w.holding(w.proxied("undecided")), "ROLLBACK")
	w.exec(watchedInsert)

	b := newBrowser(t)
	b.forbidComplaints()
	b.do(chromedp.Navigate(w.URL()))
	b.expectAll(".strip li", "title", "1: committed", "2: open", "3: dead", "4: committed")
	b.expectTexts(".holders td:not(:last-child)", application+" via proxy", fmt.Sprint(holder.PgConn().PID()), "2")
	b.expectTexts(".subscribers td:not(:last-child)", subscriber, "behind")
	b.expectTexts("main img, main script")
	if strings.Contains(evaluate[string](b, "document.documentElement.outerHTML"), watchedItem) {
		t.Error("the page shows a row's contents")
	}
	if text := rig.Run(t, "status", "--url", w.URL()).Stdout; !strings.Contains(text, application) || !strings.Contains(text, "events: live") {
		t.Errorf("gapless status does not say the same:\n%s", text)
	}

	pgtest.Exec(t, holder, "COMMIT")
	w.exec("SELECT setval('events_id_seq', 9223372036854775805); " + watchedInsert)
	b.expectAll(".strip li", "title", "1: committed", "2: committed", "3: dead", "4: committed",
		"5–9223372036854775805: 9,223,372,036,854,775,801 ids dead", "9223372036854775806: committed")

	w.Kill()
	b.expectAll("#trouble", "textContent.split('.')[0]", "The sidecar does not answer")
	pgtest.Must(t, w.Restart())
	b.expectTexts("#trouble", "")
	b.await(`/^(1–)?\d+: .*settled$/.test(document.querySelector(".strip li")?.title)`)
}

func TestPageShowsTrackedTables(t *testing.T) {
	t.Parallel()
	s := newTrackedSite(t, shopSchema+`CREATE TABLE "<i>" (id int PRIMARY KEY)`, `users "<i>" --scope tenant_id --exclude users.secret`)
	s.write(`DROP TABLE "<i>"`)
	b := newBrowser(t)
	b.forbidComplaints()
	b.do(chromedp.Navigate(s.URL()))
	b.expectTexts(".tracked td:not(:last-child)", `"<i>"`, "", "–", "–", "users", "id", "tenant_id", "secret")
	b.expectTexts(".tracked .badge", "warning", "tracked")
}

func TestPageShowsConsumersAndSinks(t *testing.T) {
	t.Parallel()
	hook := newReceiver(t)
	hook.answerWith(func(http.ResponseWriter, hookCall) int { return http.StatusBadRequest })
	s := newSite(t, eventsTable).setup().serve("--lease=10m", hook.sink(""))
	s.insert(3)
	s.mustHold("<i>worker")
	stuck := s.awaitProblem("hook", "event 1 is refused")
	b := newBrowser(t)
	b.forbidComplaints()
	b.do(chromedp.Navigate(s.URL()))
	b.expectTexts(".consumers td", "hook webhook", "failing "+stuck.Problem, stuck.Holder, "3 ids", "job", "stalled", "<i>worker", "3 ids")
}

func TestPagePolicyStopsInjectedCode(t *testing.T) {
	t.Parallel()
	w := newWatched(t, pgtest.Database(t))
	b := newBrowser(t)
	b.do(chromedp.Navigate(w.URL()))
	b.expectTexts(".title .badge", "live")
	blocked := evaluate[[]string](b, `[
		() => { document.body.innerHTML = "<b>markup</b>" },
		() => { document.createElement("script").text = "1" },
	].map(inject => { try { inject(); return "allowed" } catch (error) { return error.name } })`)
	if !slices.Equal(blocked, []string{"TypeError", "TypeError"}) {
		t.Errorf("injections ended as %q", blocked)
	}
	if directive := evaluate[string](b, `new Promise(resolve => {
		addEventListener("securitypolicyviolation", e => e.blockedURI.includes(".test") && resolve(e.effectiveDirective))
		fetch("http://elsewhere.test:" + location.port + "/healthz").catch(() => {})
	})`); directive != "connect-src" {
		t.Errorf("a request to another origin was stopped by %q", directive)
	}
}

// logIn answers the browser's login prompt, and counts the prompts.
func (b *browser) logIn(password string) *atomic.Int64 {
	b.t.Helper()
	var prompts atomic.Int64
	pgtest.Must(b.t, chromedp.Listen(b.ctx, func(event any) {
		switch e := event.(type) {
		case *fetch.EventRequestPaused:
			go chromedp.Call(b.ctx, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: e.RequestID})
		case *fetch.EventAuthRequired:
			answer := &fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseProvideCredentials, Username: "anyone", Password: password}
			if prompts.Add(1) > 1 {
				answer = &fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseCancelAuth}
			}
			go chromedp.Call(b.ctx, fetch.ContinueWithAuth, fetch.ContinueWithAuthParams{RequestID: e.RequestID, AuthChallengeResponse: answer})
		}
	}))
	_, err := chromedp.Call(b.ctx, fetch.Enable, fetch.EnableParams{HandleAuthRequests: new(true)})
	pgtest.Must(b.t, err)
	return &prompts
}

func TestPageWithAToken(t *testing.T) {
	t.Parallel()
	const token = "a:long+token/for-the-page"
	w := newSite(t, eventsTable).launch("--token", token)
	b := newBrowser(t)
	prompts := b.logIn(token)
	b.do(chromedp.Navigate(w.URL()))
	b.expectTexts(".title .badge", "live")
	if n := prompts.Load(); n != 1 {
		t.Errorf("the browser asked for the token %d times", n)
	}

	t.Log("the browser now sends the token unasked, so it must not be good for a write")
	if status := evaluate[int](b, `fetch("v1/feeds/events/wait", {method: "POST", body: "{}", headers: {"Content-Type": "application/json"}}).then(r => r.status)`); status != http.StatusUnauthorized {
		t.Errorf("a POST got %d", status)
	}

	pgtest.Must(t, w.Restart("--token", "another-long-token"))
	b.expectAll("#trouble", "textContent.split(';')[0]", "The sidecar refuses the token")

	t.Log("a bookmark with the token in it")
	b.do(chromedp.Navigate("http://me:another-long-token@" + w.HTTPAddr))
	b.expectTexts(".title .badge", "live")
}

// otherOrigin serves an empty page from another port.
func otherOrigin(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, "<!doctype html><title>Elsewhere</title><body>")
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestEventSourceResumesAfterARestart(t *testing.T) {
	t.Parallel()
	origin := otherOrigin(t)
	w := newWatched(t, pgtest.Database(t), "--allow-origins", origin)
	b := newBrowser(t)
	b.do(chromedp.Navigate(origin))
	evaluate[bool](b, `new EventSource(`+jsString(w.URL()+watchedFeed+"/stream?cursor=oldest")+`).addEventListener("batch", e => {
		for (const event of JSON.parse(e.data).events) document.body.appendChild(document.createElement("p")).append(event.id)
	}), true`)

	holder := w.holding(w.db.Connect(t))
	w.exec(watchedInsert)
	b.expectTexts("p", "2")

	w.Kill()
	pgtest.Exec(t, holder, "COMMIT")
	w.exec(watchedInsert)
	pgtest.Must(t, w.Restart())
	b.expectTexts("p", "2", "1", "3")

	pgtest.Must(t, w.Stop())
	w.exec(watchedInsert)
	pgtest.Must(t, w.Restart())
	b.expectTexts("p", "2", "1", "3", "4")
}

// attemptsFromAPage tries each way that a page has to read from a sidecar or to
// post to it, and lists the reads that succeed. Every post would add or remove
// a subscriber.
const attemptsFromAPage = `(async (base, cursor) => {
	const feed = base + "/v1/feeds/events", join = feed + "/events?cursor=" + cursor + "&subscriber="
	const ack = subscriber => JSON.stringify({subscriber, cursor})
	const load = (tag, properties) => new Promise(done =>
		document.body.append(Object.assign(document.createElement(tag), {onload: done, onerror: done}, properties)))
	const submit = () => new Promise(done => {
		const form = Object.assign(document.createElement("form"), {method: "POST", action: feed + "/ack", enctype: "text/plain", target: "sink"})
		form.append(Object.assign(document.createElement("input"), {name: '{"cursor":"' + cursor + '","subscriber":"form', value: '"}'}))
		document.querySelector("[name=sink]").onload = done
		document.body.appendChild(form).submit()
	})
	await load("iframe", {name: "sink"})
	await Promise.allSettled([
		fetch(join + "get", {mode: "no-cors"}),
		fetch(feed + "/ack", {method: "POST", mode: "no-cors", body: ack("plain")}),
		fetch(feed + "/ack", {method: "POST", body: ack("json"), headers: {"Content-Type": "application/json"}}),
		fetch(feed + "/subscribers/cache", {method: "DELETE"}),
		load("img", {src: join + "img", referrerPolicy: "no-referrer"}),
		load("script", {src: join + "script"}),
		load("iframe", {src: join + "iframe"}),
		submit(),
	])
	const reads = ["/", "/v1/status", "/metrics", "/v1/feeds/events/events?cursor=oldest", "/v1/feeds/events/snapshot"]
		.map(path => fetch(base + path).then(r => r.ok && path, () => false))
	reads.push(new Promise(done => Object.assign(new EventSource(feed + "/stream?cursor=oldest"),
		{onopen() { this.close(); done("stream") }, onerror() { this.close(); done(false) }})))
	return (await Promise.all(reads)).filter(Boolean)
})(%s, %s)`

func TestOtherOriginsCanNeitherReadNorPost(t *testing.T) {
	t.Parallel()
	allowed, foreign := otherOrigin(t), otherOrigin(t)
	w := newWatched(t, pgtest.Database(t), "--allow-origins", allowed)
	w.settleFirstEvent()
	cursor := w.join("cache").cursor
	b := newBrowser(t)
	attempt := func(page, base string) (reads, subscribers []string) {
		b.do(chromedp.Navigate(page))
		reads = evaluate[[]string](b, fmt.Sprintf(attemptsFromAPage, jsString(base), jsString(cursor)))
		for _, subscriber := range w.status().Subscribers {
			subscribers = append(subscribers, subscriber.Name)
		}
		return reads, subscribers
	}

	named := func(address string) string { return strings.Replace(address, "127.0.0.1", "elsewhere.test", 1) }
	for _, c := range []struct{ what, page, base string }{
		{"another port", foreign, w.URL()},
		{"another site", named(foreign), w.URL()},
		{"another site, by a name of its own for the sidecar", named(foreign), named(w.URL())},
		// Chromium says where a request comes from only to addresses that it knows as loopback.
		{"another site, by another spelling of the address", named(foreign), strings.Replace(w.URL(), "127.0.0.1", "[::ffff:127.0.0.1]", 1)},
		{"a site whose name has come to point at the sidecar", named(w.URL()) + "/healthz", named(w.URL())},
	} {
		if reads, subscribers := attempt(c.page, c.base); len(reads) > 0 || !slices.Equal(subscribers, []string{"cache"}) {
			t.Fatalf("%s read %q and left the subscribers %q", c.what, reads, subscribers)
		}
	}

	t.Log("the same attempts work from an origin that is allowed")
	if reads, subscribers := attempt(allowed, w.URL()); len(reads) != 6 || !slices.Contains(subscribers, "json") {
		t.Errorf("it read %q and left the subscribers %q", reads, subscribers)
	}
}
