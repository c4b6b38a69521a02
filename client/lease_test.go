package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
)

func loadNothing(context.Context) error { return nil }

func TestJoinsOnlyOnceLoadedAndCaughtUp(t *testing.T) {
	play(t, "http://a", func(_ *testing.T, s *script) {
		s.subscribe(Handler{Load: loadNothing}, Options{Name: "web"})
		ready := async(func() error { return s.sub.Sync(context.Background()) })
		s.expect("a from now").batch(1, false, 0)
		s.expect("a from 1").batch(2, true, 0)
		s.expect("a from 2").batch(3, false, 0)
		s.wantFresh(false)
		s.expect("a from 3 as web").batch(4, true, lease)
		s.wantFresh(false)
		s.wantPending(ready)
		s.expect("a from 4 as web ack 3").batch(5, false, lease)
		s.wantFresh(true)
		s.wantDone(ready)
		s.expect("a from 5 as web poll")
	})
}

func TestLeaseCountsFromTheSending(t *testing.T) {
	play(t, "http://a", func(_ *testing.T, s *script) {
		s.join(Handler{}, Options{})
		poll := s.expect("a from 1 as web poll")
		time.Sleep(lease / 3)
		poll.batch(2, false, lease)
		time.Sleep(lease*2/3 - 1)
		s.wantFresh(true)
		time.Sleep(time.Nanosecond)
		s.wantFresh(false)
	})
}

func TestOnlyACompleteBatchUnderALeaseRenews(t *testing.T) {
	for name, answer := range map[string]func(*call){
		"more":     func(c *call) { c.batch(3, true, lease) },
		"no lease": func(c *call) { c.batch(3, false, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, "http://a", func(_ *testing.T, s *script) {
				s.join(Handler{}, Options{})
				time.Sleep(lease / 3)
				s.expect("a from 1 as web poll").batch(2, false, lease)
				answer(s.expect("a from 2 as web poll"))
				time.Sleep(lease * 2 / 3)
				s.wantFresh(false)
			})
		})
	}
}

func TestAnIdleSubscriptionStaysFresh(t *testing.T) {
	play(t, "http://a", func(_ *testing.T, s *script) {
		s.join(Handler{}, Options{})
		for range 20 {
			poll := s.expect("a from 1 as web poll")
			time.Sleep(min(time.Duration(poll.ask.Wait), lease/3))
			s.wantFresh(true)
			poll.batch(1, false, lease)
		}
	})
}

func TestALeaseCountsOnlyOnceItsBatchIsApplied(t *testing.T) {
	play(t, "http://a", func(_ *testing.T, s *script) {
		s.join(Handler{Apply: func(_ context.Context, b Batch) error {
			if b.Cursor == at(3) {
				time.Sleep(lease)
			}
			return nil
		}}, Options{})
		time.Sleep(lease / 3)
		s.expect("a from 1 as web poll").batch(2, false, lease)
		s.expect("a from 2 as web poll").batch(3, false, lease)
		time.Sleep(lease * 2 / 3)
		s.wantFresh(false)
	})
}

func TestAFailingHandlerKeepsItsCursorAndStopsRenewing(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		// It wraps a verdict, which must not be taken for one on the subscription.
		failure := &Error{StatusCode: http.StatusGone, Code: string(api.CodeSnapshotRequired)}
		s.join(Handler{Apply: func(_ context.Context, b Batch) error {
			if b.Cursor == at(2) {
				return failure
			}
			return nil
		}}, Options{})
		s.expect("a from 1 as web poll").batch(2, false, lease)
		retry := s.expect("a from 1")
		if status := s.sub.Status(); status.Cursor != at(1) || !errors.Is(status.Err, failure) {
			t.Errorf("status %+v, want cursor 1 and the handler's error", status)
		}
		retry.batch(3, false, 0)
		s.expect("a from 3 as web poll")
	})
}

func TestReloadStopsServingThenLeavesThenRejoinsAsAnotherInstance(t *testing.T) {
	for _, code := range []api.Code{api.CodeSnapshotRequired, api.CodeCursorAhead} {
		play(t, "http://a", func(t *testing.T, s *script) {
			instance := s.join(Handler{Load: loadNothing}, Options{ReloadWhenAhead: true})
			s.expect("a from 1 as web poll").refuse(code)
			leave := s.expect("a DELETE subscribers/web")
			if err := s.sub.Fresh(); !errors.Is(err, ErrStale) || leave.URL.Query().Get("instance") != instance {
				t.Fatalf("left with %v while Fresh() = %v", leave.URL, err)
			}
			s.expect("a from now").batch(7, false, 0)
			s.expect("a from 7").batch(7, false, 0)
			s.wantFresh(false)
			rejoin := s.expect("a from 7 as web")
			rejoin.batch(7, false, lease)
			s.wantFresh(true)
			if rejoin.ask.Instance == instance || s.sub.Status().Reloads != 1 {
				t.Errorf("instance %q after %q; status %+v", rejoin.ask.Instance, instance, s.sub.Status())
			}
		})
	}
}

