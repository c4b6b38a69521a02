package confirm

import (
	"slices"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
)

const (
	// askAgain is how often a wait repeats its question; askLife is how long the
	// other sidecars work on one.
	askAgain = 5 * time.Second
	askLife  = 2 * askAgain
	// rosterPatience is how long a new connection waits for others' rosters before it
	// calls a name unknown.
	rosterPatience = 250 * time.Millisecond
)

// scope is the subscribers and the commits that a wait is for.
type scope struct {
	table string   // "" for every table
	names []string // sorted; nil for every name
	// oid is the table's, if known. A question to other sidecars does not carry it.
	oid uint32
	// after, unless zero, is known to be after the commits. A read that sees as much need not be made again.
	after cursor.Instant
}

// covers goes by the key alone, as a sidecar does that answers a question.
func (sc scope) covers(who subscriberID) bool {
	return (sc.table == "" || sc.table == who.table) && sc.hasName(who.Name)
}

func (sc scope) hasName(name string) bool {
	_, named := slices.BinarySearch(sc.names, name)
	return named || sc.names == nil
}

// wait is a caller's wait, or this node's share of another sidecar's.
type wait struct {
	scope
	// began is after the commits that the wait is for.
	began time.Time
	// changed is signalled when the wait is done or wants a tail read.
	changed chan struct{}

	// listed says that every subscriber that could lack the commits has been put in
	// pending. The wait cannot pass before that.
	listed bool
	// pending have yet to show that they hold the commits, and confirmed have shown it.
	// One whose lease ends leaves pending without being confirmed.
	pending, confirmed map[subscriberID]struct{}
	// targets has a key for each feed that the wait needs. The value is the
	// position after a tail read begun after the wait, or nil until then.
	targets map[Feed]*cursor.Position
	// toRead has those of the feeds whose read the driver has yet to start.
	toRead []Feed
	// readErr is why the latest read that failed did, and failedFeed is its feed.
	readErr    error
	failedFeed Feed

	// question is what the other sidecars are asked. It starts as the scope, and
	// widens to every table if the wait covers a subscriber under another key.
	question scope
	// round numbers the latest question, which was put at askedAt; 0 if none is out.
	round   uint64
	askedAt time.Time
	// logIndex is where that question stands in the log; 0 until it has come back.
	// An answer speaks only for subscribers that joined before it.
	logIndex uint64
	// asker is the sidecar that put the question; "" for a caller's wait.
	asker sidecarID
	// reported is how many were pending when the asker was last told.
	reported int

	done bool
	// failedNames are the names that made the wait fail; nil unless it is done.
	failedNames []string
}

func newWait(now time.Time, about scope) *wait {
	return &wait{
		scope: about, question: about, began: now, changed: make(chan struct{}, 1),
		pending: map[subscriberID]struct{}{}, confirmed: map[subscriberID]struct{}{}, targets: map[Feed]*cursor.Position{},
	}
}

func (w *wait) signal() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *wait) restart() {
	w.listed, w.round, w.logIndex = false, 0, 0
	clear(w.targets)
	w.toRead = nil
}

func (w *wait) confirm(who subscriberID) {
	delete(w.pending, who)
	w.confirmed[who] = struct{}{}
}

// begin starts a wait for what has committed by now.
func (n *node) begin(now time.Time, about scope) *wait {
	w := newWait(now, about)
	n.waits[w] = struct{}{}
	n.refreshRoster(now)
	n.review(now, w)
	return w
}

func (n *node) refreshRoster(now time.Time) {
	if conn := n.conn; conn != nil {
		conn.refresh(now, maxRosterAge/2)
	}
}

// tailWasRead takes the result of a tail read begun after the wait.
func (n *node) tailWasRead(now time.Time, w *wait, feed Feed, target cursor.Position) {
	w.targets[feed] = &target
	w.toRead = slices.DeleteFunc(w.toRead, func(other Feed) bool { return other == feed })
	n.review(now, w)
}

func (n *node) finish(w *wait, failedNames []string) {
	delete(n.waits, w)
	w.done, w.failedNames = true, failedNames
	w.signal()
}

// review brings a wait up to date.
func (n *node) review(now time.Time, w *wait) {
	if w.done || n.conn == nil {
		return
	}
	if !w.listed {
		n.listPending(now, w)
	}
	for who := range w.pending {
		n.examine(now, w, who)
	}
	n.conclude(now, w)
}

func (n *node) reviewUnlisted(now time.Time) {
	for w := range n.waits {
		if !w.listed {
			n.review(now, w)
		}
	}
}

// reviewSubscriber brings the waits for one subscriber up to date.
func (n *node) reviewSubscriber(now time.Time, who subscriberID) {
	if n.conn == nil {
		return
	}
	for w := range n.waits {
		if _, pending := w.pending[who]; !pending {
			continue
		}
		n.examine(now, w, who)
		// Concluding looks at every name, which is too much for each acknowledgement.
		if c := n.conn.leased(who); c == nil || c.reloading || len(w.pending) == 0 {
			n.conclude(now, w)
		}
	}
}

