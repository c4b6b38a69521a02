package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/confirm"
)

const (
	// feedPoll is how soon a feed that has found its table is noticed. That costs the database nothing.
	feedPoll = 50 * time.Millisecond
	// feedPatience is how long a feed may take to start before that is a problem.
	feedPatience = 5 * time.Second
)

var errFeedReplaced = errors.New("the feed's settings have changed")

// runner is one sink on one sidecar.
type runner struct {
	Sink
	Options
	standby func() time.Duration
	stop    context.CancelFunc
	stopped chan struct{}

	// obstacle is why the sink could not be held at the latest try; nil if it could, or another holds it.
	obstacle                       atomic.Pointer[string]
	holding, events, errors, loads atomic.Int64
	// logged is the latest problem in the log. Only run's goroutine uses it.
	logged string
}

func (r *runner) run(ctx context.Context) {
	began := time.Now()
	for pause := time.Duration(0); backoff.Sleep(ctx, pause); {
		f := r.FindFeed(r.Feed)
		if f == nil || f.Target().Table == nil {
			if pause = feedPoll; time.Since(began) > feedPatience && r.obstacle.Load() == nil {
				r.obstructed(fmt.Errorf("feed %s is not being served; gapless check says why", r.Feed))
			}
			continue
		}
		h, found, err := r.take(ctx, f)
		switch pause = r.standby(); {
		case err == nil:
			r.obstacle.Store(nil)
			if !r.serve(ctx, h) {
				pause = 0
			}
			pause *= 2 // so that another sidecar looks first
		case api.HasCode(err, api.CodeHeld):
			r.obstacle.Store(nil)
			pause = min(pause, max(found.Left, feedPoll))
		case ctx.Err() == nil:
			r.obstructed(err)
			pause = max(pause, time.Second)
		}
	}
}

func (r *runner) obstructed(err error) {
	r.obstacle.Store(new(err.Error()))
	r.complain(err.Error())
}

// complain logs a problem once for as long as it stays the same.
func (r *runner) complain(problem string) {
	if r.errors.Add(1); problem != r.logged {
		r.logged = problem
		r.Logger.Warn("the sink cannot deliver, and will try again", "error", problem)
	}
}

// serve delivers until the hold ends. It reports whether it gave way, in case another sidecar can reach the destination.
func (r *runner) serve(ctx context.Context, h *hold) (gaveWay bool) {
	if r.logged == "" {
		r.Logger.Info("holding the sink", "epoch", h.epoch)
	}
	r.holding.Store(1)
	defer r.holding.Store(0)
	ctx, release := h.keep(ctx)
	defer release()

	t := &tenure{
		runner: r, hold: h, member: confirm.Member{Name: r.Name, Instance: rand.Text()},
		retry: backoff.Backoff{First: firstRetry, Longest: longestRetry}, resend: backoff.Backoff{First: firstResend, Longest: longestResend},
	}
	for !gaveWay {
		err := t.session(ctx)
		if cause := context.Cause(ctx); api.HasCode(cause, api.CodeDeposed) {
			r.Logger.Info("no longer holding the sink: it was taken over, reset or dropped")
		}
		if ctx.Err() != nil || errors.Is(err, errFeedReplaced) {
			return false
		}
		gaveWay = t.recoverFrom(ctx, err)
	}
	return true
}
