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
		eras:    []era{{end: 100, events: []event{{1, 1, never}, {2, 2, never}, {3, 3, never}, {4, 4, never}, {5, 4, never}}}},
	}
}

func prune(id int64, at moment) func(*record) {
	return func(r *record) { r.eras[0].events[id-1].pruned, r.pruneEnds = at, []moment{at + 1} }
}

// restore, at 60, undoes ids 4 and 5; id 4 is then used again.
func restore(r *record) {
	r.eras[0].end, r.losses = 60, []span{{59, 61}}
	r.eras = append(r.eras, era{end: 100, events: append(slices.Clone(r.eras[0].events[:3]), event{4, 6, never})})
}

// told is a fresh, complete answer.
type told struct {
	at  moment
	ids []int64
}

func at(when moment, ids ...int64) told { return told{when, ids} }

func lived(from origin, answers ...told) *life {
	l := &life{origin: from, received: map[int64]delivery{}}
	var position cursor.Position
	for _, a := range answers {
		position = position.Advance(idset.Of(a.ids...))
		c := cursor.Cursor{Position: position, Issued: position.High, Clear: position.High}
		batch := api.Batch{IDs: idset.Of(a.ids...), Cursor: c.String()}
		for _, id := range a.ids {
			batch.Events = append(batch.Events, api.Event{ID: id, Row: fmt.Appendf(nil, `{"id":%d,"txn":%d}`, id, min(id, 4))})
		}
		l.apply(batch, span{a.at, a.at + 1}, true)
	}
	return l
}

// doubting puts id 3 in doubt from one answer on.
func doubting(l *life, from int) *life {
	for i := from; i < len(l.answers); i++ {
		l.answers[i].doubt = idset.Of(3)
	}
	return l
}

func reloaded(l *life) *life {
	l.refusal, l.refused = &api.Error{Code: api.CodeSnapshotRequired}, 28
	return l
}

func TestCheck(t *testing.T) {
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
		"in doubt until a reload":      {reloaded(doubting(lived(fromOldest, at(15, 1), at(25)), 1)), prune(3, 22), []violationKind{toldLate}},
		"in doubt with no reload":      {doubting(lived(fromOldest, at(15, 1), at(25)), 1), prune(3, 22), []violationKind{lost}},
		"in doubt only later":          {reloaded(doubting(lived(fromOldest, at(15, 1), at(23), at(25)), 2)), prune(3, 22), []violationKind{lost}},
		"in doubt but never pruned":    {reloaded(doubting(lived(fromOldest, at(15, 1), at(25)), 1)), nil, []violationKind{lost}},
		"ended before a restore":       {lived(fromOldest, at(50, 1, 2, 3, 4, 5)), restore, nil},
		"resumed over a restore":       {lived(fromOldest, at(50, 1, 2, 3, 4, 5), at(80)), restore, []violationKind{phantom, phantom}},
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
	const withSetup, withoutSetup = true, false
	for name, c := range map[string]struct {
		reason api.Reason
		setup  bool
		change func(*record)
		want   explanation
	}{
		"nothing pruned":            {api.ReasonPruned, withoutSetup, func(*record) {}, unexplained},
		"a needed id pruned":        {api.ReasonPruned, withSetup, prune(2, 50), missedPrune},
		"pruned only afterwards":    {api.ReasonPruned, withSetup, prune(2, 90), unexplained},
		"a held id pruned":          {api.ReasonPruned, withSetup, prune(1, 50), unexplained},
		"pruned up to the gap":      {api.ReasonPruned, withoutSetup, prune(1, 50), nearPrune},
		"the first ids rolled back": {api.ReasonPruned, withoutSetup, func(r *record) { r.eras[0].events = r.eras[0].events[2:] }, nearPrune},
		"a prune is no new table":   {api.ReasonGeneration, withSetup, prune(2, 50), unexplained},
		"a restore":                 {api.ReasonGeneration, withSetup, restore, lostHistory},
		"an earlier restore":        {api.ReasonGeneration, withSetup, func(r *record) { r.losses = []span{{1, 2}} }, unexplained},
	} {
		t.Run(name, func(t *testing.T) {
			r, l := history(), lived(fromOldest, at(25, 1, 3))
			c.change(r)
			l.refusal, l.refused = &api.Error{Code: api.CodeSnapshotRequired, Reason: c.reason}, 80
			if got := r.explain(l, c.setup); got != c.want {
				t.Errorf("explanation = %q, want %q", got, c.want)
			}
		})
	}
}

func TestExplainAPreparedTransaction(t *testing.T) {
	for name, c := range map[string]struct {
		failovers, prepared []span
		want                explanation
	}{
		"during a failover": {[]span{{50, 55}}, []span{{49, 56}}, revivable},
		"ended long before": {[]span{{50, 55}}, []span{{1, 2}}, unexplained},
		"with no failover":  {nil, []span{{49, 56}}, unexplained},
	} {
		t.Run(name, func(t *testing.T) {
			r, l := history(), lived(fromOldest, at(25, 1, 3))
			r.failovers, r.prepared = c.failovers, c.prepared
			l.cursor = cursor.Cursor{Marks: cursor.Marks{Top: cursor.Mark{ID: 3, Hash: 1}}}.String()
			l.refusal, l.refused = &api.Error{Reason: api.ReasonGeneration, Message: "a prepared transaction may hold an id"}, 80
			if got := r.explain(l, true); got != c.want {
				t.Errorf("explanation = %q, want %q", got, c.want)
			}
		})
	}
}

func TestExplainADoubtThatOutlastsALateRow(t *testing.T) {
	r, l := history(), lived(fromOldest, at(5))
	doubting := cursor.Cursor{Position: cursor.Position{High: 3, Open: idset.Of(2)}, Doubt: idset.Of(2)}
	l.apply(api.Batch{Cursor: doubting.String()}, span{25, 26}, true)
	l.refusal, l.refused = &api.Error{Reason: api.ReasonPruned}, 80
	if got := r.explain(l, false); got != nearPrune {
		t.Errorf("explanation = %q, want %q", got, nearPrune)
	}
}
