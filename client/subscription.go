package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/filter"
)

// Subscription follows one feed. Its methods are safe for concurrent use, but
// the handler must not call Sync, SyncTo or Close, which wait for it.
type Subscription struct {
	client  *Client
	feed    string
	handler Handler
	options Options
	filter  *filter.Filter

	// permit is written under mu and read without it, since every read of a cache
	// checks it.
	permit atomic.Pointer[permit]
	// ended is closed once Run has left its sidecars; leaveErr is set by then.
	ended    chan struct{}
	leaveErr error

	mu     sync.Mutex
	status Status
	// visible is the cursor of the last batch that readers can see.
	visible Cursor
	// Each Sync takes the next ticket, and is done when served reaches it.
	tickets, served uint64
	// interrupt ends the long poll in flight, if there is one.
	interrupt context.CancelFunc
	// changed is closed and replaced when served or the permit changes.
	changed chan struct{}
	// cancel is set once Run has been called.
	cancel  context.CancelCauseFunc
	stopped error
}

// permit says whether the handler's state may be served.
type permit struct {
	refusal error
	expires time.Time // zero for never
}

var (
	errStarting  = fmt.Errorf("%w: it has not caught up yet", ErrStale)
	errReloading = fmt.Errorf("%w: it is reloading", ErrStale)
	errExpired   = fmt.Errorf("%w: its lease has run out", ErrStale)
)

// Status describes a subscription at one moment.
type Status struct {
	// Cursor is the position after the last load or batch that was applied.
	Cursor Cursor
	// Sidecar is the URL that gave that cursor.
	Sidecar string
	// CaughtUpAt is when it last asked for a batch that left nothing more to apply.
	CaughtUpAt time.Time
	// Reloads counts the times that a sidecar or the handler told it to reload.
	Reloads int
	// Err is the failure that it is retrying or has stopped for, if any.
	Err error
}

// Subscribe prepares a subscription. Nothing happens until [Subscription.Run].
func (c *Client) Subscribe(feed string, handler Handler, options Options) (*Subscription, error) {
	if feed == "" {
		return nil, errNoFeed
	}
	if err := options.check(handler); err != nil {
		return nil, err
	}
	var wanted *filter.Filter
	if given := options.Filter; given != nil {
		var err error
		if wanted, err = filter.New(given.Tables, given.Scopes); err != nil {
			return nil, err
		}
	}
	s := &Subscription{
		client: c, feed: feed, handler: handler, options: options, filter: wanted,
		ended: make(chan struct{}), changed: make(chan struct{}), status: Status{Cursor: options.From},
	}
	s.permit.Store(&permit{refusal: errStarting})
	return s, nil
}

// Run loads and follows the feed. It retries for ever what time can mend: a
// handler's error, or a sidecar or database that is down. It returns nil after
// Close, the context's cause once that is done, and an error for what it cannot
// mend: [ErrCursorAhead], [ErrSnapshotRequired] or [ErrReload] with no loader, or a
// request that every sidecar refuses, as for a wrong token or feed. Call it once.
//
// A sidecar that fails is left for the next at once. After a round of them all, Run pauses
// for 20 ms at first and 2 s at most. If a table of the filter stops being tracked, it stops
// serving, and reloads once that table is tracked again.
func (s *Subscription) Run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.mu.Lock()
	again, closed := s.cancel != nil, s.stopped != nil
	if !again {
		s.cancel = cancel
	}
	s.mu.Unlock()
	if again {
		return errors.New("a subscription runs once; call Subscribe for another")
	}

	f := newFollower(s)
	defer func() {
		// Readers are refused first: once it has left, writers no longer wait.
		s.stop(err)
		s.leaveErr = f.member.close(ctx)
		close(s.ended)
	}()
	if closed {
		return nil
	}
	run := f.run
	if s.options.Consumer != "" {
		run = f.runConsumer
	}
	if err = run(ctx); errors.Is(err, errCloseCalled) {
		return nil
	}
	return err
}

var errCloseCalled = errors.New("closed")

// Close stops serving, ends Run and waits for it. A named subscription gives up
// its lease, so that it delays no writer. An error says that no sidecar could be
// told, so writers may wait until the lease runs out.
func (s *Subscription) Close() error {
	cancel := s.stop(nil)
	if cancel == nil {
		return nil
	}
	cancel(errCloseCalled)
	<-s.ended
	return s.leaveErr
}

// Fresh returns nil if the handler's state may be served, and otherwise an
// [ErrStale] that says why not. Call it before each read; it takes no lock.
//
// A subscription is stale until it has loaded and caught up, while it reloads,
// and once it has stopped. A named one is also stale when its lease has run out,
// so it never serves what a writer that waited has replaced. One with no name
// goes on serving through an outage; [Status.CaughtUpAt] says how old it is.
func (s *Subscription) Fresh() error {
	p := s.permit.Load()
	if !p.expires.IsZero() && time.Until(p.expires) <= 0 {
		return errExpired
	}
	return p.refusal
}

// Status describes the subscription now.
func (s *Subscription) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

// caughtUp records that readers see the batch asked for at sent, which serves
// the Syncs through ticket. A nil permit leaves the present one.
func (s *Subscription) caughtUp(visible Cursor, sent time.Time, ticket uint64, p *permit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.visible, s.status.CaughtUpAt, s.served = visible, sent, ticket
	if p != nil && s.stopped == nil {
		s.permit.Store(p)
	}
	s.announce()
}

func (s *Subscription) advanced(cursor Cursor, sidecar string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Cursor, s.status.Sidecar, s.status.Err = cursor, sidecar, nil
}

func (s *Subscription) failed(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Err = err
}

func (s *Subscription) reloading() {
	s.refuse(errReloading)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Reloads++
}

// refuse makes reads fail until the subscription has caught up again.
func (s *Subscription) refuse(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped == nil {
		s.permit.Store(&permit{refusal: why})
	}
}

// stop refuses readers for good, and returns Run's cancel, if Run was called.
func (s *Subscription) stop(cause error) context.CancelCauseFunc {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped == nil {
		s.stopped, s.status.Err = ErrClosed, cause
		if cause != nil {
			s.stopped = fmt.Errorf("%w: %w", ErrClosed, cause)
		}
		s.permit.Store(&permit{refusal: fmt.Errorf("%w: %w", ErrStale, s.stopped)})
		s.announce()
	}
	return s.cancel
}

// announce wakes the Syncs. The caller holds mu.
func (s *Subscription) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}
