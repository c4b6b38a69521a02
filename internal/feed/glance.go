package feed

import (
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
)

// Most feeds are idle most of the time, and one statement can show that of them all.
// Every row takes its id from the sequence before it commits. So if no id that was
// handed out can still commit, and the sequence has not moved, nothing is new.

// Glimpse is what that statement says of one feed.
type Glimpse struct {
	// Redefined says that the table, its sequence or its default is not the inspected one.
	Redefined bool
	Counter   int64
	// Reach is the highest id handed out. If the sequence may not be read it is the
	// highest row's, which is a hint and no proof.
	Reach    int64
	Snapshot cursor.Snapshot
}

// Glance freezes what was asked of a machine before the statement began. Unlike a
// Step it holds nothing up, and may be dropped.
type Glance struct {
	m      *Machine
	view   *View
	ticket Ticket
	began  time.Time
}

// BeginGlance returns false if the feed is not being served, or is busy with a step.
func (m *Machine) BeginGlance(now time.Time) (Glance, bool) {
	return Glance{m: m, view: m.view, ticket: m.opts.Inbox.ticket(), began: now}, m.view.Serving && m.pending == nil
}

// AwaitsGlance reports whether a request is waiting for a glance, and for no step.
func (m *Machine) AwaitsGlance() bool {
	return m.Asked() && m.pending == nil && m.run != nil && m.run.awaitsGlance()
}

// Done takes the answer. It reports whether the machine now has a step to take.
func (g Glance) Done(seen Glimpse) (moved bool) {
	m, r := g.m, g.m.run
	switch {
	case m.view != g.view || m.pending != nil:
		m.opts.Inbox.Wake() // its latest read may be older than the glance
	case seen.Redefined:
		m.inspected, r.schedule.readAt = false, time.Time{}
	case !r.unmoved(seen):
		r.schedule.readAt = time.Time{}
	default:
		if r.glanceCanAnswer() {
			tail := *g.view.Tail
			tail.ReadAt = g.began
			m.publish(g.view.Condition, &tail, g.ticket)
		}
		return false
	}
	return true
}

func (r *run) unmoved(seen Glimpse) bool {
	issued := r.tracker.Issued()
	return r.steady() && seen.Counter == r.tail.Counter &&
		(seen.Reach == issued || seen.Reach < issued && r.tail.Table.Sequence.Grant != "") &&
		(r.settled() || seen.Snapshot == r.tail.snapshot)
}

// steady reports whether the view shows the latest read, and that read left nothing to follow up.
func (r *run) steady() bool {
	m, s := r.m, &r.schedule
	return m.view.Serving && m.inspected && r.held == nil && r.tail.Complete && !r.recheck.due() && !r.deletions.countRose &&
		!s.readAt.IsZero() && s.withholdUntil.IsZero() && !r.outdated()
}

// settled reports whether no id that is known to have been handed out can still commit.
func (r *run) settled() bool {
	t := r.tracker
	return t.Open().Empty() && t.Issued() <= max(t.Last(), t.Clear())
}

// glanceCanAnswer is false once the proxy has seen a write, which may be one that the
// sequence does not show.
func (r *run) glanceCanAnswer() bool {
	in := r.m.opts.Inbox
	return r.tail.Table.Sequence.Grant == "" && Ticket(in.readTicket.Load()) <= r.m.view.Ticket && in.wakes.Load() == 0 && in.cover.Load() == nil
}

func (r *run) awaitsGlance() bool { return r.steady() && r.settled() && r.glanceCanAnswer() }
