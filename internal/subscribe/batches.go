// Package subscribe is what a subscriber does, whatever carries its requests: it
// waits for batches (batches.go), holds a lease (leases.go), and is waited for by writers.
package subscribe

import (
	"context"
	"errors"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/confirm"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/reader"
)

// Request asks for the next batch.
type Request struct {
	feed.Request
	// Wait is how long to wait with nothing to deliver. With none, the answer comes
	// from a read begun after the request.
	Wait time.Duration
	Pack bool
	// Member has no name if the subscriber is anonymous. Writers wait on one that has.
	Member confirm.Member
	// Ack, if set, is acknowledged instead of the cursor.
	Ack *cursor.Cursor
	// Ahead, if set, is the feed's, and has served this subscriber's earlier requests.
	Ahead *reader.Lookahead
}

func (req *Request) ask(ctx context.Context, f *reader.Feed, fresh bool) (*reader.Answer, error) {
	if req.Ahead != nil {
		return req.Ahead.Batch(ctx, &req.Request, fresh)
	}
	return f.Batch(ctx, &req.Request, fresh)
}

// Batch is the answer to a Request. Beside an error, its fields must not be read.
type Batch struct {
	// Batch has no Events. They are in Rows, which is nil if there are none, and is
	// closed when the request's context ends, if not before.
	*feed.Batch
	Rows *reader.Parcel
	// Packed, for a packed batch, lists for each event the ids that it stands for.
	Packed []idset.Set
	// Lease is 0 if none was granted.
	Lease time.Duration
}

// read waits for a batch that is worth an answer, or until the request's time is up.
func read(ctx context.Context, f *reader.Feed, req Request) (Batch, error) {
	if req.Pack && !f.Keyed() {
		return Batch{}, api.Errorf(api.CodeBadRequest, "pack=true groups by a key, and feed %s has none; set its key in the config file", f.Name())
	}
	var expired <-chan time.Time
	if req.Wait > 0 {
		timer := time.NewTimer(req.Wait)
		defer timer.Stop()
		expired = timer.C
	}
	// Until a start at the oldest row has caught up, what is pruned was never its subscriber's.
	restartable := req.Start == feed.AtOldest
	for fresh, roused := expired == nil, false; ; fresh = false {
		answer, err := req.ask(ctx, f, fresh)
		switch {
		case restartable && req.Start == feed.AtCursor && wasPruned(err):
			req.Start = feed.AtOldest
			continue
		case err != nil:
			return Batch{}, err
		case answer.Rows != nil && req.Pack:
			batch := Batch{Batch: &answer.Batch, Rows: answer.Rows}
			batch.Rows.Narrow(func(events []feed.Event) (kept []feed.Event) {
				kept, batch.Packed = pack(events)
				return kept
			})
			return batch, nil
		case answer.Rows == nil && answer.Condition != feed.Live && !answer.Skipped:
			return Batch{}, f.Unavailable(answer.Condition)
		// A long search for rows that pass is answered in steps, so that it is never silent.
		case answer.Rows != nil, answer.More && answer.Skipped, !answer.More && (expired == nil || roused || req.writersNeed(answer)):
			return Batch{Batch: &answer.Batch, Rows: answer.Rows}, nil
		}
		req.Start, req.Cursor, restartable = feed.AtCursor, answer.Cursor, restartable && answer.More
		slept, timeUp := req.await(ctx, f, answer, expired)
		if ctx.Err() != nil {
			return Batch{}, ctx.Err()
		}
		if timeUp {
			expired = nil
		}
		// Waits pass over the rows that a subscriber does not get only while the feed remembers them.
		reader.Skip(&req.Request, slept)
		roused = roused || slept != nil && req.Member.Name != ""
	}
}

func wasPruned(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Reason == api.ReasonPruned
}

// await returns when an answer with no rows could be another. slept is as from Feed.Sleep.
func (req *Request) await(ctx context.Context, f *reader.Feed, answer *reader.Answer, expired <-chan time.Time) (slept *feed.Tail, timeUp bool) {
	var silence <-chan time.Time
	var woken <-chan *feed.Tail
	changed := answer.Changed
	switch {
	case answer.More: // even with no time left, "up to date" has to wait for a complete read
		silence = time.After(reader.RecentRead)
	case req.Filter != nil && req.Order != api.OrderID:
		var cancel func()
		woken, cancel = f.Sleep(answer)
		defer cancel()
		changed = nil
	}
	select {
	case <-changed:
	case slept = <-woken:
	case <-silence:
	case <-expired:
		timeUp = true
	case <-ctx.Done():
	}
	return slept, timeUp
}

// writersNeed reports whether waits cannot pass until the subscriber has acknowledged
// an empty batch's cursor: it has changed in a way that the feed does not remember.
func (req *Request) writersNeed(answer *reader.Answer) bool {
	return req.Member.Name != "" && answer.FromTable &&
		(answer.Cursor.Issuer != req.Cursor.Issuer || !answer.Cursor.Needs().Equal(req.Cursor.Needs()))
}
