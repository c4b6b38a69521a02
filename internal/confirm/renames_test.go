package confirm

import (
	"fmt"
	"testing"
	"time"
)

// follows points the sidecar's feed at a table.
func (s *sidecar) follows(key string, oid uint32) {
	s.key, s.oid = key, oid
	s.keyOf(s.world.now, s)
	s.world.settle()
}

// writeToFeed commits an event and begins a wait on the sidecar's own feed.
func (s *sidecar) writeToFeed() *wait {
	s.world.commits++
	w := s.begin(s.world.now, scope{table: s.Key(), oid: s.OID()})
	s.world.pass(tickEvery)
	return w
}

func TestWaitCoversItsTableUnderAnotherKeyAndNoOtherTable(t *testing.T) {
	w, stale, unrelated := pair(t)
	stale.follows("public.old", 1)
	unrelated.follows("public.other", 2)
	stale.request(alice, 0)
	unrelated.request(bob, 0)
	newcomer := w.start(lease)
	newcomer.follows("public.new", 1)
	waiting := newcomer.writeToFeed()
	waitsFor(t, waiting, "alice")
	stale.request(alice, 1)
	passed(t, waiting, "alice")
}

func TestAnAnswerAboutOneKeyDoesNotConfirmAnother(t *testing.T) {
	_, a, b := pair(t)
	b.follows("public.old", 1)
	b.request(alice, 0)
	b.follows("public.new", 1)
	b.request(bob, 0)
	a.follows("public.new", 1)
	waiting := a.writeToFeed()
	b.request(bob, 1)
	a.world.pass(tickEvery)
	waitsFor(t, waiting, "alice")
}

func TestFormerKeysAreRelayedAndLastAsLongAsTheirLeases(t *testing.T) {
	w, a, _ := pair(t)
	a.follows("public.first", 1)
	a.request(alice, 0)
	a.follows("public.second", 2)
	a.follows("public.third", 3)
	a.frozen = true
	newcomer := w.start(time.Second)
	newcomer.follows("public.third", 3)
	tookAbout(t, w.delay(newcomer.writeToFeed(), nil), lease)

	w.pass(2 * lease)
	successor := w.start(lease)
	successor.follows("public.first", 4)
	successor.request(bob, w.commits)
	passed(t, newcomer.writeToFeed())
}

func TestRenamesFromTheLogAreBounded(t *testing.T) {
	w, a, _ := pair(t)
	for i := range 2 * maxRenames {
		w.log = append(w.log, fmt.Sprintf("gapless 1 x 1 0\nrename ms=99999 was=%d now=t", i))
	}
	w.settle()
	if len(a.renames.until) > maxRenames {
		t.Fatalf("%d renames are remembered", len(a.renames.until))
	}
}
