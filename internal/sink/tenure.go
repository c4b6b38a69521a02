package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/sink/delivery"
	"github.com/gapless-feed/gapless/internal/store"
	"github.com/gapless-feed/gapless/internal/subscribe"
)

const (
	// A destination that is out of reach is tried often, since commits may be waiting for it.
	firstRetry, longestRetry = 50 * time.Millisecond, 2 * time.Second
	// One that answers is left to recover.
	firstResend, longestResend = 250 * time.Millisecond, 30 * time.Second

	restFactor  = 5
	longestRest = 5 * time.Minute
)

// tenure is one hold of a sink, through any number of sessions. Only run's goroutine uses it.
type tenure struct {
	*runner
	hold   *hold
	member confirm.Member

	retry, resend backoff.Backoff
	// failingSince is when the sink last ceased to deliver; zero while it does.
	failingSince time.Time
	// rest is added to the next pause.
	rest time.Duration
}

// refusedError is a refusal of one event alone.
type refusedError struct {
	id int64
	*delivery.RefusalError
}

// recoverFrom reports why a session ended, and waits until the next is due.
func (t *tenure) recoverFrom(ctx context.Context, err error) (giveWay bool) {
	command := func(verb string) string {
		return "gapless consumers " + verb + " --feed " + store.ShellWord(t.Feed) + " " + store.ShellWord(t.Name)
	}
	if refused, ok := errors.AsType[refusedError](err); ok {
		t.report(trouble{
			problem: fmt.Sprintf("event %d is refused: %s. Mend that, or leave the event out with: %s %[1]d", refused.id, refused.Reason, command("skip")),
			refused: &refused.id,
		})
		t.hold.sleepUnlessSkipped(ctx, t.resend.Next())
		return false
	}
	if subscribe.RefusesCursor(err) {
		resumable, next := t.idsStillHold(ctx, err), "Ids may have been used again. Rebuild what depends on its events, and send all that are left with: %s --to oldest"
		if resumable {
			next = "Rebuild what depends on the changes that it lacks, and go on with: %s --to unsent"
		}
		t.report(trouble{problem: fmt.Sprintf("The sink has stopped, since %s. "+next, causeOf(err), command("reset")), resumable: resumable})
		backoff.Sleep(ctx, longestResend) // a reset ends the hold
		return false
	}
	t.failed(err.Error())
	backoff.Sleep(ctx, t.retry.Next()+t.rest)
	t.rest = 0
	return t.failingLong()
}

func (t *tenure) failingLong() bool { return time.Since(t.failingSince) > t.Subscriptions.Lease }

// wasted notes work of the database's that came to nothing. It is likely to again, so the sink rests a multiple of it.
func (t *tenure) wasted(work time.Duration) { t.rest = min(restFactor*work, longestRest) }

// causeOf says why a cursor was refused, without the advice for subscribers.
func causeOf(err error) string {
	switch refusal, _ := errors.AsType[*api.Error](err); {
	case refusal == nil:
		return err.Error()
	case refusal.Code == api.CodeCursorAhead:
		return "the database is behind its cursor, as after a restore"
	case refusal.Reason == api.ReasonPruned:
		return "events that it needs were pruned"
	}
	return "a table was altered, replaced or restored"
}

// idsStillHold reports whether each id that the sink has sent still stands for that event, although its
// cursor is refused. A change table's generation also moves with each migration, which reuses no id.
func (t *tenure) idsStillHold(ctx context.Context, refusal error) bool {
	then, unreadable := cursor.Parse(t.hold.checkpoint().Cursor)
	now, err := t.now(ctx)
	return err == nil && unreadable == nil && !api.HasCode(refusal, api.CodeCursorAhead) && sameLife(then, now) &&
		then.Timeline == now.Timeline && then.SequenceFile == now.SequenceFile &&
		(then.Generation == now.Generation || store.IsChangeTable(t.hold.id.Table))
}

// sameLife reports whether the server has neither crashed nor been restored between two cursors.
func sameLife(a, b cursor.Cursor) bool {
	first, known := a.Issuer.Life()
	second, alsoKnown := b.Issuer.Life()
	return known && alsoKnown && first == second
}

// failed reports a problem that has no bearing on an event that was refused before.
func (t *tenure) failed(problem string) {
	t.report(trouble{problem: problem, refused: t.hold.refused()})
}

func (t *tenure) report(what trouble) {
	if t.failingSince.IsZero() {
		t.failingSince = time.Now()
	}
	t.complain(what.problem)
	t.hold.report(what)
}

// succeeded notes a piece that was delivered.
func (t *tenure) succeeded() {
	if t.logged != "" {
		t.Logger.Info("the sink delivers again")
	}
	t.logged, t.failingSince = "", time.Time{}
	t.retry.Reset()
	t.resend.Reset()
	t.hold.report(trouble{})
}

// leave ends the lease at once. Readers of a cache must have been told not to trust it.
func (t *tenure) leave() {
	t.Subscriptions.Leave(t.hold.feed, t.member)
	t.member.Instance = rand.Text()
}
