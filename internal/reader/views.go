package reader

import (
	"context"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/feed"
)

const (
	// RecentRead is how old a read may be to stand behind "up to date".
	RecentRead = time.Second
	// silenceLimit is how long the database may not answer before a feed says so.
	silenceLimit = 3 * time.Second
)

var (
	silent  = feed.Condition{State: api.StateUnavailable, Reason: "the database has not answered for " + silenceLimit.String()}
	stopped = feed.Condition{State: api.StateUnavailable, Reason: "it was stopped"}
)

// view is a machine's view, with what it takes to use it from another goroutine.
// It never changes.
type view struct {
	*feed.View
	// While the view is serving, target is what its tail was read from, and run ends
	// with the tail's run.
	target Target
	run    context.Context //nolint:containedctx // see Feed.run
	// frontiers count only while the view is serving.
	frontiers frontiers
	// superseded is closed when any later view is published, and changed when one
	// is that a waiting subscriber would care about.
	superseded, changed chan struct{}
}

// publish shows the machine's view to the other goroutines, if it is new.
func (f *Feed) publish() {
	old, latest := f.view.Load(), f.machine.View()
	if latest == old.View {
		return
	}
	if latest.Serving && !old.Serving {
		f.reader.announceTargets()
	}
	next := &view{View: latest, target: f.Target(), run: f.run, superseded: make(chan struct{}), changed: old.changed}
	next.frontiers = old.frontiersAfter(latest)
	changed := latest.Differs(old.View)
	if changed {
		next.changed = make(chan struct{})
	}
	f.reader.memory.shelve(latest.Tail)
	f.view.Store(next)
	close(old.superseded)
	if changed {
		close(old.changed)
	}
	f.wakeSleepers(latest, old.View)
	if latest.Serving {
		f.reader.queryTimeout = usualQueryTimeout
		f.metrics.setOpen(latest.Tail)
	}
	if latest.Condition != old.Condition {
		f.reader.targetsChanged = f.reader.targetsChanged || next.target.Table == nil // for Expected
		f.logCondition(latest.Condition)
		f.metrics.setState(latest.State)
	}
}

// extent is how much of the table a read must have covered.
type extent bool

const (
	anyRead      extent = false
	completeRead extent = true
)

// refresh returns a serving view from a read begun after the call. Concurrent
// callers share a read.
func (f *Feed) refresh(ctx context.Context, need extent) (*view, error) {
	return f.await(ctx, f.inbox.RequestRead(), need)
}

// refreshForOldest is refresh for a new subscription, which may reload needlessly
// if the table's pruners were last listed before its lowest row came. One list
// names them, and the next shows that the brief ones are gone.
func (f *Feed) refreshForOldest(ctx context.Context) (*view, error) {
	v, err := f.refresh(ctx, anyRead)
	for lists := 0; lists < 2 && err == nil && v.Tail.FloorAwaitsPruners(); lists++ {
		f.listLocks(ctx)
		v, err = f.refresh(ctx, anyRead)
	}
	return v, err
}

// reconfirm is refresh for those who ask of many feeds, most of them idle, and care only
// for new rows. One glance answers for all that have none.
func (f *Feed) reconfirm(ctx context.Context, need extent) (*view, error) {
	return f.await(ctx, f.requestNews(), need)
}

func (f *Feed) requestNews() feed.Ticket {
	if f.reader.hot.Load() == f {
		return f.inbox.RequestRead()
	}
	return f.inbox.RequestGlance()
}

// Barrier returns the feed's position after a complete read that began after the call,
// or that sees all which had committed at an instant, unless that is zero.
func (f *Feed) Barrier(ctx context.Context, after cursor.Instant) (_ cursor.Position, err error) {
	suffices := func(v *view) bool { return v.Sees(after, v.serverStarted(), f.reader.opts.Epochs) }
	v := f.view.Load()
	if !suffices(v) {
		if v, err = f.awaitUnless(ctx, f.requestNews(), completeRead, suffices); err != nil {
			return cursor.Position{}, err
		}
	}
	return v.Tail.Position, nil
}

func (f *Feed) await(ctx context.Context, ticket feed.Ticket, need extent) (*view, error) {
	return f.awaitUnless(ctx, ticket, need, func(*view) bool { return false })
}

// awaitUnless returns the view that answers the ticket, or an earlier one that suffices.
func (f *Feed) awaitUnless(ctx context.Context, ticket feed.Ticket, need extent, suffices func(*view) bool) (*view, error) {
	silence := time.NewTimer(silenceLimit)
	defer silence.Stop()
	for {
		v := f.view.Load()
		answered := v.Ticket >= ticket
		switch {
		case answered && v.Serving && (v.Tail.Complete || need == anyRead), suffices(v):
			return v, nil
		case answered && v.State != api.StateLive && v.Condition != feed.Starting, v.State == api.StateUnavailable:
			return nil, f.Unavailable(v.Condition)
		}
		select {
		case <-v.superseded:
			silence.Reset(silenceLimit)
		case <-silence.C:
			if v.State == api.StateLive {
				return nil, f.Unavailable(silent)
			}
			return nil, f.Unavailable(v.Condition)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// condition is the latest view's, unless the database has since fallen silent.
func (f *Feed) condition() feed.Condition {
	c := f.view.Load().Condition
	if c == feed.Live && f.reader.silent() {
		return silent
	}
	return c
}

// Ready returns nil if the feed is live and its database answered recently.
func (f *Feed) Ready() error {
	if c := f.condition(); c != feed.Live {
		return f.Unavailable(c)
	}
	return nil
}

// Recheck is Ready, but a feed that is not live looks again first, as it does for a
// read. One that has lost its database is refused at once.
func (f *Feed) Recheck(ctx context.Context) error {
	if state := f.condition().State; state != api.StateLive && state != api.StateUnavailable {
		if v, err := f.refresh(ctx, anyRead); err == nil && v.State == api.StateLive {
			return nil
		}
	}
	return f.Ready()
}
