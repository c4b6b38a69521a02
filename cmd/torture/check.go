package main

import (
	"fmt"
	"slices"
	"sort"
)

type violationKind string

const (
	lost        violationKind = "lost"
	doubled     violationKind = "doubled"
	phantom     violationKind = "delivered but not in the database"
	untrue      violationKind = "told up to date when it was not"
	stale       violationKind = "stale after a wait"
	unexplained violationKind = "reload with no explanation"
	stuck       violationKind = "no progress"
	malformed   violationKind = "malformed answer"
	torn        violationKind = "torn view of a mirror"
	unequal     violationKind = "mirror unlike its tables"
	skipped     violationKind = "skipped by a guarded poller"
)

var violationKinds = []violationKind{lost, doubled, phantom, untrue, stale, unexplained, stuck, malformed, torn, unequal, skipped}

type violation struct {
	kind   violationKind
	detail string
}

// check compares a life with the database. The life must fit one era whole: that
// of its last fresh answer, or a later one that it reached.
func (r *record) check(l *life) []violation {
	var found []violation
	for _, era := range r.erasDuring(span{l.lastChecked(), l.answers[len(l.answers)-1].to}) {
		came, wrong := r.match(l, era)
		if found = slices.Concat(wrong, r.checkOwed(l, era, came), r.checkWaits(l, era, came)); len(found) == 0 {
			break
		}
	}
	return slices.Concat(l.faults, found)
}

// arrivals has, for each event of an era, the index of the answer that brought it.
type arrivals []int

const neverCame = -1

// match pairs what the subscriber got with the era's events, and finds what it
// should not have got.
func (r *record) match(l *life, era era) (arrivals, []violation) {
	came := slices.Repeat(arrivals{neverCame}, len(era.events))
	var found []violation
	for _, got := range l.received {
		when := l.answers[got.answer].to
		i, exists := r.identify(era, got, when)
		switch {
		case !exists:
			found = append(found, l.violation(phantom, "id %d of transaction %d came at %v", got.id, got.txn, when))
			continue
		case came[i] != neverCame:
			found = append(found, l.violation(doubled, "id %d came again at %v", got.id, when))
			continue
		case l.skips(r.commits[era.events[i].txn]):
			found = append(found, l.violation(doubled, "id %d had committed before that", got.id))
		}
		came[i] = got.answer
	}
	return came, found
}

// identify finds the event that a delivery is of. A packed id names no transaction,
// so it stands for the last event to have had that id by then.
func (r *record) identify(era era, got delivery, when moment) (int, bool) {
	from, to := era.withID(got.id)
	for i := to - 1; i >= from; i-- {
		if txn := era.events[i].txn; got.txn == txn || got.txn == unknownTxn && r.commits[txn].from <= when {
			return i, true
		}
	}
	return 0, false
}

// checkOwed finds what the subscriber should have got, and by which answer. A reload
// that comes after that answer excuses nothing.
func (r *record) checkOwed(l *life, era era, came arrivals) []violation {
	horizons := r.horizons(l, era, came)
	// wholeBy is, for each transaction, the first complete answer to hold part of it.
	wholeBy := map[txnID]int{}
	for i, e := range era.events {
		if came[i] != neverCame {
			by := horizons[came[i]].nextComplete
			if earlier, seen := wholeBy[e.txn]; !seen || by < earlier {
				wholeBy[e.txn] = by
			}
		}
	}
	var found []violation
	for i, e := range era.events {
		commit, held := r.commits[e.txn], came[i] != neverCame
		if l.skips(commit) || !held && l.mayPrecede(e, commit) {
			continue
		}
		noticed, inBreach := r.noticed[e.txn]
		due := sort.Search(len(horizons), func(i int) bool { return horizons[i].moment > max(commit.to, noticed) })
		if by, seen := wholeBy[e.txn]; seen {
			due = min(due, by)
		}
		switch {
		case held && came[i] > due:
			found = append(found, l.violation(untrue, "at %v, without id %d, which committed by %v and came at %v",
				l.answers[due].to, e.id, commit.to, l.answers[came[i]].to))
		case held:
		case due < len(horizons):
			found = append(found, l.violation(lost, "sidecar %d said up to date at %v, and %v", l.answers[due].sidecar, l.answers[due].to, r.describe(e)))
		case l.ordered && e.id < l.highest && !inBreach:
			found = append(found, l.violation(lost, "it went on to id %d, and %v", l.highest, r.describe(e)))
		}
	}
	return found
}

func (r *record) describe(e event) string {
	return fmt.Sprintf("id %d never came; transaction %d committed it by %v, and it was pruned: %v", e.id, e.txn, r.commits[e.txn].to, e.pruned)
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
func (r *record) horizons(l *life, era era, came arrivals) []horizon {
	newest := make([]moment, len(l.answers))
	for i, e := range era.events {
		if came[i] != neverCame {
			newest[came[i]] = max(newest[came[i]], r.commits[e.txn].from)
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
