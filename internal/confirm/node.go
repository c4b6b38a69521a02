package confirm

import "time"

// sweepEvery is how often a node with no waits looks for what has run out.
const sweepEvery = 250 * time.Millisecond

// driver does the work that a node hands out. Its methods must not call the node.
type driver interface {
	// wakeFeeds has every feed read its tail.
	wakeFeeds()
	// serve sees another sidecar's wait through, as if it were a caller's.
	serve(*wait)
}

// node is one sidecar's part in the protocol. It is not safe for concurrent use.
type node struct {
	driver      driver
	lease       time.Duration
	subscribers map[seat]*subscriber
	waits       map[*wait]struct{}
	epochs      *epochs
	renames     renames
	// session is nil while there is no connection.
	session *session
	// longestReach is the longest that any sidecar lets its leases run. It was last
	// heard at longestHeard.
	longestReach time.Duration
	longestHeard time.Time
	swept        time.Time
}

func newNode(d driver, lease time.Duration) *node {
	n := &node{driver: d, lease: lease, subscribers: map[seat]*subscriber{}, waits: map[*wait]struct{}{}}
	n.epochs = &epochs{known: map[uint64]*breach{}}
	n.renames = renames{keys: map[string]string{}, until: map[rename]time.Time{}}
	n.longestReach = n.reach()
	return n
}

// reach exceeds the lease by two beats, so that a whole lease can be granted at
// any time between them.
func (n *node) reach() time.Duration { return n.lease + 2*n.beat() }

func (n *node) beat() time.Duration { return max(n.lease/20, 125*time.Millisecond) }

// connect begins a session on a connection that is listening. If accounted, no
// sidecar but those present can have granted a lease that is still running.
func (n *node) connect(now time.Time, id sidecarID, accounted bool, present []sidecarID) {
	s := newSession(now, id, n.reach(), n.epochs)
	if accounted {
		for _, other := range present {
			s.extend(other, now.Add(n.longestReach))
		}
	} else {
		s.blindUntil = now.Add(n.longestReach)
	}
	// News was lost, both ways, while there was no connection.
	n.epochs.retell()
	s.say(n.renames.describe(now)...)
	s.say(record{kind: kindHello}, record{kind: kindWake})
	n.driver.wakeFeeds()
	n.session, n.longestHeard = s, now
	n.reviewUngathered(now)
}

// disconnect ends the session. Other sidecars hold its claims until its horizon.
func (n *node) disconnect() {
	n.session = nil
	for _, sub := range n.subscribers {
		sub.enter(outside)
	}
	for w := range n.waits {
		if w.asker != "" {
			n.finish(w, nil)
		} else {
			w.restart()
		}
	}
}

// farewell ends the session and returns its last payloads. It reports whether
// every lease that the session granted is known to have ended.
func (n *node) farewell(now time.Time) (payloads []string, settled bool) {
	s, end := n.session, now
	for _, sub := range n.subscribers {
		end = later(end, sub.until)
	}
	s.say(record{kind: kindBye, span: end.Sub(now)})
	payloads = s.drain(now)
	n.disconnect()
	return payloads, !end.After(now)
}

// hear takes the next message of the log. After an error the caller disconnects.
func (n *node) hear(now time.Time, m message) error {
	s := n.session
	if err := s.check(now); err != nil {
		return err
	}
	if sender := s.extend(m.from, now.Add(m.horizon)); m.version != protocolVersion {
		sender.introduced = false
	}
	if m.horizon >= n.longestReach || now.Sub(n.longestHeard) > n.longestReach+peerMemory {
		n.longestReach, n.longestHeard = max(m.horizon, s.reach), now
	}
	for _, r := range m.records {
		s.place++
		if r.to == "" || r.to == s.id {
			n.apply(now, m.from, r)
		}
	}
	if m.from == s.id && m.serial == s.sent {
		s.echoed, s.asOf = s.sent, s.sentAt
		n.reviewUngathered(now)
	}
	return nil
}

func (n *node) apply(now time.Time, from sidecarID, r record) {
	s := n.session
	switch r.kind {
	case kindHello:
		s.peers[from].introduced = true
		if from != s.id {
			n.epochs.retell()
			s.say(n.renames.describe(now)...)
			s.say(s.describe(now, from)...)
			s.say(record{kind: kindWake})
		}
	case kindBye:
		s.peers[from].horizon = now.Add(r.span)
	case kindWake:
		if from != s.id {
			n.driver.wakeFeeds()
		}
	case kindBreach:
		if n.epochs.raise(r.generation, r.epoch, false) {
			n.driver.wakeFeeds()
		}
	case kindRename:
		if from != s.id {
			n.renames.learn(now, r)
		}
	case kindClaim, kindPeer:
		s.learn(now, r)
	case kindBlind:
		s.learn(now, r)
		n.reviewUngathered(now)
	case kindAsk:
		n.hearAsk(now, from, r)
	case kindAnswer:
		n.hearAnswer(now, from, r)
	case kindJoin, kindDrop, kindLeave, kindReload:
		for _, st := range r.seats {
			n.hearOfSeat(now, from, r, st)
			n.reviewSeat(now, st)
		}
	}
}

// wrote has the other sidecars read the tail.
func (n *node) wrote() {
	s := n.session
	for _, r := range s.outbox {
		if r.kind == kindWake {
			return
		}
	}
	s.say(record{kind: kindWake})
}

// tick lets time pass. After an error the caller disconnects.
func (n *node) tick(now time.Time) error {
	s := n.session
	if s != nil {
		if err := s.check(now); err != nil {
			return err
		}
		s.refresh(now, n.beatEvery())
	}
	if len(n.waits) > 0 || now.Sub(n.swept) >= sweepEvery {
		n.swept = now
		n.sweep(now)
	}
	for w := range n.waits {
		n.prod(now, w)
	}
	return nil
}

func (n *node) beatEvery() time.Duration {
	if len(n.subscribers) > 0 {
		return min(n.beat(), idleBeat)
	}
	return min(n.reach()/4, idleBeat)
}

func (n *node) sweep(now time.Time) {
	n.renames.forget(now)
	for st, sub := range n.subscribers {
		if now.Sub(sub.seen) > n.lease+subscriberMemory {
			delete(n.subscribers, st)
		}
	}
	s := n.session
	if s == nil {
		return
	}
	for st, c := range s.claims {
		if c.owner == s.id {
			n.dropIfLapsed(now, st)
		}
	}
	s.forget()
	if now.Sub(s.began) > rosterWindow {
		s.changes = nil
	}
}
