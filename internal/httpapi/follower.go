package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/follow"
	"github.com/gapless-feed/gapless/internal/httpapi/openapi"
	"github.com/gapless-feed/gapless/internal/httpapi/statuspage"
	"github.com/gapless-feed/gapless/internal/rights"
)

// FollowerOptions configure a follower's handler. All are required.
type FollowerOptions struct {
	Follower *follow.Follower
	// The rest are as in Options.
	Guard       func(shown func(feed string) bool) *api.GuardStatus
	Access      func() Access
	Metrics     http.Handler
	WaitTimeout time.Duration
}

type followerServer struct {
	FollowerOptions
	requests atomic.Int64
}

// NewFollower returns the handler of every route of a follower. What it forwards is
// judged by the full sidecar, with no more rights than both tokens have.
func NewFollower(opts FollowerOptions) http.Handler {
	s := &followerServer{FollowerOptions: opts}
	guarded := http.NewServeMux()
	// A forwarded request is not tied to its feed here, so any change to its token's rights ends it.
	guarded.HandleFunc("/v1/feeds/", s.feed)
	guarded.Handle("GET /v1/status", needs(rights.Monitor, http.HandlerFunc(s.status)))
	guarded.Handle("GET /metrics", needs(rights.Monitor, opts.Metrics))
	// The page is the same on every sidecar, and is wanted most when no other answers.
	guarded.Handle("GET /{$}", needs(rights.Monitor, statuspage.Handler()))
	guarded.Handle("GET /openapi.yaml", openapi.Handler())
	guarded.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { noRoute(w, r, guarded) })
	admitted := guard(opts.Access, guarded)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path == "/healthz":
			writeOK(w)
		case path == "/readyz":
			s.ready(w)
		case strings.HasPrefix(path, follow.Path):
			s.Follower.TurnAway(w, r)
		default:
			admitted.ServeHTTP(w, r)
		}
	})
}

func (s *followerServer) ready(w http.ResponseWriter) {
	switch problem := s.Follower.Status().Problem; {
	case problem == "":
		writeOK(w)
	case len(s.Access().Tokens) > 0:
		// This route needs no token, so it must not tell what the token protects.
		writeError(w, api.Errorf(api.CodeUnavailable, "no sidecar that this one follows is ready for it; /v1/status says why"))
	default:
		writeError(w, api.Errorf(api.CodeUnavailable, "%s", problem))
	}
}

func (s *followerServer) feed(w http.ResponseWriter, r *http.Request) {
	defer s.requests.Add(-1)
	if s.requests.Add(1) > maxRequests {
		writeError(w, api.Errorf(api.CodeUnavailable, "this sidecar is serving %d requests, its limit; retry, or add a sidecar", maxRequests))
		return
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout)) // fails only if the connection has
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxRequestBytes))
	if err != nil {
		writeError(w, badRequest("the body did not arrive, or is over the limit of %d bytes", MaxRequestBytes))
		return
	}
	_ = control.SetReadDeadline(time.Time{})
	attempt := func() []byte { return body }
	if r.Method == http.MethodPost && strings.HasSuffix(r.URL.EscapedPath(), "/wait") {
		attempt = s.withTimeLeft(body)
	}
	forwarder := httputil.ReverseProxy{
		Transport: s.Follower, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), // a cut answer is its reader's news
		Rewrite: func(p *httputil.ProxyRequest) { onBehalf(p.Out, r, attempt) },
		ModifyResponse: func(response *http.Response) error {
			for name := range w.Header() { // admit has set these
				response.Header.Del(name)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { writeError(w, err) },
	}
	forwarder.ServeHTTP(forwardedWriter{w}, r)
}

