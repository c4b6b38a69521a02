package confirm

import (
	"slices"
	"time"
)

// A lease is listed under its table's key, which is the qualified name. That key
// can change while the lease runs, so a wait on a feed covers a lease if
//   - it is under the feed's key,
//   - it was granted for the feed's OID: the table was renamed or moved, or
//   - it is under a former key: on some sidecar, a feed lately went from that key
//     to this one. Released sidecars send no OID, and a replaced table has another.
//
// If two tables swap names, a wait on either covers the caches of both until they reload.

// maxRenames bounds the renames taken from the log, since any role can NOTIFY.
const maxRenames = 4_096

// rename says that a feed's key changed.
type rename struct{ from, to string }

// renames remembers the former keys of feeds. It outlasts connections.
type renames struct {
	// keys has the latest key of each feed of this sidecar, by the feed's name.
	keys map[string]string
	// until says when the last lease from before each rename has surely ended.
	until map[rename]time.Time
	// formerKeys has the same renames: for each key, those that have lately become it.
	formerKeys map[string][]string
}

func (r *renames) has(from, to string) bool {
	_, found := r.until[rename{from, to}]
	return found
}

func (r *renames) add(change rename, until time.Time) {
	if !r.has(change.from, change.to) {
		r.formerKeys[change.to] = append(r.formerKeys[change.to], change.from)
	}
	r.until[change] = later(r.until[change], until)
}

func (r *renames) learn(now time.Time, rec record) {
	if _, known := r.until[rec.rename]; known || len(r.until) < maxRenames && rec.fits() {
		r.add(rec.rename, now.Add(rec.span))
	}
}

func (r *renames) record(now time.Time, change rename) record {
	return record{kind: kindRename, rename: change, span: r.until[change].Sub(now)}
}

// describe returns every rename, for sidecars that may have missed some.
func (r *renames) describe(now time.Time) (records []record) {
	for change := range r.until {
		records = append(records, r.record(now, change))
	}
	return records
}

func (r *renames) forget(now time.Time) {
	for change, until := range r.until {
		if !now.After(until) {
			continue
		}
		delete(r.until, change)
		r.formerKeys[change.to] = slices.DeleteFunc(r.formerKeys[change.to], func(key string) bool { return key == change.from })
		if len(r.formerKeys[change.to]) == 0 {
			delete(r.formerKeys, change.to)
		}
	}
}

// keyOf returns the feed's key. If that has changed, it tells the other sidecars.
func (n *node) keyOf(now time.Time, feed Feed) string {
	key, previous := feed.Key(), n.renames.keys[feed.Name()]
	if key == "" || key == previous {
		return key
	}
	if n.renames.keys[feed.Name()] = key; previous == "" {
		return key
	}
	changes := []rename{{previous, key}}
	for _, older := range n.renames.formerKeys[previous] {
		if older != key {
			changes = append(changes, rename{older, key})
		}
	}
	// Another sidecar may go on granting leases under the old key until it notices too.
	until := n.lastLeaseEnd(now).Add(n.longestHorizon)
	for _, change := range changes {
		if n.renames.add(change, until); n.conn != nil {
			n.conn.say(n.renames.record(now, change))
		}
	}
	return key
}

// lastLeaseEnd returns when every lease granted so far, by any sidecar, has ended.
func (n *node) lastLeaseEnd(now time.Time) time.Time {
	end := now.Add(n.longestHorizon)
	if n.conn != nil {
		for _, p := range n.conn.peers {
			end = later(end, p.leasesEnd)
		}
	}
	return end
}

// covers reports whether a subscriber is in the scope, under any key that its table has had.
func (n *node) covers(about scope, who subscriberID) bool {
	if about.covers(who) {
		return true
	}
	if !about.hasName(who.Name) {
		return false
	}
	if conn := n.conn; conn != nil && about.oid != 0 && conn.claims[who] != nil && conn.claims[who].oid == about.oid {
		return true
	}
	return n.renames.has(who.table, about.table)
}

// acknowledgeFormer passes an acknowledgement on to the member's leases under the
// feed's former keys, so that they delay no wait while they run out.
func (n *node) acknowledgeFormer(now time.Time, who subscriberID, current *subscriber) {
	for _, key := range n.renames.formerKeys[who.table] {
		former := subscriberID{key, who.Member}
		if sub := n.subscribers[former]; sub != nil && sub.feed.Name() == current.feed.Name() {
			sub.enter(notJoined)
			sub.feed = current.feed
			sub.acknowledge(now, current.ack, n.lease)
			n.reviewSubscriber(now, former)
		}
	}
}

// leaveFormer ends the leases that this sidecar gave the member under the feed's former keys.
func (n *node) leaveFormer(now time.Time, feed Feed, leaver subscriberID) {
	for _, key := range n.renames.formerKeys[leaver.table] {
		for who, sub := range n.subscribers {
			if who.table == key && sub.feed.Name() == feed.Name() && leaver.includes(who.Member) {
				n.sayLeave(who)
				n.reviewSubscriber(now, who)
			}
		}
	}
}
