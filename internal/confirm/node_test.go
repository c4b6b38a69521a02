package confirm

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const lease = 10 * time.Second

var alice, bob = Member{"alice", "1"}, Member{"bob", "1"}

// pair returns two sidecars that know each other.
func pair(t *testing.T) (w *world, a, b *sidecar) {
	w = newWorld(t)
	a = w.start(lease)
	w.settle()
	b = w.start(lease)
	w.pass(time.Second)
	return w, a, b
}

func passed(t *testing.T, w *wait, confirmed ...string) {
	t.Helper()
	if got := namesOf(w.confirmed); !w.done || w.failedNames != nil || !slices.Equal(got, confirmed) {
		t.Fatalf("done %v, failed %v, confirmed %v, pending %v; want it passed for %v", w.done, w.failedNames, got, w.pending, confirmed)
	}
}

func waitsFor(t *testing.T, w *wait, missing ...string) {
	t.Helper()
	if got := namesOf(w.pending); w.done || !slices.Equal(got, missing) {
		t.Fatalf("done %v, pending %v; want it waiting for %v", w.done, got, missing)
	}
}

func failed(t *testing.T, w *wait, names ...string) {
	t.Helper()
	if !w.done || !slices.Equal(w.failedNames, names) {
		t.Fatalf("done %v, failed %v; want it failed for %v", w.done, w.failedNames, names)
	}
}

func tookAbout(t *testing.T, got, want time.Duration) {
	t.Helper()
	if got < want-want/20 || got > want+want/7 {
		t.Fatalf("took %v, want about %v", got, want)
	}
}

func TestWaitNamesOnlyThoseWhoAreMissing(t *testing.T) {
	w, a, b := pair(t)
	carol := Member{Name: "carol"}
	a.request(alice, 0)
	b.request(bob, 0)
	b.request(carol, 0)
	all, one := a.write(), a.write("carol")
	waitsFor(t, all, "alice", "bob", "carol")
	b.request(carol, 2)
	passed(t, one, "carol")
	a.request(alice, 1)
	w.pass(tickEvery)
	waitsFor(t, all, "bob")
	b.request(bob, 2)
	a.request(alice, 2)
	passed(t, all, "alice", "bob", "carol")
}

func TestInstancesDoNotConfirmForEachOther(t *testing.T) {
	for _, apart := range []bool{false, true} {
		_, a, b := pair(t)
		if !apart {
			b = a
		}
		twin := Member{"alice", "2"}
		a.request(alice, 0)
		b.request(twin, 0)
		waiting := a.write("alice")
		a.request(alice, 1)
		waitsFor(t, waiting, "alice")
		b.request(twin, 1)
		passed(t, waiting, "alice")
	}
}

func TestDeadOrStuckSubscriberCostsOneLease(t *testing.T) {
	for _, stuck := range []bool{false, true} {
		w, a, b := pair(t)
		b.request(bob, 0)
		renew := func() {
			if stuck {
				b.request(bob, 0)
			}
		}
		waiting := a.write()
		tookAbout(t, w.delay(waiting, renew), lease)
		passed(t, waiting)
		renew()
		passed(t, a.write())
		failed(t, a.write("bob"), "bob")
		failed(t, b.write("bob"), "bob")
		if b.request(bob, w.commits) != lease {
			t.Fatal("no whole lease after catching up")
		}
	}
}

func TestIdleSubscriberAlwaysGetsAWholeLease(t *testing.T) {
	w, a, _ := pair(t)
	for range 100 {
		if got := a.request(alice, 0); got != lease {
			t.Fatalf("granted %v", got)
		}
		w.pass(777 * time.Millisecond)
	}
}

func TestSubscriberThatIsCatchingUpDelaysOnlyWaitsThatNameIt(t *testing.T) {
	w, a, _ := pair(t)
	w.commits = 1000
	for high := range int64(10) {
		if a.request(alice, high*100) != 0 {
			t.Fatal("granted a lease far behind")
		}
		passed(t, a.write())
	}
	named := a.write("alice")
	waitsFor(t, named, "alice")
	a.request(alice, w.commits)
	passed(t, named, "alice")
}

func TestSubscriberThatIsNeverQuiteCaughtUpGetsALease(t *testing.T) {
	w, a, _ := pair(t)
	var granted time.Duration
	for range 3 {
		w.commits++
		granted = a.request(alice, w.commits-1)
	}
	if granted != lease {
		t.Fatalf("granted %v", granted)
	}
}

