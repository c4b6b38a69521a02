package client

import (
	"context"
	"errors"
	"fmt"
)

// Sync returns once everything committed before the call is applied and the
// subscription is fresh. So it also serves to wait for the first load.
// Concurrent calls share one request.
func (s *Subscription) Sync(ctx context.Context) error {
	if s.options.Ordered {
		return errOrderedSync
	}
	s.mu.Lock()
	s.tickets++
	ticket := s.tickets
	if s.interrupt != nil {
		s.interrupt()
	}
	s.mu.Unlock()

	for {
		s.mu.Lock()
		done, changed, stopped := s.served >= ticket && s.Fresh() == nil, s.changed, s.stopped
		s.mu.Unlock()
		if done || stopped != nil {
			return stopped
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if failure := s.Status().Err; failure != nil {
				return fmt.Errorf("%w; the subscription is retrying after: %s", context.Cause(ctx), failure.Error())
			}
			return context.Cause(ctx)
		}
	}
}

// SyncTo is like Sync, for everything that a cursor from [Client.Now] holds. If
// that is known to be applied already, it returns with no request.
func (s *Subscription) SyncTo(ctx context.Context, cursor Cursor) error {
	s.mu.Lock()
	visible, fresh := s.visible, s.Fresh() == nil
	s.mu.Unlock()
	if fresh && !s.options.Ordered && visible.covers(cursor) {
		return nil
	}
	return s.Sync(ctx)
}

var errOrderedSync = errors.New("an Ordered subscription holds committed events back, so it cannot sync; leave out Ordered")

// beginRequest says whether the next request may be a long poll, and if so
// arranges that a Sync calls interrupt. If not, the request's answer comes from a
// read that begins after every Sync through ticket.
func (s *Subscription) beginRequest(wantPoll bool, interrupt context.CancelFunc) (poll bool, ticket uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interrupt = nil
	if wantPoll && s.served == s.tickets {
		s.interrupt = interrupt
		return true, s.served
	}
	return false, s.tickets
}
