package feed

import (
	"context"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/store"
)

const (
	// recentRead is how old a read may be to stand behind "up to date".
	recentRead = time.Second
	// silenceLimit is how long the database may not answer before a feed says so.
	silenceLimit = 3 * time.Second
)

// condition says whether a feed is served, and if not, why.
type condition struct {
	state  api.State
	reason string
}

var (
	live     = condition{state: api.StateLive}
	starting = condition{state: api.StateWaiting, reason: "it is starting"}
	silent   = condition{state: api.StateUnavailable, reason: "the database has not answered for " + silenceLimit.String()}
	stopped  = condition{state: api.StateUnavailable, reason: "it was stopped"}
)

// view is what the feed's goroutine last published. It never changes.
type view struct {
	condition
	// serving says that tail is current; otherwise it is the last one that was, or nil.
	serving bool
	tail    *tail
	// ticket answers every request for a read that was given this number or a lower one.
	ticket uint64
	// superseded is closed when any later view is published, and changed when one
	// is that a waiting subscriber would care about.
	superseded, changed chan struct{}
}

// source is what stays the same through one session.
type source struct {
	// ctx ends with the session.
	ctx      context.Context //nolint:containedctx // reads of the table, made by other goroutines, end with it
	backend  store.Backend
	identity store.Identity
	history  cursor.History
	// reader is in every cursor that the session vouches for.
	reader uint64
}

// tail is the state of the table after one read.
type tail struct {
	*source
	table *store.Table
	// partitions is set if the table is partitioned and set up.
	partitions cursor.Partitions
	// Position is done with every id that is settled.
	cursor.Position
	marks cursor.Marks
	// complete says that the read reached the end of the table, so that the
	// settled rows are exactly those committed at one instant.
	complete bool
	readAt   time.Time
	snapshot cursor.Snapshot

	issued, clear int64
	// floor is the lowest row, or the next id if there is none.
	floor int64
	// prunedThrough is the highest id in any prune record.
	prunedThrough int64
	openSince     time.Time

	recent buffer
	// dead is the ids that the session proved dead; all of them from knownFrom on.
	dead      idset.Set
	knownFrom int64
	// inherited is the ids that were missing when the session began. Any of them
	// may have been pruned before that, which matters only to older cursors.
	inherited idset.Set
	// revivable is the inherited ids, if a prepared transaction held any.
	revivable idset.Set
	// tainted is the unsettled ids that a TRUNCATE or a folded prune record covers.
	// Their death proves nothing.
	tainted idset.Set
}

// publish replaces the view. A nil tail means that the feed is not being served.
// Only the feed's goroutine calls it.
func (f *Feed) publish(c condition, t *tail, ticket uint64) {
	old := f.view.Load()
	next := &view{condition: c, serving: t != nil, tail: t, ticket: ticket, superseded: make(chan struct{}), changed: old.changed}
	if t == nil {
		next.tail = old.tail
	}
	changed := c != old.condition || next.serving != old.serving || next.serving && t.differs(old.tail)
	if changed {
		next.changed = make(chan struct{})
	}
	f.view.Store(next)
	close(old.superseded)
	if changed {
		close(old.changed)
	}
	if c != old.condition {
		f.logCondition(c)
		f.metrics.setState(c.state)
		f.opts.Changed()
	}
}

func (t *tail) differs(old *tail) bool {
	return t.source != old.source || t.High != old.High || t.complete != old.complete ||
		!t.Open.Equal(old.Open) || !t.tainted.Equal(old.tainted) || t.clear != old.clear && t.clear > t.High
}

func (f *Feed) logCondition(c condition) {
	switch {
	case c == live:
		f.log.Info("feed is live")
	case c == stopped || c.state == api.StateWaiting:
		f.log.Info("feed is not served", "state", c.state, "reason", c.reason)
	default:
		f.log.Warn("feed is not served", "state", c.state, "reason", c.reason)
	}
}

// refresh returns a view from a read begun after the call; a complete one if
// whole is set. Concurrent callers share a read.
func (f *Feed) refresh(ctx context.Context, whole bool) (*view, error) {
	ticket := f.tickets.Add(1)
	f.rouse()
	patience := time.NewTimer(silenceLimit)
	defer patience.Stop()
	for {
		v := f.view.Load()
		answered := v.ticket >= ticket
		switch {
		case answered && v.serving && (v.tail.complete || !whole):
			return v, nil
		case answered && v.state != api.StateLive, v.state == api.StateUnavailable:
			return nil, f.unavailable(v.condition)
		}
		select {
		case <-v.superseded:
			patience.Reset(silenceLimit)
		case <-patience.C:
			if v.state == api.StateLive {
				return nil, f.unavailable(silent)
			}
			return nil, f.unavailable(v.condition)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// current returns the latest view if it rests on a recent read, or else a new one.
func (f *Feed) current(ctx context.Context) (*view, error) {
	if v := f.view.Load(); v.serving && time.Since(v.tail.readAt) < recentRead {
		return v, nil
	}
	return f.refresh(ctx, false)
}
