package main

import (
	"io"
	"testing"

	"github.com/gapless-feed/gapless/internal/idset"
)

func TestTallyAcceptsOnlyTheTable(t *testing.T) {
	for name, c := range map[string]struct {
		batches [][]int64
		exact   bool
	}{
		"late":    {[][]int64{{1, 3}, {2}}, true},
		"lost":    {[][]int64{{1, 3}}, false},
		"doubled": {[][]int64{{1, 2}, {2, 3}}, false},
		"foreign": {[][]int64{{1, 2, 3, 4}}, false},
		"swapped": {[][]int64{{1, 2, 4}}, false},
	} {
		received := newTally()
		for _, batch := range c.batches {
			received.addIDs(batch)
		}
		received.fail(io.EOF)
		if _, err := received.awaitExactly(t.Context(), idset.Between(1, 3)); (err == nil) != c.exact {
			t.Errorf("%s: %v", name, err)
		}
	}
}
