package confirm

import (
	"time"

	"github.com/gapless-feed/gapless/internal/api"
	"github.com/gapless-feed/gapless/internal/cursor"
)

// subscriberMemory is how long a subscriber is listed after its lease has ended.
const subscriberMemory = time.Minute

// stage is how far a subscriber has come towards a lease from this session.
type stage int

const (
	outside   stage = iota
	announced       // its join is on its way
	counted         // its join is in the log; the tail is yet to be read
	admitted        // it is granted leases, once it holds the floor
)

// subscriber is a member that talks to this sidecar.
type subscriber struct {
	feed Feed
	// oid is the feed's at its latest request. If that changes, it joins again.
	oid uint32
	// ack is what its latest request acknowledged. It is void while reloading.
	ack       cursor.Cursor
	reloading bool
	seen      time.Time

	// owed is where the feed stood at owedSince, when the subscriber was found
	// behind it. owedSince is zero if it was caught up.
	owed      cursor.Position
	owedSince time.Time

	stage stage
	// epoch counts changes of stage, so that a slow tail read is not taken for a
	// later join's.
	epoch     uint64
	countedAt time.Time
	// floor holds every commit that a wait may have passed for without this
	// subscriber. It is nil once acknowledged.
	floor *cursor.Position

	// until is when its leases from this sidecar end.
	until time.Time
	// grace keeps its claim while it is on its way to a lease.
	grace time.Time
}

func (sub *subscriber) enter(s stage) { sub.stage, sub.floor, sub.epoch = s, nil, sub.epoch+1 }

func (sub *subscriber) holds(target cursor.Position) bool {
	return !sub.reloading && sub.feed.Lacks(sub.ack, target) == 0
}

// deadline is the latest that a lease may end: one that stays behind holds up
// writers for one lease in all, however often it renews.
func (sub *subscriber) deadline(now time.Time, lease time.Duration) time.Time {
	if sub.owedSince.IsZero() {
		return now.Add(lease)
	}
	return sub.owedSince.Add(lease)
}

// following reports whether the subscriber can be expected to acknowledge more.
func (sub *subscriber) following(now time.Time, lease time.Duration) bool {
	return !sub.reloading && now.Sub(sub.seen) < lease && sub.deadline(now, lease).After(now)
}

// acknowledge takes a request's cursor and reports whether the subscriber keeps
// up: it lacks nothing, or it soon fetched what it lacked before.
func (sub *subscriber) acknowledge(now time.Time, ack cursor.Cursor, lease time.Duration) bool {
	position := sub.feed.Position()
	if sub.stage == admitted && !ack.Covers(sub.ack) {
		// A process that restarted from an older cursor lacks what it once confirmed.
		sub.floor = &position
	}
	sub.ack, sub.reloading, sub.seen = ack, false, now
	if sub.holds(position) {
		sub.owedSince = time.Time{}
		return true
	}
	owing := !sub.owedSince.IsZero()
	if owing && !sub.holds(sub.owed) {
		return false
	}
	prompt := owing && now.Sub(sub.owedSince) <= lease/2
	sub.owed, sub.owedSince = position, now
	return prompt
}

// renew takes an acknowledgement, and begins a join if the subscriber is ready
// for one. A subscriber that is far behind stays outside and delays no writer.
func (n *node) renew(now time.Time, feed Feed, st seat, ack cursor.Cursor) (*subscriber, error) {
	sub := n.subscribers[st]
	if sub == nil {
		if len(n.subscribers) >= maxSubscribers && !n.evict(now) {
			return nil, api.Errorf(api.CodeUnavailable,
				"this sidecar has reached its limit of %d named subscribers; use another sidecar, or subscribe with no name", maxSubscribers)
		}
		sub = &subscriber{feed: feed}
		n.subscribers[st] = sub
	}
	if oid := feed.OID(); sub.feed != feed || sub.oid != oid {
		sub.feed, sub.oid = feed, oid
		sub.enter(outside)
	}
	keepsUp := sub.acknowledge(now, ack, n.lease)
	if sub.stage == outside && keepsUp && n.session != nil {
		sub.enter(announced)
		n.session.sayOf(st, record{kind: kindJoin, oid: sub.oid})
	}
	if sub.stage != outside {
		sub.grace = sub.deadline(now, n.lease)
	}
	n.reviewSeat(now, st)
	n.acknowledgeFormer(now, st, sub)
	return sub, nil
}

