package main

import (
	"cmp"
	"slices"
	"sort"
)

type violationKind string

const (
	lost      violationKind = "lost"
	doubled   violationKind = "doubled"
	phantom   violationKind = "delivered but not in the database"
	untrue    violationKind = "told up to date when it was not"
	needless  violationKind = "reload with no explanation"
	malformed violationKind = "malformed answer"
	// toldLate is the one finding that the guarantees allow, and only without setup.
	toldLate violationKind = "pruned events whose reload came late"
)

var violationKinds = []violationKind{lost, doubled, phantom, untrue, needless, malformed}

type violation struct {
	kind   violationKind
	detail string
}

func (v violation) breaksPromise() bool { return v.kind != toldLate }

// check compares a life with the database. The life must fit one era whole: that
// of its last fresh answer, or a later one that it reached.
func (r *record) check(l *life) []violation {
	pinned := l.answers[0].from
	for _, a := range l.answers {
		if a.fresh {
			pinned = a.from
		}
	}
	var found []violation
	for _, era := range r.erasDuring(span{pinned, l.answers[len(l.answers)-1].to}) {
		if found = append(r.checkDelivered(l, era), r.checkOwed(l, era)...); !slices.ContainsFunc(found, violation.breaksPromise) {
			break
		}
	}
	return slices.Concat(l.faults, found)
}

func (r *record) erasDuring(s span) []era {
	at := func(m moment) int { return sort.Search(len(r.eras)-1, func(i int) bool { return r.eras[i].end >= m }) }
	return r.eras[at(s.from) : at(s.to)+1]
}

func (e era) find(id int64) (int, bool) {
	return slices.BinarySearchFunc(e.events, id, func(e event, id int64) int { return cmp.Compare(e.id, id) })
}

// checkDelivered finds what the subscriber got and should not have.
func (r *record) checkDelivered(l *life, era era) []violation {
	var found []violation
	for id, got := range l.received {
		i, exists := era.find(id)
		switch {
		case !exists || got.txn != unknownTxn && got.txn != era.events[i].txn:
			found = append(found, l.violation(phantom, "id %d of transaction %d came at %v", id, got.txn, l.answers[got.answer].to))
		case l.skips(r.commits[era.events[i].txn]):
			found = append(found, l.violation(doubled, "id %d had committed before that", id))
		}
	}
	return found
}

// checkOwed finds what the subscriber should have got, and by which answer.
func (r *record) checkOwed(l *life, era era) []violation {
	horizons := r.horizons(l, era)
	var found []violation
	// wholeBy is, for each transaction, the first complete answer to hold part of it.
	wholeBy := map[txnID]int{}
	for _, e := range era.events {
		if got, held := l.received[e.id]; held {
			by := horizons[got.answer].nextComplete
			if earlier, seen := wholeBy[e.txn]; !seen || by < earlier {
				wholeBy[e.txn] = by
			}
		}
	}
	for _, e := range era.events {
		commit := r.commits[e.txn]
		due := sort.Search(len(horizons), func(i int) bool { return horizons[i].moment > commit.to })
		if by, seen := wholeBy[e.txn]; seen {
			due = min(due, by)
		}
		got, held := l.received[e.id]
		switch {
		case l.skips(commit):
		case held && got.answer > due:
			found = append(found, l.violation(untrue, "at %v, without id %d, which committed by %v and came at %v",
				l.answers[due].to, e.id, commit.to, l.answers[got.answer].to))
		case held || l.mayPrecede(e, commit):
		case due < len(horizons) && l.doubtedUntilReload(e, due):
			found = append(found, l.violation(toldLate, "id %d was owed at %v, and the reload came at %v", e.id, l.answers[due].to, l.refused))
		case due < len(horizons) || l.final || l.ordered && e.id < l.highest:
			found = append(found, l.violation(lost, "id %d never came; it committed by %v, and was pruned: %v", e.id, commit.to, e.pruned))
		}
	}
	return found
}

// doubtedUntilReload reports whether e was pruned, every cursor from that answer on
// kept it in doubt, and a reload followed.
func (l *life) doubtedUntilReload(e event, from int) bool {
	forgotten := func(a answer) bool { return !a.doubt.Contains(e.id) }
	return l.refusal != nil && e.pruned < l.answers[from].to && !slices.ContainsFunc(l.answers[from:], forgotten)
}

// skips reports whether the load was told to leave out what commit made.
func (l *life) skips(commit span) bool { return l.origin == fromNow && commit.to < l.answers[0].from }

// mayPrecede reports whether the load can have left e out by rights.
func (l *life) mayPrecede(e event, commit span) bool {
	if l.origin == fromNow {
		return commit.from < l.answers[0].to
	}
	return e.pruned < l.answers[0].to
}

// horizon is what the answers up to one of them promise.
type horizon struct {
	// moment is one by which every commit is held.
	moment moment
	// nextComplete is the first complete answer from this one on, or one past the last.
	nextComplete int
}

// horizons has one for each answer. A complete answer is of one instant, which is
// after the start of each commit that it holds and, if fresh, after its request.
func (r *record) horizons(l *life, era era) []horizon {
	newest := make([]moment, len(l.answers))
	for _, e := range era.events {
		if got, held := l.received[e.id]; held {
			newest[got.answer] = max(newest[got.answer], r.commits[e.txn].from)
		}
	}
	horizons := make([]horizon, len(l.answers))
	var seen, promised moment
	for i, a := range l.answers {
		seen = max(seen, newest[i])
		if a.complete {
			promised = max(promised, seen)
			if a.fresh {
				promised = max(promised, a.from)
			}
		}
		horizons[i].moment = promised
	}
	next := len(l.answers)
	for i, a := range slices.Backward(l.answers) {
		if a.complete {
			next = i
		}
		horizons[i].nextComplete = next
	}
	return horizons
}
