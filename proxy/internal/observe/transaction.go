package observe

import (
	"slices"
	"sync/atomic"

	"github.com/gapless-feed/gapless/internal/ahead"
	"github.com/gapless-feed/gapless/internal/frontier"
	"github.com/gapless-feed/gapless/internal/guard"
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/pgwire"
	"github.com/gapless-feed/gapless/tracker"
)

var lastTxnID atomic.Uint64

// transaction is the server's current top-level transaction, explicit or not.
type transaction struct {
	// sinks have heard of it under id, and are owed its end.
	sinks  []Sink
	id     tracker.TxnID
	effect sqlscan.Effect
	// failed: if it ends now, it has rolled back.
	failed bool
	// partlyCommitted: what failed may have been a procedure that had committed.
	partlyCommitted bool
	// savepoints is at least the number that are open. It rests on tags alone.
	savepoints int
	// inBlock: it is known to be inside BEGIN, where only a statement of kind End can end it.
	inBlock bool
	evidence
	own ownRows
	// shifted: it changed what names stand for, which its end may undo.
	shifted   bool
	truncated bool
	// since is no later than its first snapshot; zero if it can have taken none.
	since     frontier.Moment
	isolation isolation
	// proved has a frontier that its polls have shown. Others get that once it has ended,
	// since a row may be its own, written by something that the proxy took for a read.
	proved *resolution
}

func (t *transaction) did(effect sqlscan.Effect) { t.effect = max(t.effect, effect) }

func (o *Observer) observe(sink Sink, observation tracker.Observation) {
	t := &o.txn
	if len(t.sinks) == 0 {
		t.id = tracker.TxnID(lastTxnID.Add(1))
	}
	if !slices.Contains(t.sinks, sink) {
		t.sinks = append(t.sinks, sink)
		o.forecast.feed, _ = sink.(ahead.Feed)
	}
	if observation.Kind != tracker.Counted {
		t.own.add(observation.IDs)
	}
	observation.Txn, observation.Session = t.id, o.session
	sink.Observe(observation)
}

// closeSinks returns the commit if a read that went ahead covers it.
func (o *Observer) closeSinks(how ending) (covered *ahead.Commit) {
	sinks := o.txn.sinks
	if len(sinks) == 0 && o.forecast.commit == nil {
		return nil
	}
	last := tracker.Observation{Kind: tracker.Ended, Txn: o.txn.id, Session: o.session, Outcome: o.txn.outcome(how)}
	if how == abandoned {
		last.Kind = tracker.Abandoned
	}
	if covered = o.endForecast(last, how); covered == nil {
		for _, sink := range sinks {
			sink.Observe(last)
		}
	}
	o.txn.sinks = sinks[:0]
	clear(sinks)
	return covered
}

// control follows the commands that begin and end transactions. The server sends
// COMMIT and ROLLBACK only after the deed, so they are proof, with AND CHAIN too.
//
// The exception is an EXECUTE of a COMMIT that a Parse prepared: its tag comes
// first. A statement whose text was not seen could be one.
func (o *Observer) control(command []byte) (v verdict, isControl bool) {
	tagMayBeEarly := (o.run.Kind == sqlscan.Execute || o.run.Kind == sqlscan.Unknown) &&
		(string(command) == "COMMIT" || string(command) == "ROLLBACK")
	if tagMayBeEarly {
		o.closeSinks(abandoned)
		if o.run.Kind == sqlscan.Execute { // ReadyForQuery will tell
			o.txn.failed, o.txn.doubtful = string(command) == "ROLLBACK", true
			return v, true
		}
	}
	switch string(command) {
	case "BEGIN", "START TRANSACTION":
		o.txn.inBlock = true
	case "COMMIT":
		v = o.commit()
	case "COMMIT PREPARED":
		o.txn.did(sqlscan.Writes)
		v = o.commit()
	case "ROLLBACK":
		o.rollback()
	case "ROLLBACK PREPARED":
		o.txn.did(sqlscan.Writes)
		o.abort(rolledBack)
	case "PREPARE TRANSACTION": // keeps its settings, as a commit does
		o.settings.commit()
		o.txn.effect = sqlscan.Reads
		o.endTransaction(abandoned)
	case "SAVEPOINT":
		o.txn.savepoints++
		if o.settings.guard.savepoint(o.run.Name); !o.settings.wait.savepoint(o.run.Name) {
			o.shared.Exceeded(LimitSavepoints)
		}
	case "RELEASE":
		o.txn.savepoints = max(o.txn.savepoints-1, 0)
		o.settings.each(func(s *setting) { s.release(o.run.Name) })
	default:
		return v, false
	}
	// What follows may still join the transaction that the tag seemed to end.
	o.txn.doubtful = o.txn.doubtful || tagMayBeEarly
	return v, true
}

