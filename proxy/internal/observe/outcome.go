package observe

import (
	"github.com/gapless-feed/gapless/internal/sqlscan"
	"github.com/gapless-feed/gapless/tracker"
)

// ending is how the server's replies say that a transaction ended.
type ending uint8

const (
	abandoned ending = iota // they do not say
	committed
	rolledBack
)

// evidence decides whether a transaction's ending also holds for each id that it returned.
type evidence struct {
	// hasIDs: it has returned an id. What it did before that casts no doubt.
	hasIDs bool
	// doubtful: no ending proves anything. An id may be an older row's, or a
	// statement may have committed or rolled back unseen.
	doubtful bool
	// partlyUndone: it rolled back to a savepoint, so a commit may lack some ids.
	partlyUndone bool
	// interrupted: since the last ReadyForQuery, an error came that may follow a commit.
	interrupted bool
}

// returned notes ids; fresh says that they are of rows that the statement inserted.
func (e *evidence) returned(fresh bool) { e.hasIDs, e.doubtful = true, e.doubtful || !fresh }

func (e *evidence) outcome(how ending) tracker.Outcome {
	switch {
	case !e.hasIDs || e.doubtful || e.interrupted:
	case how == committed && !e.partlyUndone:
		return tracker.Committed
	case how == rolledBack:
		return tracker.RolledBack
	}
	return tracker.OutcomeUnknown
}

// mayEndTransaction reports whether, outside BEGIN, the statement may commit or
// roll back the statements before it in a pipeline, with no tag that says so.
func (r *run) mayEndTransaction() bool {
	switch r.Kind {
	case sqlscan.Procedure, sqlscan.Utility, sqlscan.Unknown:
		return true
	default:
		return r.Kind == sqlscan.Execute && !r.insertsOnly
	}
}

// mayFollowCommit reports whether an error with this SQLSTATE can arrive although
// the transaction committed, because its cause lies outside the transaction.
func mayFollowCommit(code []byte) bool {
	switch string(code[:min(len(code), 2)]) {
	case "08", "53", "57", "58", "XX": // a pooler lost the server; no memory; a late cancel; a fault
		return true
	}
	switch string(code) {
	case "40003", "22P05", "22021": // "completion unknown"; a NOTIFY that the client's encoding cannot hold
		return true
	}
	return false
}
