package reader

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

// Answer is a batch, and what is known of the view that it came from.
type Answer struct {
	// Batch has no Events. They are in Rows, which is nil if there are none.
	feed.Batch
	Rows *Parcel
	// Condition is live or paused.
	Condition feed.Condition
	// FromTable says that the cursor was checked against the table.
	FromTable bool
	// Changed is closed when the batch's cursor could be told more.
	Changed <-chan struct{}
}

// Batch answers a request at once. With fresh, the answer rests on a read begun
// after the call; otherwise on one that is recent. An error that is no *api.Error
// is worth a retry. The answer's rows are good until ctx ends.
func (f *Feed) Batch(ctx context.Context, req *feed.Request, fresh bool) (*Answer, error) {
	answer, err := f.batch(ctx, req, fresh)
	if errors.Is(err, errOutdated) {
		answer, err = f.batch(ctx, req, true)
	}
	if err == nil {
		f.metrics.delivered.Add(float64(answer.IDs.Count()))
	}
	return answer, err
}

func (f *Feed) batch(ctx context.Context, req *feed.Request, fresh bool) (_ *Answer, err error) {
	v := f.view.Load()
	switch {
	case req.Start == feed.AtOldest:
		v, err = f.refreshForOldest(ctx)
	case fresh || v.NeedsFreshRead(req):
		v, err = f.refresh(ctx, req.Start == feed.AtNow)
	case time.Since(v.Tail.ReadAt) >= RecentRead:
		v, err = f.reconfirm(ctx, anyRead)
	}
	if err == nil {
		err = v.check(req.Filter)
	}
	if err != nil {
		return nil, err
	}
	answer := &Answer{Condition: v.Condition, Changed: v.changed}
	room := f.reader.memory.newClaim()
	var inMemory bool
	switch answer.Batch, inMemory = fromMemory(v.Tail, req, room); {
	case !inMemory:
		answer.FromTable = true
		err = f.withReading(ctx, v, req.Cursor, room, func(ctx context.Context, r *store.Reading) (err error) {
			answer.Batch, err = v.Tail.FromTable(ctx, store.NewBacklog(r), req)
			return err
		})
		if err != nil {
			room.release()
			return nil, err
		}
		if answer.Skipped { // the rows that pass share their memory with those that do not
			feed.Detach(answer.Events)
		}
		room.settle(feed.SizeOf(answer.Events))
		answer.Rows = f.newParcel(ctx, answer.Events, room, nil)
	case len(answer.Events) > 0:
		f.metrics.deliveryLag.Observe(time.Since(answer.ReadAt).Seconds())
		answer.Rows = f.newParcel(ctx, answer.Events, room, v.Tail)
	}
	answer.Events = nil
	return answer, nil
}

// fromMemory never waits for room. The rows are shared with the shelf, and if there is
// none for their list, it is made short enough to need none.
func fromMemory(t *feed.Tail, req *feed.Request, room *claim) (feed.Batch, bool) {
	batch, ok := t.FromMemory(req)
	if room.fits(len(batch.Events) * feed.EventOverhead) {
		return batch, ok
	}
	shorter := *req
	shorter.Limit = PieceBytes / feed.EventOverhead
	return t.FromMemory(&shorter)
}

// Position returns the feed's position after its latest read.
func (f *Feed) Position() cursor.Position {
	if t := f.view.Load().Tail; t != nil {
		return t.Position
	}
	return cursor.Position{High: idset.MinID}
}

// Behind is a figure for monitoring, of a position that has not been checked. It is 0 until the feed has been read.
func (f *Feed) Behind(p cursor.Position) int64 {
	if t := f.view.Load().Tail; t != nil {
		return t.Behind(p)
	}
	return 0
}

// Vouch returns a cursor that Lacks can judge. One from elsewhere is checked against
// the table first: after a restore, it can look caught up and not be.
func (f *Feed) Vouch(ctx context.Context, c cursor.Cursor) (cursor.Cursor, error) {
	if t := f.view.Load().Tail; t != nil && c.Issuer == t.Issuer {
		return c, nil
	}
	v, err := f.refresh(ctx, anyRead)
	if err != nil {
		return c, err
	}
	room, vouched := f.reader.memory.newClaim(), c
	defer room.release()
	err = f.withReading(ctx, v, c, room, func(ctx context.Context, r *store.Reading) (err error) {
		vouched, err = v.Tail.Vouch(ctx, r, c)
		return err
	})
	return vouched, err
}

// Lacks counts the ids that had committed at target and that ack does not hold.
// A cursor that is not vouched for lacks everything.
func (f *Feed) Lacks(ack cursor.Cursor, target cursor.Position) int64 {
	if t := f.view.Load().Tail; t != nil {
		return t.Lacks(ack, target)
	}
	return math.MaxInt64
}
