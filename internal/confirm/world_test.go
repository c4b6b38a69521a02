package confirm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/cursor"
)

const table = "public.events"

func at(high int64) cursor.Cursor { return cursor.Cursor{Position: cursor.Position{High: high}} }

// world is a database and its sidecars, with a clock that the test moves. Events
// are 1, 2, 3…, so a position is one number.
type world struct {
	tb          testing.TB
	now         time.Time
	commits     int64
	log         []string
	sidecars    []*sidecar
	connections int
}

func newWorld(tb testing.TB) *world { return &world{tb: tb, now: time.Unix(1e9, 0)} }

// sidecar is a node with its feed and both directions of its connection.
type sidecar struct {
	*node
	world *world
	// read is how far its feed has read; wakes counts the wake-ups.
	read  int64
	wakes int
	// sending is on its way to the log; heard is how much of the log has come.
	sending []string
	heard   int
	// key and oid are its feed's table, as it knows it.
	key string
	oid uint32
	// frozen stops it in settle and pass, as a kill or a dead link does.
	frozen bool
}

func (s *sidecar) wakeFeeds()                { s.wakes++ }
func (s *sidecar) serve(*wait)               {}
func (s *sidecar) Name() string              { return "events" }
func (s *sidecar) Key() string               { return cmp.Or(s.key, table) }
func (s *sidecar) OID() uint32               { return cmp.Or(s.oid, 1) }
func (s *sidecar) Wake()                     {}
func (s *sidecar) Position() cursor.Position { return at(s.read).Position }

func (s *sidecar) Barrier(context.Context, cursor.Instant) (cursor.Position, error) {
	s.read = s.world.commits
	return s.Position(), nil
}

func (s *sidecar) Lacks(ack cursor.Cursor, target cursor.Position) int64 {
	return max(target.High-ack.High, 0)
}

func (s *sidecar) tail() cursor.Position {
	position, _ := s.Barrier(context.Background(), cursor.Instant{})
	return position
}

// start adds a sidecar. The database can account for every lease only for the first.
func (w *world) start(lease time.Duration) *sidecar {
	s := &sidecar{world: w}
	s.node = newNode(s, lease)
	w.sidecars = append(w.sidecars, s)
	s.reconnect()
	return s
}

func (s *sidecar) reconnect() {
	w := s.world
	s.disconnect()
	w.connections++
	s.sending, s.heard = nil, len(w.log)
	s.connect(w.now, sidecarID(fmt.Sprint("s", w.connections)), w.connections == 1, nil)
}

func (s *sidecar) send() {
	if s.conn != nil {
		s.sending = append(s.sending, s.conn.flush(s.world.now)...)
	}
}

func (s *sidecar) commit() {
	for _, payload := range s.sending {
		if len(payload) > maxPayloadBytes {
			s.world.tb.Fatalf("a payload of %d bytes", len(payload))
		}
	}
	s.world.log, s.sending = append(s.world.log, s.sending...), nil
}

func (s *sidecar) hearNext() bool {
	if s.conn == nil || s.heard == len(s.world.log) {
		return false
	}
	m, err := decode(s.world.log[s.heard])
	if s.heard++; err == nil && s.hear(s.world.now, m) != nil {
		s.disconnect()
	}
	return true
}

func (s *sidecar) step() {
	if s.tick(s.world.now) != nil {
		s.disconnect()
	}
}

func (s *sidecar) readForWaits() {
	for _, w := range slices.Collect(maps.Keys(s.waits)) {
		feeds := w.toRead
		w.toRead = nil
		for _, feed := range feeds {
			s.tailWasRead(s.world.now, w, feed, s.tail())
		}
	}
}

// settle runs the sidecars until they have nothing more to say. No time passes.
func (w *world) settle() {
	for busy := true; busy; {
		busy = false
		for _, s := range w.sidecars {
			if s.frozen {
				continue
			}
			s.readForWaits()
			s.send()
			s.commit()
			for s.hearNext() {
				busy = true
			}
		}
	}
}

func (w *world) pass(d time.Duration) {
	w.settle()
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = earlier(w.now.Add(tickEvery), end)
		for _, s := range w.sidecars {
			if !s.frozen {
				s.step()
			}
		}
		w.settle()
	}
}

// request does what Hub.Renew does, for a member that holds the events through high.
func (s *sidecar) request(m Member, high int64) time.Duration {
	w := s.world
	s.tail()
	sub, err := s.renew(w.now, s, subscriberID{s.keyOf(w.now, s), m}, at(high))
	if err != nil {
		w.tb.Fatal(err)
	}
	if sub.stage == joinSent {
		w.pass(joinDelay)
		sub.finishJoin(sub.stageChanges, s.tail())
	}
	grant := s.grant(w.now, sub)
	w.settle()
	return grant.Lease
}

// write commits an event and begins a wait for it.
func (s *sidecar) write(names ...string) *wait {
	s.world.commits++
	w := s.begin(s.world.now, scope{names: names})
	s.world.settle()
	return w
}

// delay lets time pass, calling meanwhile now and then, and returns how long
// the wait took.
func (w *world) delay(waiting *wait, meanwhile func()) time.Duration {
	w.tb.Helper()
	for !waiting.done {
		if w.now.Sub(waiting.began) > time.Hour {
			w.tb.Fatalf("the wait never ends; pending: %v", waiting.pending)
		}
		if meanwhile != nil {
			meanwhile()
		}
		w.pass(100 * time.Millisecond)
	}
	return w.now.Sub(waiting.began)
}
