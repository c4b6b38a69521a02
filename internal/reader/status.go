package reader

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/feed"
	"github.com/gapless-feed/gapless/tracker"
)

// Status describes the feed, but for its subscribers.
func (f *Feed) Status(ctx context.Context) api.FeedStatus {
	status := api.FeedStatus{Name: f.Name(), Transactions: []api.TransactionStatus{}}
	for _, txn := range f.listLocks(ctx) {
		status.Transactions = append(status.Transactions, api.TransactionStatus{
			PID: txn.PID, Application: txn.Application, Proxied: txn.Proxied,
			Rows: txn.Rows, IDs: txn.IDs, AgeMS: time.Since(txn.Since).Milliseconds(),
		})
	}
	c := f.condition()
	status.State, status.Reason, status.Events = c.State, c.Reason, f.events.Load()
	if t := f.view.Load().Tail; t != nil {
		t.Describe(&status)
		status.OldestOpenMS = oldestOpen(t).Milliseconds()
	}
	if t := f.Target().Table; t != nil {
		status.Tracked = t.TrackedStatus()
	}
	return status
}

func oldestOpen(t *feed.Tail) time.Duration {
	if t.Open.Empty() {
		return 0
	}
	return time.Since(t.OpenSince)
}

// listing is one list of the locks, which everyone who asks before it begins shares.
type listing struct {
	wanted atomic.Bool
	// transactions may be read once done is closed. It is filled in only if wanted.
	transactions []tracker.Transaction
	done         chan struct{}
}

func newListing() *listing { return &listing{done: make(chan struct{})} }

// listLocks has the locks listed, and returns who holds ids now, or nothing if that cannot be told promptly.
func (f *Feed) listLocks(ctx context.Context) []tracker.Transaction {
	if state := f.condition().State; state != api.StateLive && state != api.StatePaused {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, RecentRead)
	defer cancel()
	next := f.nextListing.Load()
	next.wanted.Store(true)
	f.inbox.RequestLocks()
	select {
	case <-next.done:
		return next.transactions
	case <-ctx.Done():
		return nil
	}
}
