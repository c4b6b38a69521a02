package observe

import (
	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/tracker"
)

// forecast guesses, from requests, that a commit is about to bring a feed rows. A wrong
// guess costs a read. What that read proves rests on the replies alone.
type forecast struct {
	// feed is the one that the open transaction wrote to, or else the latest that wrote; nil if none.
	feed ahead.Feed
	// commit is nil unless one has been sent, and the transaction's end has not come back.
	commit *ahead.Commit
	// noticed is as in Config.
	noticed bool
}

// ownRows spans the ids that a transaction has named.
type ownRows struct {
	span  idset.Range
	named bool
	// void: a snapshot could have all of them, and yet not all that the transaction commits.
	void bool
}

func (r *ownRows) add(ids idset.Range) {
	if r.named {
		ids = idset.Range{Lo: min(ids.Lo, r.span.Lo), Hi: max(ids.Hi, r.span.Hi)}
	}
	r.span, r.named = ids, true
}

func (o *Observer) forecasts() bool {
	f := &o.forecast
	return f.feed != nil && f.commit == nil && o.shared.Ahead != nil && ahead.Worthwhile(f.feed)
}

// foresee notes a statement that has been sent for running.
func (o *Observer) foresee(s *sqlscan.Statement) {
	f := &o.flight
	f.writes, f.begins = f.writes || s.Effect == sqlscan.Writes, f.begins || s.Begins
	switch {
	case s.Kind != sqlscan.End:
	case f.writes:
		o.announceCommit(ahead.WithWrites)
	case len(o.txn.sinks) > 0:
		o.announceCommit(ahead.Bare)
	}
}

// foreseeAutocommit notes the end of a Query, or a Sync.
func (o *Observer) foreseeAutocommit() {
	if f := &o.flight; f.writes && !f.begins && !o.txn.inBlock {
		o.announceCommit(ahead.WithWrites)
	}
}

func (o *Observer) announceCommit(kind ahead.Kind) {
	if f := &o.forecast; o.forecasts() {
		sent := ahead.Sent{Feed: f.feed, Kind: kind, Waits: !o.settings.wait.current.Off()}
		if f.noticed {
			sent.Writer = o.session.PID
		}
		f.commit = o.shared.Ahead.Follow(sent)
	}
}

// endForecast takes the end of a transaction. If the read that went ahead covers that end,
// it returns the commit, and nobody else is to be told.
func (o *Observer) endForecast(end tracker.Observation, how ending) (covered *ahead.Commit) {
	t, c := &o.txn, o.forecast.commit
	if o.forecast.commit = nil; c == nil {
		return nil
	}
	if how != committed || len(t.sinks) != 1 || o.forecast.feed != c.Feed {
		c.Abandon()
		return nil
	}
	// After a TRUNCATE or DDL, an id may be that of an older row too.
	known := t.own.named && !t.own.void && !t.doubtful && !t.truncated && !t.shifted
	if !c.End(end, t.own.span, known) {
		return nil
	}
	return c
}
