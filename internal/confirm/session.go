package confirm

import (
	"errors"
	"time"
)

const (
	// echoTimeout is how long a node waits to hear its own message.
	echoTimeout = 3 * time.Second
	// maxDeafness is the longest that a session lasts with nothing heard of its own.
	maxDeafness = 30 * time.Second
	// idleBeat is how often a node with no subscribers tests its connection.
	idleBeat = 2 * time.Second
)

var errSilent = errors.New("this sidecar's own NOTIFY did not come back in time")

// session is a node's life on one connection. Nothing of it outlasts the
// connection, since the log has a hole after that.
type session struct {
	roster
	id    sidecarID
	began time.Time
	// reach is how long after a message is sent the leases that rest on it may run.
	reach time.Duration

	// epochs is the node's. Its untold breaches go ahead of the outbox.
	epochs *epochs
	outbox []record
	// due says that a message is wanted even if it has no records.
	due bool
	// rounds are the asks in the outbox, by their text, for waits to share.
	rounds    map[string]uint64
	lastRound uint64
	// unheard counts the records about each seat that are on their way.
	unheard map[seat]int

	// One batch of messages is on its way at a time, which coalesces the rest.
	sent, echoed uint64
	sentAt       time.Time
}

func newSession(now time.Time, id sidecarID, reach time.Duration, epochs *epochs) *session {
	return &session{
		roster: roster{
			claims:  map[seat]*claim{},
			peers:   map[sidecarID]*peer{},
			changes: map[change]bool{},
		},
		id: id, began: now, reach: reach, epochs: epochs,
		rounds:  map[string]uint64{},
		unheard: map[seat]int{},
	}
}

// limit is when the leases granted now must end: no listener thinks it is sooner.
func (s *session) limit() time.Time { return s.asOf.Add(s.reach) }

// check fails once the connection is silent, or others may have written this
// session off. It is called before the session hears or grants anything.
func (s *session) check(now time.Time) error {
	deaf := now.Sub(later(s.asOf, s.began)) >= min(s.reach, maxDeafness)
	if deaf || s.sent != s.echoed && now.Sub(s.sentAt) >= echoTimeout {
		return errSilent
	}
	return nil
}

func (s *session) say(records ...record) { s.outbox = append(s.outbox, records...) }

func (s *session) sayOf(st seat, r record) {
	s.unheard[st]++
	r.seats = []seat{st}
	s.say(r)
}

func (s *session) heardOf(st seat) {
	if s.unheard[st]--; s.unheard[st] <= 0 {
		delete(s.unheard, st)
	}
}

// ask queues a question to the other sidecars and returns its round.
func (s *session) ask(about scope) uint64 {
	r := record{kind: kindAsk, scope: about}
	if len(r.String()) > maxRecordBytes/2 {
		r.scope.names = nil
	}
	text := r.String()
	if s.rounds[text] == 0 {
		s.lastRound++
		s.rounds[text], r.round = s.lastRound, s.lastRound
		s.say(r)
	}
	return s.rounds[text]
}

// refresh asks for a message unless one was sent within the given time.
func (s *session) refresh(now time.Time, within time.Duration) {
	if now.Sub(s.sentAt) >= within {
		s.due = true
	}
}

func (s *session) ready() bool {
	return s.sent == s.echoed && (s.due || len(s.outbox) > 0 || s.epochs.hasUntold())
}

// flush returns the payloads to send now, in order.
func (s *session) flush(now time.Time) []string {
	if !s.ready() {
		return nil
	}
	return s.drain(now)
}

func (s *session) drain(now time.Time) []string {
	payloads := message{protocolVersion, s.id, s.sent + 1, s.reach, append(s.epochs.takeUntold(), s.outbox...)}.encode()
	s.outbox, s.due = nil, false
	clear(s.rounds)
	s.sent, s.sentAt = s.sent+uint64(len(payloads)), now
	return payloads
}

// company counts the other sidecars that are listening.
func (s *session) company() int {
	count := 0
	for id, p := range s.peers {
		if id != s.id && p.horizon.After(s.asOf) {
			count++
		}
	}
	return count
}
