package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
)

const (
	// standbyPause is about how often a replica asks for a consumer that another holds.
	standbyPause    = time.Second
	renewalsPerHold = 4
	// longestRenewal keeps the sidecar from closing, as idle, the connection that renewals use.
	longestRenewal = 2 * time.Second
)

// ErrDeposed is the cause with which a handler's context ends when its [Options.Consumer] has been lost.
var ErrDeposed = errors.New("this process no longer holds the consumer")

var errStandingBy = fmt.Errorf("%w: it does not hold its consumer", ErrStale)

// hold is one tenure of a consumer. The follower's goroutine and the one that renews it share it.
type hold struct {
	client     *Client
	feed, name string
	epoch      int64
	// lose ends the handler's context, and expiry calls it when the hold may have run out.
	lose   context.CancelCauseFunc
	expiry *time.Timer

	mu sync.Mutex
	// next is what each request sends, with a higher step.
	next api.AdvanceRequest
	// length is the latest hold's, and until its end.
	length time.Duration
	until  time.Time
}

// runConsumer follows the feed whenever it can hold the consumer.
func (f *follower) runConsumer(ctx context.Context) error {
	holder, first := api.NewHolder(), f.from
	for ctx.Err() == nil {
		asked := time.Now()
		held, err := f.endpoint().hold(ctx, f.options.Consumer, holder)
		switch {
		case err == nil:
			if f.from = held.Cursor; f.from == "" {
				f.from = first
			}
			if err = f.whileHeld(ctx, held, asked); !errors.Is(err, ErrDeposed) {
				return err
			}
			f.logger.Warn("lost the consumer; asking for it again", "consumer", f.options.Consumer)
		case hasCode(err, api.CodeHeld):
			f.refusals = 0
			f.failed(nil)
			(&backoff.Backoff{First: standbyPause, Longest: standbyPause}).Wait(ctx)
		case ctx.Err() == nil:
			f.failed(err)
			if err := f.failOver(ctx, err); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// whileHeld returns ErrDeposed if the hold was lost, and otherwise gives it up.
func (f *follower) whileHeld(ctx context.Context, held api.Hold, asked time.Time) error {
	tenure, lose := context.WithCancelCause(ctx)
	h := &hold{client: f.client, feed: f.feed, name: f.options.Consumer, epoch: held.Epoch, lose: lose, next: api.AdvanceRequest{Epoch: held.Epoch}}
	h.expiry = time.AfterFunc(time.Hour, func() { lose(ErrDeposed) })
	h.extend(asked, held.HoldMS)
	var renewing sync.WaitGroup
	renewing.Go(func() { h.renew(tenure) })

	f.hold = h
	err := f.run(tenure)
	lose(nil)
	renewing.Wait()
	h.expiry.Stop()

	f.refuse(errStandingBy) // before leaving, after which writers no longer wait
	f.member.leave(ctx)
	f.ack, f.atTail, f.expires = "", false, time.Time{}
	if !errors.Is(err, ErrDeposed) {
		if ctx.Err() == nil {
			h.report(err)
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		_ = h.send(ctx, "release") // otherwise the hold runs out
	}
	return err
}

// extend counts from the asking, so that the hold ends here no later than in the database.
func (h *hold) extend(asked time.Time, holdMS int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if length := time.Duration(holdMS) * time.Millisecond; asked.Add(length).After(h.until) {
		h.length, h.until = length, asked.Add(length)
		h.expiry.Reset(time.Until(h.until))
	}
}

// check is for a process that was paused, whose timers may not have fired yet.
func (h *hold) check() error {
	if h == nil || h.left() > 0 {
		return nil
	}
	h.lose(ErrDeposed)
	return ErrDeposed
}

func (h *hold) left() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Until(h.until)
}

// renewal returns how long until the next one is due, and how long each sidecar gets to answer.
func (h *hold) renewal() (due, patience time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	patience = h.length / renewalsPerHold
	return time.Until(h.until.Add(min(patience, longestRenewal) - h.length)), patience
}

func (h *hold) renew(ctx context.Context) {
	for retry := (backoff.Backoff{First: firstPause, Longest: standbyPause}); ctx.Err() == nil; {
		if due, _ := h.renewal(); due > 0 {
			retry.Reset()
			backoff.Sleep(ctx, due)
		} else if h.send(ctx, "advance") != nil {
			retry.Wait(ctx)
		}
	}
}

// note has the next request store a cursor.
func (h *hold) note(cursor Cursor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.next.Cursor, h.next.Problem = cursor.text, ""
}

// report shows operators that the consumer is stuck. A handler's own error may quote a row, so it is not sent.
func (h *hold) report(err error) {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.next.Problem = "its handler fails; see the holder's log"
	if answer, ok := errors.AsType[*Error](err); ok && isVerdict(err) {
		h.next.Problem = answer.Message + ". It has stopped; rebuild what depends on it, and run gapless consumers reset"
	}
}

// store returns once the noted cursor is in the database, or the hold has ended.
func (h *hold) store(ctx context.Context) {
	for retry := (backoff.Backoff{First: firstPause, Longest: standbyPause}); h.send(ctx, "advance") != nil && ctx.Err() == nil; {
		retry.Wait(ctx)
	}
}

func (h *hold) send(ctx context.Context, route string) error {
	h.mu.Lock()
	h.next.Step++
	ask := h.next
	h.mu.Unlock()
	_, patience := h.renewal()
	return h.client.tryEach(ctx, h.feed, func(at endpoint) error {
		if len(h.client.sidecars) > 1 { // a silent one must leave time for the others
			at.timeout = min(at.timeout, patience)
		}
		asked := time.Now()
		data, err := post(ctx, at, "consumers/"+api.PathSegment(h.name)+"/"+route, ask, 0)
		var answer api.Advanced
		switch {
		case hasCode(err, api.CodeDeposed):
			h.lose(ErrDeposed)
		case err == nil && json.Unmarshal(data, &answer) != nil:
			return at.blame(errNotGapless)
		case err == nil && answer.HoldMS > 0:
			h.extend(asked, answer.HoldMS)
		}
		return err
	})
}

func (e endpoint) hold(ctx context.Context, name, holder string) (held api.Hold, err error) {
	data, err := post(ctx, e, "consumers/"+api.PathSegment(name)+"/hold", api.HoldRequest{Holder: holder}, 0)
	if err == nil && (json.Unmarshal(data, &held) != nil || held.HoldMS <= 0) {
		err = e.blame(errNotGapless)
	}
	return held, err
}

func hasCode(err error, code api.Code) bool {
	answer, ok := errors.AsType[*Error](err)
	return ok && answer.Code == string(code)
}
