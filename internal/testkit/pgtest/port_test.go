package pgtest_test

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/testkit/pgtest"
)

func TestAFreePortIsHandedOutOnce(t *testing.T) {
	t.Parallel()
	const enoughToCollide = 600
	seen := map[int]bool{}
	for range enoughToCollide {
		port, err := pgtest.FreePort()
		pgtest.Must(t, err)
		if seen[port] {
			t.Fatalf("port %d was handed out twice", port)
		}
		seen[port] = true
	}
}
