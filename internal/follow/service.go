package follow

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/rights"
)

const (
	// stallLimit is how long a follower may take to send a request's body or to read an update.
	stallLimit = 30 * time.Second
	// updateRest lets the changes of many feeds share an update. It is well under newsDelay.
	updateRest = 20 * time.Millisecond
)

// Sidecar is what a full sidecar does for its followers.
type Sidecar interface {
	// Health is called often, so it must not ask the database.
	Health() Health
	// Wake must not block.
	Wake(Wake)
	LookUp(context.Context, []Login) (Lookup, error)
	// Wait is that of gapless.wait.
	Wait(context.Context, api.Audience) error
	// Ask is that of guard.Source.
	Ask(context.Context, frontier.Question) (frontier.Answer, error)
}

// Service serves a full sidecar's followers. It keeps nothing about any of them.
type Service struct {
	sidecar   Sidecar
	routes    *http.ServeMux
	followers prometheus.Gauge
	draining  atomic.Bool

	mu sync.Mutex
	// tables is nil until they are known: to say "none" would turn a follower's guard off. revision counts its changes.
	tables   []Table
	expected []string
	revision int
	// changed is closed, and replaced, when there may be something to tell.
	changed chan struct{}
}

// NewService returns the handler of the routes under Path.
func NewService(sidecar Sidecar, metrics prometheus.Registerer) *Service {
	s := &Service{sidecar: sidecar, routes: http.NewServeMux(), changed: make(chan struct{})}
	s.followers = promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "gapless_followers", Help: "Followers that are connected to this sidecar, whether or not it is the one that they use."})
	s.routes.HandleFunc("GET "+routeWatch, s.watch)
	s.routes.Handle("POST "+routeWake, answer(s.wake))
	s.routes.Handle("POST "+routeLookup, answer(s.lookUp))
	s.routes.Handle("POST "+routeWait, answer(s.wait))
	s.routes.Handle("POST "+routeFrontier, answer(s.frontier))
	s.routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, api.Errorf(api.CodeNotFound, "followers have no route %.20s %.100q", r.Method, r.URL.Path))
	})
	return s
}

// SetTables tells the followers what to watch, and has them told the sidecar's health at once.
func (s *Service) SetTables(tables []Table, expected ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if tables = append([]Table{}, tables...); !reflect.DeepEqual(tables, s.tables) || !slices.Equal(expected, s.expected) {
		s.tables, s.expected = tables, expected
		s.revision++
	}
	s.announce()
}

// Drain has the followers move to another sidecar, if they have one. It goes on serving them.
func (s *Service) Drain() {
	s.draining.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.announce()
}

// announce needs s.mu.
func (s *Service) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(versionHeader, version)
	if asked := r.Header.Get(versionHeader); asked != version {
		writeError(w, api.Errorf(api.CodeBadRequest,
			"this route is for followers that speak version %s of their protocol, not %.20q; run the same Gapless on both", version, asked))
		return
	}
	if caller := rights.From(r.Context()); !caller.CoversAll() {
		writeError(w, api.Errorf(api.CodeForbidden, "token %q is limited to some feeds, but a follower watches and waits on all; remove the token's feeds", caller.Name))
		return
	}
	s.routes.ServeHTTP(w, r)
}

func (s *Service) watch(w http.ResponseWriter, r *http.Request) {
	s.followers.Inc()
	defer s.followers.Dec()
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no")
	control, out := http.NewResponseController(w), json.NewEncoder(w)
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for told := 0; ; {
		var next update
		s.mu.Lock()
		if told != s.revision {
			next.Tables, next.Expected, told = s.tables, s.expected, s.revision
		}
		changed := s.changed
		s.mu.Unlock()
		if next.Health = s.sidecar.Health(); s.draining.Load() {
			next.Health.Unready = "it is shutting down"
		}
		_ = control.SetWriteDeadline(time.Now().Add(stallLimit)) // fails only if the connection has
		if out.Encode(next) != nil || control.Flush() != nil {
			return
		}
		time.Sleep(updateRest)
		select {
		case <-changed:
		case <-beat.C:
		case <-r.Context().Done():
			return
		}
	}
}

func (s *Service) wake(_ context.Context, wake Wake) (struct{}, error) {
	s.sidecar.Wake(wake)
	return struct{}{}, nil
}

func (s *Service) lookUp(ctx context.Context, req lookupRequest) (Lookup, error) {
	if len(req.Logins) > maxLogins {
		return Lookup{}, api.Errorf(api.CodeBadRequest, "a lookup has at most %d logins, not %d", maxLogins, len(req.Logins))
	}
	return s.sidecar.LookUp(ctx, req.Logins)
}

var errOtherServer = errors.New("it is not connected to the server that made the commit")

func (s *Service) wait(ctx context.Context, req waitRequest) (waitAnswer, error) {
	timeout := time.Duration(req.Timeout)
	if req.Server == "" || req.For.Off() || timeout <= 0 || timeout > maxWait {
		return waitAnswer{}, api.Errorf(api.CodeBadRequest, "a wait needs a server, an audience, and a timeout of at most %s", maxWait)
	}
	if s.sidecar.Health().Server != req.Server {
		return waitAnswer{}, errOtherServer
	}
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch err := s.sidecar.Wait(timed, req.For); {
	case err != nil && ctx.Err() != nil:
		return waitAnswer{}, errors.New("it is shutting down")
	case err != nil:
		return waitAnswer{}, err
	case s.sidecar.Health().Server != req.Server: // it reconnected meanwhile
		return waitAnswer{}, errOtherServer
	}
	return waitAnswer{Passed: true}, nil
}

// answer serves a route that takes and gives JSON.
func answer[Request, Answer any](serve func(context.Context, Request) (Answer, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var req Request
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(stallLimit)) // fails only if the connection has
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
		if err == nil {
			err = json.Unmarshal(body, &req)
		}
		if err != nil {
			writeError(w, api.Errorf(api.CodeBadRequest, "the body is not the JSON that this route takes: %.200s", err.Error()))
			return
		}
		_ = control.SetReadDeadline(time.Time{})
		if result, err := serve(r.Context(), req); err != nil {
			writeError(w, err)
		} else {
			writeJSON(w, http.StatusOK, result)
		}
	})
}

// writeError sends any error that is not the API's as one that is worth a retry.
func writeError(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		refusal = api.Errorf(api.CodeUnavailable, "%v", err)
	}
	writeJSON(w, refusal.Code.Status(), api.ErrorBody{Error: refusal})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the follower has gone
}
