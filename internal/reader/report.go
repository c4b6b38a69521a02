package reader

import (
	"fmt"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// reporter puts what a feed's machine finds in the log and the metrics.
type reporter struct{ *Feed }

func (r reporter) Read(rows int, deaths tracker.Deaths) {
	if rows > 0 {
		r.moved()
	}
	r.events.Add(int64(rows))
	r.metrics.events.Add(float64(rows))
	r.metrics.witnessed.Add(float64(len(deaths.Witness.Ranges())))
	r.metrics.fenced.Add(float64(len(deaths.Fence.Ranges())))
}

func (r reporter) ReadAhead(inTime bool) {
	if inTime {
		r.metrics.readsInTime.Inc()
	} else {
		r.metrics.readsTooEarly.Inc()
	}
}

func (r reporter) DroppedObservations(count int) { r.metrics.droppedObservations.Add(float64(count)) }

func (r reporter) Reused(ids idset.Set) {
	r.metrics.reusedIDs.Add(float64(ids.Count()))
	r.log.Error("rows have appeared at settled ids", "ids", fmt.Sprintf("%.200s", ids))
}

func (r reporter) Breached(problem string, stored bool) {
	effect := "every subscriber is told to reload"
	if !stored {
		effect += ", for as long as a sidecar that knows of this keeps running; gapless setup would store it"
	}
	r.log.Error("the premise was broken", "problem", problem, "effect", effect)
}

func (r reporter) Restarted(reason string) {
	r.endRun()
	r.log.Info("checking every cursor anew", "reason", reason)
}

func (f *Feed) logCondition(c feed.Condition) {
	switch {
	case c == feed.Live:
		f.log.Info("feed is live")
	case c == f.reader.connection.Load().Condition: // the reader has logged it once for all
	case c == stopped || c.State == api.StateWaiting:
		f.log.Info("feed is not served", "state", c.State, "reason", c.Reason)
	default:
		f.log.Warn("feed is not served", "state", c.State, "reason", c.Reason)
	}
}

// refuse logs and counts a refusal, and words it for the subscriber.
func (f *Feed) refuse(refusal *feed.RefusalError, t *feed.Tail, c cursor.Cursor) *api.Error {
	f.log.Warn("cursor refused", "code", refusal.Code, "reason", refusal.Reason, "path", refusal.Check,
		"generation", t.Generation(), "cursor_generation", feed.GenerationText(c.History),
		"cursor_high", c.High, "cursor_open_ranges", len(c.Open.Ranges()), "floor", t.Floor(), "last", t.High)
	f.metrics.countRefusal(refusal)
	next := "Reload from /snapshot, or take cursor=now and then load your state"
	if refusal.Code == api.CodeCursorAhead {
		next = "Check which database this is; if it is the right one, reload"
	}
	return &api.Error{Code: refusal.Code, Reason: refusal.Reason, Message: fmt.Sprintf("the subscriber cannot go on: %s. %s", refusal.Why, next)}
}

// Unavailable words a condition other than live for a subscriber.
func (f *Feed) Unavailable(c feed.Condition) *api.Error { return unavailable(f.Name(), c) }

func unavailable(name string, c feed.Condition) *api.Error {
	return api.Errorf(api.CodeUnavailable, "feed %.255s is %s: %s. Keep the cursor and retry", name, c.State, c.Reason)
}
