package feed

import (
	"fmt"
	"testing"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

func TestRowsThatAreOlderThanEveryAwaitedSnapshotAreSeen(t *testing.T) {
	t.Parallel()
	// The xids wrapped around ten transactions ago.
	snapshot := cursor.Snapshot(fmt.Sprintf("%[1]d:%[1]d:", int64(1<<32+10)))
	var page Page
	for i, xmin := range []uint32{1 << 30, 1<<32 - 9, 1<<32 - 4, 5} {
		page.Events = append(page.Events, Event{Mark: cursor.Mark{ID: int64(i + 1), Xmin: xmin}})
	}
	for name, c := range map[string]struct {
		awaited     []Pruner
		below, want int64
	}{
		"a young snapshot":           {[]Pruner{{Xmin: 6}}, 9, 5},
		"rows that were found later": {[]Pruner{{Xmin: 6}}, 3, 3},
		"the oldest snapshot counts": {[]Pruner{{Xmin: 6}, {Xmin: 1<<32 - 4}}, 9, 3},
		"a writer":                   {[]Pruner{{Locked: true}}, 9, idset.MinID},
	} {
		if got := (prunerFence{awaited: c.awaited, awaitedBelow: c.below}).seenAmong(page, snapshot); got != c.want {
			t.Errorf("%s: the rows below %d are seen, want %d", name, got, c.want)
		}
	}
}
