package feed

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// An older row is evidence only if it committed early: before any prune that can take
// a row which the cursor needs. All the rows of a caught-up cursor did. This file finds
// the early rows of one that is never caught up, such as an ordered one on a busy table.

// milestone is a complete read. No id above high had a row yet, and every row below
// earlyBelow that has been found to this day had committed.
type milestone struct{ high, earlyBelow int64 }

// milestones ascend by high, and lie further apart the older they are.
type milestones []milestone

// after returns the milestones once a read has found these rows, up to high.
func (ms milestones) after(found idset.Set, high int64) milestones {
	if found.Empty() {
		return ms
	}
	kept := make(milestones, 0, len(ms)+1)
	for i, m := range ms {
		crowded := len(kept) > 0 && i+1 < len(ms) && uint64(ms[i+1].high-kept[len(kept)-1].high) <= uint64(high-ms[i+1].high)
		if !crowded {
			kept = append(kept, milestone{high: m.high, earlyBelow: min(m.earlyBelow, found.Min())})
		}
	}
	return kept
}

func (ms milestones) with(high int64) milestones {
	if len(ms) > 0 && ms[len(ms)-1].high == high {
		return ms
	}
	return append(ms, milestone{high: high, earlyBelow: high + 1})
}

// earlyBelow returns the cursor's EarlyBelow, raised to that of the latest milestone
// at which nothing that it needs had committed.
func (t *Tail) earlyBelow(c cursor.Cursor) int64 {
	if t.Complete {
		for _, m := range slices.Backward(t.milestones) {
			if m.high < c.LowestNeeded() {
				return max(c.EarlyBelow, m.earlyBelow)
			}
		}
	}
	return c.EarlyBelow
}

// earlyAtStart returns the EarlyBelow of a subscription that begins at the oldest row. A prune
// may be under way, and passes over every row that has committed since it began. So of the rows
// that the run has seen arrive, only a milestone can show that one is early. Those of
// its first read are taken to be, or no subscription could pass a gap in them.
func (t *Tail) earlyAtStart() int64 {
	if len(t.milestones) == 0 {
		return t.High + 1
	}
	return t.milestones[0].earlyBelow
}
