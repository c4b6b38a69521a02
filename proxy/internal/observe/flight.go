package observe

import (
	"maps"

	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
)

// flight is what the requests that are still unanswered may do. The rest of the observer
// waits for their replies, but a poll has to be judged before it is sent.
type flight struct {
	// now is no later than the bytes being read go to the server.
	now frontier.Moment
	// unsynced: the last request was of the extended protocol, and no Sync.
	unsynced bool
	pending

	// statements has the latest unnamed one, and the named ones that the server has not confirmed.
	statements plans
	// unconfirmed says that it never will, as pairing was once lost.
	unconfirmed bool
	// overflowed says that a named statement was not remembered.
	overflowed bool
	// portals has those that polls were bound to, since the connection was last idle.
	portals map[sqlscan.Name]*poll
}

// pending is forgotten once every request has been answered.
type pending struct {
	// oldest is no later than any snapshot that they take; zero if they take none.
	oldest frontier.Moment
	// shifts: they may change gapless.guard, or what a name stands for.
	shifts bool
	// ends: they may end a transaction or a subtransaction.
	ends  bool
	polls bool
	// writes and begins are only for the forecast, and miss what was sent while it was off.
	writes, begins bool
}

func (f *flight) stampIf(takesSnapshot bool) frontier.Moment {
	if takesSnapshot {
		return f.now
	}
	return 0
}

func earlier(a, b frontier.Moment) frontier.Moment {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

func (f *flight) add(typ byte, r *request) {
	f.oldest, f.polls = earlier(f.oldest, r.since), f.polls || r.poll != nil
	switch typ {
	case pgwire.Sync, pgwire.Query, pgwire.FunctionCall:
		f.unsynced, f.ends = false, true
	case pgwire.Parse, pgwire.Bind, pgwire.Describe, pgwire.Execute, pgwire.Close:
		f.unsynced = true
	}
}

func (o *Observer) beginBatch() {
	f := &o.flight
	if f.now = frontier.Now(); !o.pipeline.Empty() {
		return
	}
	if f.pending = (pending{}); len(f.statements.named) > 0 && !f.unconfirmed && o.gate.admission == nil {
		f.statements.dropNamed()
	}
	if o.settled && len(f.portals) > 0 {
		clear(f.portals)
	}
}

// willPrepare notes a statement that has been sent for preparing.
func (o *Observer) willPrepare(name sqlscan.Name, p *plan) {
	if !o.flight.statements.put(name, p, maxStatements) {
		o.flight.overflowed = true
	}
}

// planned returns the statement that has this name once the server has caught up.
func (o *Observer) planned(name sqlscan.Name) (plan, bool) {
	if p, ok := o.flight.statements.get(name); ok {
		return p, true
	}
	return o.prepared.statements.get(name)
}

// willRun notes a statement that has been sent for running, and returns its request's since.
func (o *Observer) willRun(p *plan) frontier.Moment {
	f := &o.flight
	f.shifts = f.shifts || p.Guard != nil || shifts(&p.Statement)
	f.ends = f.ends || ends(&p.Statement)
	if p.Kind == sqlscan.Prepare {
		o.willPrepare(p.Name, p.inner())
	}
	if p.snapshot == sqlscan.ImportsSnapshot {
		return frontier.Earliest
	}
	return f.stampIf(p.snapshot == sqlscan.MayTakeSnapshot)
}

func shifts(s *sqlscan.Statement) bool { return s.Shifts || s.ResetsAll || s.Kind == sqlscan.Unknown }
func ends(s *sqlscan.Statement) bool   { return s.Kind == sqlscan.End || s.Kind == sqlscan.RollbackTo }

func (o *Observer) bindPortal(portal sqlscan.Name, p *poll) {
	switch f := &o.flight; {
	case p == nil:
		delete(f.portals, portal)
	case len(f.portals) >= maxPortals:
		o.cutOff("a transaction has more than 4,096 guarded portals open; close them")
	case f.portals == nil:
		f.portals = map[sqlscan.Name]*poll{portal: p}
	default:
		f.portals[portal] = p
	}
}

func (o *Observer) describeOrClose(typ byte, r *request) {
	switch f := &o.flight; {
	case typ == pgwire.Close && r.onPortal:
		delete(f.portals, r.portal)
	case typ == pgwire.Close:
		f.statements.remove(r.name)
	case !r.onPortal: // the statement may have to be analysed again
		p, _ := o.planned(r.name)
		r.since = f.stampIf(p.snapshot == sqlscan.MayTakeSnapshot)
	default:
		if r.poll = f.portals[r.portal]; r.poll != nil {
			r.poll.describing = true
		}
	}
}

// loseFlight keeps the statements' texts when their replies can no longer be paired.
func (o *Observer) loseFlight() {
	f := &o.flight
	if f.polls {
		o.cutOff(tooManyRequests)
	}
	if known := o.prepared.statements.named; known != nil {
		maps.Copy(known, f.statements.named)
		f.statements.named = known
	}
	f.unconfirmed = true
}

const tooManyRequests = "a poll was sent among more requests than the proxy can pair with their replies; send fewer than 131,072 at once"

// noteSnapshot follows a reply to r, which is nil if unknown.
func (o *Observer) noteSnapshot(r *paired) {
	switch {
	case r != nil:
		o.txn.since = earlier(o.txn.since, r.Data.since)
	case o.lost:
		o.txn.since = frontier.Earliest
	}
}

// isolation is how long a transaction keeps a snapshot.
type isolation uint8

const (
	unverified isolation = iota
	eachStatement
	wholeTransaction
)

// mayDiffer reports whether the end of the transaction may change gapless.guard, or what a name stands for.
func (o *Observer) mayDiffer() bool { return o.settings.guard.assigned || o.txn.shifted }

// inFlux reports whether the requests in flight may change one of those.
func (o *Observer) inFlux() bool { return o.flight.shifts || o.flight.ends && o.mayDiffer() }

// nextIsolation is that of the transaction that the next request will run in.
func (o *Observer) nextIsolation() isolation {
	if o.flight.ends {
		return unverified
	}
	return o.txn.isolation
}

// earlierSnapshot is no later than a snapshot that the next request may be given in place
// of one of its own. It is zero if there can be none.
func (o *Observer) earlierSnapshot() frontier.Moment {
	if o.nextIsolation() == eachStatement {
		return 0
	}
	return earlier(o.txn.since, o.flight.oldest)
}
