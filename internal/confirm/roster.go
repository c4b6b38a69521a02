package confirm

import (
	"cmp"
	"time"
)

// rosterWindow is how long after its hello a node takes others' rosters. A
// sidecar that is slower than that has given up its connection: see maxDeafness.
const rosterWindow = 2 * maxDeafness

// peerMemory is how long a silent sidecar is remembered, so that a message that
// the network held back does not look like a stranger's.
const peerMemory = 15 * time.Minute

// claim says that a seat may hold a lease.
type claim struct {
	// owner alone may extend the lease, up to its horizon, and answers for the
	// seat's acknowledgements. It is "" once the owner has dropped the seat.
	owner sidecarID
	// since is the place in the log at which owner took the seat.
	since uint64
	// carried is when the leases from earlier owners end.
	carried   time.Time
	reloading bool
	// oid is the table that the latest join was for; 0 if a released sidecar made it.
	oid uint32
}

type peer struct {
	// horizon is when all leases that the sidecar has granted end.
	horizon time.Time
	// introduced says that all its claims are in the roster.
	introduced bool
}

// change is a seat that the log has given to anyone (owner is "") or taken from
// owner. Another sidecar's roster may be older than that.
type change struct {
	seat
	owner sidecarID
}

// roster is who may hold a lease, as read from the log on one connection.
type roster struct {
	claims map[seat]*claim
	peers  map[sidecarID]*peer
	// place counts the records heard.
	place uint64
	// asOf is a time before which everything committed to the log has been heard.
	// Others' leases end by this clock: by the wall's, an extension may be on its way.
	asOf time.Time
	// blindUntil is when the leases end that were granted before this connection
	// listened, by sidecars that have been silent since.
	blindUntil time.Time
	// changes is nil after the rosterWindow.
	changes map[change]bool
}

// extend notes that a sidecar's leases may run until the given time.
func (r *roster) extend(id sidecarID, until time.Time) *peer {
	p := r.peers[id]
	if p == nil {
		p = &peer{}
		r.peers[id] = p
	}
	p.horizon = later(p.horizon, until)
	return p
}

func (r *roster) horizon(id sidecarID) time.Time {
	if p := r.peers[id]; p != nil {
		return p.horizon
	}
	return time.Time{}
}

// running returns the seat's claim, or nil if it holds no lease.
func (r *roster) running(s seat) *claim {
	if c := r.claims[s]; c != nil && later(c.carried, r.horizon(c.owner)).After(r.asOf) {
		return c
	}
	return nil
}

// completeAt returns when the leases end that may be missing from the roster.
func (r *roster) completeAt() time.Time {
	at := r.blindUntil
	for _, p := range r.peers {
		if !p.introduced {
			at = later(at, p.horizon)
		}
	}
	return at
}

func (r *roster) complete() bool { return !r.completeAt().After(r.asOf) }

func (r *roster) claim(s seat) *claim {
	c := r.claims[s]
	if c == nil {
		c = &claim{}
		r.claims[s] = c
	}
	return c
}

func (r *roster) note(c change) {
	if r.changes != nil {
		r.changes[c] = true
	}
}

func (r *roster) join(s seat, owner sidecarID, oid uint32) {
	c := r.claim(s)
	if c.owner != owner {
		c.carried = later(c.carried, r.horizon(c.owner))
	}
	c.owner, c.since, c.reloading, c.oid = owner, r.place, false, oid
	r.note(change{seat: s})
}

// release takes the seat from owner, and reports whether it was owner's. A seat
// that has left has given up its earlier leases too.
func (r *roster) release(s seat, owner sidecarID, left bool) bool {
	if owner != "" {
		r.note(change{s, owner})
	}
	c := r.claims[s]
	if c == nil || c.owner != owner {
		return false
	}
	if c.owner = ""; left {
		delete(r.claims, s)
	}
	return true
}

// describe returns the roster as the answer to a hello.
func (r *roster) describe(now time.Time, to sidecarID) []record {
	var records []record
	for id, p := range r.peers {
		if p.horizon.After(r.asOf) {
			records = append(records, record{kind: kindPeer, to: to, owner: id, span: p.horizon.Sub(now)})
		}
	}
	peers := records
	for s := range r.claims {
		if c := r.running(s); c != nil {
			records = append(records, record{kind: kindClaim, to: to, owner: c.owner, span: c.carried.Sub(now), flag: c.reloading, oid: c.oid, seats: []seat{s}})
		}
	}
	// A sidecar counts as introduced only after its claims have been heard.
	for _, p := range peers {
		if r.peers[p.owner].introduced {
			records = append(records, record{kind: kindPeer, to: to, owner: p.owner, flag: true})
		}
	}
	return append(records, record{kind: kindBlind, to: to, span: r.blindUntil.Sub(now)})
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
			p.introduced = true
		}
	case kindBlind:
		r.blindUntil = earlier(r.blindUntil, until)
	default:
		for _, s := range rec.seats {
			r.learnClaim(s, rec, until)
		}
	}
}

func (r *roster) learnClaim(s seat, rec record, carried time.Time) {
	c := r.claim(s)
	c.carried, c.oid = later(c.carried, carried), cmp.Or(c.oid, rec.oid)
	switch {
	case rec.owner == "" || rec.owner == c.owner:
	case r.changes[change{seat: s}]:
		c.carried = later(c.carried, r.horizon(rec.owner))
	case !r.changes[change{s, rec.owner}]:
		c.owner, c.reloading = rec.owner, rec.flag
	}
}

// forget frees what has ended.
func (r *roster) forget() {
	for s := range r.claims {
		if r.running(s) == nil {
			delete(r.claims, s)
		}
	}
	for id, p := range r.peers {
		if r.asOf.Sub(p.horizon) > peerMemory {
			delete(r.peers, id)
		}
	}
}
