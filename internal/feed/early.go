package feed

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
)

// An older row is evidence only if it committed early: before any prune that can take
// a row which the cursor needs. All the rows of a caught-up cursor did. This file finds
// the early rows of one that is never caught up, such as an ordered one on a busy table.

// milestone is a complete read. No id above high had a row, none above issued had been handed
// out, and every row below earlyBelow that has been found to this day had committed.
type milestone struct{ high, issued, earlyBelow int64 }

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
			m.earlyBelow = min(m.earlyBelow, found.Min())
			kept = append(kept, m)
		}
	}
	return kept
}

func (ms milestones) with(high, issued int64) milestones {
	if len(ms) > 0 && ms[len(ms)-1].high == high {
		return ms
	}
	return append(ms, milestone{high: high, issued: issued, earlyBelow: high + 1})
}

// earlyBelow returns the cursor's EarlyBelow, raised to that of the latest milestone
// at which nothing that it needs had committed. Unless the cursor is known to be whole,
// an id with no row may have had one that was deleted unread.
func (t *Tail) earlyBelow(c cursor.Cursor, whole bool) int64 {
	if t.Complete {
		for _, m := range slices.Backward(t.milestones) {
			if m.high < c.LowestNeeded() && (whole || m.issued < c.LowestNeeded()) {
				return max(c.EarlyBelow, m.earlyBelow)
			}
		}
	}
	return c.EarlyBelow
}

// withSeenRowsEarly raises the EarlyBelow of a cursor that has lost nothing so far. Only
// a later prune can take what it needs, and that one sees the rows behind the prunerFence.
// The page is its next, and was read in s.
func (t *Tail) withSeenRowsEarly(c cursor.Cursor, page Page, s cursor.Snapshot) cursor.Cursor {
	below := t.pruners.seenBelow
	switch {
	case t.recordsAll():
		below = t.High + 1
	case c.EarlyBelow > c.High && t.FloorAwaitsPruners():
		below = max(below, t.pruners.seenAmong(page, s))
	}
	// An open id that is still ahead of the cursor will come like any early row.
	if ahead := t.Open.Intersect(idset.Above(c.High)); !ahead.Empty() {
		below = min(below, ahead.Min())
	}
	c.EarlyBelow = max(c.EarlyBelow, below)
	return c
}
