package confirm

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/api"
)

// Subscribers lists a feed's named subscribers on all sidecars, by name.
func (h *Hub) Subscribers(feedName string) []api.SubscriberStatus {
	statuses := []api.SubscriberStatus{}
	feed, table, err := h.find(feedName)
	if err != nil {
		return statuses
	}
	byMember := map[Member]api.SubscriberStatus{}
	h.with(func(n *node, now time.Time) {
		about := scope{table: table, oid: feed.OID()}
		for st := range n.seats {
			if !n.covers(about, st) {
				continue
			}
			// A member may have a seat under a former key too. One with a lease wins.
			status, known := n.status(now, feed, st)
			wins := status.Leased
			if status.Leased == byMember[st.Member].Leased {
				wins = known && st.table == table
			}
			if wins {
				byMember[st.Member] = status
			}
		}
	})
	statuses = slices.AppendSeq(statuses, maps.Values(byMember))
	slices.SortFunc(statuses, func(a, b api.SubscriberStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Instance, b.Instance))
	})
	return statuses
}

func (n *node) status(now time.Time, feed Feed, st seat) (api.SubscriberStatus, bool) {
	status := api.SubscriberStatus{Name: st.Name, Instance: st.Instance}
	sub := n.subscribers[st]
	if s := n.session; s != nil {
		c := s.running(st)
		status.Leased = c != nil
		status.Remote = c != nil && c.owner != s.id && (c.owner != "" || sub == nil)
	}
	if status.Remote || sub == nil {
		return status, status.Remote
	}
	if sub.feed != feed || sub.reloading {
		return status, true
	}
	position := feed.Position()
	lacks := feed.Lacks(sub.ack, position)
	if status.CaughtUp = lacks == 0; status.CaughtUp {
		return status, true
	}
	if sub.owedSince.IsZero() {
		sub.owed, sub.owedSince = position, now
	}
	status.LagMS = now.Sub(sub.owedSince).Milliseconds()
	// Lacks is huge for a cursor that has yet to be checked again.
	status.LagIDs = min(lacks, position.Done().Minus(sub.ack.Done()).Count())
	return status, true
}
