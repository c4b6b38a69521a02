package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
)

const (
	longPoll   = 5 * time.Second
	firstPause = 20 * time.Millisecond
	maxPause   = 2 * time.Second
	// maxPatience bounds the factor by which the timeout grows while every sidecar
	// times out, as they do when the database is only slow.
	maxPatience = 12
	// A snapshot that the handler refuses is likely to be refused again. The next one waits
	// this many times as long as it took, so that it does not keep the database busy.
	failedLoadRest = 10
)

// follower is the loop behind Run. Only Run's goroutine uses it.
type follower struct {
	*Subscription
	logger *slog.Logger
	member *member

	sidecar int
	// from is what the next request sends as its cursor; empty if a load is due.
	from string
	// ack is the last cursor that readers could see. While it is empty, requests
	// carry no name, so that writers do not wait for a subscriber that is far behind.
	ack string
	// hold is nil unless the subscription is a consumer.
	hold *hold
	// atTail says that the last step applied everything that this sidecar had.
	atTail bool
	// served says that a sidecar has accepted the filter.
	served bool
	// expires is the end of the lease that readers rely on.
	expires time.Time

	// These count steps in a row.
	setbacks, refusals, silences int
	// retry is reset whenever setbacks is.
	retry backoff.Backoff
	// rest is added to the next pause.
	rest time.Duration
}

// handlerError keeps a handler's failure from being taken for a sidecar's, even
// if the handler got it from one.
type handlerError struct{ error }

func newFollower(s *Subscription) *follower {
	f := &follower{
		Subscription: s,
		logger:       s.client.logger.With("feed", s.feed),
		member:       newMember(s.client, s.feed, s.options.Name),
		from:         s.options.From.text,
		retry:        backoff.Backoff{First: firstPause, Longest: maxPause},
	}
	switch {
	case f.from != "" || s.handler.loads():
	case s.options.FromNow:
		f.from = api.CursorNow
	default:
		f.from = api.CursorOldest
	}
	return f
}

