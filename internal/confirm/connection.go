package confirm

import (
	"errors"
	"time"
)

const (
	// echoTimeout is how long a node waits to hear its own message.
	echoTimeout = 3 * time.Second
	// maxSilence is the longest that a connection lasts with nothing heard of its own.
	maxSilence = 30 * time.Second
	// idleHeartbeat is how often a node with no subscribers tests its connection.
	idleHeartbeat = 2 * time.Second
)

var errSilent = errors.New("this sidecar's own NOTIFY did not come back in time")

// connection is what a node knows from one LISTEN. None of it is kept for the next,
// since messages are missed in between.
type connection struct {
	roster
	// id is this connection's name in the log.
	id sidecarID
	// began is when it started to listen.
	began time.Time
	// horizon is how long after a message is sent the leases that rest on it may run.
	horizon time.Duration

	// epochs is the node's. Its untold breaches go ahead of the outbox.
	epochs *epochs
	// outbox has the records of the next message, in order.
	outbox []record
	// due says that a message is wanted even if it has no records.
	due bool
	// rounds numbers the questions in the outbox, by their text, so that waits share them.
	rounds map[string]uint64
	// lastRound is the highest round given out. The first is 1.
	lastRound uint64
	// inFlight counts the records about each subscriber that were queued here and have
	// not come back from the log. No count is 0.
	inFlight map[subscriberID]int

	// sent is the serial of the last message sent, and heardBack that of the last
	// batch that came back. Nothing is sent while they differ, so records pile up
	// into one batch.
	sent, heardBack uint64
	// sentAt is when the last batch was sent.
	sentAt time.Time
}

func newConnection(now time.Time, id sidecarID, horizon time.Duration, epochs *epochs) *connection {
	return &connection{
		roster: roster{
			claims:  map[subscriberID]*claim{},
			peers:   map[sidecarID]*peer{},
			changes: map[change]bool{},
		},
		id: id, began: now, horizon: horizon, epochs: epochs,
		rounds:   map[string]uint64{},
		inFlight: map[subscriberID]int{},
	}
}

// leaseLimit is when the leases granted now must end: no listener thinks it is sooner.
func (conn *connection) leaseLimit() time.Time { return conn.heardThrough.Add(conn.horizon) }

// check fails once the connection has been silent for so long that others may take
// its leases for ended. It is called before the node hears or grants anything.
func (conn *connection) check(now time.Time) error {
	silent := now.Sub(later(conn.heardThrough, conn.began)) >= min(conn.horizon, maxSilence)
	if silent || conn.sent != conn.heardBack && now.Sub(conn.sentAt) >= echoTimeout {
		return errSilent
	}
	return nil
}

func (conn *connection) say(records ...record) { conn.outbox = append(conn.outbox, records...) }

func (conn *connection) sayAbout(who subscriberID, r record) {
	conn.inFlight[who]++
	r.subscribers = []subscriberID{who}
	conn.say(r)
}

func (conn *connection) heardAbout(who subscriberID) {
	if conn.inFlight[who]--; conn.inFlight[who] <= 0 {
		delete(conn.inFlight, who)
	}
}

// ask queues a question to the other sidecars and returns its round.
func (conn *connection) ask(about scope) uint64 {
	r := record{kind: kindAsk, scope: about}
	if len(r.String()) > maxRecordBytes/2 {
		r.scope.names = nil
	}
	text := r.String()
	if conn.rounds[text] == 0 {
		conn.lastRound++
		conn.rounds[text], r.round = conn.lastRound, conn.lastRound
		conn.say(r)
	}
	return conn.rounds[text]
}

// refresh asks for a message unless one was sent within the given time.
func (conn *connection) refresh(now time.Time, within time.Duration) {
	if now.Sub(conn.sentAt) >= within {
		conn.due = true
	}
}

// ready reports whether there is something to send, and the last batch has come back.
func (conn *connection) ready() bool {
	return conn.sent == conn.heardBack && (conn.due || len(conn.outbox) > 0 || conn.epochs.hasUntold())
}

// flush returns the payloads to send now, in order.
func (conn *connection) flush(now time.Time) []string {
	if !conn.ready() {
		return nil
	}
	return conn.drain(now)
}

// drain is flush without waiting for the last batch.
func (conn *connection) drain(now time.Time) []string {
	payloads := message{protocolVersion, conn.id, conn.sent + 1, conn.horizon, append(conn.epochs.takeUntold(), conn.outbox...)}.encode()
	conn.outbox, conn.due = nil, false
	clear(conn.rounds)
	conn.sent, conn.sentAt = conn.sent+uint64(len(payloads)), now
	return payloads
}

// peerCount counts the other sidecars that are listening.
func (conn *connection) peerCount() int {
	count := 0
	for id, p := range conn.peers {
		if id != conn.id && p.leasesEnd.After(conn.heardThrough) {
			count++
		}
	}
	return count
}
