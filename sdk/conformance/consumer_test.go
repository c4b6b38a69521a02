package conformance_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
	"github.com/gapless-feed/gapless/internal/testkit/rig"
	suite "github.com/gapless-feed/gapless/sdk/conformance"
)

func TestConsumerMovesBetweenProcesses(t *testing.T) {
	forEachClient(t, func(t *testing.T, s *stage) {
		sidecar := s.serve()
		relay := newRelay(t, sidecar)
		request := suite.Request{Do: suite.Subscribe, URL: relay.URL, Feed: changes, Consumer: "mailer"}
		first := s.open(request)
		s.exec(`DELETE FROM teams`)
		firstEpoch := first.expectEvents("1").Epoch
		rig.Eventually(t, "the cursor to be stored", func() bool {
			return pgtest.Value[bool](t, s.conn, `SELECT coalesce(max(needs), 0) > 1 FROM gapless.consumers`)
		})

		// The first is paused with a batch on its way, and loses the consumer.
		batch := relay.hold(`"ann"`)
		s.exec(`UPDATE users SET balance = 0 WHERE id = 1`)
		batch.awaitReached()
		first.Signal(syscall.SIGSTOP)
		request.URL = sidecar.URL()
		second := s.open(request)
		secondEpoch := second.expectEvents("2").Epoch

		// Once it has woken and asked twice more, it has had time to handle that batch, and must not have.
		asked := relay.requests.Load()
		batch.open()
		first.Signal(syscall.SIGCONT)
		rig.Eventually(t, "the first to ask again", func() bool { return relay.requests.Load() >= asked+2 })
		second.do(suite.Close)
		s.exec(`DELETE FROM users WHERE id = 2`)
		thirdEpoch := first.expectEvents("1", "3").Epoch

		if epochs := []int64{0, firstEpoch, secondEpoch, thirdEpoch}; !slices.IsSorted(epochs) || len(slices.Compact(epochs)) < 4 {
			t.Errorf("the epochs are %d, %d and %d, and must rise", firstEpoch, secondEpoch, thirdEpoch)
		}
	})
}
