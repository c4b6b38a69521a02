package feed

import (
	"testing"

	"github.com/gapless-feed/gapless/internal/cursor"
)

func TestAViewServesAWaitOnlyInItsOwnHistory(t *testing.T) {
	t.Parallel()
	view := View{Serving: true, Tail: &Tail{Issuer: cursor.NewIssuer(7, 0), Complete: true, ended: 100}}
	for name, c := range map[string]struct {
		instant cursor.Instant
		epoch   uint32
		want    bool
	}{
		"the same snapshot":     {cursor.Instant{Started: 1, Life: 7, Ended: 100}, 0, true},
		"an earlier one":        {cursor.Instant{Started: 1, Life: 7, Ended: 99}, 0, true},
		"a later one":           {cursor.Instant{Started: 1, Life: 7, Ended: 101}, 0, false},
		"after a crash":         {cursor.Instant{Started: 1, Life: 8, Ended: 99}, 0, false},
		"on a copy":             {cursor.Instant{Started: 2, Life: 7, Ended: 99}, 0, false},
		"after a peer's breach": {cursor.Instant{Started: 1, Life: 7, Ended: 99}, 1, false},
		"no instant":            {cursor.Instant{}, 0, false},
	} {
		if got := view.Sees(c.instant, 1, &modelSidecar{epochs: map[uint64]uint32{0: c.epoch}}); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