func TestRestartFromAnOlderCursorGetsNoLease(t *testing.T) {
	_, a, _ := pair(t)
	a.request(alice, 0)
	waiting := a.write()
	a.request(alice, 1)
	passed(t, waiting, "alice")
	if a.request(alice, 0) != 0 || a.request(alice, 1) != lease {
		t.Fatal("want a lease only for the cursor that holds what was confirmed")
	}
}

func TestMoveFromAKilledSidecarDelaysNobody(t *testing.T) {
	w, a, b := pair(t)
	c := w.start(lease)
	a.request(alice, 0)
	a.frozen = true
	waiting := c.write()
	waitsFor(t, waiting, "alice")
	b.request(alice, 1)
	passed(t, waiting, "alice")
}

func TestOldLongerLeaseOutlivesAMove(t *testing.T) {
	w, a, _ := pair(t)
	brief := w.start(time.Second)
	a.request(alice, 0)
	brief.request(alice, 0)
	tookAbout(t, w.delay(brief.write(), nil), lease)
}

func TestLeaveThroughAnySidecarEndsTheWait(t *testing.T) {
	w, a, b := pair(t)
	a.request(alice, 0)
	b.request(Member{"alice", "2"}, 0)
	b.request(bob, 0)
	waiting := a.write()
	a.leave(w.now, subscriberID{table, bob})
	w.settle()
	waitsFor(t, waiting, "alice")
	b.leave(w.now, subscriberID{table, Member{Name: "alice"}})
	w.settle()
	passed(t, waiting)
	if left := len(a.subscribers) + len(b.subscribers); left != 0 {
		t.Fatalf("%d subscribers are left", left)
	}
}

func TestSlowLeaveDoesNotUndoALaterJoin(t *testing.T) {
	w, a, b := pair(t)
	a.request(alice, 0)
	a.frozen = true
	a.leave(w.now, subscriberID{table, alice})
	b.request(alice, 0)
	a.frozen = false
	w.settle()
	waitsFor(t, a.write(), "alice")
}

func TestReloadingFailsNamedWaitsButKeepsTheLease(t *testing.T) {
	w, a, b := pair(t)
	b.request(bob, 0)
	b.reload(w.now, subscriberID{table, bob})
	w.settle()
	failed(t, a.write("bob"), "bob")
	failed(t, b.write("bob"), "bob")
	all := a.write()
	waitsFor(t, all, "bob")
	b.request(bob, w.commits)
	passed(t, all, "bob")
	waitsFor(t, a.write("bob"), "bob")
}

func TestNewSidecarLearnsOfAKilledOnesLeases(t *testing.T) {
	w, a, _ := pair(t)
	a.request(alice, 0)
	a.frozen = true
	waiting := w.start(time.Second).write()
	waitsFor(t, waiting, "alice")
	tookAbout(t, w.delay(waiting, nil), lease)
}

func TestLoneRestartWaitsOutOneLease(t *testing.T) {
	w := newWorld(t)
	first := w.start(lease)
	passed(t, first.write())
	first.request(alice, w.commits)
	first.frozen = true
	second := w.start(lease)
	waiting := second.write()
	w.pass(rosterPatience)
	failed(t, second.write("nobody"), "nobody")
	tookAbout(t, w.delay(waiting, nil), lease)
	passed(t, waiting)
}

func TestFarewellEndsLeasesOnTime(t *testing.T) {
	w, a, b := pair(t)
	a.request(alice, 0)
	w.pass(lease / 2)
	var settled bool
	if a.sending, settled = a.farewell(w.now); settled {
		t.Fatal("settled with a lease running")
	}
	tookAbout(t, w.delay(b.write(), nil), lease/2)
}

func TestFarewellIsSettledOnlyOnceAllLeasesHaveEnded(t *testing.T) {
	w, a, _ := pair(t)
	a.request(alice, 0)
	a.leave(w.now, subscriberID{table, alice})
	if _, settled := a.farewell(w.now); !settled {
		t.Fatal("not settled")
	}
}

func TestSidecarThatHearsNothingStopsGranting(t *testing.T) {
	w, a, _ := pair(t)
	a.request(alice, 0)
	a.frozen = true
	w.pass(lease / 2)
	if got := a.request(alice, 0); got > lease*2/3 {
		t.Fatalf("granted %v, past its horizon", got)
	}
	w.pass(lease)
	if got := a.request(alice, 0); got != 0 || a.tick(w.now) == nil {
		t.Fatalf("granted %v, and did not give up its connection", got)
	}
}