func (f *follower) run(ctx context.Context) error {
	for ctx.Err() == nil {
		step := f.follow
		if f.from == "" {
			step = f.load
		}
		if err := step(ctx); err != nil && ctx.Err() == nil {
			if err := f.recoverFrom(ctx, err); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

func (f *follower) endpoint() endpoint {
	at := f.client.endpoint(f.sidecar, f.feed)
	at.timeout *= time.Duration(min(1+f.silences/len(f.client.sidecars), maxPatience))
	return at
}

// advance stores a consumer's cursor at once if work was done, and otherwise with the next renewal.
func (f *follower) advance(ctx context.Context, cursor Cursor, worked bool) {
	if f.hold != nil {
		if f.hold.note(cursor); worked || f.from == api.CursorNow {
			f.hold.store(ctx)
		}
	}
	f.from, f.refusals, f.silences, f.served = cursor.text, 0, 0, true
	f.advanced(cursor, f.client.sidecars[f.sidecar])
}

func (f *follower) load(ctx context.Context) error {
	if f.handler.LoadSnapshot != nil {
		return f.loadSnapshot(ctx)
	}
	now, _, err := f.endpoint().events(ctx, f.request(api.CursorNow))
	if err != nil {
		return err
	}
	if err := f.handler.Load(ctx); err != nil {
		return handlerError{fmt.Errorf("load: %w", err)}
	}
	f.advance(ctx, now.Cursor, true)
	return nil
}

func (f *follower) loadSnapshot(ctx context.Context) error {
	snapshot, err := f.endpoint().snapshot(ctx, f.filter.Tables(), f.filter.Scopes())
	if err != nil {
		return err
	}
	snapshot.reuse = f.options.ReuseRows
	began := time.Now()
	err = f.handler.LoadSnapshot(ctx, snapshot.rows)
	_ = snapshot.body.Close()
	switch {
	case snapshot.err != nil:
		return snapshot.err
	case err != nil:
		f.rest = failedLoadRest * time.Since(began)
		return handlerError{fmt.Errorf("load: %w", err)}
	case snapshot.cursor.IsZero():
		return handlerError{errors.New("LoadSnapshot returned before the end of the rows; read them all")}
	}
	f.advance(ctx, snapshot.cursor, true)
	return nil
}

// follow asks for one batch and applies it.
func (f *follower) follow(ctx context.Context) error {
	request, interrupt := context.WithCancel(ctx)
	defer interrupt()
	ask := f.nextRequest()
	poll, ticket := f.beginRequest(ask.Wait > 0, interrupt)
	if !poll {
		ask.Wait = 0
	}
	sent := time.Now()
	batch, lease, err := f.endpoint().events(request, ask)
	if err != nil && request.Err() != nil {
		// The cursor has not moved, so the next request covers the same events.
		f.member.abandoned(sent)
		return nil
	} else if err != nil {
		return err
	}
	if err := f.hold.check(); err != nil {
		return err
	} else if f.hold != nil {
		batch.Epoch = f.hold.epoch
	}
	if err := f.handler.Apply(ctx, batch); err != nil {
		return handlerError{fmt.Errorf("apply: %w", err)}
	}
	f.advance(ctx, batch.Cursor, len(batch.Events) > 0)
	if f.atTail = !batch.More; f.atTail {
		f.ack = f.from
		f.caughtUp(batch.Cursor, sent, ticket, f.renew(sent, lease))
	}

	if ask.Subscriber != "" && lease == 0 && len(batch.Events) == 0 && ask.Ack == "" {
		f.pause(ctx) // refused a lease with nothing to catch up on: do not spin
	} else {
		f.setbacks = 0
		f.retry.Reset()
	}
	return nil
}

func (f *follower) nextRequest() api.EventsRequest {
	ask := f.request(f.from)
	ask.Limit, ask.Pack = cmp.Or(f.options.Limit, api.MaxLimit), f.options.Pack
	if f.atTail {
		ask.Wait = api.Duration(longPoll)
	}
	if f.options.Name == "" || f.ack == "" {
		return ask
	}
	ask.Subscriber, ask.Instance = f.options.Name, f.member.join(f.sidecar)
	if f.ack != f.from {
		ask.Ack = f.ack
	}
	// The answer renews the lease, so it must come well before that ends.
	ask.Wait = min(ask.Wait, api.Duration(max(time.Until(f.expires)/2, 0)))
	return ask
}

func (f *follower) request(from string) api.EventsRequest {
	ask := api.EventsRequest{Cursor: from, Tables: f.filter.Tables(), Scopes: f.filter.Scopes()}
	if f.options.Ordered {
		ask.Order = api.OrderID
	}
	return ask
}

// renew returns the permit earned by applying a batch with nothing more after
// it. Only such a batch may extend a lease: the request may have joined anew,
// and writers before that have not waited. The lease counts from the sending, so
// it ends here no later than on the sidecar.
func (f *follower) renew(sent time.Time, lease time.Duration) *permit {
	switch {
	case f.options.Name == "":
		return &permit{}
	case lease == 0 || sent.Add(lease).Before(f.expires):
		return nil
	}
	f.expires = sent.Add(lease)
	return &permit{expires: f.expires}
}

// recoverFrom prepares the next step after a failure, or returns the error that
// ends Run.
func (f *follower) recoverFrom(ctx context.Context, err error) error {
	f.atTail = false
	if own, ok := errors.AsType[handlerError](err); ok {
		f.failed(own.error)
		if errors.Is(own.error, ErrReload) {
			return f.prepareReload(ctx, own.error)
		}
		f.hold.report(own.error)
		f.ack = "" // renewing a lease that it cannot honour would hold writers up
		f.logger.Warn("the handler failed; retrying", "error", own.error)
		f.pause(ctx)
		return nil
	}
	f.failed(err)
	// A sidecar refuses a cursor that it gave out only if the token has gained scopes.
	if isVerdict(err) || hasCode(err, api.CodeBadCursor) && f.from != f.options.From.text {
		return f.prepareReload(ctx, err)
	}
	return f.failOver(ctx, err)
}

func (f *follower) prepareReload(ctx context.Context, verdict error) error {
	if !f.handler.loads() || (errors.Is(verdict, ErrCursorAhead) && !f.options.ReloadWhenAhead) {
		return verdict
	}
	f.reloading() // before leaving, after which writers no longer wait
	f.member.leave(ctx)
	f.from, f.ack, f.expires = "", "", time.Time{}
	f.logger.Info("reloading", "cause", verdict)
	f.pause(ctx)
	return nil
}

func (f *follower) failOver(ctx context.Context, err error) error {
	sidecars := len(f.client.sidecars)
	if !isRefusal(err) {
		f.refusals = 0
	} else if f.refusals++; f.refusals == sidecars {
		// A filter that was good is bad while a table is untracked, which is a step in changing how it is tracked.
		if f.served && f.filter != nil && hasCode(err, api.CodeBadRequest) {
			f.refusals = 0
			return f.prepareReload(ctx, err)
		}
		return err
	}
	if errors.Is(err, errSilent) {
		f.silences++
	}
	f.logger.Warn("the feed cannot be read; retrying", "error", err)
	f.sidecar = (f.sidecar + 1) % sidecars
	f.pause(ctx)
	if time.Until(f.expires) <= 0 {
		f.ack = ""
	}
	return nil
}

// pause backs off after each round in which every sidecar has had a turn.
func (f *follower) pause(ctx context.Context) {
	if f.setbacks++; f.setbacks%len(f.client.sidecars) == 0 {
		f.retry.Wait(ctx)
	}
	if f.rest > 0 {
		backoff.Sleep(ctx, f.rest)
		f.rest = 0
	}
}
