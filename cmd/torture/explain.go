package main

import (
	"slices"
	"strings"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
)

// explanation is why an order to reload was due.
type explanation string

const (
	unexplained explanation = ""
	missedPrune explanation = "an event that it lacked was pruned"
	nearPrune   explanation = "no row below a gap, without setup"
	lostHistory explanation = "history was lost"
	lostMarks   explanation = "a failover, with its fingerprints pruned"
	revivable   explanation = "a failover, with a transaction prepared"
)

// explain finds what, in the record, justifies the refusal that ended l.
func (r *record) explain(l *life, setup bool) explanation {
	position, err := cursor.Parse(l.cursor)
	if err != nil {
		return unexplained
	}
	// A late row that comes below a gap does not lift the doubt about it.
	lowestGap := position.Needs().Min()
	if earlier, err := cursor.Parse(l.undoubted); err == nil {
		lowestGap = earlier.Needs().Min()
	}
	// An answer can come from a buffer, so only a fresh one surely checked the cursor.
	since := span{l.answers[0].from, l.refused}
	for _, a := range l.answers {
		if a.fresh {
			since.from = a.from
		}
	}
	pruned := l.refusal.Reason == api.ReasonPruned
	failedOver := slices.ContainsFunc(r.failovers, since.overlaps)
	for _, era := range r.erasDuring(since) {
		switch {
		case pruned && slices.ContainsFunc(era.events, func(e event) bool { return r.missed(l, e) }):
			return missedPrune
		case pruned && !setup && era.bareBelow(lowestGap, l.refused):
			return nearPrune
		case !pruned && failedOver && era.lacksMark(position.Marks, l.refused):
			return lostMarks
		}
	}
	if slices.ContainsFunc(r.losses, since.overlaps) {
		return lostHistory
	}
	if failedOver && strings.Contains(l.refusal.Message, "prepared transaction") && slices.ContainsFunc(r.prepared, since.overlaps) {
		return revivable
	}
	return unexplained
}

// missed reports whether e was pruned during l, while l still needed it.
func (r *record) missed(l *life, e event) bool {
	if e.pruned > l.refused {
		return false
	}
	pass, _ := slices.BinarySearch(r.pruneEnds, e.pruned)
	_, held := l.received[e.id]
	prunedBefore := pass < len(r.pruneEnds) && r.pruneEnds[pass] < l.answers[0].from
	return !held && !prunedBefore && !l.skips(r.commits[e.txn])
}

// bareBelow reports whether, by then, the table had no row left below id. Without
// setup, nothing then shows that an absent id was dead rather than pruned.
func (e era) bareBelow(id int64, then moment) bool {
	above, _ := e.find(id)
	return above == 0 || e.events[above-1].pruned < then
}

// lacksMark reports whether, by then, a row that a cursor knows its history by was gone.
func (e era) lacksMark(marks cursor.Marks, then moment) bool {
	gone := func(mark cursor.Mark) bool {
		i, found := e.find(mark.ID)
		return mark.Exists() && found && e.events[i].pruned < then
	}
	return !marks.Top.Exists() || gone(marks.Top) || gone(marks.Late)
}