// rollback follows the tag ROLLBACK, which is also that of ROLLBACK TO and of a
// COMMIT or PREPARE TRANSACTION that came too late.
func (o *Observer) rollback() {
	switch kind := o.run.Kind; {
	case o.txn.savepoints == 0, kind == sqlscan.End && !o.run.later:
		o.abort(rolledBack)
	case kind == sqlscan.End:
		o.abort(abandoned)
	case kind == sqlscan.RollbackTo:
		o.settings.each(func(s *setting) { s.rollbackTo(o.run.Name) })
		o.txn.partlyUndone = o.txn.hasIDs
		o.undone()
	default: // it may be either; ReadyForQuery will tell
		o.closeSinks(abandoned)
		o.txn.failed, o.txn.doubtful = true, true
		o.undone()
	}
}

func (o *Observer) ready(status byte) verdict {
	o.run.reset()
	o.settled = status == pgwire.StatusIdle
	if o.pipeline.Empty() {
		o.settings.wait.inFlight, o.settings.guard.inFlight = 0, 0
	}
	switch {
	case !o.settled:
		o.txn.failed, o.txn.partlyCommitted = status == pgwire.StatusFailed, false
		o.txn.inBlock, o.txn.interrupted = true, false
		return verdict{}
	case !o.txn.failed:
		return o.commit()
	}
	var v verdict
	if o.txn.partlyCommitted {
		v = o.barrier()
	}
	o.abort(rolledBack)
	return v
}

func (o *Observer) commit() verdict {
	v := o.barrier()
	o.settings.commit()
	v.covered = o.endTransaction(committed)
	return v
}

func (o *Observer) abort(how ending) {
	o.settings.rollback()
	o.endTransaction(how)
}

// barrier decides whether the reply to a commit is held.
func (o *Observer) barrier() verdict {
	switch current := o.settings.wait.current; {
	case o.txn.effect == sqlscan.Reads:
		return verdict{}
	case current.Off():
		return warn(current.problem)
	default:
		return verdict{await: current}
	}
}

func (o *Observer) endTransaction(how ending) (covered *ahead.Commit) {
	if o.txn.effect == sqlscan.Writes && len(o.txn.sinks) == 0 {
		o.forecast.feed = nil
	}
	covered = o.closeSinks(how)
	if name := o.txn.proved; name != nil && how != abandoned {
		o.shared.Guard.Prove(name.table.Feed, name.run, name.reached)
	}
	wrote, news := o.txn.effect == sqlscan.Writes, guard.Rows
	if how != committed || o.txn.shifted || o.txn.truncated {
		news = guard.Gaps
	}
	o.undone()
	o.txn = transaction{sinks: o.txn.sinks}
	if wrote {
		if o.woke = true; o.shared.Guard != nil {
			o.shared.Guard.Outdate(news)
		}
		if covered == nil {
			o.shared.Wrote(o.session)
		}
	}
	return covered
}

// undone forgets what the end of a transaction or subtransaction takes with it.
func (o *Observer) undone() {
	if len(o.prepared.portals.named) > 0 {
		o.prepared.portals.dropNamed()
	}
	if o.txn.shifted {
		o.prepared.era++
	}
}
