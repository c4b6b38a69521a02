package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/reader"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

const (
	eventStream = "text/event-stream"
	// heartbeat is how long a stream stays quiet before it sends an empty batch.
	heartbeat = 3 * time.Second
)

func (s *server) stream(w http.ResponseWriter, r *http.Request, f *reader.Feed) error {
	req, err := readEventsRequest(w, r)
	if err != nil {
		return err
	}
	if resume := r.Header.Get("Last-Event-ID"); resume != "" {
		req.Cursor = resume
	}
	sub, err := newSubscription(r, req)
	if err != nil {
		return err
	}
	quiet := heartbeat
	if sub.Wait > 0 {
		quiet = sub.Wait
	}
	sub.Wait = 0 // the first batch tells the subscriber where it stands
	batch, err := s.Subscriptions.Next(r.Context(), f, sub)
	// An EventSource shows its page no HTTP error, and gives up for good even on a 503.
	if err != nil && (!strings.Contains(r.Header.Get("Accept"), eventStream) || answerFor(err).Code == api.CodeBadRequest) {
		return err
	}

	w.Header().Set("Content-Type", eventStream)
	w.Header().Set("X-Accel-Buffering", "no")
	// Only now, so that nothing is read ahead for a reader that does not take its first batch.
	sub.Ahead = f.Lookahead()
	defer sub.Ahead.Close()
	for err == nil {
		if !sendBatch(r.Context(), w, f, batch) || r.Method == http.MethodHead {
			return nil
		}
		sub.Start, sub.Cursor, sub.Wait = feed.AtCursor, batch.Cursor, untilBeat(quiet)
		batch, err = s.Subscriptions.Push(r.Context(), f, sub)
	}
	_, _ = fmt.Fprintf(stallGuard{w}, "event: error\ndata: %s\n\n", mustJSON(api.ErrorBody{Error: answerFor(err)}))
	return nil
}

// untilBeat shortens quiet by up to a hundredth, so that idle streams share their wake-ups.
func untilBeat(quiet time.Duration) time.Duration {
	now := time.Now()
	return now.Add(quiet).Truncate(quiet / 100).Sub(now)
}

// sendBatch reports whether the reader is still there.
func sendBatch(ctx context.Context, w http.ResponseWriter, f *reader.Feed, batch subscribe.Batch) bool {
	body := batchBody(batch)
	body.head, body.rest = fmt.Appendf(nil, "event: batch\nid: %s\ndata: ", batch.Cursor), append(body.rest, '\n')
	return body.writeTo(ctx, w, f) == nil && http.NewResponseController(w).Flush() == nil
}
