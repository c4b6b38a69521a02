package feed

import (
	"context"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/tracker"
)

// statusDeadRanges is how many dead ranges a status lists.
const statusDeadRanges = 200

// Status describes the feed, but for its subscribers.
func (f *Feed) Status(ctx context.Context) api.FeedStatus {
	status := api.FeedStatus{Name: f.Name(), Transactions: []api.TransactionStatus{}}
	for _, txn := range f.transactions(ctx) {
		status.Transactions = append(status.Transactions, api.TransactionStatus{
			PID: txn.PID, Application: txn.Application, Proxied: txn.Proxied,
			Rows: txn.Rows, IDs: txn.IDs, AgeMS: time.Since(txn.Since).Milliseconds(),
		})
	}
	v := f.view.Load()
	c := f.condition(v)
	status.State, status.Reason, status.Events = c.state, c.reason, f.events.Load()
	t := v.tail
	if t == nil {
		return status
	}
	status.Generation, status.Setup = generationText(t.history), t.table.SetupID != 0
	status.Floor, status.Last, status.Open = t.floor, t.High, t.Open
	if t.prunedThrough <= t.clear {
		status.Last = max(t.High, t.prunedThrough) // the highest committed row may be gone
	}
	status.OldestOpenMS = t.oldestOpen().Milliseconds()
	status.Dead, status.KnownFrom = t.dead.Minus(t.inherited), t.knownFrom
	if len(status.Dead.Ranges()) > statusDeadRanges {
		status.Dead = status.Dead.Newest(statusDeadRanges)
		status.KnownFrom = max(status.KnownFrom, status.Dead.Min())
	}
	return status
}

func (t *tail) oldestOpen() time.Duration {
	if t.Open.Empty() {
		return 0
	}
	return time.Since(t.openSince)
}

// transactions asks the feed's goroutine who holds ids now. It returns nothing if
// that cannot be told promptly.
func (f *Feed) transactions(ctx context.Context) []tracker.Transaction {
	if state := f.condition(f.view.Load()).state; state != api.StateLive && state != api.StatePaused {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recentRead)
	defer cancel()
	answer := make(chan []tracker.Transaction, 1)
	for inquiries := f.inquiries; ; inquiries = nil {
		select {
		case inquiries <- answer:
		case transactions := <-answer:
			return transactions
		case <-ctx.Done():
			return nil
		}
	}
}