// evict forgets the subscribers that have gone silent, and reports whether any had.
func (n *node) evict(now time.Time) bool {
	before := len(n.subscribers)
	for st, sub := range n.subscribers {
		if now.Sub(sub.seen) > n.lease && now.After(sub.until) {
			delete(n.subscribers, st)
		}
	}
	return len(n.subscribers) < before
}

// admit takes the result of a tail read begun joinDelay after the subscriber was
// counted, in the given epoch.
func (sub *subscriber) admit(epoch uint64, floor cursor.Position) {
	if sub.epoch == epoch && sub.stage == counted {
		sub.enter(admitted)
		sub.floor = &floor
	}
}

// grant returns the lease that the subscriber can have now.
func (n *node) grant(now time.Time, sub *subscriber) Grant {
	s := n.session
	if sub.stage != admitted || s.check(now) != nil || sub.floor != nil && !sub.holds(*sub.floor) {
		return Grant{}
	}
	lease := earlier(sub.deadline(now, n.lease), s.limit()).Sub(now).Truncate(time.Millisecond)
	if lease <= 0 {
		return Grant{}
	}
	joined := sub.floor != nil || !sub.until.After(now)
	sub.floor, sub.until = nil, later(sub.until, now.Add(lease))
	return Grant{Lease: lease, Joined: joined}
}

func (n *node) dropIfLapsed(now time.Time, st seat) {
	sub := n.subscribers[st]
	if n.session.unheard[st] > 0 || sub != nil && later(sub.until, sub.grace).After(now) {
		return
	}
	if sub != nil {
		sub.enter(outside)
	}
	n.session.sayOf(st, record{kind: kindDrop})
}

// reload voids the seat's acknowledgement. Its lease runs on, since it may not
// have heard the answer.
func (n *node) reload(now time.Time, st seat) {
	if sub := n.subscribers[st]; sub != nil {
		sub.reloading, sub.owedSince, sub.grace = true, time.Time{}, time.Time{}
		sub.enter(outside)
	}
	if s := n.session; s != nil {
		if c := s.running(st); c != nil && !c.reloading && s.unheard[st] == 0 {
			s.sayOf(st, record{kind: kindReload})
		}
	}
	n.reviewSeat(now, st)
}

// leave ends the leases of a member, or with no instance, of all of that name.
func (n *node) leave(now time.Time, who seat) {
	leaving := map[seat]bool{who: true}
	if who.Instance == "" {
		for st := range n.seats {
			leaving[st] = st.table == who.table && who.includes(st.Member)
		}
	}
	for st, matches := range leaving {
		if matches {
			n.vacate(st)
			n.reviewSeat(now, st)
		}
	}
}

// seats yields the seats that are known here, some of them twice.
func (n *node) seats(yield func(seat) bool) {
	for st := range n.subscribers {
		if !yield(st) {
			return
		}
	}
	if n.session == nil {
		return
	}
	for st := range n.session.claims {
		if !yield(st) {
			return
		}
	}
}

// vacate names the owner in its record, so that a leave that is slow to reach
// the log does not undo a later join at another sidecar.
func (n *node) vacate(st seat) {
	n.remove(st)
	s := n.session
	if s == nil {
		return
	}
	if s.unheard[st] > 0 {
		s.sayOf(st, record{kind: kindLeave, owner: s.id})
	}
	if c := s.claims[st]; c != nil {
		s.sayOf(st, record{kind: kindLeave, owner: c.owner})
	}
}

func (n *node) remove(st seat) {
	if sub := n.subscribers[st]; sub != nil {
		sub.enter(outside)
		delete(n.subscribers, st)
	}
}

func (n *node) hearOfSeat(now time.Time, from sidecarID, r record, st seat) {
	s, own := n.session, from == n.session.id
	if own {
		s.heardOf(st)
	}
	// With a record of ours still to come, that one decides.
	sub, last := n.subscribers[st], s.unheard[st] == 0
	switch r.kind {
	case kindJoin:
		s.join(st, from, r.oid)
		if sub != nil && last && !own {
			sub.enter(outside)
		}
	case kindDrop:
		s.release(st, from, false)
	case kindLeave:
		if s.release(st, r.owner, true) && !own && last {
			n.remove(st)
		}
	default:
		if c := s.claims[st]; c != nil {
			c.reloading = true
		}
		if sub != nil && last {
			sub.enter(outside) // its next renewal joins again, which clears the mark
		}
	}
	if sub != nil && own && last && r.kind == kindJoin && sub.stage == announced {
		sub.enter(counted)
		sub.countedAt = now
	}
}
