package observe

import (
	"slices"
	"sync/atomic"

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
	hadSavepoint    bool
	// shifted: it changed what names stand for, which its end may undo.
	shifted bool
}

func (t *transaction) did(effect sqlscan.Effect) { t.effect = max(t.effect, effect) }

func (o *Observer) observe(sink Sink, observation tracker.Observation) {
	t := &o.txn
	if len(t.sinks) == 0 {
		t.id = tracker.TxnID(lastTxnID.Add(1))
	}
	if !slices.Contains(t.sinks, sink) {
		t.sinks = append(t.sinks, sink)
	}
	observation.Txn, observation.Session = t.id, o.session
	sink.Observe(observation)
}

func (o *Observer) closeSinks(kind tracker.Kind) {
	sinks := o.txn.sinks
	o.txn.sinks = sinks[:0]
	for _, sink := range sinks {
		sink.Observe(tracker.Observation{Kind: kind, Txn: o.txn.id, Session: o.session})
	}
	clear(sinks)
}

// control follows the commands that begin and end transactions. The server sends
// COMMIT and ROLLBACK only after the deed, so they are proof, with AND CHAIN too.
//
// The exception is an EXECUTE of a COMMIT that a Parse prepared: its tag comes
// first. A statement whose text was not seen could be one.
func (o *Observer) control(command []byte) (v verdict, isControl bool) {
	if kind := o.run.Kind; (kind == sqlscan.Execute || kind == sqlscan.Unknown) &&
		(string(command) == "COMMIT" || string(command) == "ROLLBACK") {
		o.closeSinks(tracker.Abandoned)
		if kind == sqlscan.Execute { // ReadyForQuery will tell
			o.txn.failed = string(command) == "ROLLBACK"
			return v, true
		}
	}
	switch string(command) {
	case "BEGIN", "START TRANSACTION":
	case "COMMIT":
		v = o.commit()
	case "COMMIT PREPARED":
		o.txn.did(sqlscan.Writes)
		v = o.commit()
	case "ROLLBACK":
		o.rollback()
	case "ROLLBACK PREPARED":
		o.txn.did(sqlscan.Writes)
		o.abort(tracker.Ended)
	case "PREPARE TRANSACTION": // keeps its settings, as a commit does
		o.wait.commit()
		o.txn.effect = sqlscan.Reads
		o.endTransaction(tracker.Abandoned)
	case "SAVEPOINT":
		o.txn.hadSavepoint = true
		if !o.wait.savepoint(o.run.Name) {
			o.shared.Exceeded(LimitSavepoints)
		}
	case "RELEASE":
		o.wait.release(o.run.Name)
	default:
		return v, false
	}
	return v, true
}

// rollback follows the tag ROLLBACK, which is also that of ROLLBACK TO and of a
// COMMIT or PREPARE TRANSACTION that came too late.
func (o *Observer) rollback() {
	switch kind := o.run.Kind; {
	case !o.txn.hadSavepoint, kind == sqlscan.End && !o.run.later:
		o.abort(tracker.Ended)
	case kind == sqlscan.End:
		o.abort(tracker.Abandoned)
	case kind == sqlscan.RollbackTo:
		o.wait.rollbackTo(o.run.Name)
		o.undone()
	default: // it may be either; ReadyForQuery will tell
		o.closeSinks(tracker.Abandoned)
		o.txn.failed = true
		o.undone()
	}
}

func (o *Observer) ready(status byte) verdict {
	o.run.reset()
	o.settled = status == pgwire.StatusIdle
	if o.pipeline.Empty() {
		o.wait.inFlight = 0
	}
	switch {
	case !o.settled:
		o.txn.failed, o.txn.partlyCommitted = status == pgwire.StatusFailed, false
		return verdict{}
	case !o.txn.failed:
		return o.commit()
	}
	var v verdict
	if o.txn.partlyCommitted {
		v = o.barrier()
	}
	o.abort(tracker.Ended)
	return v
}

func (o *Observer) commit() verdict {
	v := o.barrier()
	o.wait.commit()
	o.endTransaction(tracker.Ended)
	return v
}

func (o *Observer) abort(kind tracker.Kind) {
	o.wait.rollback()
	o.endTransaction(kind)
}

// barrier decides whether the reply to a commit is held.
func (o *Observer) barrier() verdict {
	switch current := o.wait.current; {
	case o.txn.effect == sqlscan.Reads:
		return verdict{}
	case current.Off():
		return warn(current.problem)
	default:
		return verdict{await: current}
	}
}

func (o *Observer) endTransaction(kind tracker.Kind) {
	o.closeSinks(kind)
	wrote := o.txn.effect == sqlscan.Writes
	o.undone()
	o.txn = transaction{sinks: o.txn.sinks}
	if wrote {
		o.woke = true
		o.shared.Wrote(o.session)
	}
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