func TestAnotherProtocolVersionHoldsWaitsUp(t *testing.T) {
	w, a, _ := pair(t)
	w.log = append(w.log, "hello", "gapless 2 future 1 3000\n{}")
	w.settle()
	tookAbout(t, w.delay(a.write(), nil), 3*time.Second)
}

func TestBusyLoneWriterSendsFewMessages(t *testing.T) {
	w := newWorld(t)
	a := w.start(lease)
	a.request(alice, 0)
	before := len(w.log)
	for range 10_000 {
		w.now = w.now.Add(100 * time.Microsecond)
		waiting := a.write()
		a.request(alice, w.commits)
		passed(t, waiting, "alice")
	}
	if sent := len(w.log) - before; sent > 201 {
		t.Fatalf("%d messages in a second", sent)
	}
}

func TestRostersAndAudiencesLargerThanAPayload(t *testing.T) {
	w, a, _ := pair(t)
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprintf("%03d%s", i, strings.Repeat("é", 120)))
		a.request(Member{names[i], "x/y z"}, 0)
	}
	waiting := w.start(lease).write(names...)
	w.pass(tickEvery)
	waitsFor(t, waiting, names...)
	for _, name := range names {
		a.request(Member{name, "x/y z"}, 1)
	}
	passed(t, waiting, names...)
}

func TestSubscribersAreLimitedAndForgotten(t *testing.T) {
	w := newWorld(t)
	a := w.start(lease)
	renew := func(i int) error {
		_, err := a.renew(w.now, a, subscriberID{table, Member{Name: fmt.Sprint(i)}}, at(0))
		return err
	}
	for i := range maxSubscribers {
		if err := renew(i); err != nil {
			t.Fatal(err)
		}
	}
	if renew(maxSubscribers) == nil || renew(0) != nil {
		t.Fatal("want only a new subscriber refused")
	}
	w.pass(lease + time.Second)
	if err := renew(maxSubscribers); err != nil {
		t.Fatal(err)
	}
	w.pass(lease + subscriberMemory + time.Second)
	if left := len(a.subscribers) + len(a.conn.claims) + len(a.conn.inFlight); left != 0 {
		t.Fatalf("%d entries are left", left)
	}
}

func TestAnswerDoesNotCoverASubscriberThatMovedInAfterTheQuestion(t *testing.T) {
	w, a, b := pair(t)
	c := w.start(lease)
	a.request(alice, 0)
	b.request(bob, 0)
	waiting := c.write()
	b.read = 0 // to b she seems caught up
	if _, err := b.renew(w.now, b, subscriberID{table, alice}, at(0)); err != nil {
		t.Fatal(err)
	}
	w.settle()
	b.request(bob, 1)
	w.pass(tickEvery)
	waitsFor(t, waiting, "alice")
}

func TestWaitKnowsOfAJoinOrTheJoinerReadsItsCommit(t *testing.T) {
	for lag := time.Duration(0); lag < 3*maxRosterAge; lag += time.Millisecond {
		w, a, b := pair(t)
		a.write() // a has just heard the log, and then hears nothing for a while
		a.frozen = true
		sub, err := b.renew(w.now, b, subscriberID{table, bob}, at(1))
		if err != nil {
			t.Fatal(err)
		}
		w.pass(min(lag, joinDelay))
		readFirst := lag >= joinDelay
		if readFirst {
			sub.finishJoin(sub.stageChanges, b.tail())
			w.pass(lag - joinDelay)
		}
		if waiting := a.write(); waiting.done && readFirst {
			t.Fatalf("%v after a join, a wait passed without it", lag)
		}
	}
}

func TestSidecarThatDiesBeforeItsRosterHoldsWaitsUp(t *testing.T) {
	w, a, b := pair(t)
	b.frozen = true
	a.request(alice, 0)
	a.conn.due = true
	a.send()
	fresh := w.start(time.Second)
	a.commit()
	a.frozen = true
	tookAbout(t, w.delay(fresh.write(), nil), lease)
}

func TestReconnectWaitsOutTheLongestLeaseLatelyHeardOf(t *testing.T) {
	w := newWorld(t)
	brief, long := w.start(time.Second), w.start(lease)
	w.settle()
	long.frozen = true
	brief.reconnect()
	tookAbout(t, w.delay(brief.write(), nil), lease)

	w.pass(lease + peerMemory)
	brief.reconnect()
	if took := w.delay(brief.write(), nil); took > 2*time.Second {
		t.Fatalf("took %v, long after the other sidecar had gone", took)
	}
}
