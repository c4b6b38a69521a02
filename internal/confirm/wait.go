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
	// introductions is how long a new session waits for others' rosters before it
	// calls a name unknown.
	introductions = 250 * time.Millisecond
)

// scope is the seats that a wait is for.
type scope struct {
	table string   // "" for every table
	names []string // sorted; nil for every name
	// oid is the table's, if known. A question to other sidecars does not carry it.
	oid uint32
}

// covers goes by the key alone, as a sidecar does that answers a question.
func (sc scope) covers(st seat) bool {
	return (sc.table == "" || sc.table == st.table) && sc.hasName(st.Name)
}

func (sc scope) hasName(name string) bool {
	_, named := slices.BinarySearch(sc.names, name)
	return named || sc.names == nil
}

// wait is a caller's wait, or this node's share of another sidecar's.
type wait struct {
	scope
	began time.Time
	// changed is signalled when the wait is done or wants a tail read.
	changed chan struct{}

	// gathered says that every seat that could lack the commit has been listed.
	gathered  bool
	pending   map[seat]struct{}
	confirmed map[seat]struct{}
	// targets has a key for each feed that the wait needs. The value is the
	// position after a tail read begun after the wait, or nil until then.
	targets map[Feed]*cursor.Position

	// question is what the other sidecars are asked. It starts as the scope, and
	// widens to every table if the wait covers a seat under another key.
	question scope
	// round is the wait's latest question, put at askedAt and heard at place.
	round   uint64
	askedAt time.Time
	place   uint64
	// asker put that question, if another sidecar did. It has been told that
	// reported seats are pending.
	asker    sidecarID
	reported int

	done bool
	// hopeless is the names that made the wait fail.
	hopeless []string
}

func newWait(now time.Time, about scope) *wait {
	return &wait{
		scope: about, question: about, began: now, changed: make(chan struct{}, 1),
		pending: map[seat]struct{}{}, confirmed: map[seat]struct{}{}, targets: map[Feed]*cursor.Position{},
	}
}

func (w *wait) signal() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *wait) restart() {
	w.gathered, w.round, w.place = false, 0, 0
	clear(w.targets)
}

func (w *wait) confirm(st seat) {
	delete(w.pending, st)
	w.confirmed[st] = struct{}{}
}

// unread returns the feeds whose tail the wait needs read.
func (w *wait) unread() []Feed {
	var feeds []Feed
	for feed, target := range w.targets {
		if target == nil {
			feeds = append(feeds, feed)
		}
	}
	return feeds
}

// begin starts a wait for what has committed by now.
func (n *node) begin(now time.Time, about scope) *wait {
	w := newWait(now, about)
	n.waits[w] = struct{}{}
	if s := n.session; s != nil {
		s.refresh(now, lookback/2)
		n.review(now, w)
	}
	return w
}

// reached takes the result of a tail read begun after the wait.
func (n *node) reached(now time.Time, w *wait, feed Feed, target cursor.Position) {
	w.targets[feed] = &target
	n.review(now, w)
}

func (n *node) finish(w *wait, hopeless []string) {
	delete(n.waits, w)
	w.done, w.hopeless = true, hopeless
	w.signal()
}

// review brings a wait up to date.
func (n *node) review(now time.Time, w *wait) {
	if w.done || n.session == nil {
		return
	}
	if !w.gathered {
		n.gather(now, w)
	}
	for st := range w.pending {
		n.examine(now, w, st)
	}
	n.conclude(now, w)
}

func (n *node) reviewUngathered(now time.Time) {
	for w := range n.waits {
		if !w.gathered {
			n.review(now, w)
		}
	}
}

// reviewSeat brings the waits for one seat up to date.
func (n *node) reviewSeat(now time.Time, st seat) {
	if n.session == nil {
		return
	}
	for w := range n.waits {
		if _, pending := w.pending[st]; !pending {
			continue
		}
		n.examine(now, w, st)
		// Concluding looks at every name, which is too much for each acknowledgement.
		if c := n.session.running(st); c == nil || c.reloading || len(w.pending) == 0 {
			n.conclude(now, w)
		}
	}
}

// current reports whether the roster has every join that the wait must know of.
func (n *node) current(w *wait) bool { return w.began.Sub(n.session.asOf) <= lookback }

