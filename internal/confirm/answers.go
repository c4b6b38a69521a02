package confirm

import (
	"slices"
	"time"
)

// A wait asks the other sidecars about their subscribers. This file hears the questions and the answers.

func (n *node) hearAsk(now time.Time, from sidecarID, r record) {
	conn := n.conn
	if from == conn.id {
		for w := range n.waits {
			if w.asker == "" && w.round == r.round {
				w.logIndex = conn.logIndex
			}
		}
		return
	}
	slices.Sort(r.scope.names)
	w := newWait(now, r.scope)
	w.asker, w.round, w.logIndex, w.listed = from, r.round, conn.logIndex, true
	for who, c := range conn.claims {
		if c.owner == conn.id && w.covers(who) {
			w.pending[who] = struct{}{}
		}
	}
	if w.reported = len(w.pending); w.reported > 0 {
		n.waits[w] = struct{}{}
		n.review(now, w)
		n.driver.serve(w)
	}
}

// report tells the asker who is still pending, if they fit in a message.
func (n *node) report(w *wait) {
	w.reported = len(w.pending)
	r := record{kind: kindAnswer, to: w.asker, round: w.round}
	for who := range w.pending {
		r.subscribers = append(r.subscribers, who)
	}
	if r.fits() {
		n.conn.say(r)
	}
}

// hearAnswer confirms the subscribers that the sender has owned since before the
// question, but for those that it lists.
func (n *node) hearAnswer(now time.Time, from sidecarID, r record) {
	for w := range n.waits {
		if w.asker != "" || w.round != r.round {
			continue
		}
		for who := range w.pending {
			if c := n.conn.claims[who]; c != nil && c.owner == from && c.joinIndex < w.logIndex && !slices.Contains(r.subscribers, who) {
				w.confirm(who)
			}
		}
		n.conclude(now, w)
	}
}
