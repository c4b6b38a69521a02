package follow

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
)

const (
	reconnectSoonest = 50 * time.Millisecond
	reconnectLatest  = time.Second
	idleConnections  = 256
	idleTimeout      = time.Minute
)

// source is a full sidecar, as one of its followers sees it.
type source struct {
	url       string
	transport *http.Transport
	stop      context.CancelFunc
	// lookingUp is held during a lookup, so that those who need one share the next.
	lookingUp chan struct{}

	// Follower.mu guards the rest. failure is nil while the stream of updates is open.
	failure  error
	health   Health
	tables   *[]Table
	expected []string
	// state and reason are what choose last made of those.
	state  api.SidecarState
	reason string
	// term ends when the requests in progress on this source are to be given up.
	term    context.Context //nolint:containedctx // it is no request's
	endTerm context.CancelFunc
}

// errUntried is the failure of a source that has not answered or failed yet.
var errUntried = errors.New("it has not answered yet")

// refusedError is a failure that lasts until somebody changes a setting.
type refusedError string

func (e refusedError) Error() string { return string(e) }

const (
	errSelf      refusedError = "it is this follower itself; give --follow the URLs of full sidecars"
	errFollower  refusedError = "it is a follower too; give --follow the URLs of full sidecars"
	errToken     refusedError = "it refuses this follower's token; put one that it accepts in --follow-token-file"
	errTooOld    refusedError = "it is too old to have followers; upgrade it"
	errNoSidecar refusedError = "it does not answer as Gapless does; give --follow the HTTP address of a full sidecar"
)

func (f *Follower) startSource(ctx context.Context, url string) *source {
	s := &source{url: url, lookingUp: make(chan struct{}, 1), failure: errUntried, transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: silenceLimit}).DialContext, TLSHandshakeTimeout: silenceLimit,
		MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: idleTimeout, DisableCompression: true,
	}}
	s.term, s.endTerm = context.WithCancel(context.Background())
	ctx, s.stop = context.WithCancel(ctx)
	f.running.Go(func() {
		for pause := (backoff.Backoff{First: reconnectSoonest, Longest: reconnectLatest}); ctx.Err() == nil; pause.Wait(ctx) {
			err := f.listen(ctx, s, pause.Reset)
			s.transport.CloseIdleConnections() // they may be as dead as the stream
			f.mu.Lock()
			s.failure = err
			s.abandon()
			if ctx.Err() == nil {
				f.choose()
			}
			f.mu.Unlock()
		}
	})
	return s
}

// abandon gives up the requests in progress. It needs Follower.mu.
func (s *source) abandon() {
	s.endTerm()
	s.term, s.endTerm = context.WithCancel(context.Background())
}

// listen takes a source's updates, and returns why they ended.
func (f *Follower) listen(ctx context.Context, s *source, heard func()) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceLimit, func() { cancel(fmt.Errorf("it has been silent for %v", silenceLimit)) })
	defer silence.Stop()
	body, err := f.open(ctx, s, http.MethodGet, routeWatch, nil)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code != api.CodeUnavailable {
		return refusedError("it refuses this follower: " + refusal.Message)
	} else if err != nil {
		return err
	}
	defer body.Close()
	for updates := json.NewDecoder(body); ; {
		var next update
		if err := updates.Decode(&next); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return fmt.Errorf("the connection to it ended: %w", err)
		}
		silence.Reset(silenceLimit)
		heard()
		f.mu.Lock()
		s.failure, s.health = nil, next.Health
		if next.Tables != nil {
			s.tables, s.expected = &next.Tables, next.Expected
		}
		f.choose()
		f.mu.Unlock()
	}
}

func (f *Follower) authorize(header http.Header) {
	if token := *f.token.Load(); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
}

// open makes a request of the protocol. A sidecar's own refusal is an *api.Error.
func (f *Follower) open(ctx context.Context, s *source, method, route string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.url+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set(versionHeader, version)
	f.authorize(request.Header)
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%w; check that a full sidecar is running with that address as its --http", err)
	}
	if response.StatusCode == http.StatusOK && response.Header.Get(versionHeader) == version {
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, f.explain(response)
}

func (f *Follower) explain(response *http.Response) error {
	var body api.ErrorBody
	isGapless := json.NewDecoder(io.LimitReader(response.Body, maxBodyBytes)).Decode(&body) == nil && body.Error != nil
	switch id := response.Header.Get(followerHeader); {
	case id == f.id:
		return errSelf
	case id != "":
		return errFollower
	case !isGapless && response.StatusCode >= http.StatusInternalServerError: // a gateway's, which may pass
		return fmt.Errorf("its address answers with HTTP %d", response.StatusCode)
	case !isGapless:
		return errNoSidecar
	case body.Error.Code == api.CodeUnauthorized:
		return errToken
	case body.Error.Code == api.CodeNotFound && response.Header.Get(versionHeader) == "":
		return errTooOld
	}
	return body.Error
}

// use is a source as it stood at one moment.
type use struct {
	*source
	health Health
	term   context.Context //nolint:containedctx // see source.term
}

// inUse needs Follower.mu.
func (s *source) inUse() use { return use{s, s.health, s.term} }

// during returns a context that also ends with the term.
func (u use) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(u.term, func() { cancel(errors.New("it stopped answering, or lost its database")) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

func (u use) blame(err error) error { return fmt.Errorf("sidecar %s: %w", u.url, err) }

func post[Answer, Request any](ctx context.Context, f *Follower, u use, route string, request Request) (answer Answer, err error) {
	payload, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	ctx, cancel := u.during(ctx)
	defer cancel()
	body, err := f.open(ctx, u.source, http.MethodPost, route, payload)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	if payload, err = io.ReadAll(io.LimitReader(body, maxBodyBytes)); err == nil {
		err = json.Unmarshal(payload, &answer)
	}
	return answer, err
}
