package feed

import (
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// A feed that is not served tries again after retrySoonest if someone is asking for it.
	// Otherwise one that is unavailable does after retryLatest, and the others wait for
	// Inbox.RequestInspection.
	retrySoonest = 25 * time.Millisecond
	retryLatest  = 500 * time.Millisecond
)

// notDue is when a machine that has nothing to wait for is next due.
var notDue = time.Unix(1<<40, 0)

// Options configure a Machine. All are required.
type Options struct {
	Inbox    *Inbox
	Epochs   Epochs
	Reporter Reporter
	// Random tells one run from every other, on any sidecar.
	Random func() uint32
}

// Reporter is told what a machine finds, for the log and the metrics.
type Reporter interface {
	// Read reports a read of the tail: its new rows, and the ids that it proved dead.
	Read(rows int, deaths tracker.Deaths)
	// ReadAhead reports whether a read that went ahead of a commit's reply found its rows.
	ReadAhead(inTime bool)
	DroppedObservations(count int)
	// Reused reports rows at ids that the feed had passed.
	Reused(ids idset.Set)
	// Breached reports that every subscriber must reload, and whether setup stored that.
	Breached(problem string, stored bool)
	// Restarted reports that a run has ended, so that every cursor is checked anew.
	Restarted(reason string)
}

// Machine follows one table. One goroutine owns it. It does not poll: it reads when
// its Inbox or a Glance gives it cause, or a proof needs a read.
type Machine struct {
	opts Options
	// view is what was last published; never nil.
	view *View
	// trusts says whether a proxied connection is known to reach the same server and
	// database as the driver's. It is nil while the driver has no connection.
	trusts func(*tracker.Session) bool
	// pending is the step that the driver is running. While there is one, the
	// machine changes only by that step's end, or by Disconnected.
	pending *step

	// table is from the latest inspection that passed, on this connection.
	table Table
	// inspected says that nothing has since suggested that the catalog has changed.
	inspected bool
	// run is nil until the table has been inspected and its top row read.
	run *run
	// failedAt is when the latest failure was published; zero once a step is due again.
	failedAt time.Time
	// retrying says that a read has failed since the last view that serves. The
	// first failure is not published: a new inspection explains most of them.
	retrying bool

	// These outlive runs and connections.
	habits habits
	breach breach
}

// NewMachine returns a machine that waits to be Connected.
func NewMachine(opts Options) *Machine {
	return &Machine{opts: opts, view: &View{Condition: Starting}}
}

// View returns what the machine last published. A new view is a new pointer.
func (m *Machine) View() *View { return m.view }

// Asked reports whether a request is waiting for a later view.
func (m *Machine) Asked() bool { return m.opts.Inbox.ticket() > m.view.Ticket }

// Connected says that the steps from now on run on one new, unbroken connection.
func (m *Machine) Connected(trusts func(*tracker.Session) bool) {
	m.trusts, m.inspected, m.failedAt = trusts, false, time.Time{}
}

// Disconnected says that the connection is gone, or could not be made. It ends the
// run, since a restart of the server renames the holders that a fence waits for.
func (m *Machine) Disconnected(why Condition) {
	m.trusts, m.pending, m.run, m.retrying = nil, nil, nil, false
	m.publish(why, nil, m.opts.Inbox.ticket())
}

// Next returns the step to run now. If there is none, it returns when to ask again,
// which Inbox.Notify brings forward. The machine must be connected, with no step
// left unfinished.
func (m *Machine) Next(now time.Time) (Step, time.Time) {
	if m.pending != nil || m.trusts == nil {
		panic("feed: Next needs a connection, and the end of the previous step")
	}
	if m.breach.ready() {
		return &NewGeneration{step: m.begin(), Seen: m.breach.counter}, now
	}
	if due := m.retryAt(); now.Before(due) {
		return nil, due
	}
	if !m.failedAt.IsZero() {
		m.failedAt = time.Time{}
		m.opts.Inbox.wakes.Store(0)
	}
	if r := m.run; r != nil && r.outdated() {
		if step := r.beginLastLook(); step != nil {
			return step, now
		}
		m.endRun("another sidecar saw a breach of the premise")
	}
	switch {
	case m.opts.Inbox.inspectionWanted.Swap(false) || !m.inspected:
		return &Inspect{step: m.begin()}, now
	case m.run == nil:
		return m.beginReadTop(), now
	}
	return m.run.next(now)
}