// withTimeLeft keeps a wait that moves to another sidecar within its timeout. A body
// that is no good is left for the full sidecar to refuse.
func (s *followerServer) withTimeLeft(body []byte) func() []byte {
	req := api.WaitRequest{Timeout: api.Duration(s.WaitTimeout)}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if len(body) > 0 && (!json.Valid(body) || decoder.Decode(&req) != nil) || req.Timeout <= 0 || time.Duration(req.Timeout) > maxWait {
		return func() []byte { return body }
	}
	deadline := time.Now().Add(time.Duration(req.Timeout))
	return func() []byte {
		req.Timeout = api.Duration(max(time.Until(deadline), time.Millisecond))
		return mustJSON(req)
	}
}

// onBehalf makes out a request for in's caller. Its token, origin and cookies stay behind.
func onBehalf(out, in *http.Request, body func() []byte) {
	out.Header = http.Header{}
	for _, name := range []string{"Accept", "Content-Type", "Last-Event-ID"} {
		if value := in.Header.Get(name); value != "" {
			out.Header.Set(name, value)
		}
	}
	rights.From(in.Context()).Forward(out.Header)
	out.URL.RawQuery = in.URL.RawQuery // a malformed one must be refused, not mended
	out.GetBody = func() (io.ReadCloser, error) {
		if data := body(); len(data) > 0 {
			return io.NopCloser(bytes.NewReader(data)), nil
		}
		return http.NoBody, nil
	}
}

// forwardedWriter cuts off a reader that stalls, as a full sidecar would.
type forwardedWriter struct{ http.ResponseWriter }

func (f forwardedWriter) Write(data []byte) (int, error) {
	return stallGuard{f.ResponseWriter}.Write(data)
}

// Unwrap is for http.ResponseController.
func (f forwardedWriter) Unwrap() http.ResponseWriter { return f.ResponseWriter }

// forwardedStatus passes on each feed whole, since a later sidecar may say more of it.
type forwardedStatus struct {
	Version  string             `json:"version"`
	Feeds    []json.RawMessage  `json:"feeds"`
	Follower api.FollowerStatus `json:"follower"`
	Guard    *api.GuardStatus   `json:"guard,omitempty"`
}

// status answers even if no sidecar does, since it then says why.
func (s *followerServer) status(w http.ResponseWriter, r *http.Request) {
	status, err := s.fetchStatus(r)
	if status.Follower = s.Follower.Status(); err != nil {
		status.Version, status.Feeds = status.Follower.Version, []json.RawMessage{}
		if status.Follower.Problem == "" {
			status.Follower.Problem = "cannot get the status of the sidecar in use: " + err.Error()
		}
	}
	status.Guard = s.Guard(rights.From(r.Context()).Covers)
	if !rights.From(r.Context()).CoversAll() {
		hideOtherFeeds(&status.Follower)
	}
	writeJSON(w, http.StatusOK, status)
}

// hideOtherFeeds drops the reasons that may name any feed.
func hideOtherFeeds(status *api.FollowerStatus) {
	for i, sidecar := range status.Sidecars {
		if sidecar.State == api.SidecarUnready {
			status.Problem = strings.ReplaceAll(status.Problem, sidecar.Reason, unreadyHidden)
			status.Sidecars[i].Reason = unreadyHidden
		}
	}
}

const unreadyHidden = "a feed is not live, or waits cannot pass"

func (s *followerServer) fetchStatus(r *http.Request) (status forwardedStatus, err error) {
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, "/v1/status", nil)
	if err != nil {
		return status, err
	}
	onBehalf(request, r, func() []byte { return nil })
	response, err := s.Follower.RoundTrip(request)
	if err != nil {
		return status, err
	}
	defer response.Body.Close()
	var answer struct {
		forwardedStatus
		api.ErrorBody
	}
	switch err := json.NewDecoder(response.Body).Decode(&answer); {
	case err != nil:
		return status, err
	case answer.Error != nil:
		return status, answer.Error
	case answer.Feeds == nil:
		return status, errors.New("the answer is not from Gapless")
	}
	return answer.forwardedStatus, nil
}
