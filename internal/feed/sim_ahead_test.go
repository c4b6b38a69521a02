package feed

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// modelAhead is a read that was asked for before a transaction ended. Nothing times or parks
// it here, so its snapshot falls anywhere.
type modelAhead struct {
	sidecar *modelSidecar
	inbox   *Inbox
	ticket  Ticket
	// The rest is set once the transaction has committed. own is one of its rows.
	rows      idset.Range
	own       int64
	committed moment
	upsets    int
}

// sighting is an instant that a wait takes to be after a commit.
type sighting struct {
	instant   cursor.Instant
	committed moment
}

// commitAhead sends a proxied transaction's commit, with a read beside it.
func (w *world) commitAhead() {
	i := slices.IndexFunc(w.db.running, func(txn *modelTxn) bool { return txn.through != nil && len(txn.inserted) > 0 })
	if i < 0 {
		return
	}
	txn := w.db.running[i]
	s := txn.through
	txn.ahead = &modelAhead{sidecar: s, inbox: s.inbox, ticket: s.inbox.RequestReadBehind(uint32(txn.xid))}
	for range w.random.IntN(5) {
		s.turn()
	}
	w.tick()
	w.end(txn, !w.oneIn(8))
}

// cover reports whether the transaction's end went to the read that is ahead of it.
func (w *world) cover(txn *modelTxn, outcome tracker.Outcome) bool {
	a := txn.ahead
	if a == nil || outcome != tracker.Committed {
		return false
	}
	a.rows = idset.Range{Lo: slices.Min(txn.inserted), Hi: slices.Max(txn.inserted)}
	a.own, a.committed, a.upsets = txn.inserted[0], w.moment, w.upsets
	a.inbox.Cover(tracker.Observation{Kind: tracker.Ended, Txn: tracker.TxnID(txn.began), Session: ownSession, Outcome: outcome}, a.rows, a.ticket)
	w.covered = a
	return true
}

// watchCover does what the commit's wait does, and holds the sidecar to reading its rows with no poll.
func (w *world) watchCover() {
	a := w.covered
	if a == nil || a.inbox != a.sidecar.inbox || a.upsets != w.upsets {
		return
	}
	m := a.sidecar.machine
	view := m.View()
	if view.Ticket < a.ticket || !view.Serving {
		return
	}
	if view.Found(a.rows) {
		w.sighted = sighting{view.Tail.Instant(1), a.committed}
	}
	owed := a.inbox.wakes.Load() > 0 || a.inbox.cover.Load() != nil || m.pending != nil || m.run == nil || !m.run.steady()
	exists := slices.ContainsFunc(w.db.events, func(e modelEvent) bool { return e.ID == a.own && e.deleted == never })
	if exists && !owed && !view.Tail.IsDone(a.own) {
		w.fail("%s will not read id %d until it polls", a.sidecar.name, a.own)
	}
}

// confirmWithNoRead is a wait at a sidecar whose view sees as much as the read that went ahead.
func (s *modelSubscriber) confirmWithNoRead() {
	view := s.sidecar.machine.View()
	if s.cursor != "" && view.Sees(s.w.sighted.instant, 1, s.sidecar) &&
		s.confirm(view.Tail, s.request().Cursor, s.sidecar.begin(view.Tail), s.w.sighted.committed+1) {
		s.w.seen["waits that needed no read"]++
	}
}

func (s *modelSidecar) ReadAhead(inTime bool) {
	if inTime {
		s.w.seen["reads ahead that were in time"]++
	} else {
		s.w.seen["reads ahead that were too early"]++
	}
}
