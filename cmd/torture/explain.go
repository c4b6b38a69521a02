package main

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
)

// cause is what the record has to say for an order to reload.
type cause string

const (
	missedPrune   cause = "needed: an event that it lacked was pruned"
	lostHistory   cause = "needed: history was lost"
	brokenPremise cause = "needed: the premise was broken"
	nearFailover  cause = "needless, after a failover"
	nearDDL       cause = "needless, after DDL"
	nearCrash     cause = "needless, after a crash that lost nothing"
	noCause       cause = "needless, with nothing in sight"
)

func (c cause) needed() bool { return c == missedPrune || c == lostHistory || c == brokenPremise }

// allowedWithSetup reports whether such a reload is in order though every removal left a record.
func (c cause) allowedWithSetup() bool { return c.needed() || c == nearFailover || c == nearDDL }

// explain finds the cause of the refusal that ended l.
func (r *record) explain(l *life) cause {
	// A cursor that does not parse was reported when it came.
	last, _ := cursor.Parse(l.cursor)
	since := span{l.lastChecked(), l.refused}
	eras := r.erasDuring(since)
	switch {
	case slices.ContainsFunc(r.losses, since.overlaps):
		return lostHistory
	case slices.ContainsFunc(r.breaches, since.overlaps):
		return brokenPremise
	case slices.ContainsFunc(eras, func(e era) bool { return r.missedAny(l, last, e) }):
		return missedPrune
	case slices.ContainsFunc(r.failovers, since.overlaps):
		return nearFailover
	case slices.ContainsFunc(r.alterations, since.overlaps), r.needsTruncated(l, last), r.marksAltered(l, last, eras[0]):
		return nearDDL
	case slices.ContainsFunc(r.crashes, since.overlaps):
		return nearCrash
	}
	return noCause
}

// missedAny reports whether an event was pruned during l, and its last cursor still needed it.
func (r *record) missedAny(l *life, last cursor.Cursor, era era) bool {
	needs := last.Needs()
	from, _ := era.withID(needs.Min())
	return slices.ContainsFunc(era.events[from:], func(e event) bool {
		if e.pruned > l.refused || !needs.Contains(e.id) {
			return false
		}
		removal, _ := slices.BinarySearch(r.pruneEnds, e.pruned)
		return removal == len(r.pruneEnds) || r.pruneEnds[removal] >= l.answers[0].from
	})
}

// needsTruncated reports whether the cursor needs an id in a stretch that was truncated
// during l. Even setup does not record which ids in there were rows.
func (r *record) needsTruncated(l *life, last cursor.Cursor) bool {
	return slices.ContainsFunc(r.truncations, func(t truncation) bool {
		return t.overlaps(span{l.answers[0].from, l.refused}) && last.Needs().Min() <= t.through
	})
}

// marksAltered reports whether the refusal can be due to DDL that changed a row
// which the cursor knows its history by.
func (r *record) marksAltered(l *life, last cursor.Cursor, era era) bool {
	altered := func(e event) bool {
		return slices.ContainsFunc(r.alterations, span{r.commits[e.txn].from, min(e.pruned, l.refused)}.overlaps)
	}
	return l.refusal.Reason == api.ReasonGeneration && slices.ContainsFunc([]int64{last.Top.ID, last.Late.ID}, func(id int64) bool {
		from, to := era.withID(id)
		return slices.ContainsFunc(era.events[from:to], altered)
	})
}
