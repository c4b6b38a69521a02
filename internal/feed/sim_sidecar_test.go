package feed

import (
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// modelSidecar drives a Machine against the model. Each step takes three turns, so
// that anything can happen between its making, its snapshot and its end.
type modelSidecar struct {
	w       *world
	name    string
	inbox   *Inbox
	machine *Machine
	epochs  map[uint64]uint32
	// connectedAt is the database's restarts when the connection was made; -1 if there is none.
	connectedAt int
	// step is made and not yet run; finish ends one that has run.
	step   Step
	finish func()
	// listed is the table as it was before the locks were last listed.
	listed *modelReading
	// polledAt and inspectedAt are when the driver's timers last fired.
	polledAt, inspectedAt time.Time
}

func (s *modelSidecar) Epoch(generation uint64) uint32 { return s.epochs[generation] }

// Breach reaches the peers at once. A delay would only let them answer as if it came later.
func (s *modelSidecar) Breach(generation uint64, epoch uint32) {
	for _, peer := range s.w.sidecars {
		peer.epochs[generation] = max(peer.epochs[generation], epoch)
	}
}

func (s *modelSidecar) Read(_ int, deaths tracker.Deaths) {
	s.w.seen["deaths by witness"] += len(deaths.Witness.Ranges())
	s.w.seen["deaths by fence"] += len(deaths.Fence.Ranges())
	for _, txn := range s.w.db.running {
		if !deaths.Fence.Empty() && len(txn.inserted) > 0 && txn.inserted[0] < deaths.Fence.Max() {
			s.w.seen["deaths past an idle holder"]++
		}
	}
}
func (s *modelSidecar) DroppedObservations(int) {}
func (s *modelSidecar) Reused(idset.Set)        {}
func (s *modelSidecar) Restarted(reason string) { s.w.log("%s ends its run: %s", s.name, reason) }
func (s *modelSidecar) Breached(problem string, _ bool) {
	s.w.seen["breaches"]++
	s.w.log("%s sees a breach: %s", s.name, problem)
}

// restart forgets all but the epochs, which its peers tell it again.
func (s *modelSidecar) restart() {
	for _, txn := range s.w.db.running {
		if txn.through == s {
			txn.through = nil
		}
	}
	s.inbox = &Inbox{Notify: func() {}}
	s.machine = NewMachine(Options{Inbox: s.inbox, Epochs: s, Reporter: s, Random: s.w.random.Uint32})
	s.disconnect()
}

func (s *modelSidecar) disconnect() {
	s.connectedAt, s.step, s.finish, s.listed = -1, nil, nil, nil
	s.machine.Disconnected(Condition{State: api.StateUnavailable})
}

// turn does the next bit of work, and reports whether there was any.
func (s *modelSidecar) turn() bool {
	switch step, finish := s.step, s.finish; {
	case finish != nil:
		s.finish = nil
		finish()
	case s.connectedAt < 0:
		s.connectedAt = s.w.restarts
		s.machine.Connected(func(session *tracker.Session) bool { return session.Database == "own" })
	case s.connectedAt != s.w.restarts:
		s.disconnect()
	case step != nil:
		s.step, s.finish = nil, s.run(step)
	default:
		return s.next()
	}
	return true
}

// next does what the driver does between two steps.
func (s *modelSidecar) next() bool {
	w := s.w
	if w.clock.Sub(s.inspectedAt) >= time.Second {
		s.inspectedAt = w.clock
		s.inbox.RequestInspection()
	}
	if w.oneIn(20) { // another feed wants the locks listed
		if step := s.machine.JoinListing(w.clock); step != nil {
			s.step = step
			return true
		}
	}
	if s.step, _ = s.machine.Next(w.clock); s.step != nil {
		return true
	}
	if w.clock.Sub(s.polledAt) < 100*time.Millisecond && !s.machine.AwaitsGlance() {
		return false
	}
	s.polledAt = w.clock
	glance, ok := s.machine.BeginGlance(w.clock)
	if !ok || !s.machine.AwaitsGlance() && w.oneIn(3) {
		s.inbox.Wake()
		return true
	}
	s.finish = func() {
		seen := s.glimpse()
		s.finish = func() {
			before := s.machine.View().Ticket
			if glance.Done(seen); s.machine.View().Ticket > before {
				w.seen["requests that a glance answered"]++
			}
		}
	}
	return true
}

func (s *modelSidecar) glimpse() Glimpse {
	db, inspected := s.w.db, s.machine.table
	seen := Glimpse{
		Redefined: db.table.TableOID != inspected.TableOID || db.table.SequenceFile != inspected.SequenceFile || db.table.Defaults != inspected.Defaults ||
			s.connectedAt != s.w.restarts, // the statement would have failed
		Counter: db.counter, Reach: idset.MinID, Snapshot: db.snapshot(),
	}
	if position := db.position(); position != nil {
		seen.Reach = *position
	} else if top := db.read().header.Top; top != nil {
		seen.Reach = *top
	}
	return seen
}

// run takes a step's snapshot, and returns what ends the step.
func (s *modelSidecar) run(step Step) (finish func()) {
	w, db := s.w, s.w.db
	if _, inspecting := step.(*Inspect); !w.calm && !inspecting && w.oneIn(100) {
		if _, writing := step.(*NewGeneration); !writing {
			return func() {
				step.Fail(Failure{Condition: Condition{State: api.StateUnavailable}, Locked: w.oneIn(2)}, w.clock)
			}
		}
	}
	reading := db.read()
	switch step := step.(type) {
	case *Inspect:
		table := db.table
		return func() { step.Done(table, w.clock) }
	case *ReadTop:
		top := topOf(reading, db.statistics())
		return func() {
			if step.Done(top, w.clock); s.machine.run != nil {
				s.machine.run.tail.limits = w.limits
			}
		}
	case *ListLocks:
		holders, pruners := db.holders(), db.pruners()
		if w.locksAfterRows { // the list is of the step's end, and the next read's rows are older
			s.listed = reading
			return func() { step.Done(db.holders(), db.pruners(), w.clock) }
		}
		restarts := w.restarts
		return func() {
			if w.restarts == restarts && w.oneIn(2) {
				holders = db.withStatesOfNow(holders)
			}
			w.log("%s lists %v, and the pruners %v", s.name, holders, pruners)
			step.Done(holders, pruners, w.clock)
		}
	case *Scan:
		return func() { step.Done(reading.present(step.IDs, step.Limit)) }
	case *Recheck:
		s.listed = nil
		return func() { step.Done(reading.present(step.Absent, 10), reading.marks(step.Marked)) }
	case *NewGeneration:
		stored := db.table.SetupID != 0 && !w.readOnly
		if stored && db.counter == step.Seen {
			db.counter++
		}
		return func() { step.Done(stored, w.clock) }
	case *ReadTail:
		if s.listed != nil && step.ticket == s.machine.view.Ticket {
			reading = s.listed
		}
		s.listed = nil
		return s.runTail(step, reading)
	}
	panic("unknown step")
}

func topOf(reading *modelReading, statistics Statistics) Top {
	top := Top{State: reading.header.State, Statistics: statistics, Pruned: reading.pruned("")}
	if n := len(reading.rows); n > 0 {
		top.Row = reading.rows[n-1].Mark
		if top.Row.ID > top.handedOut() {
			top.Refusal = "the sequence is behind"
		}
	}
	return top
}

func (s *modelSidecar) runTail(step *ReadTail, reading *modelReading) (finish func()) {
	w, db, restarts, limit := s.w, s.w.db, s.w.restarts, step.Query.Limit
	if !w.calm && w.oneIn(6) {
		limit = 1 + w.random.IntN(3)
	}
	result := reading.tail(step.Query, limit)
	result.Files = db.files
	// What no snapshot covers is read later, unless the table's locks forbid a change.
	readCounters := func() {
		if result.Issued = db.position(); step.Query.Statistics {
			result.Statistics = new(db.statistics())
		}
	}
	readCounters()
	return func() {
		if w.restarts == restarts && db.table.Definition == result.Definition && w.oneIn(2) {
			readCounters()
		}
		r := s.machine.run
		passedOver, oldThrough := r.holes.passedOver(), r.tail.oldThrough
		step.Done(result, w.clock)
		w.logRead(s, result)
		for what, happened := range map[string]bool{
			"reads that passed over old holes":     passedOver && r.holes.passedOver(),
			"reads that a keeper's end undid":      passedOver && !r.holes.passedOver(),
			"reads that waited for a list":         r.holes.unconfirmed != nil,
			"crowds that became old holes":         r.tail.oldThrough > oldThrough,
			"crowds that held cursors back":        r.tail.horizon.holds(),
			"reads of a feed that has been paused": s.machine.View().State == api.StatePaused,
		} {
			if happened {
				w.seen[what]++
			}
		}
	}
}

// begin returns a snapshot that can be used with the tail; nil if there can be none.
func (s *modelSidecar) begin(t *Tail) *modelReading {
	r := s.w.db.read()
	if s.connectedAt != s.w.restarts || s.machine.run == nil || s.machine.run.tail.Issuer != t.Issuer ||
		r.header.Definition != t.Table.Definition || r.header.Counter != t.Counter {
		return nil
	}
	return r
}
