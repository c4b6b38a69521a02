package follow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gapless-feed/gapless/internal/backoff"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// Commits get a request each until they come faster than one a wakeInterval, for more
// than wakeBurst. That bounds what a fleet's writers ask of a full sidecar.
const (
	wakeInterval = 4 * time.Millisecond
	wakeBurst    = 16 * wakeInterval
)

// wakes gathers what is yet to be sent. It holds each feed once, so it stays small
// however long no sidecar answers.
type wakes struct {
	// due has a value if there may be something to send.
	due chan struct{}

	// mu is taken on the relay's path, so nothing slow is done under it.
	mu               sync.Mutex
	wrote            bool
	written, deleted map[string]struct{}
	// running spans the ids of each transaction until it ends, and named from then on.
	running map[feedTxn]idset.Set
	named   map[string]idset.Set
}

type feedTxn struct {
	feed string
	txn  tracker.TxnID
}

func (w *wakes) init() {
	w.due, w.written, w.deleted = make(chan struct{}, 1), map[string]struct{}{}, map[string]struct{}{}
	w.running, w.named = map[feedTxn]idset.Set{}, map[string]idset.Set{}
}

func (w *wakes) add(wake Wake) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wrote = w.wrote || wake.Wrote
	for _, feed := range wake.Written {
		w.written[feed] = struct{}{}
	}
	for _, feed := range wake.Deleted {
		w.deleted[feed] = struct{}{}
	}
	for feed, ids := range wake.Named {
		w.named[feed] = w.named[feed].Span(ids)
	}
}

func (w *wakes) send(wake Wake) {
	w.add(wake)
	select {
	case w.due <- struct{}{}:
	default:
	}
}

func (w *wakes) take() (wake Wake, hasNews bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wake = Wake{Wrote: w.wrote, Written: slices.Collect(maps.Keys(w.written)), Deleted: slices.Collect(maps.Keys(w.deleted))}
	wake.Named, w.wrote = maps.Clone(w.named), false
	clear(w.named)
	clear(w.written)
	clear(w.deleted)
	return wake, wake.Wrote || len(wake.Written)+len(wake.Deleted) > 0
}

// sink takes the proxy's observations about one feed, and keeps only that it was touched, and about where.
type sink struct {
	wakes *wakes
	feed  string
}

func (s sink) Observe(o tracker.Observation) {
	w, key := s.wakes, feedTxn{s.feed, o.Txn}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch o.Kind {
	case tracker.Returned, tracker.Noticed:
		w.running[key] = w.running[key].Span(idset.FromRanges(o.IDs))
	case tracker.Ended, tracker.Abandoned: // Wrote comes next, and sends it
		w.written[s.feed] = struct{}{}
		if ids, seen := w.running[key]; seen {
			w.named[s.feed] = w.named[s.feed].Span(ids)
			delete(w.running, key)
		}
	case tracker.Counted:
	}
}

func (s sink) Deleted() { s.wakes.send(Wake{Deleted: []string{s.feed}}) }

// Wrote implements proxy.Commits.
func (f *Follower) Wrote(session *tracker.Session) {
	if h := f.known.Load(); h.Server == "" || session.Database == h.Database || f.pooled(*h) {
		f.wakes.send(Wake{Wrote: true})
	}
}

// sendWakes keeps one request in flight at most. What it has when ctx ends is still
// sent, since a drain's last commits come just before.
func (f *Follower) sendWakes(ctx context.Context) {
	lasting := context.WithoutCancel(ctx)
	pause := backoff.Backoff{First: retrySoonest, Longest: retryLatest}
	for paidUntil := time.Now(); ctx.Err() == nil; {
		select {
		case <-f.wakes.due:
		case <-ctx.Done():
		}
		if !f.sendWake(lasting) {
			pause.Wait(ctx)
			continue
		}
		pause.Reset()
		paidUntil = time.Now().Add(max(time.Until(paidUntil), 0) + wakeInterval)
		if rest := time.Until(paidUntil) - wakeBurst; rest > 0 {
			time.Sleep(rest)
		}
	}
	f.sendWake(lasting)
}

// sendWake reports whether all that was gathered has been delivered.
func (f *Follower) sendWake(ctx context.Context) bool {
	wake, hasNews := f.wakes.take()
	if !hasNews {
		return true
	}
	u, err := f.use()
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, silenceLimit)
		defer cancel()
		_, err = post[struct{}](ctx, f, u, routeWake, wake)
	}
	if err != nil {
		f.wakes.send(wake)
		return false
	}
	f.metrics.wakes.Inc()
	return true
}
