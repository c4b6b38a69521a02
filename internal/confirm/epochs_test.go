package confirm

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
)

const generation = 0xfeed

func (s *sidecar) isInEpoch(want uint32) {
	s.world.tb.Helper()
	if got := s.epochs.highest(generation); got != want {
		s.world.tb.Fatalf("epoch %d, want %d", got, want)
	}
}

func TestTheHighestEpochWinsAndWakesTheFeeds(t *testing.T) {
	w := newWorld(t)
	a, b := w.start(lease), w.start(lease)
	w.settle()
	wakes := b.wakes
	a.epochs.raise(generation, 3, true)
	b.epochs.raise(generation, 2, true)
	w.settle()
	a.isInEpoch(3)
	b.isInEpoch(3)
	if b.wakes != wakes+1 {
		t.Errorf("%d wake-ups for one breach", b.wakes-wakes)
	}
}

func TestABreachOutlivesItsMessageAndItsFinder(t *testing.T) {
	w := newWorld(t)
	a, b := w.start(lease), w.start(lease)
	w.settle()
	a.epochs.raise(generation, 1, true)
	a.send()
	a.reconnect() // which loses what it sent
	w.settle()
	b.isInEpoch(1)

	a.frozen = true
	newcomer := w.start(lease)
	w.settle()
	newcomer.isInEpoch(1)
}

func TestABreachIsHeardBeforeALaterWaitsQuestion(t *testing.T) {
	w := newWorld(t)
	a, b := w.start(lease), w.start(lease)
	b.request(alice, 0)
	a.begin(w.now, scope{}) // queues the question that the later wait shares
	a.epochs.raise(generation, 1, true)
	a.begin(w.now, scope{})
	a.send()
	m, err := decode(a.sending[0])
	if err != nil || len(m.records) != 2 || m.records[0].kind != kindBreach || m.records[1].kind != kindAsk {
		t.Fatalf("sent %q, %v", a.sending, err)
	}
}

func TestAFloodOfBreachesDisplacesNoneInUse(t *testing.T) {
	w := newWorld(t)
	a, b := w.start(lease), w.start(lease)
	a.epochs.raise(generation, 1, true)
	w.settle()
	b.isInEpoch(1)
	for i := range 3 * maxGenerations {
		w.log = append(w.log, fmt.Sprintf("gapless 1 x 1 0\nbreach generation=1%08x epoch=9", i))
	}
	w.settle()
	for _, s := range []*sidecar{a, b} {
		if s.isInEpoch(1); len(s.epochs.known) > maxGenerations {
			t.Errorf("%d breaches are remembered", len(s.epochs.known))
		}
	}
}

func TestHubsShareBreaches(t *testing.T) {
	t.Parallel()
	db, commits := pgtest.Database(t), new(atomic.Int64)
	a := run(t, db.DSN(), "events", time.Hour, commits)
	a.with(func(*node, time.Time) { a.Breach(generation, a.Epoch(generation)+1) }) // as a feed may, under the lock
	b := run(t, db.DSN(), "events", time.Hour, commits)
	rig.Eventually(t, "the newcomer learns of the breach", func() bool { return b.Epoch(generation) == 1 })
	b.Breach(generation, 2)
	rig.Eventually(t, "the next breach arrives", func() bool { return a.Epoch(generation) == 2 })
}
