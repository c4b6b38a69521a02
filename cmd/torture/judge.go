package main

import (
	"fmt"
	"time"
)

// A subscriber is in a loop if it reloads needlessly loopLength times, and no life in
// between lasts as long as fairLife.
const (
	loopLength = 40
	fairLife   = time.Second
)

// judge checks each life that has ended since the last call, and those that go on.
func (r *round) judge() error {
	for _, s := range r.subscribers {
		r.found = append(r.found, s.strange...)
		for _, l := range s.lives[s.judged:] {
			r.found = append(r.found, r.record.check(l)...)
			if l.refusal != nil {
				r.judgeReload(s, l)
				s.judged++
			}
		}
	}
	if len(r.found) > 0 {
		return errViolated
	}
	return nil
}

func (r *round) judgeReload(s *subscriber, l *life) {
	why := r.record.explain(l)
	r.counts.addReload(r.setup, why, l.refusal)
	refusal := fmt.Sprintf("at %v, sidecar %d said %s %s: %s", l.refused, l.refusedBy, l.refusal.Code, l.refusal.Reason, l.refusal.Message)
	if r.setup && !why.allowedWithSetup() {
		r.found = append(r.found, l.violation(unexplained, "%s; %s", why, refusal))
	}
	switch {
	case l.refused-l.answers[0].to >= moment(fairLife.Microseconds()):
		s.shortLives = 0
	case !why.needed():
		if s.shortLives++; s.shortLives == loopLength {
			r.found = append(r.found, l.violation(stuck, "it has reloaded needlessly %d times in quick succession; %s", loopLength, refusal))
		}
	}
}

// tally adds the round to the final report.
func (r *round) tally() {
	type identity struct {
		id  int64
		txn txnID
	}
	ever := map[identity]bool{}
	for _, era := range r.record.eras() {
		for _, e := range era.events {
			ever[identity{e.id, e.txn}] = true
		}
	}
	for _, e := range r.record.present {
		if e.pruned != never {
			r.counts.add(totals, "events pruned", 1)
		}
	}
	r.counts.add(totals, "events committed", len(ever))
	r.counts.add(totals, "events undone by a restore or failover", len(ever)-len(r.record.present))
	r.counts.add(totals, "rounds", 1)
	for _, s := range r.subscribers {
		r.counts.add(totals, "loads", len(s.lives))
		for _, l := range s.lives {
			r.counts.add(totals, "deliveries checked", len(l.received))
		}
	}
	for _, v := range r.found {
		r.counts.add(violations, string(v.kind), 1)
	}
}