// gather lists the seats to wait for. Those that join later get no lease until
// they hold the commit.
func (n *node) gather(now time.Time, w *wait) {
	s := n.session
	for st := range s.claims {
		if _, confirmed := w.confirmed[st]; !confirmed && n.covers(w.scope, st) && s.running(st) != nil {
			w.pending[st] = struct{}{}
		}
	}
	// A subscriber that is still catching up is waited for if it alone has the name.
	if unknown := (scope{table: w.table, names: w.unmatched()}); unknown.names != nil {
		for st, sub := range n.subscribers {
			if unknown.covers(st) && sub.following(now, n.lease) {
				w.pending[st] = struct{}{}
			}
		}
	}
	w.gathered = n.current(w) && s.complete()
}

// examine settles one pending seat if it can, and otherwise asks for what would.
func (n *node) examine(now time.Time, w *wait, st seat) {
	s, sub := n.session, n.subscribers[st]
	c := s.running(st)
	switch {
	case w.asker != "" && (c == nil || c.owner != s.id || c.since > w.place):
		delete(w.pending, st) // the asker has heard the same, and asks again if it must
	case c == nil && (w.names == nil || sub == nil || !sub.following(now, n.lease)):
		delete(w.pending, st)
	case c != nil && c.owner != s.id && c.owner != "":
		if !w.question.covers(st) {
			w.question.table, w.round = "", 0
		}
		if w.round == 0 || w.place != 0 && c.since > w.place {
			w.round, w.place, w.askedAt = s.ask(w.question), 0, now
		}
	case sub != nil:
		target, wanted := w.targets[sub.feed]
		if !wanted {
			w.targets[sub.feed] = nil
			w.signal()
		} else if target != nil && sub.holds(*target) {
			w.confirm(st)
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
	if hopeless := n.hopeless(now, w); hopeless != nil || w.gathered && len(w.pending) == 0 {
		n.finish(w, hopeless)
	}
}

// hopeless returns the names of a wait that are unknown, have lost their lease
// or are reloading.
func (n *node) hopeless(now time.Time, w *wait) []string {
	s := n.session
	if w.names == nil || !w.gathered && (!n.current(w) || now.Sub(s.began) < introductions) {
		return nil
	}
	names := w.unmatched()
	for st := range w.pending {
		// A join of ours that is on its way is about to clear the mark.
		sub := n.subscribers[st]
		if c := s.running(st); c != nil && c.reloading && (sub == nil || sub.stage != announced) {
			names = append(names, st.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// unmatched returns the wait's names that no pending or confirmed seat has.
func (w *wait) unmatched() []string {
	if w.names == nil {
		return nil
	}
	matched := make(map[string]bool, len(w.names))
	for st := range w.pending {
		matched[st.Name] = true
	}
	for st := range w.confirmed {
		matched[st.Name] = true
	}
	var names []string
	for _, name := range w.names {
		if !matched[name] {
			names = append(names, name)
		}
	}
	return names
}

// prod is a tick's work on a wait that is taking a while.
func (n *node) prod(now time.Time, w *wait) {
	s := n.session
	if s == nil {
		return
	}
	if w.asker == "" {
		s.refresh(now, lookback) // others' leases end by the log's clock
		if w.place != 0 && now.Sub(w.askedAt) > askAgain {
			w.round, w.place = 0, 0
		}
	}
	n.review(now, w)
	switch {
	case w.done || w.asker == "":
	case now.Sub(w.began) > askLife:
		n.finish(w, nil)
	case len(w.pending) != w.reported && now.Sub(w.began) >= lookback:
		n.report(w) // so that a timeout there names only those who are missing
	}
}

func (n *node) hearAsk(now time.Time, from sidecarID, r record) {
	s := n.session
	if from == s.id {
		for w := range n.waits {
			if w.asker == "" && w.round == r.round {
				w.place = s.place
			}
		}
		return
	}
	slices.Sort(r.scope.names)
	w := newWait(now, r.scope)
	w.asker, w.round, w.place, w.gathered = from, r.round, s.place, true
	for st, c := range s.claims {
		if c.owner == s.id && w.covers(st) {
			w.pending[st] = struct{}{}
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
	for st := range w.pending {
		r.seats = append(r.seats, st)
	}
	if r.fits() {
		n.session.say(r)
	}
}

// hearAnswer confirms the seats that the sender has owned since before the
// question, but for those that it lists.
func (n *node) hearAnswer(now time.Time, from sidecarID, r record) {
	for w := range n.waits {
		if w.asker != "" || w.round != r.round {
			continue
		}
		for st := range w.pending {
			if c := n.session.claims[st]; c != nil && c.owner == from && c.since < w.place && !slices.Contains(r.seats, st) {
				w.confirm(st)
			}
		}
		n.conclude(now, w)
	}
}
