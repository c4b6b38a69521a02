package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
)

func TestSyncInterruptsThePollAndNeedsARequestSentAfterIt(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		sync := func() error { return s.sub.Sync(t.Context()) }
		s.subscribe(Handler{}, Options{})
		s.expect("a from oldest").batch(1, false, 0)
		s.expect("a from 1 poll")
		start, first := time.Now(), async(sync)
		fresh := s.expect("a from 1")
		second, third := async(sync), async(sync)
		fresh.batch(2, false, 0)
		s.wantDone(first)
		s.expect("a from 2").batch(3, true, 0)
		s.wantPending(second)
		s.expect("a from 3").batch(4, false, 0)
		s.wantDone(second)
		s.wantDone(third)
		s.expect("a from 4 poll")
		if took := time.Since(start); took != 0 {
			t.Errorf("Sync waited %v", took)
		}
	})
}

func TestSyncToAsksOnlyForWhatReadersCannotSee(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		s.subscribe(Handler{}, Options{FromNow: true})
		s.expect("a from now").batch(5, false, 0)
		s.expect("a from 5 poll").batch(6, true, 0)
		s.wantDone(async(func() error { return s.sub.SyncTo(t.Context(), at(4)) }))
		synced := async(func() error { return s.sub.SyncTo(t.Context(), at(6)) })
		s.wantPending(synced)
		s.expect("a from 6").batch(7, false, 0)
		s.expect("a from 7").batch(7, false, 0)
		s.wantDone(synced)
	})
}

func TestSyncSaysWhatItWasWaitingFor(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		s.subscribe(Handler{}, Options{})
		s.expect("a from oldest").refuse(api.CodeUnavailable)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.sub.Sync(ctx); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "unavailable") {
			t.Errorf("got %v", err)
		}
	})
}

func TestSilenceFailsOverAndSlownessIsGivenMoreTime(t *testing.T) {
	play(t, "http://a,http://b", func(t *testing.T, s *script) {
		s.subscribe(Handler{}, Options{})
		start := time.Now()
		s.expect("a from oldest")
		second := s.expect("b from oldest")
		if took := time.Since(start); took != defaultTimeout {
			t.Errorf("failed over after %v", took)
		}
		body, feed := io.Pipe() // the headers come, and then nothing
		context.AfterFunc(second.Context(), func() { feed.CloseWithError(context.Cause(second.Context())) })
		second.answer <- &http.Response{StatusCode: http.StatusOK, Body: body}
		slow := s.expect("a from oldest")
		time.Sleep(defaultTimeout * 3 / 2)
		slow.batch(1, false, 0)
		s.wantFresh(true)
	})
}

func TestRetriesBackOffToALimit(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		s.subscribe(Handler{}, Options{From: at(1)})
		var pauses []time.Duration
		for range 100 {
			start := time.Now()
			s.expect("a from 1").reply(http.StatusBadGateway, "<html>")
			pauses = append(pauses, time.Since(start))
		}
		if pauses[1] > firstPause || slices.Max(pauses) > maxPause || slices.Min(pauses[10:]) < maxPause/2 {
			t.Errorf("pauses %v", pauses)
		}
	})
}

func TestRunEndsOnlyWhenEverySidecarRefuses(t *testing.T) {
	play(t, "http://a,http://b", func(t *testing.T, s *script) {
		s.subscribe(Handler{}, Options{From: at(1)})
		s.expect("a from 1").refuse(api.CodeUnknownFeed)
		s.expect("b from 1").refuse(api.CodeUnavailable)
		s.expect("a from 1").refuse(api.CodeUnknownFeed)
		s.expect("b from 1").refuse(api.CodeUnauthorized)
		if err, ok := errors.AsType[*Error](<-s.ran); !ok || err.Code != "unauthorized" {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestAnIncompleteSnapshotIsNeverUsed(t *testing.T) {
	const row = `{"table":"t","row":{}}` + "\n"
	end := func(rows int) string { return fmt.Sprintf(`{"cursor":"%s","rows":%d}`+"\n", at(5), rows) }
	for name, body := range map[string]string{
		"no last line":       row,
		"cut in a line":      row + `{"table":"t","ro`,
		"a row short":        row + end(2),
		"an error line":      row + `{"error":{"code":"unavailable","message":"no"}}`,
		"not Gapless":        `{"status":"ok"}`,
		"the handler leaves": row + row + row + end(3),
	} {
		t.Run(name, func(t *testing.T) {
			play(t, "http://a", func(_ *testing.T, s *script) {
				s.subscribe(Handler{LoadSnapshot: func(_ context.Context, rows iter.Seq2[Row, error]) error {
					count := 0
					for range rows { // ignoring errors, as a careless handler would
						if count++; count == 3 {
							break
						}
					}
					return nil
				}}, Options{})
				s.expect("a GET snapshot").reply(http.StatusOK, body)
				s.expect("a GET snapshot").reply(http.StatusOK, row+end(1))
				s.expect("a from 5")
			})
		})
	}
}

func TestCloseBeforeRun(t *testing.T) {
	play(t, "http://a", func(t *testing.T, s *script) {
		sub, err := s.client.Subscribe("events", Handler{Apply: func(context.Context, Batch) error { return nil }}, Options{})
		if err = errors.Join(err, sub.Close(), sub.Run(t.Context()), sub.Close()); err != nil {
			t.Error(err)
		}
		if sub.Run(t.Context()) == nil {
			t.Error("ran twice")
		}
	})
}
