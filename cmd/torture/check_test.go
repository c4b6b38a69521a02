package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// history is a round in which id 1 commits at 10, id 3 at 20, id 2 late at 30, and
// ids 4 and 5 together at 40. Each transaction is named after its first id.
func history() *record {
	return &record{
		commits: []span{1: {9, 10}, 2: {29, 30}, 3: {19, 20}, 4: {39, 40}, 5: {}, 6: {69, 70}},
		present: []event{{1, 1, never}, {2, 2, never}, {3, 3, never}, {4, 4, never}, {5, 4, never}},
	}
}

func prune(id int64, at moment) func(*record) {
	return func(r *record) { r.present[id-1].pruned, r.pruneEnds = at, []moment{at + 1} }
}

// restore, at 60, undoes ids 4 and 5; id 4 is then used again.
func restore(r *record) {
	r.pastEras, r.losses = []era{{end: 60, events: r.present}}, []span{{59, 61}}
	r.present = append(slices.Clone(r.present[:3]), event{4, 6, never})
}

// rewind prunes id 1 at 55 and commits it again at 70. The sidecars have noticed by 80.
func rewind(r *record) {
	prune(1, 55)(r)
	r.present = slices.Insert(r.present, 1, event{1, 6, never})
	r.breaches, r.noticed = []span{{60, 85}}, map[txnID]moment{6: 80}
}

// told is a fresh answer that says there is no more.
type told struct {
	at  moment
	ids []int64
}

func at(when moment, ids ...int64) told { return told{when, ids} }

func lived(from origin, answers ...told) *life { return answered(&life{origin: from}, answers) }

func livedInOrder(answers ...told) *life {
	return answered(&life{origin: fromOldest, ordered: true}, answers)
}

func answered(l *life, answers []told) *life {
	position := cursor.Position{}
	for _, a := range answers {
		position = position.Advance(idset.Of(a.ids...))
		batch := api.Batch{IDs: idset.Of(a.ids...), Cursor: cursor.Cursor{Position: position}.String()}
		for _, id := range a.ids {
			batch.Events = append(batch.Events, api.Event{ID: id, Row: fmt.Appendf(nil, `{"id":%d,"txn":%d}`, id, min(id, 4))})
		}
		l.apply(batch, 0, span{a.at, a.at + 1}, true)
	}
	return l
}

// reloaded ends a life at 90.
func reloaded(l *life, reason api.Reason) *life {
	l.refusal, l.refused = &api.Error{Code: api.CodeSnapshotRequired, Reason: reason}, 90
	return l
}

// packed hides the transactions of all that came.
func packed(l *life) *life {
	for i := range l.received {
		l.received[i].txn = unknownTxn
	}
	return l
}

func TestCheck(t *testing.T) {
	all := at(50, 1, 2, 3, 4, 5)
	for name, c := range map[string]struct {
		life   *life
		change func(*record)
		want   []violationKind
	}{
		"a late id, delivered late":    {lived(fromOldest, at(25, 1, 3), at(50, 2, 4, 5)), nil, nil},
		"a late id, skipped":           {lived(fromOldest, at(25, 1, 3), at(50, 4, 5)), nil, []violationKind{lost}},
		"an id twice":                  {lived(fromOldest, at(25, 1, 3), at(35, 2, 3)), nil, []violationKind{doubled}},
		"an id that never committed":   {lived(fromOldest, at(15, 1, 9)), nil, []violationKind{phantom}},
		"a stale answer":               {lived(fromOldest, at(15, 1), at(25), at(26, 3)), nil, []violationKind{untrue}},
		"half a transaction":           {lived(fromOldest, at(39, 1, 2, 3, 4), at(50, 5)), nil, []violationKind{untrue}},
		"a batch out of order":         {lived(fromOldest, at(25, 3, 1)), nil, []violationKind{malformed}},
		"now gets what was open":       {lived(fromNow, at(25), at(35, 2)), nil, nil},
		"now misses what was open":     {lived(fromNow, at(25), at(35)), nil, []violationKind{lost}},
		"now gets an old id":           {lived(fromNow, at(25), at(35, 2, 3)), nil, []violationKind{doubled}},
		"pruned before the load":       {lived(fromOldest, at(25, 3)), prune(1, 15), nil},
		"pruned unread with no reload": {lived(fromOldest, at(15, 1), at(25)), prune(3, 22), []violationKind{lost}},
		"pruned unread, told at once":  {reloaded(lived(fromOldest, at(15, 1)), api.ReasonPruned), prune(3, 22), nil},
		"pruned unread, told late":     {reloaded(lived(fromOldest, at(15, 1), at(25)), api.ReasonPruned), prune(3, 22), []violationKind{lost}},
		"in order, waiting at a gap":   {livedInOrder(at(15, 1), at(25)), prune(3, 22), nil},
		"in order, past a pruned id":   {reloaded(livedInOrder(at(15, 1), at(50, 2, 4)), api.ReasonPruned), prune(3, 22), []violationKind{lost}},
		"ended before a restore":       {lived(fromOldest, all), restore, nil},
		"resumed over a restore":       {lived(fromOldest, all, at(80)), restore, []violationKind{phantom, phantom, lost}},
		"a rewind not yet noticed":     {lived(fromOldest, all, at(75)), rewind, nil},
		"the same, in order":           {livedInOrder(all, at(75)), rewind, nil},
		"a rewind noticed, no reload":  {lived(fromOldest, all, at(82)), rewind, []violationKind{lost}},
		"the same, packed":             {packed(lived(fromOldest, all, at(82))), rewind, []violationKind{lost}},
		"a rewound id, packed":         {packed(lived(fromOldest, all, at(82, 1))), rewind, nil},
		"an id's old row for its new":  {lived(fromOldest, all, at(82, 1)), rewind, []violationKind{doubled, lost}},
	} {
		t.Run(name, func(t *testing.T) {
			r := history()
			if c.change != nil {
				c.change(r)
			}
			found := r.check(c.life)
			if !slices.EqualFunc(found, c.want, func(v violation, kind violationKind) bool { return v.kind == kind }) {
				t.Errorf("found %v, want %v", found, c.want)
			}
		})
	}
}

