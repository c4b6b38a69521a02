package httpapi

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/rights"
)

// guard admits each request, puts its caller in its context, and ends it if a reload
// takes away what it relies on.
func guard(current func() Access, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		access := current()
		caller, admitted := access.admit(w, r)
		if !admitted {
			return
		}
		ctx, cancel := context.WithCancel(rights.With(r.Context(), caller))
		defer cancel()
		v := &visit{ResponseWriter: w, request: r, caller: caller, current: current, cancel: cancel, judgedBy: access}
		defer context.AfterFunc(access.replaced, func() { v.watch(ctx) })()
		defer v.explain() // deferred, since a reverse proxy panics when it is cut off
		next.ServeHTTP(v, r.WithContext(context.WithValue(ctx, visitKey{}, v)))
	})
}

// needs serves only callers who have a right.
func needs(right rights.Right, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := require(r, right); err != nil {
			writeError(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// require refuses a caller who lacks one of these rights, or the feed in the
// request's path. The request goes on only while its token keeps them.
func require(r *http.Request, needed ...rights.Right) error {
	v, _ := r.Context().Value(visitKey{}).(*visit)
	if _, err := v.verdict(); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.feed, v.needed = r.PathValue("feed"), append(v.needed, needed...)
	return v.check(v.caller)
}

type visitKey struct{}

// visit is an admitted request. Once it is revoked, the handler can write nothing more.
type visit struct {
	http.ResponseWriter
	request *http.Request
	current func() Access
	cancel  context.CancelFunc

	// These two belong to the handler's writes.
	begun, betweenEvents bool

	mu     sync.Mutex
	feed   string // empty on a route that is not about one feed
	needed []rights.Right
	// judgedBy is the latest Access that the request was held to, and caller its view of the token.
	judgedBy Access
	caller   rights.Caller
	// revoked is why the request must end. It is never unset.
	revoked error
}

func (v *visit) check(caller rights.Caller) error {
	if err := caller.Check(v.needed...); err != nil || v.feed == "" {
		return err
	}
	return caller.CheckFeed(v.feed)
}

// verdict returns why the request must end, if it must, and when to ask again.
func (v *visit) verdict() (stale <-chan struct{}, _ error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.revoked == nil && v.judgedBy.replaced.Err() != nil {
		v.judgedBy = v.current()
		if v.revoked = v.judge(); v.revoked != nil {
			v.cancel()
		}
	}
	return v.judgedBy.replaced.Done(), v.revoked
}

func (v *visit) judge() error {
	caller, err := v.judgedBy.identify(v.request)
	if err != nil || caller.SameRights(v.caller) {
		return err
	}
	sameScopes := caller.SameScopes(v.caller)
	v.caller = caller
	if err := v.check(caller); err != nil || v.feed != "" && sameScopes {
		return err
	}
	// What the route sends depends on the rights that it began with.
	return api.Errorf(api.CodeUnavailable, "the token's rights have changed; retry")
}

func (v *visit) watch(ctx context.Context) {
	for ctx.Err() == nil {
		stale, _ := v.verdict()
		select {
		case <-stale:
		case <-ctx.Done():
		}
	}
}

// begin is called before anything is sent.
func (v *visit) begin() error {
	_, err := v.verdict()
	v.begun = v.begun || err == nil
	return err
}

func (v *visit) WriteHeader(status int) {
	if v.begin() == nil {
		v.ResponseWriter.WriteHeader(status)
	}
}

func (v *visit) Write(data []byte) (int, error) {
	if err := v.begin(); err != nil {
		return 0, err
	}
	v.betweenEvents = bytes.HasSuffix(data, []byte("\n\n"))
	return v.ResponseWriter.Write(data)
}

// FlushError and Unwrap are for http.ResponseController.
func (v *visit) FlushError() error {
	if err := v.begin(); err != nil {
		return err
	}
	return http.NewResponseController(v.ResponseWriter).Flush()
}

func (v *visit) Unwrap() http.ResponseWriter { return v.ResponseWriter }

// explain tells a revoked caller why, where the answer has room for that. Elsewhere the
// answer is cut short, which each format lets its reader see.
func (v *visit) explain() {
	_, err := v.verdict()
	switch w := v.ResponseWriter; {
	case err == nil:
	case !v.begun:
		w.Header().Del("Content-Length")
		w.Header().Del("Content-Encoding")
		refuse(w, v.request, err)
	case v.betweenEvents && w.Header().Get("Content-Type") == eventStream:
		_, _ = fmt.Fprintf(stallGuard{w}, "event: error\ndata: %s\n\n", mustJSON(api.ErrorBody{Error: answerFor(err)}))
		_ = http.NewResponseController(w).Flush()
	}
}
