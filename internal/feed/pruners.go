package feed

import (
	"slices"

	"github.com/gapless-feed/gapless/internal/cursor"
	"github.com/gapless-feed/gapless/internal/idset"
	"github.com/gapless-feed/gapless/tracker"
)

// A DELETE passes over a row that commits while it runs. If that row is the lowest, the
// prune shows no sign, and the row would vouch for the ids above it. But a DELETE holds the
// table's write lock until its transaction ends. So once everyone who held that lock after
// a row committed has ended, every prune that is still to commit sees the row.

// prunerFence finds the rows that no prune can pass over any more. It is never changed in place.
type prunerFence struct {
	// The rows below seenBelow are such rows. Those below awaitedBelow will be, once
	// the writers have ended. A row that is found later lowers both.
	seenBelow, awaitedBelow int64
	writers                 []tracker.Holder
	// changes counts the lists after which a prune may have committed unseen.
	changes uint64
}

var noRowsSeen = prunerFence{seenBelow: idset.MinID, awaitedBelow: idset.MinID}

// listed returns the fence after a list of the table's writers. No row above last had been found by then.
func (p prunerFence) listed(writers []tracker.Holder, last, floor int64) prunerFence {
	left := slices.DeleteFunc(slices.Clone(writers), func(now tracker.Holder) bool {
		// One that idled before it had an xid was in no DELETE.
		return !slices.ContainsFunc(p.writers, func(was tracker.Holder) bool {
			return was.Name == now.Name && (was.Activity != tracker.Idle || now.XID != 0)
		})
	})
	if len(left) == 0 {
		p.seenBelow = max(p.seenBelow, p.awaitedBelow)
	}
	switch {
	case len(left) == 0, floor >= p.awaitedBelow && floor <= last:
		p.awaitedBelow, left = last+1, writers
		p.changes++
	case len(left) < len(p.writers):
		p.changes++
	}
	if p.writers = left; len(left) == 0 {
		p.seenBelow = p.awaitedBelow
	}
	return p
}

func (p prunerFence) after(found idset.Set) prunerFence {
	if !found.Empty() {
		p.seenBelow, p.awaitedBelow = min(p.seenBelow, found.Min()), min(p.awaitedBelow, found.Min())
	}
	return p
}

// prunesShow reports whether any prune that has committed between unchangedSince and
// a snapshot has taken the lowest row.
func (t *Tail) prunesShow(s cursor.Snapshot) bool {
	p := &t.pruners
	mayHaveEnded := func(writer tracker.Holder) bool { return writer.XID == 0 || !s.Running(writer.XID) }
	return t.IsDone(t.floor) && (!t.FloorAwaitsWriters() || t.floor < p.awaitedBelow && !slices.ContainsFunc(p.writers, mayHaveEnded))
}

// FloorAwaitsWriters reports whether a prune that leaves no record may yet pass over the lowest row, which has been read.
func (t *Tail) FloorAwaitsWriters() bool {
	return !t.recordsAll() && t.IsDone(t.floor) && t.floor >= t.pruners.seenBelow
}

// followPruners takes into the tail the fence as it was before a read.
func (r *run) followPruners(before prunerFence, found idset.Set) {
	t := &r.tail
	if t.pruners = t.pruners.after(found); t.FloorAwaitsWriters() && before.changes != t.pruners.changes {
		t.unchangedSince = t.ended
	}
	t.pruners, r.pruners = before.after(found), r.pruners.after(found)
}

// listingAwaitsRead reports whether the next read will tell more of the lowest row.
func (r *run) listingAwaitsRead() bool {
	return r.tail.FloorAwaitsWriters() && r.pruners.changes != r.tail.pruners.changes
}