func TestExplain(t *testing.T) {
	truncated := func(through int64) func(*record) {
		return func(r *record) { r.truncations = []truncation{{span{26, 27}, through}} }
	}
	for name, c := range map[string]struct {
		change func(*record)
		want   cause
	}{
		"nothing pruned":            {func(*record) {}, noCause},
		"a needed id pruned":        {prune(2, 50), missedPrune},
		"pruned only afterwards":    {prune(2, 95), noCause},
		"pruned before the load":    {prune(2, 5), noCause},
		"a held id pruned":          {prune(1, 50), noCause},
		"a restore":                 {restore, lostHistory},
		"an earlier restore":        {func(r *record) { r.losses = []span{{1, 2}} }, noCause},
		"a rewind":                  {rewind, brokenPremise},
		"an earlier breach":         {func(r *record) { r.breaches = []span{{1, 2}} }, noCause},
		"a failover":                {func(r *record) { r.failovers = []span{{50, 55}} }, nearFailover},
		"DDL":                       {func(r *record) { r.alterations = []span{{50, 55}} }, nearDDL},
		"earlier DDL":               {func(r *record) { r.alterations = []span{{1, 2}} }, noCause},
		"a gap of its truncated":    {truncated(3), nearDDL},
		"only its own id truncated": {truncated(1), noCause},
	} {
		t.Run(name, func(t *testing.T) {
			r := history()
			c.change(r)
			if got := r.explain(reloaded(lived(fromOldest, at(25, 1, 3), at(28)), api.ReasonPruned)); got != c.want {
				t.Errorf("cause = %q, want %q", got, c.want)
			}
		})
	}
}

func TestJudgeReloads(t *testing.T) {
	for name, c := range map[string]struct {
		setup   bool
		reloads int
		change  func(*record)
		want    []violationKind
	}{
		"needless, without setup":   {false, loopLength - 1, func(*record) {}, nil},
		"needless, with setup":      {true, 1, func(*record) {}, []violationKind{unexplained}},
		"after a crash, with setup": {true, 1, func(r *record) { r.crashes = []span{{50, 55}} }, []violationKind{unexplained}},
		"after DDL, with setup":     {true, 1, func(r *record) { r.alterations = []span{{50, 55}} }, nil},
		"needless, in a loop":       {false, loopLength, func(*record) {}, []violationKind{stuck}},
		"needed, as many as a loop": {true, loopLength, prune(2, 50), nil},
	} {
		t.Run(name, func(t *testing.T) {
			l := reloaded(lived(fromOldest, at(25, 1, 3)), api.ReasonPruned)
			r := &round{setup: c.setup, counts: &counts{}, subscribers: []*subscriber{{lives: slices.Repeat([]*life{l}, c.reloads)}}}
			r.record.commits, r.record.present = history().commits, history().present
			c.change(&r.record)
			err := r.judge()
			if (err != nil) != (c.want != nil) || !slices.EqualFunc(r.found, c.want, func(v violation, kind violationKind) bool { return v.kind == kind }) {
				t.Errorf("judge = %v and found %v, want %v", err, r.found, c.want)
			}
		})
	}
}
