package conformance_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/gapless-feed/gapless/client"
	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	suite "github.com/gapless-feed/gapless/sdk/conformance"
)

const write = `UPDATE users SET balance = balance + 1; UPDATE teams SET balance = balance - 1`

func TestWaitedCommit(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		sidecar := s.serve()
		relay := newRelay(t, sidecar)
		// Slow answers leave time to read the old rows, if the commit does not wait.
		relay.set(func(line []byte) ([]byte, ending) { time.Sleep(20 * time.Millisecond); return line, goesOn })
		mirror, writer := s.open(mirrorOf(relay.URL, "web")), s.waitingWriter(sidecar)
		served := 0
		rig.Eventually(t, "reads straight after a commit", func() bool {
			pgtest.Exec(t, writer, write)
			if answer := mirror.try(read); answer.Error != suite.Stale {
				expect(t, "a view straight after a commit that waited", s.tables(), answer.Tables)
				served++
			}
			return served == 10
		})
	})
}

// A small commit shares its batch with the start of a large one, so readers cannot see it yet.
// A client that acknowledged that batch would let the small one's wait pass.
func TestOnlyWhatReadersSeeIsAcknowledged(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		sidecar := s.serve("--lease", "4s")
		relay := newRelay(t, sidecar)
		mirror, writer := s.open(mirrorOf(relay.URL, "web")), s.waitingWriter(sidecar)

		idle := relay.hold("lease_ms")
		idle.awaitReached()
		committed := make(chan error, 1)
		go func() {
			_, err := writer.Exec(t.Context(), `DELETE FROM users WHERE id = 2`)
			committed <- err
		}()
		rig.Eventually(t, "the small commit", func() bool { return len(s.rows("users", "id = 2")) == 0 })
		s.exec(largeTransaction)
		sidecars, err := client.New(sidecar.URL())
		pgtest.Must(t, err)
		_, err = sidecars.Now(t.Context(), changes) // the sidecar has now read both
		pgtest.Must(t, err)
		lastBatch := relay.hold("the last row")
		idle.open()
		lastBatch.awaitReached()
		pgtest.Must(t, <-committed)
		mirror.expectFailure(suite.Request{Do: suite.Get, Table: "users", Key: "2"}, suite.Stale)

		lastBatch.open()
		mirror.awaitEqual()
	})
}

func TestPausedProcess(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		sidecar := s.serve()
		relay := newRelay(t, sidecar)
		mirror := s.open(mirrorOf(relay.URL, "web"))

		answers := relay.hold("")
		mirror.Signal(syscall.SIGSTOP)
		pgtest.Exec(t, s.waitingWriter(sidecar), write)
		// The read is there when the process wakes, so it can come before any timer.
		pgtest.Must(t, mirror.Send(read))
		mirror.Signal(syscall.SIGCONT)
		answer, err := mirror.Receive()
		pgtest.Must(t, err)
		expect(t, "the first read after a pause", suite.Stale, answer.Error)

		answers.open()
		expect(t, "the next view", s.tables(), mirror.fresh(read).Tables)
	})
}

// A lease counts from when its request was sent. Counted from the answer, this one would serve old rows.
func TestLateAnswer(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		sidecar := s.serve()
		relay := newRelay(t, sidecar)
		mirror := s.open(mirrorOf(relay.URL, "web"))

		late := relay.hold("lease_ms")
		late.awaitReached()
		pgtest.Exec(t, s.waitingWriter(sidecar), write)
		later := relay.hold("")
		late.open()
		later.awaitReached()
		mirror.expectFailure(read, suite.Stale)

		later.open()
		expect(t, "the next view", s.tables(), mirror.fresh(read).Tables)
	})
}

func TestDeadSidecar(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		first, second := s.serve(), s.serve()
		urls := first.URL() + "," + second.URL()
		mirror, subscription := s.open(mirrorOf(urls, "web")), s.open(suite.Request{Do: suite.Subscribe, URL: urls, Feed: changes})
		s.exec(`DELETE FROM teams`)
		subscription.expectEvents("1")

		first.Kill()
		pgtest.Exec(t, s.waitingWriter(second), `DELETE FROM users WHERE id = 1`)
		expect(t, "a view from the other sidecar", s.tables(), mirror.fresh(read).Tables)
		subscription.expectEvents("1", "2")

		second.Kill()
		s.exec(`DELETE FROM users`)
		rig.Eventually(t, "the mirror to refuse reads", func() bool { return mirror.try(read).Error == suite.Stale })
		pgtest.Must(t, first.Restart())
		expect(t, "a view once a sidecar is back", s.tables(), mirror.fresh(read).Tables)
		subscription.expectEvents("1", "2", "3")
	})
}

func TestCloseGivesUpTheLease(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		url := s.serve("--lease", "1h").URL()
		// It must reach the sidecar as text, also in a path.
		const name = "web/1 é?#%"
		mirror := s.open(mirrorOf(url, name))
		mirror.do(suite.Close)
		mirror.expectFailure(read, suite.Stale)

		s.exec(write)
		sidecars, err := client.New(url)
		pgtest.Must(t, err)
		if _, err := sidecars.Wait(t.Context(), changes, client.WaitOptions{For: []string{name}}); !errors.Is(err, client.ErrCannotComplete) {
			t.Errorf("a wait for a mirror that has closed: %v", err)
		}
	})
}