func askToReloadAt2(_ context.Context, b Batch) error {
	if b.Cursor == at(2) {
		return fmt.Errorf("event 2: %w", ErrReload)
	}
	return nil
}

func TestAHandlerThatAsksToReloadStopsServingThenLoads(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		s.join(Handler{Load: loadNothing, Apply: askToReloadAt2}, Options{})
		s.expect("a from 1 as web poll").batch(2, false, lease)
		leave := s.expect("a DELETE subscribers/web")
		s.wantFresh(false)
		leave.reply(http.StatusNoContent, "")
		s.expect("a from now").batch(7, false, 0)
		s.expect("a from 7")
		if status := s.sub.Status(); status.Reloads != 1 {
			t.Errorf("status %+v, want one reload", status)
		}
	})
}

func TestAHandlerThatAsksToReloadAndCannotEndsRun(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		s.join(Handler{Apply: askToReloadAt2}, Options{})
		s.expect("a from 1 as web poll").batch(2, false, lease)
		s.expect("a DELETE subscribers/web").reply(http.StatusNoContent, "")
		if err := <-s.ran; !errors.Is(err, ErrReload) {
			t.Errorf("got %v, want ErrReload", err)
		}
		s.wantFresh(false)
	})
}

func TestAVerdictThatCannotBeMendedStopsServingAndLeaves(t *testing.T) {
	for want, test := range map[error]struct {
		code    api.Code
		handler Handler
	}{
		ErrCursorAhead:      {api.CodeCursorAhead, Handler{Load: loadNothing}},
		ErrSnapshotRequired: {api.CodeSnapshotRequired, Handler{}},
	} {
		play(t, "http://a", func(t *testing.T, s *script) {
			s.join(test.handler, Options{})
			s.expect("a from 1 as web poll").refuse(test.code)
			leave := s.expect("a DELETE subscribers/web")
			s.wantFresh(false)
			leave.reply(http.StatusNoContent, "")
			for _, err := range []error{<-s.ran, s.sub.Fresh(), s.sub.Status().Err, s.sub.Sync(t.Context())} {
				if !errors.Is(err, want) {
					t.Errorf("got %v, want %v", err, want)
				}
			}
		})
	}
}

func TestTheLeaseMovesWithTheSubscriber(t *testing.T) {
	play(t, "http://a,http://b", func(t *testing.T, s *script) {
		instance := s.join(Handler{}, Options{})
		s.expect("a from 1 as web poll").refuse(api.CodeUnavailable)
		s.expect("b from 1 as web").batch(2, true, lease)
		s.expect("b from 2 as web ack 1").batch(3, false, lease)
		if poll := s.expect("b from 3 as web poll"); poll.ask.Instance != instance {
			t.Errorf("moved as %q, not %q", poll.ask.Instance, instance)
		}
		time.Sleep(lease / 3)
		s.wantFresh(true)
		select {
		case c := <-s.calls:
			t.Errorf("%v would end the lease at b too", c)
		default:
		}

		closed := async(s.sub.Close)
		s.expect("b DELETE subscribers/web", "a DELETE subscribers/web").reply(http.StatusNoContent, "")
		time.Sleep(leaveTimeout)
		s.wantDone(closed)
	})
}

func TestAfterALongOutageItCatchesUpBeforeRejoining(t *testing.T) {
	play(t, "http://a", func(_ *testing.T, s *script) {
		s.join(Handler{}, Options{})
		s.expect("a from 1 as web poll") // and silence
		s.expect("a from 1").batch(2, false, 0)
		s.wantFresh(false)
		s.expect("a from 2 as web").batch(2, false, lease)
		s.wantFresh(true)
	})
}

func TestCloseLeavesAgainIfItsPollMayStillBeOnItsWay(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		s.join(Handler{}, Options{})
		s.expect("a from 1 as web poll")
		closed := async(s.sub.Close)
		s.wantFresh(false)
		s.expect("a DELETE subscribers/web").reply(http.StatusNoContent, "")
		s.expect("a DELETE subscribers/web").reply(http.StatusNoContent, "")
		s.wantDone(closed)
		s.wantDone(s.ran)
		if err := s.sub.Sync(t.Context()); !errors.Is(err, ErrClosed) {
			t.Errorf("Sync after Close: %v", err)
		}
	})
}

func TestABatchAppliedDuringCloseDoesNotServeAgain(t *testing.T) {
	play(t, "http://a", func(_ *testing.T, s *script) {
		s.join(Handler{Apply: func(ctx context.Context, b Batch) error {
			if b.Cursor == at(2) {
				<-ctx.Done()
			}
			return nil
		}}, Options{})
		s.expect("a from 1 as web poll").batch(2, false, lease)
		s.wantFresh(true)
		async(s.sub.Close)
		s.wantFresh(false)
	})
}
