//go:build slow || integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const hookSecret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

// receiver is a webhook that verifies every request.
type receiver struct {
	t *testing.T
	*httptest.Server
	secretFile string

	mu       sync.Mutex
	answer   func(http.ResponseWriter, hookCall) (status int)
	calls    []hookCall
	accepted []int64
}

type hookCall struct {
	Feed   string
	Events []api.Event
	IDs    idset.Set
	id     string
	at     time.Time
}

func newReceiver(t *testing.T) *receiver {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(hookSecret)
	pgtest.Must(t, err)
	r := &receiver{t: t, secretFile: saveAs(t, "secret", "whsec_b2xkZXIgc2VjcmV0LCBzdGlsbCBpbiB1c2U=\n"+hookSecret+"\n")}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		call := hookCall{id: request.Header.Get("webhook-id"), at: time.Now()}
		if err != nil {
			return
		} else if request.URL.Path != "/hook/hunter2" || verifier.Verify(body, request.Header) != nil || json.Unmarshal(body, &call) != nil || call.Feed != "events" {
			t.Errorf("the webhook got %s %.200s", request.URL, body)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		status := http.StatusNoContent
		if r.calls = append(r.calls, call); r.answer != nil {
			status = r.answer(w, call)
		}
		for _, event := range call.Events {
			if !call.IDs.Contains(event.ID) || call.IDs.Count() != int64(len(call.Events)) {
				t.Errorf("event %d is one of %d, but ids is %s", event.ID, len(call.Events), call.IDs)
			} else if status == http.StatusNoContent {
				r.accepted = append(r.accepted, event.ID)
			}
		}
		w.WriteHeader(status)
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) sink(more string) string {
	return fmt.Sprintf("--sinks={name: hook, feed: events, webhook: {url: '%s/hook/hunter2', secret_file: %s}, %s}", r.URL, r.secretFile, more)
}

func (r *receiver) answerWith(answer func(http.ResponseWriter, hookCall) int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer, r.calls = answer, nil
}

func (r *receiver) ids() idset.Set {
	r.mu.Lock()
	defer r.mu.Unlock()
	return idset.Of(r.accepted...)
}

// await also wants each event once and in order, which holds unless a sidecar is killed.
func (r *receiver) await(want string) []hookCall {
	r.t.Helper()
	rig.Eventually(r.t, "the webhook has "+want, func() bool { return r.ids().String() == want })
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := 1; i < len(r.accepted); i++ {
		if r.accepted[i] <= r.accepted[i-1] {
			r.t.Fatalf("event %d came after %d", r.accepted[i], r.accepted[i-1])
		}
	}
	return r.calls
}

func TestWebhookRetriesInOrder(t *testing.T) {
	t.Parallel()
	hook := newReceiver(t)
	s := newSite(t, eventsTable).setup()
	s.insert(2500)
	s.serve(hook.sink(""))
	hook.await("1-2500")

	statuses := []int{http.StatusTooManyRequests, http.StatusTemporaryRedirect, http.StatusInternalServerError, http.StatusNoContent}
	hook.answerWith(func(w http.ResponseWriter, _ hookCall) (status int) {
		if status = statuses[0]; len(statuses) > 1 {
			statuses = statuses[1:]
		}
		if w.Header().Set("Location", "/elsewhere"); status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "2")
		}
		return status
	})
	s.insert(1)
	s.awaitProblem("hook", "429")
	s.insert(1)
	calls := hook.await("1-2502")
	if len(calls) != 5 || calls[0].id != calls[3].id || calls[3].id == calls[4].id || calls[1].at.Sub(calls[0].at) < 2*time.Second {
		t.Fatalf("got the calls %+v", calls)
	}

	// A clean stop repeats nothing.
	s.insert(3)
	hook.await("1-2505")
	pgtest.Must(t, s.Stop())
	s.insert(1)
	s.restart()
	hook.await("1-2506")
	administer(t, s.db.DSN(), []string{"check", "--feed", "events", hook.sink("")}, 0, "sink hook: ok")
	hook.Close()
	s.insert(1)
	s.awaitProblem("hook", "cannot reach the webhook")
	if log := s.Log(); strings.Contains(log, "hunter2") || strings.Contains(log, hookSecret[6:]) {
		t.Errorf("the log has a secret:\n%s", log)
	}
}

func TestWebhookNamesTheEventThatItRefuses(t *testing.T) {
	t.Parallel()
	hook := newReceiver(t)
	hook.answerWith(func(_ http.ResponseWriter, call hookCall) int {
		switch {
		case len(call.Events) > 30:
			return http.StatusRequestEntityTooLarge
		case call.IDs.Contains(77):
			return http.StatusUnprocessableEntity
		}
		return http.StatusNoContent
	})
	s := newSite(t, eventsTable).setup()
	s.insert(200)
	s.serve(shortLease, hook.sink(""))
	stuck := s.awaitProblem("hook", "event 77 is refused: the webhook answered 422")
	hook.await("1-76")
	s.manage("status", 0, "gapless consumers skip --feed events hook 77")
	s.awaitMetric(`gapless_consumer_failing{consumer="hook",feed="events"}`, func(failing float64) bool { return failing == 1 })
	if lag := s.metric(`gapless_consumer_lag_ids{consumer="hook",feed="events"}`); lag != 124 || *stuck.Refused != 77 {
		t.Errorf("the lag is %v, and the status %+v", lag, stuck)
	}
	administer(t, s.db.DSN(), strings.Fields(stuck.Problem[strings.LastIndex(stuck.Problem, "consumers"):]), 0, "will skip event 77")
	hook.await("1-76,78-200")
	s.awaitCaughtUp("hook")
}

