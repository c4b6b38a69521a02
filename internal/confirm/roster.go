package confirm

import (
	"cmp"
	"time"
)

// rosterWindow is how long after its hello a node takes others' rosters. A
// sidecar that is slower than that has given up its connection: see maxSilence.
const rosterWindow = 2 * maxSilence

// peerMemory is how long a silent sidecar is remembered, so that a message that
// the network held back does not look like a stranger's.
const peerMemory = 15 * time.Minute

// claim says that a subscriber may hold a lease.
type claim struct {
	// owner alone may extend the lease, up to its horizon, and answers for the
	// subscriber's acknowledgements. It is "" once the owner has dropped the claim.
	owner sidecarID
	// joinIndex is where in the log owner's join stands; 0 if that was before this
	// connection listened.
	joinIndex uint64
	// earlierLeasesEnd is when the leases from earlier owners end. It never falls.
	earlierLeasesEnd time.Time
	// reloading says that the subscriber was told to reload and has not joined since.
	reloading bool
	// oid is the table that the latest join was for; 0 if a released sidecar made it.
	oid uint32
}

// peer is a sidecar that has been heard of, this one included.
type peer struct {
	// leasesEnd is when all leases that the sidecar has granted end. Only its bye lowers it.
	leasesEnd time.Time
	// claimsKnown says that all its claims are in the roster.
	claimsKnown bool
}

// change says that the log gave a claim to some sidecar (owner is "") or took it from
// owner. A roster that another sidecar sends may be older, and must not undo that.
type change struct {
	subscriberID
	owner sidecarID
}

// roster is who may hold a lease, as read from the log on one connection.
type roster struct {
	// claims has every subscriber that may hold a lease, once the roster is complete.
	claims map[subscriberID]*claim
	// peers has every sidecar heard of within peerMemory.
	peers map[sidecarID]*peer
	// logIndex counts the records heard.
	logIndex uint64
	// heardThrough is a time before which everything committed to the log has been heard.
	// Others' leases are judged by it, not by now: a renewal may still be on its way.
	heardThrough time.Time
	// unknownLeasesEnd is when the leases end that were granted before this connection
	// listened, by sidecars that have been silent since.
	unknownLeasesEnd time.Time
	// changes has those heard on this connection. It is nil after the rosterWindow.
	changes map[change]bool
}

// extend notes that a sidecar's leases may run until the given time.
func (r *roster) extend(id sidecarID, until time.Time) *peer {
	p := r.peers[id]
	if p == nil {
		p = &peer{}
		r.peers[id] = p
	}
	p.leasesEnd = later(p.leasesEnd, until)
	return p
}

func (r *roster) leasesEnd(id sidecarID) time.Time {
	if p := r.peers[id]; p != nil {
		return p.leasesEnd
	}
	return time.Time{}
}

// leased returns the subscriber's claim, or nil if it holds no lease.
func (r *roster) leased(who subscriberID) *claim {
	if c := r.claims[who]; c != nil && later(c.earlierLeasesEnd, r.leasesEnd(c.owner)).After(r.heardThrough) {
		return c
	}
	return nil
}

// completeAt returns when the leases end that may be missing from the roster.
func (r *roster) completeAt() time.Time {
	at := r.unknownLeasesEnd
	for _, p := range r.peers {
		if !p.claimsKnown {
			at = later(at, p.leasesEnd)
		}
	}
	return at
}

func (r *roster) complete() bool { return !r.completeAt().After(r.heardThrough) }

func (r *roster) claim(who subscriberID) *claim {
	c := r.claims[who]
	if c == nil {
		c = &claim{}
		r.claims[who] = c
	}
	return c
}

func (r *roster) note(c change) {
	if r.changes != nil {
		r.changes[c] = true
	}
}

func (r *roster) join(who subscriberID, owner sidecarID, oid uint32) {
	c := r.claim(who)
	if c.owner != owner {
		c.earlierLeasesEnd = later(c.earlierLeasesEnd, r.leasesEnd(c.owner))
	}
	c.owner, c.joinIndex, c.reloading, c.oid = owner, r.logIndex, false, oid
	r.note(change{subscriberID: who})
}

// release takes the claim from owner, and reports whether it was owner's. A subscriber
// that has left has given up its earlier leases too.
func (r *roster) release(who subscriberID, owner sidecarID, left bool) bool {
	if owner != "" {
		r.note(change{who, owner})
	}
	c := r.claims[who]
	if c == nil || c.owner != owner {
		return false
	}
	if c.owner = ""; left {
		delete(r.claims, who)
	}
	return true
}

// describe returns the roster as the answer to a hello.
func (r *roster) describe(now time.Time, to sidecarID) []record {
	var records []record
	for id, p := range r.peers {
		if p.leasesEnd.After(r.heardThrough) {
			records = append(records, record{kind: kindPeer, to: to, owner: id, span: p.leasesEnd.Sub(now)})
		}
	}
	peers := records
	for who := range r.claims {
		if c := r.leased(who); c != nil {
			records = append(records, record{
				kind: kindClaim, to: to, owner: c.owner, span: c.earlierLeasesEnd.Sub(now),
				flag: c.reloading, oid: c.oid, subscribers: []subscriberID{who},
			})
		}
	}
	// A sidecar is flagged only here, so that the listener has its claims by then.
	for _, p := range peers {
		if r.peers[p.owner].claimsKnown {
			records = append(records, record{kind: kindPeer, to: to, owner: p.owner, flag: true})
		}
	}
	return append(records, record{kind: kindUnknownLeases, to: to, span: r.unknownLeasesEnd.Sub(now)})
}

// learn takes one record of what describe returned elsewhere.
func (r *roster) learn(now time.Time, rec record) {
	if r.changes == nil {
		return
	}
	until := now.Add(rec.span)
	switch rec.kind {
	case kindPeer:
		if p := r.extend(rec.owner, until); rec.flag {
			p.claimsKnown = true
		}
	case kindUnknownLeases:
		r.unknownLeasesEnd = earlier(r.unknownLeasesEnd, until)
	default:
		for _, who := range rec.subscribers {
			r.learnClaim(who, rec, until)
		}
	}
}

func (r *roster) learnClaim(who subscriberID, rec record, earlierLeasesEnd time.Time) {
	c := r.claim(who)
	c.earlierLeasesEnd, c.oid = later(c.earlierLeasesEnd, earlierLeasesEnd), cmp.Or(c.oid, rec.oid)
	switch {
	case rec.owner == "" || rec.owner == c.owner:
	case r.changes[change{subscriberID: who}]:
		c.earlierLeasesEnd = later(c.earlierLeasesEnd, r.leasesEnd(rec.owner))
	case !r.changes[change{who, rec.owner}]:
		c.owner, c.reloading = rec.owner, rec.flag
	}
}

// forget frees what has ended.
func (r *roster) forget() {
	for who := range r.claims {
		if r.leased(who) == nil {
			delete(r.claims, who)
		}
	}
	for id, p := range r.peers {
		if r.heardThrough.Sub(p.leasesEnd) > peerMemory {
			delete(r.peers, id)
		}
	}
}
