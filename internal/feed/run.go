package feed

import (
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

const (
	// lingerTime is how long the start waits for the first fence before it looks for
	// the missing ids instead.
	lingerTime = 500 * time.Millisecond
	// scanPage is how many ids one step of that search reads from the index.
	scanPage = 200_000
)

// run follows one table over one unbroken connection, for as long as its ids keep
// their meaning.
type run struct {
	m       *Machine
	tracker *tracker.Tracker
	// tail is the next one to be published. What it shares with published ones is
	// never changed in place.
	tail      Tail
	deletions deletions
	schedule  schedule
	recheck   recheck
	holes     holes
	// pruners is as of the latest list. The tail has it as of its read.
	pruners prunerFence

	// starting is nil once the ids below the first top row are settled or known to be missing.
	starting *starting
	// held is a read that is applied but not yet published; nil if there is none.
	held *heldRead
	// searchFrom is the lowest row, or the id after the highest if the table is empty.
	searchFrom int64
	// spare is memory for the inbox's next observations.
	spare []tracker.Observation
}

// starting is a run's work on the ids below its first top row. One fence settles
// them all with no scan; only if a holder lingers are the missing ones looked for.
type starting struct {
	began time.Time
	// unscanned is the ids of which it is not known whether they have a row.
	unscanned idset.Set
	// scanDue says that a scan is next. Otherwise the locks are listed at listAt.
	scanDue bool
	listAt  time.Time
	// known says that the work is done, and only the table's writers are awaited.
	known bool
}

func (m *Machine) beginReadTop() Step {
	m.opts.Inbox.takeObservations(nil) // they may be of another table, or another life of the server
	return &ReadTop{step: m.begin()}
}

// readTop begins a run, unless the top row has an id that the sequence has not reached.
func (m *Machine) readTop(top Top, ticket Ticket, now time.Time) {
	if top.Definition != m.table.Definition {
		m.inspected = false
		return
	}
	if top.Refusal != "" {
		m.failed(Failure{Condition: Condition{State: api.StateRefused, Reason: top.Refusal}, Breach: true}, ticket, now)
	}
	switch {
	case m.breach.problem != "":
		m.breach.locate(m.table, top.Counter)
	case top.Refusal == "":
		m.run, m.breach = m.newRun(top, now), breach{}
	}
}

func (m *Machine) newRun(top Top, now time.Time) *run {
	table := m.table
	if m.habits.tableOID != table.TableOID {
		m.habits = habits{tableOID: table.TableOID}
	}
	last := table.Sequence.Min - 1
	if top.Row.Exists() {
		last = top.Row.ID
	}
	issued := last
	if top.Issued != nil {
		issued = max(issued, *top.Issued)
	}
	generation := table.generation(top.Counter)
	r := &run{
		m: m, tracker: tracker.New(table.Sequence.Min, last, issued, now), deletions: newDeletions(top),
		searchFrom: idset.MinID, holes: noHoles, pruners: noRowsSeen,
		tail: Tail{
			Issuer: cursor.NewIssuer(top.Life, m.opts.Random()), Table: table, Counter: top.Counter, generation: generation,
			history: cursor.History{
				Generation: generation + uint64(m.opts.Epochs.Epoch(generation)), Timeline: table.Timeline, SequenceFile: table.SequenceFile,
			},
			Position: cursor.Position{High: idset.MinID}, limits: usualLimits, oldThrough: last,
			marks: cursor.Marks{Top: top.Row}, snapshot: top.Snapshot, prunedThrough: idset.MinID, unsupportedThrough: idset.MinID, knownFrom: last + 1,
			pruners: noRowsSeen,
		},
	}
	// The top row has committed even if it is pruned before the next read.
	r.tracker.Apply(tracker.Read{Committed: r.tracker.Open().Intersect(idset.Of(last)), Issued: issued})
	r.notePruned(top.Pruned)
	r.starting = &starting{began: now, unscanned: r.tracker.Open()}
	return r
}

func (r *run) nextToStart(now time.Time) (Step, time.Time) {
	switch s := r.starting; {
	case s.scanDue:
		return &Scan{step: r.m.begin(), IDs: s.unscanned, Limit: scanPage, read: r.tracker.BeginRead()}, now
	case now.Before(s.listAt) && !r.m.opts.Inbox.locksWanted.Load():
		return nil, s.listAt
	}
	r.observe(now)
	return r.beginListLocks(), now
}

func (r *run) fencedAtStart(pruners []Pruner, ticket Ticket, now time.Time) {
	s := r.starting
	s.listAt = now.Add(min(max(now.Sub(s.began), time.Millisecond), fenceSoonest))
	lingers, listedBefore := now.Sub(s.began) >= lingerTime, s.known
	switch {
	case s.known, r.tracker.SettleUnread():
	case r.crowded():
		r.m.publish(r.paused(), nil, ticket)
		s.listAt = now.Add(fenceLatest)
		return
	case !s.unscanned.Empty():
		s.scanDue = lingers
		return
	case slices.ContainsFunc(r.tracker.Transactions(), func(txn tracker.Transaction) bool { return txn.PID == 0 }):
		r.tail.preparedAtStart = r.tracker.Open()
	}
	// Any writer may be a prune, so its end would reload a subscriber who began beside it.
	s.known, r.pruners = true, r.pruners.listed(pruners, r.tracker.Last(), idset.MinID)
	if r.pruners.seenBelow > r.tracker.Last() || !r.pruners.awaitsWriter() || lingers && listedBefore {
		r.starting = nil
	}
}

func (r *run) scanned(step *Scan, present idset.Set) {
	// No id counts as scanned: the first read of the tail, which delivers, decides the missing ones.
	step.read.Apply(tracker.Read{Committed: present, Issued: idset.MinID})
	r.starting.scanDue, r.starting.unscanned = false, idset.Set{}
	if present.Count() == step.Limit {
		r.starting.unscanned = step.IDs.Intersect(idset.Above(present.Max()))
	}
}

// suspend drops the work in hand after a failure.
func (r *run) suspend(refused bool) {
	r.held, r.holes.unconfirmed, r.schedule.readAt = nil, nil, time.Time{}
	r.recheck.everything = r.recheck.everything || refused
}