func TestWebhookGetsNothingFromASidecarWhoseHoldHasRunOut(t *testing.T) {
	t.Parallel()
	hook := newReceiver(t)
	s := newSite(t, eventsTable).setup().serve(shortLease, hook.sink(""))
	s.awaitWaitable("hook")
	blocker := s.db.Connect(t)
	pgtest.Exec(t, blocker, `BEGIN; SELECT FROM gapless.consumers FOR UPDATE`)
	rig.Eventually(t, "the hold runs out", func() bool {
		return pgtest.Value[bool](t, blocker, `SELECT held_until < clock_timestamp() FROM gapless.consumers`)
	})
	s.insert(1)
	if s.call("POST", "/v1/feeds/events/wait", `{"for": ["hook"], "timeout": "1s"}`).status == http.StatusOK || !hook.ids().Empty() {
		t.Fatal("the webhook was called while another sidecar could have had the sink")
	}
	pgtest.Exec(t, blocker, `COMMIT`)
	hook.await("1")
}

func TestSinksChangeAtAReload(t *testing.T) {
	t.Parallel()
	hook := newReceiver(t)
	s := newSite(t, eventsTable)
	path := saveAs(t, "gapless.yaml", "feeds: [events]\nsinks:\n  - "+strings.TrimPrefix(hook.sink(""), "--sinks="))
	s.serve("--config", path)
	s.insert(1)
	s.awaitProblem("hook", "run gapless setup")
	s.setup()
	hook.await("1")
	held := s.awaitCaughtUp("hook")

	reload := func(text, outcome string) {
		before := strings.Count(s.Log(), outcome)
		pgtest.Must(t, os.WriteFile(path, []byte(text), 0o600))
		s.Signal(syscall.SIGHUP)
		rig.Eventually(t, outcome, func() bool { return strings.Count(s.Log(), outcome) > before })
	}
	reload("feeds: [events]\nsinks: [{name: bus, feed: events, nats: {url: 'nats://127.0.0.1:1', stream: S, subject: 'a.{itme}'}}]", "sink bus: subject: events has no column itme")
	reload("feeds: [events]\nsinks:\n  - "+strings.TrimPrefix(hook.sink(""), "--sinks="), "msg=reloaded")
	if now := s.awaitCaughtUp("hook"); now.Epoch != held.Epoch {
		t.Errorf("a reload that changed nothing took the epoch from %d to %d", held.Epoch, now.Epoch)
	}
	reload("feeds: [{table: events, key: item}]\nsinks:\n  - "+strings.TrimPrefix(hook.sink(""), "--sinks="), "msg=reloaded")
	s.insert(1)
	hook.await("1-2")
	reload("feeds: [events]", "msg=reloaded")
	s.awaitConsumer("hook", "is abandoned", func(c api.ConsumerStatus) bool { return c.Holder == "" && c.IdleMS > 0 })
}

func TestWrongSinksAreRefusedAtStart(t *testing.T) {
	t.Parallel()
	s := newSite(t, shopSchema+eventsTable)
	s.track("tenants users --exclude users.secret")
	const redisAt, changes = "redis: {url: 'redis://127.0.0.1:1', ", "feed: gapless.changes, "
	for sink, phrase := range map[string]string{
		changes + redisAt + "key: '{table}:{key}:{tenant_id}'}":                                                    "tenants has no column tenant_id",
		changes + "tables: users, " + redisAt + "key: '{key}:{secret}'}":                                           "users has no column secret",
		changes + "tables: user, " + redisAt + "}":                                                                 "no table `user`",
		changes + redisAt + "key: 'row:{key}'}":                                                                    "add {table}",
		changes + redisAt + "key: '{table}:{name}'}":                                                               "add {key}",
		changes + redisAt + "key: '{table}:{key}:{op}'}":                                                           "several keys",
		"feed: events, " + redisAt + "mode: invalidate, key: 'u:{item}'}":                                          "those that sink first has for users",
		"feed: events, " + redisAt + "}":                                                                           "mode: invalidate",
		changes + "redis: {url: 'redis://:hunter2@127.0.0.1:1/zero'}":                                              "database or options are wrong",
		"feed: events, nats: {url: 'nats://127.0.0.1:1', stream: S, subject: 'a.{colour}'}":                        "events has no column colour",
		"feed: events, webhook: {url: 'http://127.0.0.1:1', secret_file: " + saveAs(t, "secret", "hunter2!") + "}": "base64",
	} {
		result := rig.Run(t, "serve", "--upstream", s.db.DSN(), "--listen=off", "--http=127.0.0.1:0", "--feed=events", "--feed="+changesFeed,
			"--sinks={name: first, "+changes+"tables: users, "+redisAt+"key: 'u:{id}'}}", "--sinks={name: odd, "+sink+"}")
		if result.Status == 0 || !strings.Contains(result.Stderr, "sink odd: ") || !strings.Contains(result.Stderr, phrase) || strings.Contains(result.Stderr, "hunter2") {
			t.Errorf("%s: want %q, got %+v", sink, phrase, result)
		}
	}
}
