package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/rights"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	"github.com/gapless-feed/gapless/proxy"
	"github.com/gapless-feed/gapless/tracker"
)

// scripted is a full sidecar that does as a test says, for the moments that a real one
// cannot be held at.
type scripted struct {
	url     string
	service *Service
	server  atomic.Pointer[ServerID]
	wakes   chan Wake
	ended   <-chan struct{}
	wait    func(context.Context) error
	feeds   http.HandlerFunc
}

func newScripted(t *testing.T) *scripted {
	s := newStarting(t)
	s.service.SetTables(nil)
	return s
}

// newStarting has reached its database, but has yet to look for its tables.
func newStarting(t *testing.T) *scripted {
	s := &scripted{wakes: make(chan Wake), ended: t.Context().Done()}
	s.server.Store(new(ServerID("first")))
	s.service = NewService(s, prometheus.NewRegistry())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, Path) {
			s.service.ServeHTTP(w, r.WithContext(rights.With(r.Context(), rights.Anyone())))
		} else {
			s.feeds(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *scripted) Health() Health { return Health{Server: *s.server.Load(), Database: "shop"} }

func (s *scripted) Wake(wake Wake) {
	select {
	case s.wakes <- wake:
	case <-s.ended:
	}
}

func (s *scripted) Wait(ctx context.Context, _ api.Audience) error { return s.wait(ctx) }

func (s *scripted) Ask(context.Context, frontier.Question) (frontier.Answer, error) {
	return frontier.Answer{}, nil
}

func (s *scripted) LookUp(_ context.Context, logins []Login) (Lookup, error) {
	found := Lookup{Server: *s.server.Load()}
	if found.Server == "first" {
		found.Backends = []Backend{{Login: logins[0]}}
	}
	return found, nil
}

var session = &tracker.Session{PID: 7, Database: "shop"}

func (s *scripted) follower(t *testing.T) (*Follower, <-chan proxy.Watch) {
	watches := make(chan proxy.Watch, 8)
	f, err := New(Options{Watch: func(w proxy.Watch) { watches <- w }, Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry()})
	if err != nil {
		t.Fatal(err)
	}
	f.Follow(t.Context(), []string{s.url}, "")
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		f.Run(t.Context())
	}()
	t.Cleanup(func() { <-ended })
	f.Settle(t.Context())
	f.LoggedIn(proxy.Connection{PID: session.PID, Database: session.Database})
	return f, watches
}

func TestASidecarThatIsStartingDoesNotTurnTheGuardOff(t *testing.T) {
	t.Parallel()
	s, told := newStarting(t), make(chan []string, 8)
	f, err := New(Options{
		Watch: func(proxy.Watch) {}, Guard: func(_ []Table, expected []string) { told <- expected },
		Logger: slog.New(slog.DiscardHandler), Metrics: prometheus.NewRegistry(),
	})
	if err != nil {
		t.Fatal(err)
	}
	f.Follow(t.Context(), []string{s.url}, "")
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { f.Run(t.Context()) })
	rig.Eventually(t, "the sidecar is in use", func() bool { return f.Status().Sidecars[0].InUse })
	s.service.SetTables(nil, "events")
	if expected := <-told; len(expected) == 0 {
		t.Error("the guard was told that there is no feed")
	}
}

func TestAWaitDoesNotPassOnAServerThatTookOverMeanwhile(t *testing.T) {
	t.Parallel()
	s := newScripted(t)
	s.wait = func(context.Context) error {
		s.server.Store(new(ServerID("promoted")))
		return nil
	}
	f, _ := s.follower(t)
	if err := f.Await(t.Context(), session, api.Audience{All: true}); err == nil || !strings.Contains(err.Error(), "another server") {
		t.Errorf("the wait gave %v", err)
	}
}

func TestATimeoutNamesWhoIsMissingAndACancelEndsTheRequest(t *testing.T) {
	t.Parallel()
	s, waiting, ended := newScripted(t), make(chan struct{}, 1), make(chan struct{}, 1)
	s.wait = func(ctx context.Context) error {
		waiting <- struct{}{}
		<-ctx.Done()
		ended <- struct{}{}
		return api.Errorf(api.CodeWaitTimeout, "timed out waiting for slow")
	}
	f, _ := s.follower(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-waiting
		cancel()
	}()
	if err := f.Await(ctx, session, api.Audience{All: true}); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled wait gave %v", err)
	}
	<-ended

	ctx, cancel = context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := f.Await(ctx, session, api.Audience{All: true}); fmt.Sprint(err) != "timed out waiting for slow" {
		t.Errorf("the wait gave %v", err)
	}
}

func TestCommitsShareAWakeWhileOneIsInFlight(t *testing.T) {
	t.Parallel()
	s := newScripted(t)
	f, watches := s.follower(t)
	s.service.SetTables([]Table{{Feed: "a"}, {Feed: "b"}, {Feed: "untouched"}})
	var watch proxy.Watch
	for len(watch.Tables) == 0 {
		watch = <-watches
	}
	// The sidecar takes no wake meanwhile, so these would hang if they could block.
	for range 10_000 {
		watch.Tables[0].Sink.Observe(tracker.Observation{Kind: tracker.Ended, Outcome: tracker.RolledBack})
		f.Wrote(session)
	}
	watch.Tables[1].Sink.(proxy.DeletionSink).Deleted()

	var written, deleted []string
	for requests := 1; deleted == nil; requests++ {
		wake := <-s.wakes
		written, deleted = append(written, wake.Written...), wake.Deleted
		if requests > 2 {
			t.Fatal("the commits did not share the second wake")
		}
	}
	if got := fmt.Sprint(slices.Compact(written), deleted); got != "[a] [b]" {
		t.Errorf("the wakes named %s", got)
	}
}

func TestOnlyWhatIsSafeIsRepeated(t *testing.T) {
	t.Parallel()
	s := newScripted(t)
	var tries atomic.Int64
	s.feeds = func(w http.ResponseWriter, _ *http.Request) {
		if tries.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusNoContent)
	}
	f, _ := s.follower(t)
	for query, want := range map[string]int64{"?instance=1": 2, "": 1} {
		tries.Store(0)
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodDelete, "/v1/feeds/a/subscribers/cache"+query, nil)
		request.GetBody = func() (io.ReadCloser, error) { return http.NoBody, nil }
		response, err := f.RoundTrip(request)
		if err == nil {
			_ = response.Body.Close()
		}
		if tries.Load() != want || (err == nil) != (want == 2) {
			t.Errorf("DELETE%s was sent %d times, and gave %v", query, tries.Load(), err)
		}
	}
}

func TestTheServiceRefusesBadRequests(t *testing.T) {
	t.Parallel()
	s := newScripted(t)
	for _, c := range []struct{ version, route, body, want string }{
		{"2", routeWake, `{}`, "speak version 1"},
		{version, routeWake, `[`, "not the JSON"},
		{version, routeWait, `{"server": "first", "timeout": "1s"}`, "a wait needs"},
		{version, routeLookup, `{"logins": [{}` + strings.Repeat(",{}", maxLogins) + `]}`, "at most 1000 logins"},
		{version, Path + "other", `{}`, "no route"},
	} {
		request, answer := httptest.NewRequestWithContext(rights.With(t.Context(), rights.Anyone()), http.MethodPost, c.route, strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set(versionHeader, c.version)
		if s.service.ServeHTTP(answer, request); answer.Code/100 != 4 || !strings.Contains(answer.Body.String(), c.want) {
			t.Errorf("%s %.40s got %d %s, want %q", c.route, c.body, answer.Code, answer.Body, c.want)
		}
	}
}