// outdated reports whether another sidecar has seen a breach since the run began.
func (r *run) outdated() bool { return r.m.opts.Epochs.Epoch(r.tail.generation) > r.tail.epoch() }

// JoinListing returns a step if the machine has use for a list of the locks that is
// about to be read for another; otherwise nil.
func (m *Machine) JoinListing(now time.Time) *ListLocks {
	r := m.run
	if m.pending != nil || r == nil || !m.inspected || r.held != nil {
		return nil
	}
	if _, wanted := r.nextFence(); r.starting == nil && !wanted || r.starting != nil && r.starting.scanDue {
		return nil
	}
	r.observe(now)
	return r.beginListLocks()
}

// retryAt returns when a feed that has failed is tried again.
func (m *Machine) retryAt() time.Time {
	switch in := m.opts.Inbox; {
	case m.failedAt.IsZero():
		return time.Time{}
	case m.Asked() || in.inspectionWanted.Load():
		return m.failedAt.Add(retrySoonest)
	case m.view.State == api.StateUnavailable:
		return m.failedAt.Add(retryLatest)
	}
	return notDue
}

// Transactions lists those that may hold ids, as of the latest list of locks.
func (m *Machine) Transactions() []tracker.Transaction {
	if m.run == nil {
		return nil
	}
	return m.run.tracker.Transactions()
}

// Blockers lists those that may hold the lowest open id, as of the latest list of locks.
func (m *Machine) Blockers() (id int64, holders []tracker.Holder) {
	if m.run == nil || m.run.tracker.Open().Empty() {
		return 0, nil
	}
	id = m.run.tracker.Open().Min()
	return id, m.run.tracker.HoldersOf(id)
}

// takeUp takes up a table that meets the premise.
func (m *Machine) takeUp(table Table, now time.Time) {
	old := m.table
	m.table, m.inspected = table, true
	switch {
	case m.run == nil:
	case table.TableOID != old.TableOID || table.SetupID != old.SetupID || table.Sequence.OID != old.Sequence.OID:
		m.endRun("the table, its sequence or its setup has changed")
	case table.Lineage != old.Lineage:
		m.endRun("a tracked table was altered")
	case table.SequenceFile != old.SequenceFile && table.Sequence.Parameters == old.Sequence.Parameters:
		m.endRun("the sequence was restarted")
	case table.Definition != old.Definition:
		m.run.redefined(old, table, now)
	default:
		m.run.tail.Table = table
	}
}

// failed suspends the feed. The run goes on afterwards, since no proof depends on
// how long ago the previous read was.
func (m *Machine) failed(f Failure, ticket Ticket, now time.Time) {
	m.inspected = false
	if m.run != nil {
		m.run.suspend(f.State == api.StateRefused)
	}
	if f.Breach {
		m.breached(f.Reason)
	}
	if f.State == api.StateUnavailable && !f.Locked && !m.retrying {
		m.retrying = true
		return
	}
	m.publish(f.Condition, nil, ticket)
	if !f.Locked { // waiting for the lock was pause enough
		m.failedAt = now
	}
}

// endRun forgets all that the run has watched. The next one vouches for none of its cursors.
func (m *Machine) endRun(reason string) {
	m.run, m.inspected = nil, false
	m.opts.Reporter.Restarted(reason)
	m.publish(Starting, nil, m.view.Ticket)
}

// publish replaces the view. A nil tail means that the feed is not being served.
func (m *Machine) publish(c Condition, t *Tail, ticket Ticket) {
	view := &View{Condition: c, Serving: t != nil, Tail: t, Ticket: ticket}
	if t == nil {
		view.Tail = m.view.Tail
	} else {
		m.retrying = false
	}
	m.view = view
}