// rosterIsRecent reports whether the roster has every join that the wait must know of.
func (n *node) rosterIsRecent(w *wait) bool { return w.began.Sub(n.conn.heardThrough) <= maxRosterAge }

// listPending lists the subscribers to wait for. Those that join later get no lease until
// they hold the commit.
func (n *node) listPending(now time.Time, w *wait) {
	conn := n.conn
	for who := range conn.claims {
		if _, confirmed := w.confirmed[who]; !confirmed && n.covers(w.scope, who) && conn.leased(who) != nil {
			w.pending[who] = struct{}{}
		}
	}
	// A subscriber that is still catching up is waited for if it alone has the name.
	if unknown := (scope{table: w.table, names: w.unmatchedNames()}); unknown.names != nil {
		for who, sub := range n.subscribers {
			if unknown.covers(who) && sub.following(now, n.lease) {
				w.pending[who] = struct{}{}
			}
		}
	}
	w.listed = n.rosterIsRecent(w) && conn.complete()
}

// examine settles one pending subscriber if it can, and otherwise asks for what would.
func (n *node) examine(now time.Time, w *wait, who subscriberID) {
	conn, sub := n.conn, n.subscribers[who]
	c := conn.leased(who)
	switch {
	case w.asker != "" && (c == nil || c.owner != conn.id || c.joinIndex > w.logIndex):
		delete(w.pending, who) // the asker has heard the same, and asks again if it must
	case c == nil && (w.names == nil || sub == nil || !sub.following(now, n.lease)):
		delete(w.pending, who)
	case c != nil && c.owner != conn.id && c.owner != "":
		if !w.question.covers(who) {
			w.question.table, w.round = "", 0
		}
		if w.round == 0 || w.logIndex != 0 && c.joinIndex > w.logIndex {
			w.round, w.logIndex, w.askedAt = conn.ask(w.question), 0, now
		}
	case sub != nil:
		target, wanted := w.targets[sub.feed]
		if !wanted {
			w.targets[sub.feed], w.toRead = nil, append(w.toRead, sub.feed)
			w.signal()
		} else if target != nil && sub.holds(*target) {
			w.confirm(who)
		}
	}
}

func (n *node) conclude(now time.Time, w *wait) {
	if w.asker != "" {
		if len(w.pending) == 0 {
			n.report(w)
			n.finish(w, nil)
		}
		return
	}
	if failedNames := n.failedNames(now, w); failedNames != nil || w.listed && len(w.pending) == 0 {
		n.finish(w, failedNames)
	}
}

// failedNames returns the names of a wait that are unknown, have lost their lease
// or are reloading.
func (n *node) failedNames(now time.Time, w *wait) []string {
	conn := n.conn
	if w.names == nil || !w.listed && (!n.rosterIsRecent(w) || now.Sub(conn.began) < rosterPatience) {
		return nil
	}
	names := w.unmatchedNames()
	for who := range w.pending {
		// A join of ours that is on its way is about to clear the mark.
		sub := n.subscribers[who]
		if c := conn.leased(who); c != nil && c.reloading && (sub == nil || sub.stage != joinSent) {
			names = append(names, who.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// unmatchedNames returns the wait's names that no pending or confirmed subscriber has.
func (w *wait) unmatchedNames() []string {
	if w.names == nil {
		return nil
	}
	matched := make(map[string]bool, len(w.names))
	for who := range w.pending {
		matched[who.Name] = true
	}
	for who := range w.confirmed {
		matched[who.Name] = true
	}
	var names []string
	for _, name := range w.names {
		if !matched[name] {
			names = append(names, name)
		}
	}
	return names
}

// tickWait is a tick's work on a wait that is taking a while.
func (n *node) tickWait(now time.Time, w *wait) {
	conn := n.conn
	if conn == nil {
		return
	}
	if w.asker == "" {
		if n.needsLogClock(w) {
			conn.refresh(now, maxRosterAge)
		}
		if w.logIndex != 0 && now.Sub(w.askedAt) > askAgain {
			w.round, w.logIndex = 0, 0
		}
	}
	n.review(now, w)
	switch {
	case w.done || w.asker == "":
	case now.Sub(w.began) > askLife:
		n.finish(w, nil)
	case len(w.pending) != w.reported && now.Sub(w.began) >= maxRosterAge:
		n.report(w) // so that a timeout there names only those who are missing
	}
}

// needsLogClock reports whether a wait may be held by a lease of another sidecar's, which
// ends by the log's clock. Moving that costs a NOTIFY; our own leases end without one.
func (n *node) needsLogClock(w *wait) bool {
	for who := range w.pending {
		if c := n.conn.claims[who]; c != nil && c.owner != n.conn.id {
			return true
		}
	}
	return !w.listed
}
