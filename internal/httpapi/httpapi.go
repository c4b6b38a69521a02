// Package httpapi serves feeds, waits and the sidecar's status over HTTP.
package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/consumer"
	"github.com/gapless-feed/gapless/internal/httpapi/openapi"
	"github.com/gapless-feed/gapless/internal/httpapi/statuspage"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/rights"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

// maxRequests bounds the requests in progress under /v1/feeds, most of which are
// subscribers that wait for events.
const maxRequests = 20_000

// Options configure the handler. All are required unless they say otherwise.
type Options struct {
	// Feeds returns the feeds now served, in the order that they were configured. A change
	// to them comes as another slice.
	Feeds func() []*reader.Feed
	// Access returns who may call now.
	Access        func() Access
	Subscriptions subscribe.Service
	Consumers     *consumer.Service
	// Relays reports whether a backend serves a connection through the proxy.
	Relays func(pid uint32) bool
	// Guard describes the guarded polls of the feeds that are shown.
	Guard func(shown func(feed string) bool) *api.GuardStatus
	// Metrics is what the function Metrics returns.
	Metrics     http.Handler
	WaitTimeout time.Duration
	Version     string

	// Followers, if set, serves everything under /v1/follow/.
	Followers http.Handler
	// Ready, if set, has a say in /readyz.
	Ready func() error
	// Missing, if set, is asked about a name that no feed has. Nil means look again in
	// Feeds, and an api.Error of code unknown_feed that there is none. Any other error is the answer.
	Missing func(ctx context.Context, name string) error
}

type server struct {
	Options
	requests atomic.Int64
	index    atomic.Pointer[feedIndex]
	owners   *owners
}

// New returns the handler of every route.
func New(opts Options) http.Handler {
	s := &server{Options: opts, owners: &owners{lease: opts.Subscriptions.Lease, owned: map[subscriberKey]owner{}}}
	guarded := http.NewServeMux()
	// To name a subscriber, on any route, takes the right wait as well; see speakFor.
	for pattern, handler := range map[string]http.Handler{
		"GET /v1/feeds/{feed}/events":                    s.onFeed(rights.Read, s.events),
		"POST /v1/feeds/{feed}/events":                   s.onFeed(rights.Read, s.events),
		"GET /v1/feeds/{feed}/stream":                    s.onFeed(rights.Read, s.stream),
		"GET /v1/feeds/{feed}/rows":                      s.onFeed(rights.Read, rows),
		"GET /v1/feeds/{feed}/snapshot":                  s.onFeed(rights.Read, snapshot),
		"POST /v1/feeds/{feed}/ack":                      s.onFeed(rights.Wait, s.ack),
		"DELETE /v1/feeds/{feed}/subscribers/{name}":     s.onFeed(rights.Wait, s.leave),
		"POST /v1/feeds/{feed}/wait":                     s.onFeed(rights.Wait, s.wait),
		"POST /v1/feeds/{feed}/consumers/{name}/hold":    s.onFeed(rights.Wait, onConsumer(s.hold)),
		"POST /v1/feeds/{feed}/consumers/{name}/advance": s.onFeed(rights.Wait, onConsumer(s.advance(false))),
		"POST /v1/feeds/{feed}/consumers/{name}/release": s.onFeed(rights.Wait, onConsumer(s.advance(true))),
		"POST /v1/feeds/{feed}/consumers/{name}/reset":   s.onFeed(rights.Admin, onConsumer(s.reset)),
		"POST /v1/feeds/{feed}/consumers/{name}/skip":    s.onFeed(rights.Admin, onConsumer(s.skip)),
		"DELETE /v1/feeds/{feed}/consumers/{name}":       s.onFeed(rights.Admin, onConsumer(s.drop)),
		"GET /v1/status":                                 needs(rights.Monitor, http.HandlerFunc(s.status)),
		"GET /metrics":                                   needs(rights.Monitor, opts.Metrics),
		"GET /{$}":                                       needs(rights.Monitor, statuspage.Handler()),
	} {
		guarded.Handle(pattern, handler)
	}
	if opts.Followers != nil {
		guarded.Handle("/v1/follow/", needs(rights.Wait, opts.Followers))
	}
	guarded.Handle("GET /openapi.yaml", openapi.Handler())
	guarded.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { noRoute(w, r, guarded) })
	admitted := guard(opts.Access, guarded)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/healthz":
			writeOK(w)
		case "/readyz":
			s.ready(w)
		default:
			admitted.ServeHTTP(w, r)
		}
	})
}

// feedRoute serves one request on a feed. It returns an error only if it has written nothing.
type feedRoute func(http.ResponseWriter, *http.Request, *reader.Feed) error

func (s *server) onFeed(right rights.Right, route feedRoute) http.Handler {
	return needs(right, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer s.requests.Add(-1)
		if s.requests.Add(1) > maxRequests {
			writeError(w, api.Errorf(api.CodeUnavailable, "this sidecar is serving %d requests, its limit; retry, or add a sidecar", maxRequests))
			return
		}
		f, err := s.feed(r.Context(), r.PathValue("feed"))
		if err == nil {
			err = route(w, r.WithContext(context.WithValue(r.Context(), ownersKey{}, s.owners)), f)
		}
		if err != nil {
			writeError(w, err)
		}
	}))
}

// noRoute tells a wrong method from a wrong path.
func noRoute(w http.ResponseWriter, r *http.Request, mux *http.ServeMux) {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		probe := *r
		probe.Method = method
		if _, pattern := mux.Handler(&probe); pattern != "/" {
			w.Header().Add("Allow", method)
		}
	}
	if allowed := w.Header().Values("Allow"); len(allowed) > 0 {
		writeError(w, api.Errorf(api.CodeMethodNotAllowed, "this route takes %v, not %.20s", allowed, r.Method))
		return
	}
	writeError(w, api.Errorf(api.CodeNotFound, "there is no route %.100q; /openapi.yaml lists them", r.URL.Path))
}

// answerFor turns any error into one of the API's.
func answerFor(err error) *api.Error {
	if answer, ok := errors.AsType[*api.Error](err); ok {
		return answer
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("the sidecar is shutting down")
	}
	return &api.Error{Code: api.CodeUnavailable, Message: fmt.Sprintf("%v. Keep the cursor and retry", err)}
}
