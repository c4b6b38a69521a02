package feed

import (
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// A read may be asked for while a commit is on its way, and then its snapshot can fall on
// either side of that commit. It counts as a later one only if it has the transaction's rows.

// cover is a wake that a read which was asked for earlier may make needless.
type cover struct {
	ticket Ticket
	rows   idset.Range
}

// RequestReadBehind is RequestRead for a read that waits briefly for a backend's transaction, unless that is 0.
func (in *Inbox) RequestReadBehind(backend uint32) Ticket {
	in.behind.Store(backend)
	return in.RequestRead()
}

// Cover is Observe for the end of a transaction that committed rows, after a read was asked for
// with ticket. The tail is read again unless that read finds all of them.
func (in *Inbox) Cover(end tracker.Observation, rows idset.Range, ticket Ticket) {
	if filling := in.queue(end); filling || !in.cover.CompareAndSwap(nil, &cover{ticket, rows}) {
		in.Wake()
	}
	in.Notify()
}

// judgeCover turns a cover into a wake or drops it, once its read has been published.
func (r *run) judgeCover() {
	in := r.m.opts.Inbox
	if c := in.cover.Load(); c != nil && r.m.view.Ticket >= c.ticket {
		inTime := r.m.view.Found(c.rows)
		if !inTime {
			in.wakes.Add(1)
		}
		in.cover.Store(nil)
		r.m.opts.Reporter.ReadAhead(inTime)
	}
}

// Found reports whether the view's read reached the end of the table, and was the first to find each of rows.
func (v *View) Found(rows idset.Range) bool {
	return v.Serving && v.Tail.Complete && idset.FromRanges(rows).Minus(v.Tail.found).Empty()
}

// Instant returns that of the tail's read, on a server that started at the given time.
func (t *Tail) Instant(started int64) cursor.Instant {
	return cursor.Instant{Started: started, Life: t.life(), Ended: t.ended}
}

// Sees reports whether the view is as good as one from a complete read begun after an
// instant. It is not once another sidecar has seen a breach that its run predates.
func (v *View) Sees(instant cursor.Instant, started int64, epochs Epochs) bool {
	t := v.Tail
	return v.Serving && t.Complete && t.Instant(started).Sees(instant) && epochs.Epoch(t.generation) <= t.epoch()
}
